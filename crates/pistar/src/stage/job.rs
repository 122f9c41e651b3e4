//! What every stage goes through: its inputs are checked, it says what it will do, and it does it.

use anyhow::Result;
use pistar_kernels::Backend;

use super::{Training, Work};
use crate::input::{Intake, Origin, Scope};
use crate::machine::{Engine, Machine, Task};
use crate::run::{Record, Run};
use crate::terminal::note;

pub struct Job {
    pub training: Training,
    pub scope: Scope,
}

/// A stage that could start.
pub struct Checked {
    pub record: Record,
    /// Whether it would fit, which matters only if it has to be trained.
    pub memory: Result<String>,
    pub origin: Origin,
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

    fn prepare<B: Backend>(&mut self, engine: &mut Engine<B>) -> Result<(Checked, Intake, Work<B>)> {
        let common = self.training.common();
        engine.loader.lora = common.peft.lora(common.training.seed);
        engine.loader.limits.gradient_checkpointing = common.training.gradient_checkpointing;
        let mut intake = Intake::new(self.scope.clone(), &common.files, engine.loader.lora.clone());
        let work = self.training.prepare(&mut intake)?;
        let memory = engine.fit(&intake.memory);

        let mut record = Record::new(self.training.method(), &self.training, intake.fingerprints.clone())?;
        record.settings.insert("max_length".into(), intake.max_length.into());
        record.settings.insert("dtype".into(), serde_json::to_value(engine.host.precision)?);
        record.settings.insert("threads".into(), rayon::current_num_threads().into());
        record.settings.insert("token_budget".into(), engine.loader.limits.token_budget.into());
        record.results.extend(intake.adapter.clone().map(|adapter| ("adapter".into(), adapter)));
        Ok((Checked { record, memory, origin: intake.origin.clone() }, intake, work))
    }
}

impl Task for Check {
    type Output = Checked;

    fn run<B: Backend>(mut self, mut engine: Engine<B>) -> Result<Checked> {
        Ok(self.0.prepare(&mut engine)?.0)
    }
}

impl Task for Train {
    type Output = ();

    fn run<B: Backend>(mut self, mut engine: Engine<B>) -> Result<()> {
        let (Checked { record, memory, .. }, intake, work) = self.0.prepare(&mut engine)?;
        let memory = memory?;
        let mut run = Run::start(self.0.training.common(), record)?;

        intake.notes.iter().for_each(|(label, text)| note(label, text));
        note("training", format_args!("{:.2}M weights", intake.memory.trained_weights() as f64 / 1e6));
        note("device", &engine.host.name);
        note("memory", memory);
        intake.aim.iter().for_each(|aim| note(self.0.training.method(), aim));

        let outcome = work(&engine, &mut run);
        run.end(outcome)
    }
}
