//! Where models run: a device, its threads and the other ranks. Models come as handles that own all that they need.

pub mod gpu;

mod engine;
mod handles;
mod memory;
mod models;
#[cfg(feature = "mpi")]
mod mpi;
mod open;
mod runtime;
mod world;

pub use self::handles::{CausalHandle, ClassifierHandle, ScalarHandle};
pub use self::memory::{Capacity, available_memory};
pub use self::models::{Declared, ModelPlan, PlanLoader};
pub use self::open::{Priority, Session, describe_cpu};
pub use self::runtime::Runtime;
pub use self::world::World;
