//! NVIDIA GPUs. Outside the kernels, only this file knows of CUDA.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use pistar_kernels::check::{Finding, every_operation, operations};
use pistar_kernels::cuda::{self, Cuda, Nccl, NcclId, Toolkit};
use pistar_kernels::{Backend, Collectives, DType, Shard, Slowdown};
use pistar_model::memory::Sizes;

use super::engine::{BackendEngine, Engine};
use super::memory::Capacity;
use crate::config::{Device, Machine, Precision};
use crate::wording::size;

/// What users call such a device.
pub const NAME: &str = "cuda";
/// The rest is left for kernels' code and for the gaps between buffers.
const USABLE_MEMORY: f64 = 0.9;

/// A GPU that is ready to compute.
pub(super) struct OpenGpu(Cuda);

impl OpenGpu {
    /// The `index`th GPU of this machine, unless the CPU is asked for or is all there is.
    pub fn for_machine(machine: &Machine, index: usize) -> Result<Option<Self>> {
        if machine.device == Device::Cpu {
            return Ok(None);
        }
        let open = |device: &cuda::Device| {
            let precision = match machine.dtype {
                Precision::Auto => device.precisions().last().copied().unwrap_or(DType::F32),
                Precision::Float32 => DType::F32,
                Precision::Bfloat16 => DType::BF16,
            };
            Cuda::new(device, precision)
        };
        match cuda::Device::all().and_then(|all| open(&all[index % all.len()])) {
            Ok(gpu) => Self::checked(gpu).map(Some),
            Err(cause) if machine.device == Device::Gpu => {
                Err(cause).context("[[device=cuda]] can't be used")
            }
            Err(cause) if cause.is_absence() => Ok(None),
            // On the CPU, a run that was meant for a GPU could take days.
            Err(cause) => bail!("this machine's GPU can't be used: {}", or_use_the_cpu(&cause.to_string())),
        }
    }

    /// Cards, drivers and libraries come in more combinations than can be tested, so each is checked before it is trusted.
    fn checked(gpu: Cuda) -> Result<Self> {
        if let Some(fault) = every_operation(&gpu, gpu.precision()).find_map(|finding| finding.fault()) {
            bail!("on the {}, {}", gpu.device().name, or_use_the_cpu(&fault));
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

    pub fn into_engine(self, link: Option<GpuLink>) -> Arc<dyn Engine> {
        let collectives = link.map(|link| link.0 as _);
        Arc::new(BackendEngine { backend: self.0, collectives, peak_flops: |gpu| Ok(gpu.peak_flops()?) })
    }
}

/// Adds that way out to a message's hint.
fn or_use_the_cpu(message: &str) -> String {
    if message.contains("[[device=cpu]]") {
        message.into()
    } else if message.contains("\nhint: ") {
        format!("{message}; or give [[device=cpu]] to do without the GPU")
    } else {
        format!("{message}\nhint: give [[device=cpu]] to do without the GPU")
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
    // Each GPU's check says what is missing.
    if let Ok(toolkit) = Toolkit::find(&devices[0]) {
        let found = |(name, version): (_, cuda::Version)| FoundLibrary { name, version: version.to_string() };
        libraries.extend(toolkit.versions().map(found));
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

    pub fn precisions(&self) -> &'static [DType] {
        self.0.precisions()
    }

    /// Compares the operations that `is_wanted` names with the reference, and says what was slower than it should be.
    pub fn check(
        &self,
        precision: DType,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Result<(Vec<Finding>, Vec<Slowdown>)> {
        let gpu = Cuda::new(&self.0, precision)?;
        let findings = operations(&gpu, precision, is_wanted).collect();
        Ok((findings, gpu.take_slowdowns()))
    }
}
