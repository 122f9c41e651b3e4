//! What started this process, as its environment tells.

use std::ffi::OsString;
use std::process::Command;
use std::sync::{LazyLock, OnceLock};
use std::{env, io};

use pistar_kernels::Shard;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Launcher {
    Mpirun,
    Srun,
    Torchrun,
    /// `--gpus`
    Pistar,
}

/// The variables of each launcher's rank and number of ranks. `mpirun` inside a Slurm job sets both's, and comes first.
const VARIABLES: [(Launcher, &str, &str); 5] = [
    (Launcher::Pistar, OWN_RANK, OWN_RANKS),
    (Launcher::Mpirun, "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    (Launcher::Torchrun, "LOCAL_RANK", "WORLD_SIZE"),
    (Launcher::Srun, "SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
    (Launcher::Mpirun, "PMI_RANK", "PMI_SIZE"),
];
pub const OWN_RANK: &str = "PISTAR_RANK";
pub const OWN_RANKS: &str = "PISTAR_RANKS";

/// `None` unless this is one of several processes.
pub static LAUNCH: LazyLock<Option<(Launcher, Shard)>> = LazyLock::new(|| {
    let number = |name| env::var(name).ok()?.parse().ok();
    VARIABLES.into_iter().find_map(|(launcher, rank, ranks)| {
        Some((launcher, Shard { rank: number(rank)?, ranks: number(ranks).filter(|&ranks| ranks > 1)? }))
    })
});

/// Where the command runs inside an interpreter: that, and the arguments with which it was started.
pub static HOST: OnceLock<(OsString, Vec<OsString>)> = OnceLock::new();

/// Starts another process like this one.
pub fn this_command() -> io::Result<Command> {
    let (program, arguments) = match HOST.get() {
        Some(host) => host.clone(),
        None => (env::current_exe()?.into(), env::args_os().skip(1).collect()),
    };
    let mut command = Command::new(program);
    command.args(arguments);
    Ok(command)
}

impl Launcher {
    pub fn name(self) -> &'static str {
        match self {
            Self::Mpirun => "mpirun",
            Self::Srun => "srun",
            Self::Torchrun => "torchrun",
            Self::Pistar => "--gpus",
        }
    }
}

/// This process's rank unless that is 0. It is known from the start, so the others never print.
pub fn follower() -> Option<usize> {
    LAUNCH.map(|(_, shard)| shard.rank).filter(|&rank| rank > 0)
}
