//! Meeting the other processes of a run, or starting them.
//!
//! With `--gpus`, this process becomes rank 0, and starts a copy of itself for each further GPU. A copy reads its
//! rendezvous id from its stdin, and ends when that closes. Rank 0 ends when a copy fails. So the death of any one ends
//! them all.

use std::io::{self, Read, Write};
use std::num::NonZero;
use std::process::{self, Stdio};
use std::thread;

use anyhow::{Context, Result, bail, ensure};
use pistar_kernels::Shard;
use pistar_train::Stopped;
use pistar_train::session::gpu::{self, GpuLink, RendezvousId};
use pistar_train::session::{Runtime, World};

use crate::launcher::{self, LAUNCH, Launcher, OWN_RANK, OWN_RANKS};
use crate::terminal::say;

/// Does `work` as one of however many ranks there are.
pub fn with_all(gpus: Option<NonZero<usize>>, work: impl FnOnce(&Runtime) -> Result<()>) -> Result<()> {
    let runtime = Runtime::new(join(gpus)?);
    let outcome = work(&runtime);
    if outcome.as_ref().err().is_none_or(|error| error.is::<Stopped>()) {
        runtime.world().leave();
    }
    // Closing a GPU link can wait for ranks that have failed, and the process is about to end anyway.
    std::mem::forget(runtime);
    outcome
}

/// The processes that a launcher has started, or those that are started here for `gpus`.
pub fn join(gpus: Option<NonZero<usize>>) -> Result<World> {
    match (*LAUNCH, gpus.map(NonZero::get).filter(|&gpus| gpus > 1)) {
        (None, None) => Ok(World::alone()),
        (None, Some(gpus)) => lead(gpus).map(World::of_gpus),
        (Some((Launcher::Pistar, shard)), _) => follow(shard).map(World::of_gpus),
        (Some((launcher, _)), Some(_)) => bail!(
            "--gpus starts its own processes, and so has {}\nhint: leave out --gpus: each rank takes a GPU",
            launcher.name()
        ),
        (Some((Launcher::Torchrun, _)), None) => bail!(
            "torchrun or accelerate started several copies of pistar, which would each train alone\n\
             hint: use --gpus on one machine, and mpirun or srun on several"
        ),
        (Some((launcher, shard)), None) => World::over_mpi(launcher.name(), shard.ranks),
    }
}

fn lead(ranks: usize) -> Result<GpuLink> {
    let found = gpu::count().context("--gpus can't be used")?;
    ensure!(
        ranks <= found,
        "--gpus is {ranks}, and the driver finds {found}\nhint: ask for fewer, or check CUDA_VISIBLE_DEVICES"
    );
    let rendezvous = RendezvousId::new()?;
    for rank in 1..ranks {
        start(Shard { rank, ranks }, rendezvous).context("can't start a process for each GPU")?;
    }
    GpuLink::join(rendezvous, Shard { rank: 0, ranks })
}

fn start(Shard { rank, ranks }: Shard, rendezvous: RendezvousId) -> io::Result<()> {
    let mut command = launcher::this_command()?;
    command.env(OWN_RANK, rank.to_string()).env(OWN_RANKS, ranks.to_string());
    let mut copy = command.stdin(Stdio::piped()).spawn()?;
    let mut stdin = copy.stdin.take().expect("it is piped");
    stdin.write_all(&rendezvous.0)?;
    thread::spawn(move || {
        let _kept_open = stdin;
        if let Ok(status) = copy.wait()
            && !status.success()
        {
            say(format_args!(
                "error: rank {rank} has ended ({status})\nhint: --resume goes on from the last checkpoint"
            ));
            process::exit(1);
        }
    });
    Ok(())
}

fn follow(shard: Shard) -> Result<GpuLink> {
    let mut rendezvous = RendezvousId([0; 128]);
    io::stdin()
        .read_exact(&mut rendezvous.0)
        .with_context(|| format!("{OWN_RANK} is set, and no pistar started this one"))?;
    thread::spawn(|| {
        io::copy(&mut io::stdin(), &mut io::sink()).ok();
        process::exit(1);
    });
    GpuLink::join(rendezvous, shard)
}
