//! NVIDIA GPUs. Outside the kernels, only this file knows of CUDA.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use pistar_kernels::check::{Finding, every_operation};
use pistar_kernels::cuda::{self, Cuda, Library, Nccl, NcclId};
use pistar_kernels::{Collectives, DType, Shard};
use pistar_model::memory::Sizes;

use super::engine::{BackendEngine, Engine};
use super::memory::Capacity;
use crate::config::{Device, Machine, Precision};
use crate::events::Observers;
use crate::wording::size;

/// What users call such a device.
pub const NAME: &str = "cuda";
/// The rest is left for kernels' code and for the gaps between buffers.
const USABLE_MEMORY: f64 = 0.9;

/// A GPU that is ready to compute.
pub(super) struct OpenGpu(Cuda);

impl OpenGpu {
    /// The `index`th GPU of this machine, unless the CPU is asked for or is all there is.
    pub fn for_machine(machine: &Machine, index: usize, observers: &Observers) -> Result<Option<Self>> {
        let needs_gpu = machine.dtype == Precision::Bfloat16;
        if machine.device == Device::Cpu {
            if needs_gpu {
                bail!("the CPU computes only in float32\nhint: leave out [[dtype]]");
            }
            return Ok(None);
        }
        let precision = if machine.dtype == Precision::Float32 { DType::F32 } else { DType::BF16 };
        match cuda::Device::all().and_then(|all| Cuda::new(&all[index % all.len()], precision)) {
            Ok(gpu) => Self::checked(gpu, observers).map(Some),
            Err(cause) if machine.device == Device::Gpu => {
                Err(cause).context("[[device=cuda]] can't be used")
            }
            Err(cause) if needs_gpu => Err(cause).context("[[dtype=bfloat16]] needs a GPU"),
            Err(cause) if cause.is_absence() => Ok(None),
            Err(cause) => {
                observers.warn(format_args!("the GPU is not used: {cause}"));
                Ok(None)
            }
        }
    }

    /// This back end has only ever run on a stand-in for a GPU, so no real one is trusted until it has been checked.
    fn checked(gpu: Cuda, observers: &Observers) -> Result<Self> {
        observers
            .warn("the CUDA back end has not yet run on real hardware, so its operations are checked first");
        if let Some(fault) = every_operation(&gpu, gpu.precision()).find_map(|finding| finding.fault()) {
            bail!("on the {}, {fault}", gpu.device().name);
        }
        Ok(Self(gpu))
    }

    pub fn description(&self) -> String {
        format!("{NAME}, {}, {}", self.0.device().name, self.0.precision())
    }

    pub fn precision(&self) -> Precision {
        if self.0.precision() == DType::F32 { Precision::Float32 } else { Precision::Bfloat16 }
    }

    pub fn capacity(&self) -> Result<Capacity> {
        let sizes =
            if self.precision() == Precision::Float32 { Sizes::GPU_FLOAT32 } else { Sizes::GPU_BFLOAT16 };
        Ok(Capacity { sizes, gpu_memory: Some((self.0.free_memory()? as f64 * USABLE_MEMORY) as u64) })
    }

    pub fn join(&self, rendezvous: RendezvousId, shard: Shard) -> Result<GpuLink> {
        GpuLink::join_on(self.0.device(), rendezvous, shard)
    }

    pub fn into_engine(self, link: Option<GpuLink>) -> Box<dyn Engine> {
        let collectives = link.map(|link| link.0 as _);
        Box::new(BackendEngine { backend: self.0, collectives, peak_flops: |gpu| Ok(gpu.peak_flops()?) })
    }
}

/// What rank 0 makes, and every rank needs, to join a [`GpuLink`].
#[derive(Clone, Copy)]
pub struct RendezvousId(pub [u8; 128]);

impl RendezvousId {
    pub fn new() -> Result<Self> {
        Ok(Self(NcclId::new()?.0))
    }
}

/// Connects the GPUs of all ranks.
#[derive(Clone)]
pub struct GpuLink(Arc<Nccl>);

impl GpuLink {
    /// For ranks that are all on this machine. Waits for the others.
    pub fn join(rendezvous: RendezvousId, shard: Shard) -> Result<Self> {
        let all = cuda::Device::all()?;
        Self::join_on(&all[shard.rank % all.len()], rendezvous, shard)
    }

    fn join_on(device: &cuda::Device, rendezvous: RendezvousId, shard: Shard) -> Result<Self> {
        Ok(Self(Arc::new(Nccl::join(device, NcclId(rendezvous.0), shard)?)))
    }

    pub(super) fn shard(&self) -> Shard {
        self.0.shard()
    }

    pub(super) fn exchange(&self, own: &[u8]) -> Result<Vec<Vec<u8>>> {
        Ok(self.0.exchange(own)?)
    }
}

pub fn count() -> Result<usize> {
    Ok(cuda::Device::all()?.len())
}

/// What this machine has.
pub enum Survey {
    /// No driver or no GPU, and which.
    Absent(String),
    Broken(String),
    Found {
        libraries: Vec<FoundLibrary>,
        gpus: Vec<Gpu>,
    },
}

#[derive(serde::Serialize)]
pub struct FoundLibrary {
    pub name: &'static str,
    pub version: String,
}

/// A GPU that the driver lists, which may not be usable.
pub struct Gpu(cuda::Device);

pub fn survey() -> Survey {
    let (driver, devices) = match cuda::driver_version().and_then(|driver| Ok((driver, cuda::Device::all()?)))
    {
        Ok(found) => found,
        Err(cause) if cause.is_absence() => return Survey::Absent(cause.to_string()),
        Err(cause) => return Survey::Broken(cause.to_string()),
    };
    let mut libraries = vec![FoundLibrary { name: "CUDA", version: driver.to_string() }];
    for library in Library::ALL {
        if let Ok(version) = library.load(driver) {
            libraries.push(FoundLibrary { name: library.name(), version: version.to_string() });
        }
    }
    Survey::Found { libraries, gpus: devices.into_iter().map(Gpu).collect() }
}

impl Gpu {
    pub fn description(&self) -> String {
        format!("{}, compute capability {}, {}", self.0.name, self.0.capability, size(self.0.memory as u64))
    }

    /// `None` for a GPU that can't be used.
    pub fn free_memory(&self) -> Option<u64> {
        Cuda::new(&self.0, DType::F32).and_then(|gpu| gpu.free_memory()).ok().map(|bytes| bytes as u64)
    }

    /// Compares every operation with the reference.
    pub fn check(&self, precision: DType) -> Result<Vec<Finding>> {
        Ok(every_operation(&Cuda::new(&self.0, precision)?, precision).collect())
    }
}
