//! `pistar rloo` and `pistar grpo`, which differ in their baseline and two defaults.

use anyhow::Result;
use clap::{Args, ValueEnum};
use pistar_kernels::Backend;
use pistar_methods::advantage::Baseline;
use pistar_methods::grpo::{Aggregation, Grpo, Scale, Settings};
use pistar_methods::loss::ClipRange;
use pistar_model::memory::Output;
use pistar_model::{CausalModel, Role};
use serde::Serialize;

use super::Work;
use crate::input::Intake;
use crate::run::Trainer;
use crate::settings::{Common, Kl, Objective, Rollouts};

pub const RLOO: Baseline = Baseline::LeaveOneOut;
pub const GRPO: Baseline = Baseline::GroupMean;

#[derive(Args, Clone, Serialize)]
pub struct Flags {
    #[command(flatten)]
    #[serde(flatten)]
    objective: Objective,
    #[command(flatten)]
    #[serde(flatten)]
    kl: Kl,
    #[command(flatten)]
    #[serde(flatten)]
    rollouts: Rollouts,
    /// Whose standard deviation divides the advantages
    #[arg(long, default_value = "group", value_name = "BY", help_heading = "Updates")]
    scale_rewards: ScaleRewards,
    /// Average the loss per sequence (grpo), per token (dapo), or over a constant (dr_grpo)
    #[arg(long, default_value = "dapo", value_name = "TYPE", help_heading = "Updates")]
    loss_type: LossType,
    /// Updates on each batch of samples
    #[arg(long, default_value = "1", value_name = "N", help_heading = "Updates")]
    num_iterations: usize,
    /// How far a token's probability ratio may fall below 1 before it is clipped
    #[arg(long, default_value = "0.2", help_heading = "Updates")]
    epsilon: f64,
    /// How far it may rise above 1 [default: --epsilon]
    #[arg(long, help_heading = "Updates")]
    epsilon_high: Option<f64>,
    #[command(flatten)]
    #[serde(flatten)]
    pub common: Common,
}

#[derive(Clone, Copy, Serialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
enum ScaleRewards {
    #[value(alias = "true")]
    Group,
    Batch,
    #[value(alias = "false")]
    None,
}

#[derive(Clone, Copy, Serialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
#[value(rename_all = "snake_case")]
enum LossType {
    Grpo,
    Dapo,
    #[value(alias = "dr-grpo")]
    DrGrpo,
}

impl<B: Backend> Trainer for Grpo<'_, CausalModel<B>> {}

impl Flags {
    pub(super) fn resolve(&mut self, baseline: Baseline) -> Result<Settings> {
        let settings = Settings {
            beta: self.objective.beta,
            kl: self.kl.resolve()?,
            sampling: self.rollouts.sampling()?,
            group: self.rollouts.num_generations,
            baseline,
            scale: match self.scale_rewards {
                ScaleRewards::Group => Scale::Group,
                ScaleRewards::Batch => Scale::Batch,
                ScaleRewards::None => Scale::None,
            },
            aggregation: match self.loss_type {
                LossType::Grpo => Aggregation::PerSequence,
                LossType::Dapo => Aggregation::PerToken,
                LossType::DrGrpo => Aggregation::Constant,
            },
            clip_range: ClipRange { low: self.epsilon, high: *self.epsilon_high.get_or_insert(self.epsilon) },
            iterations: self.num_iterations,
        };
        settings.check(&self.common.training.plan())?;
        Ok(settings)
    }

    pub(super) fn prepare<B: Backend>(&mut self, baseline: Baseline, intake: &mut Intake) -> Result<Work<B>> {
        let settings = self.resolve(baseline)?;
        let (model, prompts) = intake.policy_and_prompts(settings.sampling)?;
        let source = intake.reward(&self.objective.reward, &prompts)?;
        intake.reserve(&model, Role::Frozen, Output::LogProbs, prompts.longest)?;
        intake.aim = Some(settings.aim());

        Ok(Box::new(move |engine, run| {
            let mut policy = run.restored(engine.language_model(&model, Role::Trained)?)?;
            let mut grpo = Grpo {
                policy: &mut policy,
                reference: &engine.language_model(&model, Role::Frozen)?,
                reward: &source.load(engine)?.for_responses_to(&prompts),
                prompts: &prompts.training,
                held_out: &prompts.held_out,
                settings,
            };
            run.train_on_samples(&mut grpo, &prompts)?;
            run.save_policy(&policy, &model.tokenizer)
        }))
    }
}
