//! The GPUs that the driver sees.

use std::sync::{Mutex, MutexGuard, PoisonError};

use cudarc::driver::result::{self as driver, ctx, device, primary_ctx};
use cudarc::driver::sys::{CUcontext, CUdevice, CUdevice_attribute as Attribute};

use super::libraries::driver_version;
use crate::DType;
use crate::error::cuda::{Error, Result};
use crate::version::Version;

/// Ampere.
const OLDEST_WITH_BFLOAT16: Version = Version { major: 8, minor: 0 };

#[derive(Clone, Debug)]
pub struct Device {
    pub name: String,
    pub capability: Version,
    /// In bytes.
    pub memory: usize,
    /// The most bytes that a block of threads may have.
    pub(super) shared_memory: usize,
    handle: CUdevice,
}

/// A device's primary context. It is kept for the life of the process.
#[derive(Clone, Copy)]
pub(super) struct Context(CUcontext);

// SAFETY: the driver lets any number of threads use a context at once.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

impl Device {
    /// At least one.
    pub fn all() -> Result<Vec<Self>> {
        driver_version()?;
        let devices = (0..device::get_count()?).map(Self::numbered).collect::<Result<Vec<_>>>()?;
        if devices.is_empty() { Err(Error::NoDevice) } else { Ok(devices) }
    }

    fn numbered(ordinal: i32) -> Result<Self> {
        let handle = device::get(ordinal)?;
        // SAFETY: the handle is the driver's own.
        let (attribute, memory) =
            unsafe { (|which| device::get_attribute(handle, which), device::total_mem(handle)?) };
        Ok(Self {
            name: device::get_name(handle)?,
            capability: Version {
                major: attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
                minor: attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
            },
            memory,
            shared_memory: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?
                as usize,
            handle,
        })
    }

    /// The types that it can compute in, with the fastest last.
    pub fn precisions(&self) -> &'static [DType] {
        if self.capability < OLDEST_WITH_BFLOAT16 { &[DType::F32] } else { &[DType::F32, DType::BF16] }
    }

    pub(super) fn context(&self) -> Result<Context> {
        // SAFETY: the handle is the driver's own.
        Ok(Context(unsafe { primary_ctx::retain(self.handle) }?))
    }
}

impl Context {
    /// Must come before this thread's calls to the driver and to cuBLAS.
    pub fn bind(self) -> Result<()> {
        // SAFETY: the context is never released.
        Ok(unsafe { ctx::set_current(self.0) }?)
    }

    pub fn free_memory(self) -> Result<usize> {
        self.bind()?;
        Ok(driver::mem_get_info()?.0)
    }
}

/// Held while a stream is captured, and during any call that waits for the whole device. The driver forbids
/// the second during the first, even from another thread. All of a process's back ends on a device share its
/// primary context, so the lock is the process's too.
pub(super) fn capture_lock() -> MutexGuard<'static, ()> {
    static LOCK: Mutex<()> = Mutex::new(());
    LOCK.lock().unwrap_or_else(PoisonError::into_inner)
}
