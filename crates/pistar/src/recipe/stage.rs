//! One stage, of either kind: checking it, and running it.

use std::path::PathBuf;

use anyhow::Result;
use pistar_train::Job;
use pistar_train::ranks::fail_together;
use pistar_train::session::Runtime;
use pistar_train::source::{EarlierRows, EarlierStage, Scope};

use super::command_stage::CommandStage;
use crate::machine::Workspace;
use crate::observers::{self, signals};
use crate::{launcher, training};

pub struct Stage {
    pub name: String,
    pub folder: PathBuf,
    pub work: Work,
}

pub enum Work {
    Training(Box<Job>),
    Command(CommandStage),
}

impl Stage {
    /// Adds to `scope` what the stage has made, or a stand-in for it. Says whether it is finished.
    pub fn check(&mut self, scope: &mut Scope, runtime: &Runtime) -> Result<bool> {
        match &mut self.work {
            Work::Training(job) => {
                job.scope = scope.clone();
                let prepared = job.prepare(runtime, &observers::on_terminal())?;
                let model = if prepared.is_finished() {
                    EarlierStage::Finished(self.folder.clone())
                } else {
                    prepared.check_memory()?;
                    prepared.stand_in()
                };
                scope.stages.insert(self.name.clone(), model);
                Ok(prepared.is_finished())
            }
            Work::Command(stage) => {
                let prepared = stage.prepare(&Workspace::on_terminal(scope.clone()))?;
                let is_finished = prepared.is_finished;
                scope.stage_rows.extend(prepared.into_rows().map(|rows| (self.name.clone(), rows)));
                Ok(is_finished)
            }
        }
    }

    /// Calls `announce` with whether the stage is finished already, and runs it if not.
    pub fn run(&mut self, scope: &Scope, runtime: &Runtime, announce: impl FnOnce(bool)) -> Result<()> {
        match &mut self.work {
            Work::Training(job) => {
                job.scope = scope.clone();
                let observers = observers::on_terminal();
                let prepared = job.prepare(runtime, &observers)?;
                announce(prepared.is_finished());
                if prepared.is_finished() {
                    return Ok(());
                }
                let _held = signals::hold(&observers);
                training::train(prepared, &observers)
            }
            Work::Command(stage) => {
                runtime.close_session();
                let alone = || {
                    let workspace = &Workspace::on_terminal(scope.clone());
                    let prepared = stage.prepare(workspace)?;
                    announce(prepared.is_finished);
                    if prepared.is_finished { Ok(()) } else { prepared.run(workspace) }
                };
                fail_together(runtime.ranks(), if launcher::follower().is_none() { alone() } else { Ok(()) })
            }
        }
    }

    /// Replaces its stand-in in `scope`, once the stage is finished.
    pub fn publish(&self, scope: &mut Scope) {
        if let Some(model) = scope.stages.get_mut(&self.name) {
            *model = EarlierStage::Finished(self.folder.clone());
        }
        if let (Some(rows), Work::Command(stage)) = (scope.stage_rows.get_mut(&self.name), &self.work)
            && let Some(file) = stage.file()
        {
            *rows = EarlierRows::Finished(file);
        }
    }
}
