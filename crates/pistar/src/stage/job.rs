//! What every stage goes through: its inputs are checked, it says what it will do, and it does it.

use std::path::PathBuf;

use anyhow::Result;
use pistar_kernels::Backend;

use super::{Training, Work};
use crate::input::{Intake, Scope};
use crate::machine::{Engine, Machine, Memory, Task};
use crate::run::{Record, Run};
use crate::terminal::note;

pub struct Job {
    pub training: Training,
    pub scope: Scope,
}

/// A stage that could start.
pub struct Checked {
    pub record: Record,
    pub memory: Memory,
    /// The folder of the model that it starts from.
    pub origin: PathBuf,
}

struct Check(Job);
struct Train(Job);

impl Job {
    /// Makes every check, and touches nothing.
    pub fn check(self) -> Result<Checked> {
        Machine { profile: false, ..self.training.common().machine.clone() }.run(Check(self))
    }

    /// Replaces the run in the output folder, if there is one.
    pub fn train(self) -> Result<()> {
        self.training.common().machine.clone().run(Train(self))
    }

    fn prepare<B: Backend>(&mut self, engine: Engine<B>) -> Result<(Record, Intake, Work)> {
        let mut intake = Intake::new(self.scope.clone(), &self.training.common().files, engine.limits);
        let work = self.training.prepare(engine, &mut intake)?;
        let mut record = Record::new(self.training.method(), &self.training, intake.fingerprints.clone())?;
        record.settings.insert("max_length".into(), intake.max_length.into());
        record.settings.insert("threads".into(), rayon::current_num_threads().into());
        Ok((record, intake, work))
    }
}

impl Task for Check {
    type Output = Checked;

    fn run<B: Backend>(mut self, engine: Engine<B>) -> Result<Checked> {
        let (record, intake, _) = self.0.prepare(engine)?;
        Ok(Checked { record, memory: intake.memory, origin: intake.origin })
    }
}

impl Task for Train {
    type Output = ();

    fn run<B: Backend>(mut self, engine: Engine<B>) -> Result<()> {
        let device = engine.device.clone();
        let (record, intake, work) = self.0.prepare(engine)?;
        let memory = intake.memory.check()?;
        let mut run = Run::start(self.0.training.common(), record)?;

        intake.notes.iter().for_each(|(label, text)| note(label, text));
        note("device", device);
        note("memory", memory);
        intake.aim.iter().for_each(|aim| note(self.0.training.method(), aim));

        let outcome = work(&mut run);
        run.end(outcome)
    }
}
