//! Ranks that `mpirun` or `srun` started.

use std::mem::ManuallyDrop;
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, ensure};
use mpi::collective::SystemOperation;
use mpi::datatype::PartitionMut;
use mpi::environment::Universe;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives};
use mpi::{Count, Threading};
use pistar_kernels::{HostCollectives, Shard};

/// Any thread may use it, one at a time.
pub struct Mpi {
    /// This process's place among all.
    pub global: Shard,
    /// Its place among those on its machine.
    pub local: Shard,
    /// Dropping it waits for all ranks, so after an error it is never dropped: the launcher then ends the others.
    universe: Mutex<Option<ManuallyDrop<Universe>>>,
}

impl Mpi {
    pub fn start(expected: usize) -> Result<Self> {
        let (universe, threading) =
            mpi::initialize_with_threading(Threading::Serialized).context("MPI has been used already")?;
        let universe = Mutex::new(Some(ManuallyDrop::new(universe)));
        ensure!(
            threading >= Threading::Serialized,
            "this MPI can be called from one thread only\nhint: build pistar against Open MPI 4 or later"
        );
        let world = SimpleCommunicator::world();
        ensure!(
            world.size() as usize == expected,
            "{expected} processes were started, and MPI joins only {}\n\
             hint: use the mpirun of the MPI that pistar was built with, or srun --mpi=pmix",
            world.size()
        );
        Ok(Self { global: shard_of(&world), local: shard_of(&world.split_shared(0)), universe })
    }

    pub fn finish(&self) {
        let universe = self.universe.lock().unwrap_or_else(PoisonError::into_inner).take();
        drop(universe.map(ManuallyDrop::into_inner));
    }

    pub fn exchange(&self, own: &[u8]) -> Result<Vec<Vec<u8>>> {
        let world = SimpleCommunicator::world();
        let mut lengths = vec![0_u64; world.size() as usize];
        world.all_gather_into(&(own.len() as u64), &mut lengths[..]);
        let total = Count::try_from(lengths.iter().sum::<u64>())
            .context("the ranks have more than 2 GB to tell each other\nhint: use a smaller batch, or fewer held-out rows")?;
        let counts: Vec<Count> = lengths.iter().map(|&length| length as Count).collect();
        let starts: Vec<Count> =
            counts.iter().scan(0, |end, count| Some(std::mem::replace(end, *end + count))).collect();
        let mut all = vec![0_u8; total as usize];
        world.all_gather_varcount_into(own, &mut PartitionMut::new(&mut all[..], &counts[..], &starts[..]));
        Ok(starts
            .iter()
            .zip(&counts)
            .map(|(&start, &count)| all[start as usize..][..count as usize].to_vec())
            .collect())
    }
}

fn shard_of(communicator: &SimpleCommunicator) -> Shard {
    Shard { rank: communicator.rank() as usize, ranks: communicator.size() as usize }
}

impl HostCollectives for Mpi {
    fn shard(&self) -> Shard {
        self.global
    }

    fn largest(&self, own: usize) -> usize {
        let mut largest = 0_u64;
        SimpleCommunicator::world().all_reduce_into(&(own as u64), &mut largest, SystemOperation::max());
        largest as usize
    }

    fn reduce_scatter(&self, whole: &[f32], part: &mut [f32]) {
        SimpleCommunicator::world().reduce_scatter_block_into(whole, part, SystemOperation::sum());
    }

    fn all_gather(&self, part: &[f32], whole: &mut [f32]) {
        SimpleCommunicator::world().all_gather_into(part, whole);
    }
}
