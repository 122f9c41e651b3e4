//! This process's place among those that `mpirun` or `srun` started. MPI can be joined only once.

use std::sync::{Arc, Mutex};

use anyhow::Result;
use pistar::internal::{follower, join};
use pistar_train::session::World;
use pyo3::prelude::*;

use crate::error::lock;

static WORLD: Mutex<Option<Arc<World>>> = Mutex::new(None);

pub fn world() -> Result<Arc<World>> {
    let mut world = lock(&WORLD);
    match &*world {
        Some(joined) => Ok(joined.clone()),
        None => Ok(world.insert(Arc::new(join(None)?)).clone()),
    }
}

#[pyfunction]
pub fn is_first_rank() -> bool {
    follower().is_none()
}

/// For an end that all ranks reach together.
#[pyfunction]
pub fn leave_ranks(py: Python) {
    py.detach(|| lock(&WORLD).iter().for_each(|world| world.leave()));
}
