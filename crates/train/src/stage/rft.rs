//! Rejection-sampling fine-tuning as a stage: it collects samples, and then trains on those that it kept.

use anyhow::{Result, ensure};
use pistar_methods::rft::{Collection, Collector, FineTuning, Rule, Settings};
use pistar_methods::{Moments, Plan, Sample};
use pistar_model::Role;
use pistar_model::memory::Output;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::beta::{BetaChoice, DEFAULT_BETA};
use super::definition::{MethodConfig, Work};
use super::inputs::Inputs;
use super::learning_rate::LearningRates;
use super::task::Task;
use crate::config::Condition::Off;
use crate::config::{Common, Objective, Rollouts};
use crate::environment::PromptEnvironment;
use crate::events::Event;
use crate::folder::Log;
use crate::reward::{RewardLog, upper_bound};
use crate::run::Run;
use crate::settings;
use crate::source::Prompts;
use pistar_methods::Actor;

settings! {
    pub struct Config under "Objective" {
        /// A number that no reward exceeds
        #[setting(otherwise("the reward's own bound, else each prompt's best"))]
        reward_max: Option<f64>,
        /// Keep just each prompt's best response, whatever β is
        best_of_n: bool,
    }
    includes {
        objective: Objective,
        rollouts: Rollouts,
        common: Common,
    }
    adjusts {
        beta.needs(Off("best_of_n")),
        num_generations.default(8),
    }
}

impl MethodConfig for Config {
    const NAME: &str = "rft";
    const SUMMARY: &str = "Fine-tune on the model's own samples, filtered by a reward";
    const LEARNING_RATES: LearningRates =
        LearningRates { small_model: 1e-4, large_model: 2e-5, lora_factor: 10.0 };
    type Settings = Settings;

    fn resolve(&mut self, plan: &Plan) -> Result<Settings> {
        ensure!(
            !(self.best_of_n && self.reward_max.is_some()),
            "[[best_of_n]] keeps each prompt's best response, and has no use for [[reward_max]]\n\
             hint: leave out one of them"
        );
        if self.best_of_n {
            // It has no use for β, so the reward's scale need not be measured.
            self.objective.beta.get_or_insert(DEFAULT_BETA);
        }
        let rejection =
            Rule::rejection(self.reward_max, upper_bound(&self.objective.rewards, &self.objective.turns)?);
        let settings = Settings {
            beta: self.objective.beta.unwrap_or(DEFAULT_BETA),
            sampling: self.rollouts.sampling()?,
            proposals_per_prompt: self.rollouts.num_generations,
            rule: if self.best_of_n { Rule::BestOfN } else { rejection },
        };
        settings.check()?;
        plan.check(1)?;
        Ok(settings)
    }

    fn prepare(&self, settings: Settings, inputs: &mut Inputs) -> Result<Work> {
        let Task { model, prompts, environment, rewards } =
            inputs.task(&self.objective, settings.sampling)?;
        let policy = inputs.models.causal(&model, Role::Trained, Output::Samples, prompts.longest)?;
        let reference = inputs.reference(&model)?;
        let reference = inputs.models.causal(&reference, Role::Frozen, Output::Samples, prompts.longest)?;
        let reward = rewards.declare(&mut inputs.models, prompts.longest)?;
        // Samples of the reference stay where a reward model can be trusted, whatever β is.
        let beta = BetaChoice::new(&self.objective, None, &rewards)?.unchecked();
        let seed = self.common.training.seed;

        Ok(Box::new(move |run| {
            let reference = &run.loader.load(&reference)?;
            let reward = &run.load_rewards(&reward, &prompts)?;
            let environment = &PromptEnvironment { environment: environment.as_ref(), prompts: &prompts };
            let actor = Actor { model: reference, environment, sampling: settings.sampling };
            let beta = beta.settle(run, actor, reward, prompts.training())?.beta;
            let settings = Settings { beta, ..settings };
            run.state_aim(&settings.aim())?;
            let collector =
                Collector { reference, reward, environment, prompts: prompts.training(), settings, seed };
            let kept =
                if run.only_evaluates() { Vec::new() } else { kept_samples(run, &collector, &prompts)? };

            let mut policy = run.load_trained(&policy)?;
            let mut fine_tuning = FineTuning {
                policy: &mut policy,
                kept: kept.iter().map(|sample| sample.trajectory.sequence()).collect(),
                reference: Some(reference),
                reward,
                environment,
                held_out: prompts.held_out(),
                sampling: settings.sampling,
            };
            run.train_on_samples(&mut fine_tuning, &prompts)?;
            run.save_policy(&policy, &model.tokenizer)
        }))
    }
}

/// What checkpoints hold of the sampling.
#[derive(Default, Serialize, Deserialize)]
struct Preparation {
    #[serde(flatten)]
    collection: Collection,
    #[serde(default)]
    reward_log: RewardLog,
}

/// Collects them, and logs them unless the resumed run has.
fn kept_samples(run: &mut Run, collector: &Collector, prompts: &Prompts) -> Result<Vec<Sample>> {
    let Preparation { collection, reward_log } = collect(run, collector)?;
    report(run, &collection);
    report_logged_metrics(run, &reward_log);
    if !run.has_taken_steps() {
        let rows = collection.kept.iter().map(|sample| as_row(sample, prompts));
        run.log(Log::Dataset, &rows.collect::<Result<Vec<_>>>()?)?;
        run.log_samples(&collection.kept, prompts, reward_log)?;
    }
    Ok(collection.kept)
}

fn collect(run: &mut Run, collector: &Collector) -> Result<Preparation> {
    let mut preparation: Preparation = run.resumed_preparation()?;
    let total = collector.prompts.len().saturating_mul(collector.settings.proposals_per_prompt) as u64;
    loop {
        let Preparation { collection, reward_log } = &mut preparation;
        let text = &format!("kept {}", collection.kept.len());
        run.observers.emit(Event::Progress {
            unit: "samples",
            done: collection.proposed.count() as u64,
            total,
            text,
        });
        if collector.is_done(collection)? {
            break;
        }
        let prompts_before = collection.prompts_done;
        let kept_before = collection.kept.len();
        if let Err(error) = collector.advance(collection, run.ranks) {
            return Err(run.preparation_failed(error, prompts_before, &preparation));
        }
        reward_log.merge_kept(run.take_reward_log()?, &collection.kept[kept_before..]);
        run.preparation_advanced(collection.prompts_done, &preparation)?;
    }
    run.observers.emit(Event::ProgressEnded);
    run.preparation_ended(preparation.collection.prompts_done, &preparation)?;
    Ok(preparation)
}

fn report(run: &mut Run, collection: &Collection) {
    let kept: Moments = collection.kept.iter().filter_map(|sample| sample.reward).collect();
    let proposed = collection.proposed;
    let rate = collection.acceptance_rate();
    let observers = run.observers;
    observers.note(
        "kept",
        format_args!("{} of {}: acceptance rate {:.1}%", kept.count(), proposed.count(), 100.0 * rate),
    );
    observers.note(
        "reward",
        format_args!("{:.3} over all samples, {:.3} over those kept", proposed.mean(), kept.mean()),
    );
    if collection.over_bound > 0 {
        let over = collection.over_bound;
        observers
            .warn(format_args!("{over} rewards exceed [[reward_max]], so they count for less than in π*"));
    }
    run.add_results(
        json!({"acceptance_rate": rate, "proposed_reward": proposed.mean(), "kept_reward": kept.mean()}),
    );
}

/// No step calls the rewards, so their metrics are among the run's results.
fn report_logged_metrics(run: &mut Run, log: &RewardLog) {
    let means = Map::from_iter(log.metrics.means().map(|(name, mean)| (name.into(), json!(mean))));
    if !means.is_empty() {
        run.add_results(json!({"logged": means}));
    }
}

/// A kept sample as a demonstration that SFT reads.
fn as_row(sample: &Sample, prompts: &Prompts) -> Result<Value> {
    let trajectory = &sample.trajectory;
    let mut row = prompts.as_demonstration(trajectory)?;
    row["reward"] = json!(sample.reward);
    row["ended"] = json!(trajectory.ended());
    Ok(row)
}
