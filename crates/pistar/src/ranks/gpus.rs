//! `--gpus`: this process becomes rank 0, and starts a copy of itself for each further GPU.
//!
//! A copy reads NCCL's id from its stdin, and ends when that closes. Rank 0 ends when a copy fails. So the death of
//! any one ends them all.

use std::io::{self, Read, Write};
use std::process::{self, Command, Stdio};
use std::{env, thread};

use anyhow::{Context, Result, ensure};
use pistar_kernels::Shard;
use pistar_kernels::cuda::{Device, Nccl, NcclId};

use super::launcher::{OWN_RANK, OWN_RANKS};
use crate::terminal::say;

pub fn lead(ranks: usize) -> Result<Nccl> {
    let devices = Device::all().context("--gpus can't be used")?;
    ensure!(
        ranks <= devices.len(),
        "--gpus is {ranks}, and the driver finds {}\nhint: ask for fewer, or check CUDA_VISIBLE_DEVICES",
        devices.len()
    );
    let id = NcclId::new()?;
    (1..ranks).try_for_each(|rank| start(rank, ranks, id)).context("can't start a process for each GPU")?;
    Ok(Nccl::join(&devices[0], id, Shard { rank: 0, ranks })?)
}

fn start(rank: usize, ranks: usize, id: NcclId) -> io::Result<()> {
    let mut command = Command::new(env::current_exe()?);
    command.args(env::args_os().skip(1)).env(OWN_RANK, rank.to_string()).env(OWN_RANKS, ranks.to_string());
    let mut copy = command.stdin(Stdio::piped()).spawn()?;
    let mut lifeline = copy.stdin.take().expect("it is piped");
    lifeline.write_all(&id.0)?;
    thread::spawn(move || {
        let _lifeline = lifeline;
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

pub fn follow(shard: Shard) -> Result<Nccl> {
    let mut id = NcclId([0; 128]);
    io::stdin()
        .read_exact(&mut id.0)
        .with_context(|| format!("{OWN_RANK} is set, and no pistar started this one"))?;
    thread::spawn(|| {
        io::copy(&mut io::stdin(), &mut io::sink()).ok();
        process::exit(1);
    });
    let devices = Device::all()?;
    Ok(Nccl::join(&devices[shard.rank % devices.len()], id, shard)?)
}
