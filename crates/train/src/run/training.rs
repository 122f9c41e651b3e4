//! What a stage's work can ask of its run: models, rewards, the training loop and logs.

use anyhow::{Context, Result};
use pistar_methods::{Aim, Algorithm, Plan, Ranks, Reward, RunState, Sample};
use pistar_model::Resumable;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::best::{Best, BestTracker};
use super::checkpointer::Checkpointer;
use super::logger::{Logger, SampleSource};
use super::supervisor::Supervisor;
use crate::config::Common;
use crate::events::{Event, Observers};
use crate::folder::layout::JUDGE_REPLIES;
use crate::folder::{CheckpointState, Comparison, Log, Milestone, Record, RunFolder};
use crate::reward::ReplyStore;
use crate::reward::{DeclaredRewards, RewardChannel, RewardLog};
use crate::session::{Declared, PlanLoader};
use crate::source::Prompts;
use crate::wording::decimal;

pub struct Run<'a> {
    /// For the models that are not trained.
    pub loader: PlanLoader,
    pub ranks: &'a dyn Ranks,
    pub observers: &'a Observers,
    pub(super) method: &'static str,
    pub(super) purpose: Purpose,
    /// Only rank 0 of a run that trains has one.
    pub(super) folder: Option<RunFolder>,
    pub(super) checkpointer: Checkpointer<'a>,
    /// The checkpoint that the run goes on from.
    pub(super) resumed: Option<Milestone>,
    /// The state in that checkpoint.
    pub(super) stored: CheckpointState,
    pub(super) plan: Plan,
    pub(super) settings: Common,
    pub(super) rewards: RewardChannel,
    pub(super) has_measured_start: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Training,
    /// It measures the model on the held-out rows, and takes no step.
    Evaluation,
}

impl Run<'_> {
    pub fn only_evaluates(&self) -> bool {
        self.purpose == Purpose::Evaluation
    }

    pub fn announce_resumption(&self) {
        if let Some(milestone) = self.resumed {
            let checkpoint = self.checkpointer.checkpoints.path(milestone);
            self.observers.note("resuming", format_args!("from {}", checkpoint.display()));
        }
    }

    /// Says what the run converges to, and stores that.
    pub fn state_aim(&mut self, aim: &Aim) -> Result<()> {
        self.observers.note(self.method, aim);
        self.amend_record(|record| record.set_aim(aim))
    }

    /// Stores the values that have been chosen for settings, so that the run keeps them if it is resumed.
    pub fn store_settings(&mut self, chosen: &[(&str, f64)]) -> Result<()> {
        self.amend_record(|record| {
            record.settings.extend(chosen.iter().map(|&(name, value)| (name.into(), Value::from(value))));
        })
    }

    /// A warning that the report repeats.
    pub fn warn_for_the_record(&mut self, warning: String) -> Result<()> {
        self.observers.warn(&warning);
        self.amend_record(|record| record.add_warning(&warning))
    }

    fn amend_record(&mut self, amend: impl FnOnce(&mut Record)) -> Result<()> {
        let Some(folder) = &mut self.folder else { return Ok(()) };
        amend(&mut folder.record);
        folder.write_record()
    }

    pub fn seed(&self) -> u64 {
        self.plan.seed
    }

    pub fn has_taken_steps(&self) -> bool {
        matches!(self.resumed, Some(Milestone::Step(_)))
    }

    /// Loads the model that the run is for. Each checkpoint is a copy of it.
    pub fn load_trained<H: Resumable + Clone + Send + 'static>(&mut self, model: &Declared<H>) -> Result<H> {
        self.checkpointer.keep_tokenizer(model.files.tokenizer.clone());
        self.load_trained_into("", model)
    }

    /// Loads a further model that is trained, which checkpoints keep in `subfolder`. In a resumed run, it has the
    /// weights and optimiser that it had.
    pub fn load_trained_into<H: Resumable + Clone + Send + 'static>(
        &mut self,
        subfolder: &str,
        model: &Declared<H>,
    ) -> Result<H> {
        let mut handle = self.loader.load(model)?;
        if let Some(milestone @ Milestone::Step(_)) = self.resumed {
            handle.restore(&self.checkpointer.checkpoints.path(milestone).join(subfolder))?;
        }
        self.checkpointer.keep_model(subfolder, handle.clone());
        Ok(handle)
    }

    /// Loads rewards that are told how far this run is, and log to it.
    pub fn load_rewards<'p>(
        &self,
        rewards: &DeclaredRewards,
        prompts: &'p Prompts,
    ) -> Result<impl Reward + use<'p>> {
        let folder = self.checkpointer.checkpoints.beside(JUDGE_REPLIES);
        let store = (!self.only_evaluates()).then(|| ReplyStore { folder, rank: self.ranks.rank() });
        Ok(rewards.load_keeping(&self.loader, store.as_ref())?.in_run(prompts, self.rewards.clone()))
    }

    /// What the rewards have logged outside any step. All ranks must call it.
    pub fn take_reward_log(&self) -> Result<RewardLog> {
        self.rewards.take_log(self.ranks)
    }

    /// Measures the starting model on the held-out rows, so that the verdict can tell what training gained.
    pub fn measure_initial_loss(&mut self, algorithm: &impl Algorithm) -> Result<()> {
        self.measure_start(algorithm, None)
    }

    fn measure_start(&mut self, algorithm: &impl Algorithm, source: Option<SampleSource>) -> Result<()> {
        if algorithm.held_out_rows() == 0 || self.has_taken_steps() || self.has_measured_start {
            return Ok(());
        }
        self.has_measured_start = true;
        let report = pistar_methods::evaluate(algorithm, &self.plan, self.ranks)?;
        let samples = source.is_some();
        let mut logger = Logger::new(self.folder.as_ref(), source, self.observers);
        logger.evaluated(0, &report)?;
        // A metric's name is checked here, before the long work.
        BestTracker::new(&self.settings.evaluation).metric_in(&logger.line)?;
        if let Some(folder) = self.folder.as_mut().filter(|_| !samples) {
            folder.record.derived.initial_eval_loss = report.metrics.get("eval_loss").copied();
        }
        Ok(())
    }

    pub fn train(&mut self, algorithm: &mut impl Algorithm) -> Result<()> {
        let evaluation = &self.settings.evaluation;
        let names_a_metric = evaluation.follows_a_metric() && evaluation.metric_for_best_model.is_some();
        if evaluation.eval_on_start || names_a_metric || self.only_evaluates() {
            self.measure_start(algorithm, None)?;
        }
        if !self.only_evaluates() {
            let history = self.lay_out(algorithm)?;
            self.supervise(algorithm, &history, None)?;
        }
        Ok(())
    }

    /// Trains a method that samples, and compares its samples before and after.
    pub fn train_on_samples(&mut self, algorithm: &mut impl Algorithm, prompts: &Prompts) -> Result<()> {
        let source = SampleSource { prompts, rewards: self.rewards.clone(), ranks: self.ranks };
        if self.only_evaluates() {
            return self.measure_start(algorithm, Some(source));
        }
        let history = self.lay_out(algorithm)?;
        self.measure_start(algorithm, Some(source.clone()))?;
        let step = self.supervise(algorithm, &history, Some(source))?;
        if let Some(comparison) =
            self.folder.as_ref().and_then(|folder| Comparison::read(&folder.logs(), step))
        {
            self.observers.emit(Event::Compared(&comparison));
            self.add_results(comparison.results());
        }
        Ok(())
    }

    /// Settles what follows from the run's number of steps, and tells the rewards. Returns the lines of metrics from
    /// before the run was resumed.
    fn lay_out(&mut self, algorithm: &impl Algorithm) -> Result<Vec<Value>> {
        let lines = self.folder.iter().flat_map(|folder| folder.logs().read::<Value>(Log::Metrics));
        let history = self.ranks.gather(Value::from_iter(lines).to_string())?.swap_remove(0);
        let history: Vec<Value> = serde_json::from_str(&history)?;

        let steps = self.plan.total_steps(algorithm.rows(), algorithm.group_size());
        if self.plan.schedule.warmup_steps == 0 {
            self.plan.schedule.warmup_steps =
                (self.settings.training.warmup_ratio * steps as f64).ceil() as u64;
        }
        self.plan.eval_steps = self.settings.evaluation.eval_steps.map(|every| every.of(steps));
        self.checkpointer.steps = steps;

        let steps_in_epoch = algorithm.rows().div_ceil(self.plan.batch_size / algorithm.group_size());
        self.rewards.update(|trainer| {
            trainer.max_steps = steps;
            trainer.num_train_epochs = steps.div_ceil(steps_in_epoch.max(1) as u64);
            trainer.eval_steps = self.plan.eval_steps;
            trainer.save_steps = self.settings.saving.save_steps.map(|every| every.of(steps));
            trainer.log_history.clone_from(&history);
        });
        Ok(history)
    }

    /// Returns the step whose weights the models are left with.
    fn supervise<A: Algorithm>(
        &mut self,
        algorithm: &mut A,
        history: &[Value],
        source: Option<SampleSource>,
    ) -> Result<u64> {
        let steps = self.checkpointer.steps;
        let mut state: RunState<A::State> = stored_or_default(self.stored.training.take())?;
        self.rewards.update(|trainer| {
            trainer.global_step = state.steps_done;
            trainer.epoch = state.rows_seen as f64 / algorithm.rows().max(1) as f64;
        });
        self.amend_record(|record| {
            record.derived.steps = Some(steps);
            record.derived.held_out_rows = Some(algorithm.held_out_rows());
        })?;
        let mut tracker = BestTracker::new(&self.settings.evaluation);
        history.iter().try_for_each(|line| tracker.see(line))?;

        let folder = self.folder.as_ref();
        self.observers.emit(Event::TrainingBegan { folder, done: state.steps_done, steps, history });
        let mut supervisor = Supervisor {
            logger: Logger::new(folder, source, self.observers),
            checkpointer: &mut self.checkpointer,
            loader: &self.loader,
            observers: self.observers,
            ranks: self.ranks,
            plan: &self.plan,
            steps,
            epochs_done: state.rows_seen / algorithm.rows().max(1) as u64,
            evaluates_every_epoch: self.settings.evaluation.eval_every_epoch,
            tracker: &mut tracker,
            interruption: None,
        };
        let outcome = supervisor.train(algorithm, &mut state, self.stored.unfinished_line.take());
        self.observers.emit(Event::TrainingEnded);
        outcome?;
        if self.plan.schedule.peak == 0.0 {
            self.observers.warn("[[learning_rate]] is 0, so the model has learnt nothing");
        }
        if state.skipped_updates > 0 {
            let skipped = state.skipped_updates;
            self.observers
                .warn(format_args!("{skipped} updates were skipped: their gradient was not finite"));
        }
        self.note_early_end(&tracker, state.steps_done);
        self.go_back_to_best(&tracker, state.steps_done)
    }

    fn note_early_end(&mut self, tracker: &BestTracker, done: u64) {
        let steps = self.checkpointer.steps;
        if done < steps {
            let reason = if tracker.has_lost_patience() {
                "since [[early_stopping_patience]] ran out"
            } else {
                "on request"
            };
            self.observers.note("ended", format_args!("after {done} of {steps} steps, {reason}"));
            self.add_results(json!({"last_step": done}));
        }
    }

    /// Returns the step whose weights the models then have.
    fn go_back_to_best(&mut self, tracker: &BestTracker, done: u64) -> Result<u64> {
        let Some(Best { step, metric, value }) = tracker.step_to_keep().and(tracker.best.clone()) else {
            return Ok(done);
        };
        if step < done {
            self.checkpointer.restore(Milestone::Step(step)).context("can't load the best model")?;
        }
        self.observers
            .note("best", format_args!("step {step}, with an {metric} of {}, is saved", decimal(value)));
        self.add_results(json!({"best_step": step, "best_metric": value}));
        Ok(step)
    }

    pub fn log(&self, log: Log, lines: &[impl Serialize]) -> Result<()> {
        self.folder.as_ref().map_or(Ok(()), |folder| folder.logs().append(log, lines))
    }

    /// For samples that were drawn before the first step.
    pub fn log_samples(&self, samples: &[Sample], prompts: &Prompts, mut log: RewardLog) -> Result<()> {
        let samples = prompts.logged(samples, 0, false, |sample| log.take_details(sample))?;
        self.observers.emit(Event::Sampled(&samples));
        self.log(Log::Samples, &samples)
    }

    /// Adds an object's fields to the record's results.
    pub fn add_results(&mut self, results: Value) {
        if let (Some(folder), Value::Object(results)) = (&mut self.folder, results) {
            folder.record.results.extend(results);
        }
    }
}

pub(super) fn stored_or_default<T: Default + DeserializeOwned>(stored: Value) -> Result<T> {
    Ok(serde_json::from_value::<Option<T>>(stored)?.unwrap_or_default())
}
