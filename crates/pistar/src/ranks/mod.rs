//! The processes that train together. All run the same code, and only rank 0 speaks and writes the logs.

mod gpus;
mod launcher;
#[cfg(feature = "mpi")]
mod mpi;

use std::num::NonZero;
use std::sync::{Arc, OnceLock};

use anyhow::{Result, anyhow, bail, ensure};
use pistar_kernels::cuda::{Device, Nccl, NcclId};
use pistar_kernels::{Collectives, Cpu, Shard};
use pistar_methods::{Error, Ranks, Solo};
use serde::Serialize;
use serde::de::DeserializeOwned;

use self::launcher::{LAUNCH, Launcher};

struct World {
    shard: Shard,
    /// Among the ranks on this machine.
    local: Shard,
    exchange: fn(&[u8]) -> Result<Vec<Vec<u8>>>,
}

static WORLD: OnceLock<World> = OnceLock::new();
static NCCL: OnceLock<Arc<Nccl>> = OnceLock::new();

/// Meets the other processes, if there are any, or starts them for `--gpus`. Commands that train call it first.
pub fn join(gpus: Option<NonZero<usize>>) -> Result<()> {
    let over_nccl = |nccl: Nccl| {
        let shard = NCCL.get_or_init(|| Arc::new(nccl)).shard();
        World { shard, local: shard, exchange: |own| Ok(NCCL.wait().exchange(own)?) }
    };
    let world = match (*LAUNCH, gpus.map(NonZero::get).filter(|&gpus| gpus > 1)) {
        _ if WORLD.get().is_some() => return Ok(()),
        (None, None) => return Ok(()),
        (None, Some(gpus)) => over_nccl(gpus::lead(gpus)?),
        (Some((Launcher::Pistar, shard)), _) => over_nccl(gpus::follow(shard)?),
        (Some((launcher, _)), Some(_)) => {
            bail!(
                "--gpus starts its own processes, and so has {}\nhint: leave out --gpus: each rank takes a GPU",
                launcher.name()
            )
        }
        (Some((Launcher::Torchrun, _)), None) => bail!(
            "torchrun or accelerate started several copies of pistar, which would each train alone\n\
             hint: use --gpus on one machine, and mpirun or srun on several"
        ),
        (Some((launcher, shard)), None) => over_mpi(launcher, shard.ranks)?,
    };
    WORLD.get_or_init(|| world);
    Ok(())
}

#[cfg(feature = "mpi")]
fn over_mpi(_: Launcher, ranks: usize) -> Result<World> {
    let [shard, local] = mpi::Mpi::start(ranks)?;
    Ok(World { shard, local, exchange: mpi::Mpi::exchange })
}

#[cfg(not(feature = "mpi"))]
fn over_mpi(launcher: Launcher, ranks: usize) -> Result<World> {
    bail!(
        "{} started {ranks} copies of a pistar that was built without MPI, which would each train alone\n\
         hint: install it with `--features mpi`, or start one process; --gpus needs no MPI",
        launcher.name()
    )
}

/// For an end that all ranks reach together.
pub fn leave() {
    #[cfg(feature = "mpi")]
    mpi::Mpi::finish();
}

pub fn all() -> &'static dyn Ranks {
    WORLD.get().map_or(&Solo, |world| world)
}

/// This process's place among the ranks on its machine.
pub fn local() -> Shard {
    WORLD.get().map_or(Shard::WHOLE, |world| world.local)
}

pub fn is_one_of_several() -> bool {
    LAUNCH.is_some()
}

/// This process's rank unless that is 0. It is known from the start, so the others never print.
pub fn follower() -> Option<usize> {
    LAUNCH.map(|(_, shard)| shard.rank).filter(|&rank| rank > 0)
}

/// Waits for all ranks, and gives all their values, or the first of their errors.
pub fn together<T: Serialize + DeserializeOwned>(own: Result<T>) -> Result<Vec<T>> {
    if all().count() == 1 {
        return Ok(vec![own?]);
    }
    let outcomes = all().gather(own.map_err(|error| format!("{error:#}")))?;
    outcomes.into_iter().collect::<Result<_, _>>().map_err(|text| anyhow!(text))
}

/// Refuses a run whose ranks don't agree about `what`.
pub fn require_same<T: Serialize + DeserializeOwned + PartialEq>(
    own: T,
    what: &str,
    remedy: &str,
) -> Result<()> {
    let values = all().gather(own)?;
    let odd = values.iter().position(|value| *value != values[0]);
    ensure!(odd.is_none(), "rank {} and rank 0 differ in {what}\nhint: {remedy}", odd.unwrap_or(0));
    Ok(())
}

/// `None` in one process.
pub fn cpu_collectives() -> Result<Option<Arc<dyn Collectives<Cpu>>>> {
    ensure!(
        NCCL.get().is_none(),
        "this run has several GPUs, and a part of it is on the CPU\nhint: leave out --gpus or --device cpu"
    );
    #[cfg(feature = "mpi")]
    if WORLD.get().is_some() {
        return Ok(Some(Arc::new(mpi::Mpi)));
    }
    Ok(None)
}

/// `None` in one process.
pub fn gpu_collectives(device: &Device) -> Result<Option<Arc<Nccl>>> {
    let Some(world) = WORLD.get() else { return Ok(None) };
    if NCCL.get().is_none() {
        let own = if world.shard.rank == 0 { NcclId::new().map(|id| id.0.to_vec()) } else { Ok(Vec::new()) };
        let id = NcclId(together(own.map_err(Into::into))?[0][..].try_into()?);
        let nccl = Nccl::join(device, id, world.shard)?;
        NCCL.get_or_init(|| Arc::new(nccl));
    }
    Ok(NCCL.get().cloned())
}

impl Ranks for World {
    fn rank(&self) -> usize {
        self.shard.rank
    }

    fn count(&self) -> usize {
        self.shard.ranks
    }

    fn exchange(&self, own: &[u8]) -> pistar_methods::Result<Vec<Vec<u8>>> {
        (self.exchange)(own).map_err(Error::external)
    }
}
