//! What a stage's work can ask of its run: models, rewards, the training loop and logs.

use anyhow::Result;
use pistar_kernels::DType;
use pistar_methods::{Aim, Algorithm, Plan, Ranks, Reward, RunState, Sample};
use pistar_model::Resumable;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::checkpointer::Checkpointer;
use super::logger::{Logger, SampleSource};
use super::supervisor::Supervisor;
use crate::config::{Common, Schema};
use crate::events::{Event, Observers};
use crate::folder::layout::RECORD;
use crate::folder::{CheckpointState, Comparison, Log, Milestone, Record, RunFolder};
use crate::ranks::{fail_together, require_same};
use crate::reward::{DeclaredRewards, RewardChannel, RewardLog};
use crate::session::{Declared, PlanLoader};
use crate::source::Prompts;

pub struct Run<'a> {
    /// For the models that are not trained.
    pub loader: PlanLoader,
    pub ranks: &'a dyn Ranks,
    pub observers: &'a Observers,
    method: &'static str,
    /// Only rank 0 has one.
    pub(super) folder: Option<RunFolder>,
    pub(super) checkpointer: Checkpointer<'a>,
    /// The checkpoint that the run goes on from.
    resumed: Option<Milestone>,
    /// The state in that checkpoint.
    stored: CheckpointState,
    plan: Plan,
    warmup_ratio: f64,
    eval_every_epoch: bool,
    pub(super) save_dtype: DType,
    rewards: RewardChannel,
}

impl<'a> Run<'a> {
    /// `None` if the folder has the finished run already.
    pub fn open(
        common: &Common,
        plan: Plan,
        record: Record,
        schema: &Schema,
        loader: PlanLoader,
        ranks: &'a dyn Ranks,
        observers: &'a Observers,
    ) -> Result<Option<Self>> {
        let mut warnings = Vec::new();
        let opened = match ranks.rank() {
            0 => RunFolder::open(&common.files, record, schema, &mut warnings),
            _ => Ok(None),
        };
        for warning in warnings {
            observers.warn(warning);
        }
        let folder = fail_together(ranks, opened)?;
        let place = folder.as_ref().map(|folder| (folder.home.clone(), folder.resumed));
        let Some((home, resumed)) = ranks.gather(place)?.swap_remove(0) else { return Ok(None) };
        let remedy = "keep it on a file system that all share";
        require_same(ranks, home.join(RECORD).exists(), "whether they see the output", remedy)?;

        let mut checkpointer = Checkpointer::new(&home, common.saving, ranks);
        let state = resumed.map(|milestone| checkpointer.checkpoints.state(milestone));
        let mut stored = state.transpose()?.unwrap_or_default();
        checkpointer.preparation = stored.preparation.take();
        checkpointer.latest = resumed;
        let rewards = RewardChannel::default();
        rewards.update(|trainer| {
            trainer.train_batch_size = common.training.per_device_train_batch_size;
            trainer.eval_steps = plan.eval_steps;
            trainer.save_steps = common.saving.save_steps.map(u64::from);
            trainer.is_world_process_zero = ranks.rank() == 0;
        });
        Ok(Some(Self {
            loader,
            ranks,
            observers,
            method: schema.owner,
            folder,
            checkpointer,
            resumed,
            stored,
            plan,
            warmup_ratio: common.training.warmup_ratio,
            eval_every_epoch: common.training.eval_every_epoch,
            save_dtype: common.files.save_dtype,
            rewards,
        }))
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

    /// Stores the value that has been chosen for a setting, so that the run keeps it if it is resumed.
    pub fn store_setting(&mut self, name: &str, value: impl Into<Value>) -> Result<()> {
        self.amend_record(|record| {
            record.settings.insert(name.into(), value.into());
        })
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
        Ok(rewards.load(&self.loader)?.in_run(prompts, self.rewards.clone()))
    }

    /// What the rewards have logged outside any step. All ranks must call it.
    pub fn take_reward_log(&self) -> Result<RewardLog> {
        self.rewards.take_log(self.ranks)
    }

    /// Measures the starting model on the held-out rows, so that the verdict can tell what training gained.
    pub fn measure_initial_loss(&mut self, algorithm: &impl Algorithm) -> Result<()> {
        if algorithm.held_out_rows() == 0 || self.has_taken_steps() {
            return Ok(());
        }
        let report = pistar_methods::evaluate(algorithm, &self.plan, self.ranks)?;
        Logger::new(self.folder.as_ref(), None, self.observers).evaluated(0, &report)?;
        if let Some(folder) = &mut self.folder {
            folder.record.derived.initial_eval_loss = report.metrics.get("eval_loss").copied();
        }
        Ok(())
    }

    pub fn train(&mut self, algorithm: &mut impl Algorithm) -> Result<()> {
        self.supervise(algorithm, None).map(drop)
    }

    /// Trains a method that samples, and compares its samples before and after.
    pub fn train_on_samples(&mut self, algorithm: &mut impl Algorithm, prompts: &Prompts) -> Result<()> {
        self.describe_to_rewards(algorithm)?;
        let source = SampleSource { prompts, rewards: self.rewards.clone(), ranks: self.ranks };
        if algorithm.held_out_rows() > 0 && !self.has_taken_steps() {
            let report = pistar_methods::evaluate(algorithm, &self.plan, self.ranks)?;
            Logger::new(self.folder.as_ref(), Some(source.clone()), self.observers).evaluated(0, &report)?;
        }
        let steps = self.supervise(algorithm, Some(source))?;
        if let Some(comparison) =
            self.folder.as_ref().and_then(|folder| Comparison::read(&folder.logs(), steps))
        {
            self.observers.emit(Event::Compared(&comparison));
            self.add_results(comparison.results());
        }
        Ok(())
    }

    /// Tells them the run's length, and the metrics from before it was resumed.
    fn describe_to_rewards(&self, algorithm: &impl Algorithm) -> Result<()> {
        let lines = self.folder.iter().flat_map(|folder| folder.logs().read::<Value>(Log::Metrics));
        let history = self.ranks.gather(Value::from_iter(lines).to_string())?.swap_remove(0);
        let history = serde_json::from_str(&history)?;
        let steps = self.plan.total_steps(algorithm.rows(), algorithm.group_size());
        let steps_in_epoch = algorithm.rows().div_ceil(self.plan.batch_size / algorithm.group_size());
        self.rewards.update(|trainer| {
            trainer.max_steps = steps;
            trainer.num_train_epochs = steps.div_ceil(steps_in_epoch.max(1) as u64);
            trainer.log_history = history;
        });
        Ok(())
    }

    /// Returns the number of steps.
    fn supervise<A: Algorithm>(&mut self, algorithm: &mut A, source: Option<SampleSource>) -> Result<u64> {
        let steps = self.plan.total_steps(algorithm.rows(), algorithm.group_size());
        if self.plan.schedule.warmup_steps == 0 {
            self.plan.schedule.warmup_steps = (self.warmup_ratio * steps as f64).ceil() as u64;
        }
        let mut state: RunState<A::State> = stored_or_default(self.stored.training.take())?;
        self.rewards.update(|trainer| {
            trainer.global_step = state.steps_done;
            trainer.epoch = state.rows_seen as f64 / algorithm.rows().max(1) as f64;
        });
        if let Some(folder) = &mut self.folder {
            folder.record.derived.steps = Some(steps);
            folder.record.derived.held_out_rows = Some(algorithm.held_out_rows());
            folder.write_record()?;
            self.observers.emit(Event::TrainingBegan { folder, done: state.steps_done, steps });
        }
        let mut supervisor = Supervisor {
            logger: Logger::new(self.folder.as_ref(), source, self.observers),
            checkpointer: &mut self.checkpointer,
            observers: self.observers,
            ranks: self.ranks,
            plan: &self.plan,
            steps,
            epochs_done: state.rows_seen / algorithm.rows().max(1) as u64,
            evaluates_every_epoch: self.eval_every_epoch && algorithm.held_out_rows() > 0,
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
        Ok(steps)
    }

    pub fn log(&self, log: Log, lines: &[impl Serialize]) -> Result<()> {
        self.folder.as_ref().map_or(Ok(()), |folder| folder.logs().append(log, lines))
    }

    /// For samples that were drawn before the first step.
    pub fn log_samples(&self, samples: &[Sample], prompts: &Prompts, mut log: RewardLog) -> Result<()> {
        let samples = prompts.logged(samples, 0, false, |sample| log.take_extra(sample))?;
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
