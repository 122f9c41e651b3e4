//! The one stream that all of a back end's work runs on, and the kernels that are loaded for it.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ffi::CString;

use bytemuck::Pod;
use cudarc::driver::result::{self as driver, function, graph, module, stream};
use cudarc::driver::sys::{self, CUfunction_attribute, CUstreamCaptureMode};

use super::command::Command;
use super::compile::{Compiler, Family};
use super::cublas::{Cublas, CublasLibrary, Outcome};
use super::device::{Context, capture_lock};
use super::grid::Grid;
use super::launch::{Kernel, Launch};
use super::product::{Form, Product};
use crate::Slowdown;
use crate::error::cuda::Result;

pub(super) struct Stream {
    context: Context,
    handle: sys::CUstream,
    cublas: Cublas,
    compiler: Compiler,
    modules: HashMap<Family, sys::CUmodule>,
    /// Each with the most shared memory that it may be launched with.
    functions: HashMap<Kernel, (sys::CUfunction, usize)>,
    /// Whether cuBLAS has refused a product yet.
    has_own_products: bool,
    /// Those that the user has not yet been told of.
    pub slowdowns: Vec<Slowdown>,
}

/// Commands that the driver launches as one.
pub(super) struct Graph(Context, sys::CUgraphExec);

// SAFETY: the driver's and cuBLAS's objects may be used from any one thread at a time, with their context bound,
// which every method does first.
unsafe impl Send for Stream {}
// SAFETY: as above.
unsafe impl Send for Graph {}

impl Stream {
    pub fn new(context: Context, compiler: Compiler, cublas: CublasLibrary) -> Result<Self> {
        context.bind()?;
        Ok(Self {
            context,
            cublas: Cublas::new(cublas, context)?,
            handle: stream::create(stream::StreamKind::NonBlocking)?,
            compiler,
            modules: HashMap::new(),
            functions: HashMap::new(),
            has_own_products: false,
            slowdowns: Vec::new(),
        })
    }

    pub fn run(&mut self, command: &Command) -> Result<()> {
        self.context.bind()?;
        // SAFETY: commands are made only by this back end's operations, from live blocks whose shapes they have
        // checked, and with the arguments that the kernel declares. A block that has been dropped since is
        // still mapped, and its next owner's work comes later on this stream.
        unsafe {
            match *command {
                Command::Launch(ref launch) => self.launch(launch)?,
                Command::Multiply(ref product) => self.multiply(product)?,
                Command::Zero { address, bytes } => driver::memset_d8_async(address, 0, bytes, self.handle)?,
                Command::Copy { from, to, bytes } => driver::memcpy_dtod_async(to, from, bytes, self.handle)?,
            }
        }
        Ok(())
    }

    /// # Safety
    /// The arguments must be those that the kernel declares, and its addresses must hold what it expects.
    unsafe fn launch(&mut self, launch: &Launch) -> Result<()> {
        let function = self.function(launch)?;
        let mut pointers: Vec<_> =
            launch.arguments.iter().map(|word| (&raw const *word).cast_mut().cast()).collect();
        // The driver doesn't need this end mark; the test shim counts the arguments by it.
        pointers.push(std::ptr::null_mut());
        let Grid { blocks: [x, y], threads, shared_bytes } = launch.grid;
        let blocks = (x as u32, y as u32, 1);
        let threads = (threads as u32, 1, 1);
        // SAFETY: the caller vouches for the arguments.
        Ok(unsafe {
            driver::launch_kernel(function, blocks, threads, shared_bytes as u32, self.handle, &mut pointers)
        }?)
    }

    /// # Safety
    /// The product's addresses must hold what its form says.
    unsafe fn multiply(&mut self, product: &Product) -> Result<()> {
        // SAFETY: the caller vouches for the addresses, and `run` has bound the context.
        if unsafe { self.cublas.multiply(product, self.handle) }? == Outcome::Started {
            return Ok(());
        }
        if !std::mem::replace(&mut self.has_own_products, true) {
            let Form { left, right, .. } = product.form;
            self.slowdowns.push(Slowdown::NoAlgorithm { left: left.shape(), right: right.shape() });
        }
        // SAFETY: the launch is the same work on the same addresses.
        unsafe { self.launch(&product.as_launch()) }
    }

    /// The commands must have been run before, so that their kernels are loaded.
    pub fn capture(&mut self, commands: &[Command]) -> Result<Graph> {
        self.context.bind()?;
        let _lock = capture_lock();
        // SAFETY: the capture is ended whatever happens in it, and its graph is destroyed once, after its last use.
        unsafe {
            stream::begin_capture(self.handle, CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED)?;
            let outcome = commands.iter().try_for_each(|command| self.run(command));
            let executable = stream::end_capture(self.handle).and_then(|captured| {
                let executable = graph::instantiate(captured, sys::CUgraphInstantiate_flags_enum(0));
                graph::destroy(captured).and(executable)
            });
            let executable = executable.map(|executable| Graph(self.context, executable));
            outcome.and(executable.map_err(Into::into))
        }
    }

    pub fn replay(&mut self, graph: &Graph) -> Result<()> {
        self.context.bind()?;
        // SAFETY: as in `run`: a graph is replayed only in place of commands equal to those it was made from.
        Ok(unsafe { graph::launch(graph.1, self.handle) }?)
    }

    /// # Safety
    /// There must be room for the bytes at the address.
    pub unsafe fn write(&mut self, address: u64, bytes: &[u8]) -> Result<()> {
        self.context.bind()?;
        // SAFETY: the bytes aren't page-locked, so the driver copies them to a buffer of its own before it
        // returns. NVIDIA describes that without promising it, and cudarc's safe copies rely on it too.
        Ok(unsafe { driver::memcpy_htod_async(address, bytes, self.handle) }?)
    }

    /// # Safety
    /// There must be that many values at the address.
    pub unsafe fn read<T: Pod>(&mut self, address: u64, values: &mut [T]) -> Result<()> {
        self.context.bind()?;
        // SAFETY: any bytes are a valid `T`, and the copy is over before the borrow ends.
        unsafe { driver::memcpy_dtoh_async(values, address, self.handle) }?;
        self.synchronize()
    }

    pub fn bound_handle(&self) -> Result<sys::CUstream> {
        self.context.bind().map(|()| self.handle)
    }

    pub fn synchronize(&mut self) -> Result<()> {
        self.context.bind()?;
        // SAFETY: the stream is alive.
        Ok(unsafe { stream::synchronize(self.handle) }?)
    }

    /// Compiles and loads the kernel if this is its first use.
    pub fn function(&mut self, launch: &Launch) -> Result<sys::CUfunction> {
        let Launch { kernel: kernel @ (family, name), grid, .. } = *launch;
        if let Some(&(function, allowed)) = self.functions.get(&kernel)
            && grid.shared_bytes <= allowed
        {
            return Ok(function);
        }
        self.context.bind()?;
        let module = match self.modules.entry(family) {
            Entry::Occupied(loaded) => *loaded.get(),
            Entry::Vacant(place) => {
                let code = self.compiler.cached(family)?;
                // SAFETY: the code is NVRTC's, whole, and the driver copies it.
                *place.insert(unsafe { module::load_data(code.as_ptr().cast()) }?)
            }
        };
        let name = CString::new(name).expect("names hold no zero byte");
        let limit = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        // SAFETY: the module stays loaded while the stream lives.
        unsafe {
            let function = module::get_function(module, name)?;
            function::set_function_attribute(function, limit, grid.shared_bytes as i32)?;
            self.functions.insert(kernel, (function, grid.shared_bytes));
            Ok(function)
        }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if self.synchronize().is_err() {
            return;
        }
        // Unloading a module may wait for the whole device.
        let _lock = capture_lock();
        // SAFETY: no work is left that uses these, and they are not used again.
        unsafe {
            for &module in self.modules.values() {
                let _ = module::unload(module);
            }
            let _ = stream::destroy(self.handle);
        }
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        if self.0.bind().is_ok() {
            // SAFETY: it is not launched again, and the driver lets a launch in flight finish.
            let _ = unsafe { graph::exec_destroy(self.1) };
        }
    }
}
