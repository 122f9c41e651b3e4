//! Collectives between GPUs, one to a process. cudarc doesn't find `libnccl.so.2`, so the calls are declared here.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::{LazyLock, Mutex, PoisonError};

use cudarc::driver::sys::CUstream;

use super::arena::Block;
use super::buffer::Buffer;
use super::command::Command;
use super::libraries::{driver_version, load_by_name};
use super::{Cuda, Device};
use crate::error::cuda::{Error, Result};
use crate::{Collectives, DType, Shape, Shard, profile};

const UINT8: c_int = 1;
const FLOAT32: c_int = 7;
const SUM: c_int = 0;

/// What rank 0 makes, and every rank joins by.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct NcclId(pub [u8; 128]);

type Communicator = *mut c_void;
type Status = c_int;

struct Calls {
    get_unique_id: unsafe extern "C" fn(*mut NcclId) -> Status,
    comm_init_rank: unsafe extern "C" fn(*mut Communicator, c_int, NcclId, c_int) -> Status,
    all_gather: unsafe extern "C" fn(u64, u64, usize, c_int, Communicator, CUstream) -> Status,
    reduce_scatter: unsafe extern "C" fn(u64, u64, usize, c_int, c_int, Communicator, CUstream) -> Status,
    get_error_string: unsafe extern "C" fn(Status) -> *const c_char,
}

/// A communicator, which is kept for the life of the process. It serves one run at a time, since every rank
/// must make the same calls in the same order.
pub struct Nccl {
    calls: &'static Calls,
    communicator: Mutex<Communicator>,
    shard: Shard,
    /// For messages between the hosts.
    messenger: Cuda,
}

// SAFETY: a communicator may be used from any one thread at a time, which the mutex sees to.
unsafe impl Send for Nccl {}
// SAFETY: as above.
unsafe impl Sync for Nccl {}

impl Calls {
    fn get() -> Result<&'static Self> {
        static CALLS: LazyLock<Option<Calls>> = LazyLock::new(|| {
            let library = Box::leak(Box::new(load_by_name("libnccl.so.2")?));
            // SAFETY: the types are those of nccl.h, with device pointers as 64-bit numbers. The library stays loaded.
            unsafe {
                Some(Calls {
                    get_unique_id: *library.get("ncclGetUniqueId").ok()?,
                    comm_init_rank: *library.get("ncclCommInitRank").ok()?,
                    all_gather: *library.get("ncclAllGather").ok()?,
                    reduce_scatter: *library.get("ncclReduceScatter").ok()?,
                    get_error_string: *library.get("ncclGetErrorString").ok()?,
                })
            }
        });
        let wheels = if driver_version()?.major == 12 { "nvidia-nccl-cu12" } else { "nvidia-nccl-cu13" };
        CALLS.as_ref().ok_or(Error::NoLibrary { name: "NCCL", wheels })
    }

    fn check(&self, status: Status) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: NCCL gives a static string for any status.
        Err(Error::Nccl(
            unsafe { CStr::from_ptr((self.get_error_string)(status)) }.to_string_lossy().into_owned(),
        ))
    }
}

impl NcclId {
    pub fn new() -> Result<Self> {
        let calls = Calls::get()?;
        let mut id = Self([0; 128]);
        // SAFETY: the pointer is to a live id.
        calls.check(unsafe { (calls.get_unique_id)(&mut id) })?;
        Ok(id)
    }
}

impl Nccl {
    /// Returns once all ranks have joined.
    pub fn join(device: &Device, id: NcclId, shard: Shard) -> Result<Self> {
        let calls = Calls::get()?;
        let messenger = Cuda::new(device, DType::F32)?;
        let mut communicator = std::ptr::null_mut();
        messenger.context().bind()?;
        // SAFETY: the pointer is to a live handle, and NCCL takes the device of the context that is bound.
        calls.check(unsafe {
            (calls.comm_init_rank)(&mut communicator, shard.ranks as c_int, id, shard.rank as c_int)
        })?;
        Ok(Self { calls, communicator: Mutex::new(communicator), shard, messenger })
    }

    /// Every rank's bytes, in order of rank.
    pub fn exchange(&self, own: &[u8]) -> Result<Vec<Vec<u8>>> {
        let lengths = self.gather_equal(&own.len().to_le_bytes())?;
        let lengths: Vec<usize> = lengths.as_chunks().0.iter().copied().map(usize::from_le_bytes).collect();
        let mut padded = own.to_vec();
        padded.resize(lengths.iter().copied().fold(1, usize::max), 0);
        let all = self.gather_equal(&padded)?;
        Ok(all.chunks(padded.len()).zip(lengths).map(|(bytes, length)| bytes[..length].to_vec()).collect())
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
        // SAFETY: the sizes were checked above, and the blocks' next uses come later on the same stream.
        self.on_stream(cuda, |communicator, stream| unsafe {
            (self.calls.all_gather)(part.address(), all.address(), bytes, UINT8, communicator, stream)
        })
    }

    fn on_stream(&self, cuda: &Cuda, call: impl FnOnce(Communicator, CUstream) -> Status) -> Result<()> {
        let communicator = self.communicator.lock().unwrap_or_else(PoisonError::into_inner);
        let mut queue = cuda.queue();
        self.calls.check(call(*communicator, queue.bare_stream()?))
    }

    fn all_parts(&self, whole: Shape) -> Shape {
        Shape::new(self.shard.part_shape(whole).elements() * self.shard.ranks, 1)
    }
}

impl Collectives<Cuda> for Nccl {
    fn shard(&self) -> Shard {
        self.shard
    }

    fn own_part(&self, cuda: &Cuda, whole: &Buffer) -> crate::Result<Buffer> {
        let mut part = Buffer::zeros(cuda, self.shard.part_shape(whole.shape))?;
        copy(cuda, whole, self.shard.range(whole.shape), &mut part)?;
        Ok(part)
    }

    fn sum_parts(&self, cuda: &Cuda, whole: &Buffer) -> crate::Result<Buffer> {
        let mut even = Buffer::zeros(cuda, self.all_parts(whole.shape))?;
        copy(cuda, whole, 0..whole.shape.elements(), &mut even)?;
        let part = Buffer::new(cuda, self.shard.part_shape(whole.shape), DType::F32)?;
        let from = even.block.address();
        let to = part.block.address();
        let length = part.shape.elements();
        // SAFETY: `even` holds one part for each rank, and the blocks' next uses come later on the same stream.
        self.on_stream(cuda, |communicator, stream| unsafe {
            (self.calls.reduce_scatter)(from, to, length, FLOAT32, SUM, communicator, stream)
        })?;
        Ok(part)
    }

    fn join_parts(&self, cuda: &Cuda, part: &Buffer, whole: &mut Buffer) -> crate::Result<()> {
        let even = Buffer::new(cuda, self.all_parts(whole.shape), DType::F32)?;
        self.gather(cuda, &part.block, part.shape.elements() * size_of::<f32>(), &even.block)?;
        Ok(copy(cuda, &even, 0..whole.shape.elements(), whole)?)
    }
}

/// Some of `source`'s values to the start of `target`.
fn copy(cuda: &Cuda, source: &Buffer, values: std::ops::Range<usize>, target: &mut Buffer) -> Result<()> {
    assert!([source.dtype, target.dtype] == [DType::F32; 2]);
    assert!(values.end <= source.shape.elements() && values.len() <= target.shape.elements());
    target.forget_derived();
    let [start, bytes] = [values.start, values.len()].map(|count| count * size_of::<f32>());
    let copy =
        Command::Copy { from: source.block.address() + start as u64, to: target.block.address(), bytes };
    if bytes == 0 { Ok(()) } else { cuda.queue().submit(copy, || profile::kernel("copy")) }
}
