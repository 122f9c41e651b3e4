//! Running a command that uses models and doesn't train them.

use anyhow::Result;
use pistar_train::config::Machine;
use pistar_train::events::Observers;
use pistar_train::session::{Priority, Runtime, Session};
use pistar_train::source::Scope;

use crate::observers::on_terminal;
use crate::profile;

/// Where a command finds its inputs.
pub struct Workspace {
    pub scope: Scope,
    /// They show downloads and warnings.
    pub observers: Observers,
}

impl Workspace {
    pub fn on_terminal(scope: Scope) -> Self {
        Self { scope, observers: on_terminal() }
    }

    pub fn run<T: Task>(&self, task: T) -> Result<T::Output> {
        let session = Runtime::default().session(task.machine(), T::PRIORITY, &self.observers)?;
        let output = session.install(|| task.run(&session, self))?;
        session.warn_of_slowdowns(&self.observers);
        profile::show(&session)?;
        Ok(output)
    }
}

pub trait Task: Send {
    type Output: Send;
    const PRIORITY: Priority = Priority::Accuracy;

    fn machine(&self) -> Machine;

    fn run(self, session: &Session, workspace: &Workspace) -> Result<Self::Output>;
}

/// With names that are relative to the working folder.
pub fn in_session<T: Task>(task: T) -> Result<T::Output> {
    Workspace::on_terminal(Scope::default()).run(task)
}
