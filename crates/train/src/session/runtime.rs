//! What the jobs of one client share: its place among the ranks, and the devices that it has opened.

use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Result;
use pistar_methods::Ranks;

use super::open::{Priority, Session};
use super::world::World;
use crate::config::Machine;
use crate::events::Observers;

/// What a session was opened for.
type Request = (Machine, Priority);

pub struct Runtime {
    world: Arc<World>,
    /// The latest one. The stages of a recipe nearly always want the same, and a GPU takes a while to open and check.
    session: Mutex<Option<(Request, Arc<Session>)>>,
}

impl Default for Runtime {
    /// For one process.
    fn default() -> Self {
        Self::new(World::alone())
    }
}

impl Runtime {
    pub fn new(world: impl Into<Arc<World>>) -> Self {
        Self { world: world.into(), session: Mutex::default() }
    }

    pub fn world(&self) -> &World {
        &self.world
    }

    pub fn ranks(&self) -> &dyn Ranks {
        &*self.world
    }

    /// Gives the device's memory back, for work that opens it itself. All ranks must call it.
    pub fn close_session(&self) {
        self.session.lock().unwrap_or_else(PoisonError::into_inner).take();
    }

    pub fn session(
        &self,
        machine: Machine,
        priority: Priority,
        observers: &Observers,
    ) -> Result<Arc<Session>> {
        let mut latest = self.session.lock().unwrap_or_else(PoisonError::into_inner);
        // Another is dropped first, so that its memory counts as free.
        let session = match latest.take().filter(|(opened_for, _)| *opened_for == (machine, priority)) {
            Some((_, session)) => session,
            None => Arc::new(Session::open(machine, priority, self.world.clone(), observers)?),
        };
        *latest = Some(((machine, priority), session.clone()));
        Ok(session)
    }
}
