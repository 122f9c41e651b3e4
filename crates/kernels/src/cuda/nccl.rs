//! Collectives between GPUs, one to a process.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ops::Range;
use std::sync::{LazyLock, Mutex, PoisonError};

use cudarc::driver::sys::CUstream;

use super::arena::Block;
use super::buffer::Buffer;
use super::compile::Family;
use super::grid::{Grid, PACK};
use super::launch::arguments;
use super::libraries::{Place, driver_version, functions};
use super::side_stream::SideStream;
use super::{Cuda, Device};
use crate::error::cuda::{Error, Result};
use crate::{Collectives, DType, PendingSum, Shape, Shard};

const UINT8: c_int = 1;
const FLOAT32: c_int = 7;
const SUM: c_int = 0;

/// What rank 0 makes, and every rank joins by.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct NcclId(pub [u8; 128]);

type Communicator = *mut c_void;
type Status = c_int;

functions! {
    struct Functions {
        fn ncclGetUniqueId(*mut NcclId) -> Status;
        fn ncclCommInitRank(*mut Communicator, c_int, NcclId, c_int) -> Status;
        fn ncclAllGather(u64, u64, usize, c_int, Communicator, CUstream) -> Status;
        fn ncclReduceScatter(u64, u64, usize, c_int, c_int, Communicator, CUstream) -> Status;
        fn ncclGetErrorString(Status) -> *const c_char;
    }
}

/// A communicator, which is kept for the life of the process. It serves one run at a time, since every rank
/// must make the same calls in the same order.
pub struct Nccl {
    functions: &'static Functions,
    communicator: Mutex<Communicator>,
    shard: Shard,
    /// For messages between the hosts.
    messenger: Cuda,
    side_stream: SideStream,
}

// SAFETY: a communicator may be used from any one thread at a time, which the mutex sees to, and a stream from any.
unsafe impl Send for Nccl {}
// SAFETY: as above.
unsafe impl Sync for Nccl {}

impl Functions {
    fn get() -> Result<&'static Self> {
        static FOUND: LazyLock<Option<Functions>> = LazyLock::new(|| {
            let mut copies = Place::ALL.into_iter().flat_map(|place| place.open("libnccl.so.2".into()));
            copies.find_map(|(_, library)| Functions::of(library))
        });
        let newest_cuda = driver_version()?.major;
        let wheels = if newest_cuda == 12 { "nvidia-nccl-cu12" } else { "nvidia-nccl-cu13" };
        FOUND.as_ref().ok_or(Error::NoLibrary { name: "NCCL", newest_cuda, wheels })
    }

    fn check(&self, status: Status) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: NCCL gives a static string for any status.
        Err(Error::Nccl(
            unsafe { CStr::from_ptr((self.ncclGetErrorString)(status)) }.to_string_lossy().into_owned(),
        ))
    }
}

impl NcclId {
    pub fn new() -> Result<Self> {
        let functions = Functions::get()?;
        let mut id = Self([0; 128]);
        // SAFETY: the pointer is to a live id.
        functions.check(unsafe { (functions.ncclGetUniqueId)(&mut id) })?;
        Ok(id)
    }
}

impl Nccl {
    /// Returns once all ranks have joined.
    pub fn join(device: &Device, id: NcclId, shard: Shard) -> Result<Self> {
        let functions = Functions::get()?;
        let messenger = Cuda::new(device, DType::F32)?;
        let mut communicator = std::ptr::null_mut();
        messenger.context().bind()?;
        // SAFETY: the pointer is to a live handle, and NCCL takes the device of the context that is bound.
        functions.check(unsafe {
            (functions.ncclCommInitRank)(&mut communicator, shard.ranks as c_int, id, shard.rank as c_int)
        })?;
        let side_stream = SideStream::new(&messenger)?;
        Ok(Self { functions, communicator: Mutex::new(communicator), shard, messenger, side_stream })
    }

    /// Every rank's bytes, in order of rank.
    pub fn exchange(&self, own: &[u8]) -> Result<Vec<Vec<u8>>> {
        let lengths = self.gather_numbers(own.len())?;
        let mut padded = own.to_vec();
        padded.resize(lengths.iter().copied().fold(1, usize::max), 0);
        let all = self.gather_equal(&padded)?;
        Ok(all.chunks(padded.len()).zip(lengths).map(|(bytes, length)| bytes[..length].to_vec()).collect())
    }

    fn gather_numbers(&self, own: usize) -> Result<Vec<usize>> {
        let all = self.gather_equal(&own.to_le_bytes())?;
        Ok(all.as_chunks().0.iter().copied().map(usize::from_le_bytes).collect())
    }

    fn gather_equal(&self, own: &[u8]) -> Result<Vec<u8>> {
        let cuda = &self.messenger;
        let total = own.len() * self.shard.ranks;
        let part = cuda.list(own)?;
        let all = cuda.allocate(total)?;
        self.gather(cuda, &part, own.len(), &all)?;
        cuda.queue().read(&all, total)
    }

    fn gather(&self, cuda: &Cuda, part: &Block, bytes: usize, all: &Block) -> Result<()> {
        assert!(bytes <= part.size() && bytes * self.shard.ranks <= all.size());
        let mut queue = cuda.queue();
        let stream = queue.bare_stream()?;
        // SAFETY: the sizes were checked above, and the blocks' next uses come later on the same stream.
        self.call(|communicator| unsafe {
            (self.functions.ncclAllGather)(part.address(), all.address(), bytes, UINT8, communicator, stream)
        })
    }

    fn call(&self, call: impl FnOnce(Communicator) -> Status) -> Result<()> {
        let communicator = self.communicator.lock().unwrap_or_else(PoisonError::into_inner);
        self.functions.check(call(*communicator))
    }

    /// The shape of all ranks' parts together, if that has more values than the whole.
    fn padded(&self, whole: Shape) -> Option<Shape> {
        let length = self.shard.part_shape(whole).elements() * self.shard.ranks;
        (length != whole.elements()).then_some(Shape::new(length, 1))
    }
}

impl Collectives<Cuda> for Nccl {
    fn shard(&self) -> Shard {
        self.shard
    }

    fn largest(&self, own: usize) -> crate::Result<usize> {
        Ok(self.gather_numbers(own)?.into_iter().fold(own, usize::max))
    }

    fn own_part(&self, cuda: &Cuda, whole: &Buffer) -> crate::Result<Buffer> {
        let mut part = Buffer::zeros(cuda, self.shard.part_shape(whole.shape))?;
        transfer(cuda, whole, self.shard.range(whole.shape), Mode::Write, &mut part)?;
        Ok(part)
    }

    fn start_sum(&self, cuda: &Cuda, mut whole: Buffer) -> crate::Result<PendingSum<Cuda>> {
        assert_eq!(whole.dtype, DType::F32);
        let part = Buffer::new(cuda, self.shard.part_shape(whole.shape), DType::F32)?;
        if let Some(shape) = self.padded(whole.shape) {
            let mut padded = Buffer::zeros(cuda, shape)?;
            transfer(cuda, &whole, 0..whole.shape.elements(), Mode::Write, &mut padded)?;
            whole = padded;
        }
        let [from, to] = [&whole, &part].map(|buffer| buffer.block.address());
        let length = part.shape.elements();
        let mut work = self.side_stream.start(cuda, vec![whole, part], |stream| {
            // SAFETY: `whole` holds one part for each rank, and both buffers are kept until the work is done.
            self.call(|communicator| unsafe {
                (self.functions.ncclReduceScatter)(from, to, length, FLOAT32, SUM, communicator, stream)
            })
        })?;
        let cuda = cuda.clone();
        Ok(Box::new(move |total| {
            let part = work.finish()?.pop().expect("the part is the last buffer");
            match total {
                Some(total) => transfer(&cuda, &part, 0..length, Mode::Add, total)?,
                None => *total = Some(part),
            }
            Ok(())
        }))
    }

    fn join_parts(&self, cuda: &Cuda, part: &Buffer, whole: &mut Buffer) -> crate::Result<()> {
        let length = part.shape.elements();
        let mut sent = Buffer::new(cuda, part.shape, whole.dtype)?;
        transfer(cuda, part, 0..length, Mode::Write, &mut sent)?;
        let bytes = length * whole.dtype.bytes();
        let Some(shape) = self.padded(whole.shape) else {
            whole.forget_derived();
            return Ok(self.gather(cuda, &sent.block, bytes, &whole.block)?);
        };
        let padded = Buffer::new(cuda, shape, whole.dtype)?;
        self.gather(cuda, &sent.block, bytes, &padded.block)?;
        Ok(transfer(cuda, &padded, 0..whole.shape.elements(), Mode::Write, whole)?)
    }
}

#[derive(PartialEq)]
enum Mode {
    Write,
    Add,
}

/// Takes some of `source`'s values to the start of `target`, whatever their shapes and types.
fn transfer(
    cuda: &Cuda,
    source: &Buffer,
    values: Range<usize>,
    mode: Mode,
    target: &mut Buffer,
) -> Result<()> {
    assert!(values.end <= source.shape.elements() && values.len() <= target.shape.elements());
    cuda.launch(
        "copy",
        (Family::Rows, "transfer_values"),
        Grid::thread_for_each(values.len().div_ceil(PACK)),
        arguments![source, values.start, values.len(), mode == Mode::Add, target],
    )
}
