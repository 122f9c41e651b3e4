//! Running a command that uses models and doesn't train them.

use anyhow::Result;
use pistar_train::config::Machine;
use pistar_train::events::Observers;
use pistar_train::session::{Priority, Runtime, Session};

use crate::observers::on_terminal;
use crate::profile;

pub trait Task: Send {
    type Output: Send;
    const PRIORITY: Priority = Priority::Accuracy;

    fn machine(&self) -> Machine;

    /// `observers` show downloads and warnings.
    fn run(self, session: &Session, observers: &Observers) -> Result<Self::Output>;
}

pub fn in_session<T: Task>(task: T) -> Result<T::Output> {
    let observers = on_terminal();
    let session = Runtime::default().session(task.machine(), T::PRIORITY, &observers)?;
    let output = session.install(|| task.run(&session, &observers))?;
    session.warn_of_slowdowns(&observers);
    profile::show(&session)?;
    Ok(output)
}
