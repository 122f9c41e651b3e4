//! The processes that train together. All run the same code, and only rank 0 writes the logs.

use std::sync::{Arc, OnceLock};

use anyhow::{Result, bail};
use pistar_kernels::{Collectives, Cpu, Shard};
use pistar_methods::{Error, Ranks};

use super::gpu::{GpuLink, OpenGpu, RendezvousId};
#[cfg(feature = "mpi")]
use super::mpi::Mpi;
use crate::ranks::fail_together;

pub struct World {
    shard: Shard,
    /// This process's place among the ranks on its machine.
    pub(super) local: Shard,
    transport: Transport,
    /// Under MPI, it is made when the first session finds a GPU.
    gpu_link: OnceLock<GpuLink>,
}

/// How ranks tell each other numbers.
enum Transport {
    Alone,
    Gpus(GpuLink),
    #[cfg(feature = "mpi")]
    Mpi(Arc<Mpi>),
}

impl World {
    pub fn alone() -> Self {
        Self::new(Shard::WHOLE, Shard::WHOLE, Transport::Alone)
    }

    /// Ranks on one machine, each with a GPU.
    pub fn of_gpus(link: GpuLink) -> Self {
        Self::new(link.shard(), link.shard(), Transport::Gpus(link))
    }

    /// The `ranks` processes that `launcher` started.
    #[cfg(feature = "mpi")]
    pub fn over_mpi(_launcher: &str, ranks: usize) -> Result<Self> {
        let mpi = Mpi::start(ranks)?;
        Ok(Self::new(mpi.global, mpi.local, Transport::Mpi(Arc::new(mpi))))
    }

    #[cfg(not(feature = "mpi"))]
    pub fn over_mpi(launcher: &str, ranks: usize) -> Result<Self> {
        bail!(
            "{launcher} started {ranks} copies of a pistar that was built without MPI, which would each train alone\n\
             hint: install it with `--features mpi`, or start one process; [[gpus]] needs no MPI"
        )
    }

    fn new(shard: Shard, local: Shard, transport: Transport) -> Self {
        Self { shard, local, transport, gpu_link: OnceLock::new() }
    }

    /// For an end that all ranks reach together. After an error, the launcher ends the others instead.
    pub fn leave(&self) {
        #[cfg(feature = "mpi")]
        if let Transport::Mpi(mpi) = &self.transport {
            mpi.finish();
        }
    }

    /// `None` in one process.
    pub(super) fn cpu_collectives(&self) -> Result<Option<Arc<dyn Collectives<Cpu>>>> {
        match &self.transport {
            Transport::Alone => Ok(None),
            #[cfg(feature = "mpi")]
            Transport::Mpi(mpi) if self.gpu_link.get().is_none() => Ok(Some(mpi.clone())),
            _ => bail!(
                "this run has several GPUs, and a part of it is on the CPU\nhint: leave out [[gpus]] or [[device=cpu]]"
            ),
        }
    }

    /// `None` in one process.
    pub(super) fn gpu_link(&self, gpu: &OpenGpu) -> Result<Option<GpuLink>> {
        if let Transport::Gpus(link) = &self.transport {
            return Ok(Some(link.clone()));
        }
        if self.count() > 1 && self.gpu_link.get().is_none() {
            let own = if self.rank() == 0 {
                RendezvousId::new().map(|made| made.0.to_vec())
            } else {
                Ok(Vec::new())
            };
            let ranks: &dyn Ranks = self;
            let rendezvous = RendezvousId(ranks.gather(fail_together(ranks, own)?)?[0][..].try_into()?);
            let link = gpu.join(rendezvous, self.shard)?;
            self.gpu_link.get_or_init(|| link);
        }
        Ok(self.gpu_link.get().cloned())
    }
}

impl Ranks for World {
    fn rank(&self) -> usize {
        self.shard.rank
    }

    fn count(&self) -> usize {
        self.shard.ranks
    }

    fn exchange(&self, own: &[u8]) -> pistar_methods::Result<Vec<Vec<u8>>> {
        match &self.transport {
            Transport::Alone => Ok(vec![own.to_vec()]),
            Transport::Gpus(link) => link.exchange(own).map_err(Error::external),
            #[cfg(feature = "mpi")]
            Transport::Mpi(mpi) => mpi.exchange(own).map_err(Error::external),
        }
    }
}
