//! `pistar rft`

use anyhow::{Result, ensure};
use clap::Args;
use pistar_kernels::Backend;
use pistar_methods::Moments;
use pistar_methods::rft::{Collection, Collector, FineTuning, Rule, Settings};
use pistar_model::memory::Output;
use pistar_model::{CausalModel, Role};
use serde::Serialize;
use serde_json::json;

use super::Work;
use crate::input::{Intake, Prompts};
use crate::ranks;
use crate::run::{Run, Trainer};
use crate::settings::{Common, Objective, Rollouts};
use crate::terminal::{Progress, note};

#[derive(Args, Clone, Serialize)]
pub struct Flags {
    #[command(flatten)]
    #[serde(flatten)]
    objective: Objective,
    /// A number that no reward exceeds [default: the reward's own bound, else each prompt's best]
    #[arg(long, help_heading = "Objective")]
    reward_max: Option<f64>,
    /// Keep just each prompt's best response, whatever β is
    #[arg(long, help_heading = "Objective")]
    best_of_n: bool,
    #[command(flatten)]
    #[serde(flatten)]
    rollouts: Rollouts,
    #[command(flatten)]
    #[serde(flatten)]
    pub common: Common,
}

impl<B: Backend> Trainer for FineTuning<'_, CausalModel<B>> {}

impl Flags {
    pub(super) fn resolve(&self) -> Result<Settings> {
        ensure!(
            !(self.best_of_n && self.reward_max.is_some()),
            "--best-of-n keeps each prompt's best response, and has no use for --reward-max\n\
             hint: leave out one of them"
        );
        let rejection = Rule::rejection(self.reward_max, self.objective.reward.upper_bound());
        let settings = Settings {
            beta: self.objective.beta,
            sampling: self.rollouts.sampling()?,
            proposals_per_prompt: self.rollouts.num_generations,
            rule: if self.best_of_n { Rule::BestOfN } else { rejection },
        };
        settings.check()?;
        self.common.training.plan().check(1)?;
        Ok(settings)
    }

    pub(super) fn prepare<B: Backend>(&self, intake: &mut Intake) -> Result<Work<B>> {
        let (settings, seed) = (self.resolve()?, self.common.training.seed);
        let (model, prompts) = intake.policy_and_prompts(settings.sampling)?;
        let source = intake.reward(&self.objective.reward, &prompts)?;
        intake.reserve(&model, Role::Frozen, Output::Samples, prompts.longest)?;
        intake.aim = Some(settings.aim());

        Ok(Box::new(move |engine, run| {
            let reference = &engine.language_model(&model, Role::Frozen)?;
            let reward = &source.load(engine)?.for_responses_to(&prompts);
            let collection =
                collect(run, &Collector { reference, reward, prompts: &prompts.training, settings, seed })?;
            report(run, &collection, &prompts)?;

            let mut policy = run.restored(engine.language_model(&model, Role::Trained)?)?;
            let (held_out, sampling) = (&prompts.held_out, settings.sampling);
            let kept = collection.kept.iter().map(|sample| sample.episode.sequence()).collect();
            let mut fine_tuning =
                FineTuning { policy: &mut policy, kept, reference, reward, held_out, sampling };
            run.train_on_samples(&mut fine_tuning, &prompts)?;
            run.save_policy(&policy, &model.tokenizer)
        }))
    }
}

fn collect(run: &mut Run, collector: &Collector) -> Result<Collection> {
    let mut collection = run.collection()?;
    let proposals = collector.prompts.len().saturating_mul(collector.settings.proposals_per_prompt);
    let mut progress =
        Progress::new("samples", proposals as u64).starting_at(collection.proposed.count() as u64);
    while !collector.is_done(&collection)? {
        collector.advance(&mut collection, ranks::all())?;
        progress
            .advance_to(collection.proposed.count() as u64, format_args!("kept {}", collection.kept.len()));
        run.pause_collecting(&collection)?;
    }
    progress.finish();
    Ok(collection)
}

fn report(run: &mut Run, collection: &Collection, prompts: &Prompts) -> Result<()> {
    let kept: Moments = collection.kept.iter().filter_map(|sample| sample.reward).collect();
    let (rate, proposed) = (collection.acceptance_rate(), collection.proposed);
    note(
        "kept",
        format_args!("{} of {}: acceptance rate {:.1}%", kept.count(), proposed.count(), 100.0 * rate),
    );
    note(
        "reward",
        format_args!("{:.3} over all samples, {:.3} over those kept", proposed.mean(), kept.mean()),
    );
    if collection.over_bound > 0 {
        let over = collection.over_bound;
        note(
            "warning",
            format_args!("{over} rewards exceed --reward-max, so they count for less than in π*"),
        );
    }
    run.add_results(json!({
        "acceptance_rate": rate,
        "proposed_reward": proposed.mean(),
        "kept_reward": kept.mean(),
    }));
    run.save_kept(collection, prompts)
}
