//! What every stage goes through: its inputs are checked, it says what it will do, and it does it.

use anyhow::Result;
use pistar_kernels::Backend;

use super::{Training, Work};
use crate::input::{Intake, Origin, Scope};
use crate::machine::{Engine, Machine, Task};
use crate::ranks;
use crate::run::{Derived, Opening, Record, Run};
use crate::terminal::note;

pub struct Job {
    pub training: Training,
    pub scope: Scope,
}

/// A stage that could start, or has no need to.
pub struct Checked {
    pub is_finished: bool,
    pub origin: Origin,
}

struct Prepared<B: Backend> {
    /// With its defaults filled in.
    training: Training,
    record: Record,
    opening: Opening,
    intake: Intake,
    work: Work<B>,
}

struct Check(Job);
struct Train(Job);

impl Job {
    /// Makes every check, and touches nothing.
    pub fn check(self) -> Result<Checked> {
        Machine { profile: false, ..self.training.common().machine.clone() }.run(Check(self))
    }

    pub fn train(self) -> Result<()> {
        self.training.common().machine.clone().run(Train(self))
    }

    fn prepare<B: Backend>(&self, engine: &mut Engine<B>) -> Result<Prepared<B>> {
        let prepared = self.prepare_as(self.training.keeping_batch()?, engine)?;
        let is_own_batch =
            prepared.record.derived.batch_size == Some(self.training.common().training.plan().batch_size);
        match &prepared.opening {
            Opening::Afresh if !is_own_batch => return self.prepare_as(self.training.clone(), engine),
            Opening::GoOn(_, earlier) => {
                if let Some((budget, cache)) = earlier.token_budget().zip(earlier.derived.cache_tokens) {
                    engine.keep_limits(budget, cache);
                }
            }
            _ => {}
        }
        Ok(prepared)
    }

    fn prepare_as<B: Backend>(&self, mut training: Training, engine: &mut Engine<B>) -> Result<Prepared<B>> {
        training.resolve()?;
        let common = training.common();
        engine.loader.lora = common.peft.lora(common.training.seed);
        engine.loader.limits.gradient_checkpointing = common.training.gradient_checkpointing;
        let mut intake = Intake::new(self.scope.clone(), &common.files, engine.loader.lora.clone());
        let work = training.prepare(&mut intake)?;

        let mut record = Record::new(training.method(), &training, intake.fingerprints.clone())?;
        record.settings.insert("max_length".into(), intake.max_length.into());
        record.settings.insert("dtype".into(), serde_json::to_value(engine.host.precision)?);
        record.settings.insert("threads".into(), rayon::current_num_threads().into());
        record.results.extend(intake.adapter.clone().map(|adapter| ("adapter".into(), adapter)));
        (record.aim, record.base_model) =
            (intake.aim.as_ref().map(ToString::to_string), intake.base_model.clone());
        let (ranks, batch_size) =
            (Some(ranks::all().count()), Some(training.common().training.plan().batch_size));
        record.derived = Derived { ranks, batch_size, ..Derived::default() };

        let opening = Opening::decide(&training.common().files, &record)?;
        // Also keeps rank 0 from changing the folder while another still reads it.
        let inputs = (record.fingerprints.clone(), matches!(opening, Opening::Finished));
        ranks::require_same(
            inputs,
            "the files that they see",
            "keep the inputs and the output on a file system that all share",
        )?;
        Ok(Prepared { training, record, opening, intake, work })
    }
}

impl Task for Check {
    type Output = Checked;

    fn run<B: Backend>(self, mut engine: Engine<B>) -> Result<Checked> {
        let Prepared { opening, intake, .. } = self.0.prepare(&mut engine)?;
        let is_finished = matches!(opening, Opening::Finished);
        if !is_finished {
            engine.fit(&intake.memory)?;
        }
        Ok(Checked { is_finished, origin: intake.origin })
    }
}

impl Task for Train {
    type Output = ();

    fn run<B: Backend>(self, mut engine: Engine<B>) -> Result<()> {
        let Prepared { training, mut record, opening, intake, work } = self.0.prepare(&mut engine)?;
        let common = training.common();
        let nothing_to_do = || {
            let output = common.files.output.display();
            note(
                "finished",
                format_args!("{output} has all its steps already; a higher --max-steps would go on"),
            );
            Ok(())
        };
        if matches!(opening, Opening::Finished) {
            return nothing_to_do();
        }
        let memory = engine.fit(&intake.memory)?;
        record.settings.insert("token_budget".into(), engine.loader.limits.token_budget.into());
        record.derived.cache_tokens = Some(engine.loader.limits.cache_tokens);
        let limits = |record: &Record| (record.token_budget(), record.derived.cache_tokens);
        let has_other_limits =
            matches!(&opening, Opening::GoOn(_, earlier) if limits(earlier) != limits(&record));
        let Some(mut run) = Run::start(common, record)? else { return nothing_to_do() };

        intake.notes.iter().for_each(|(label, text)| note(label, text));
        note("training", format_args!("{:.2}M weights", intake.memory.trained_weights() as f64 / 1e6));
        note("device", &engine.host.name);
        let (ranks, batch) = (ranks::all().count(), common.training.plan().batch_size);
        if ranks > 1 || batch != common.training.batch_on_a_rank() {
            note("ranks", format_args!("{ranks}, with a batch of {batch} between them"));
        }
        note("memory", memory);
        intake.aim.iter().for_each(|aim| note(training.method().name(), aim));
        run.announce();
        if has_other_limits {
            note(
                "warning",
                "micro-batches are of another size than before, so from here on the rounding differs",
            );
        }

        let outcome = work(&engine, &mut run);
        run.end(outcome)
    }
}
