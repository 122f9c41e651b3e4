//! `pistar ppo`

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use pistar_kernels::Backend;
use pistar_methods::grpo::KlPenalty;
use pistar_methods::ppo::{Ppo, PretrainingMix, Settings};
use pistar_methods::{AdaptiveKl, Reward};
use pistar_model::memory::Output;
use pistar_model::{CausalModel, Resumable, Role, ScalarModel, ScoreHead};
use serde::Serialize;

use super::Work;
use crate::input::{Intake, Model};
use crate::reward::{Part, Rewards, Source};
use crate::run::Trainer;
use crate::settings::{Common, Kl, LARGEST_BATCH, Objective, Rollouts, unless_zero};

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
    #[command(flatten)]
    #[serde(flatten)]
    own: Own,
    #[command(flatten)]
    #[serde(flatten)]
    pub common: Common,
}

#[derive(Args, Clone, Serialize)]
#[command(next_help_heading = "PPO")]
struct Own {
    /// Passes over each step's samples
    #[arg(long, default_value = "4", value_name = "N")]
    num_ppo_epochs: usize,
    /// Updates in each pass
    #[arg(long, default_value = "1", value_name = "N")]
    num_mini_batches: usize,
    /// How far a token's probability ratio may move from 1 before it is clipped
    #[arg(long, default_value = "0.2")]
    cliprange: f64,
    /// How far a value may move before it is clipped; 0 turns clipping off
    #[arg(long, default_value = "0.2")]
    cliprange_value: f64,
    /// The discount on later tokens' rewards
    #[arg(long, default_value = "1")]
    gamma: f64,
    /// λ of generalised advantage estimation
    #[arg(long, default_value = "0.95")]
    lam: f64,
    /// Give each step's advantages mean 0 and variance 1
    #[arg(long, default_value = "true")]
    whiten_advantages: bool,
    /// The critic's peak learning rate [default: --learning-rate]
    #[arg(long)]
    critic_learning_rate: Option<f64>,
    /// Steer β towards this KL, in nats per response [default: β stays fixed]
    #[arg(long)]
    target_kl: Option<f64>,
    /// The responses over which --target-kl changes β by about a fifth at most
    #[arg(long, default_value = AdaptiveKl::DEFAULT_HORIZON.to_string())]
    kl_horizon: f64,
    /// Taken from the reward of a response that has no end token
    #[arg(long, default_value = "0")]
    missing_eos_penalty: f64,
    /// Pretraining text, whose next-token loss is added to each update [default: none]
    #[arg(long, value_name = "DATA")]
    ptx_data: Option<PathBuf>,
    /// The weight of that loss
    #[arg(long, default_value = "1")]
    ptx_coef: f64,
    /// Rows of that text in each update [default: a quarter of a minibatch]
    #[arg(long, value_name = "N")]
    ptx_batch_size: Option<usize>,
}

impl<B: Backend> Trainer for Ppo<'_, CausalModel<B>, ScalarModel<B>> {
    fn critic(&self) -> Option<&dyn Resumable> {
        Some(self.critic)
    }
}

impl Flags {
    pub(super) fn resolve(&mut self) -> Result<Settings> {
        ensure!(
            self.kl.resolve()? == KlPenalty::RewardK1,
            "PPO charges the KL in each token's reward, not in the loss\n\
             hint: leave out --kl-in and --kl-estimator, or use `pistar grpo`"
        );
        let (plan, own) = (self.common.training.plan(), &mut self.own);
        let minibatch = plan.batch_size / own.num_mini_batches.max(1);
        let rows = *own.ptx_batch_size.get_or_insert((minibatch / 4).max(1));
        ensure!(rows <= LARGEST_BATCH, "--ptx-batch-size is {rows}\nhint: give at most {LARGEST_BATCH}");
        // The policy's own rate is left unsaid, so that the critic follows a plan with another rate.
        let critic_learning_rate = Some(*own.critic_learning_rate.get_or_insert(plan.schedule.peak))
            .filter(|&rate| rate != plan.schedule.peak);
        let settings = Settings {
            beta: self.objective.beta,
            adaptive_kl: own.target_kl.map(|target| AdaptiveKl { target, horizon: own.kl_horizon }),
            sampling: self.rollouts.sampling()?,
            responses_per_prompt: self.rollouts.num_generations,
            epochs: own.num_ppo_epochs,
            minibatches: own.num_mini_batches,
            clip_range: own.cliprange,
            value_clip_range: unless_zero(own.cliprange_value),
            gamma: own.gamma,
            lambda: own.lam,
            whiten_advantages: own.whiten_advantages,
            missing_end_penalty: own.missing_eos_penalty,
            critic_learning_rate,
            pretraining: own.ptx_data.is_some().then_some(PretrainingMix { coefficient: own.ptx_coef, rows }),
        };
        settings.check(&plan)?;
        Ok(settings)
    }

    pub(super) fn prepare<B: Backend>(&mut self, intake: &mut Intake) -> Result<Work<B>> {
        let settings = self.resolve()?;
        let (model, prompts) = intake.policy_and_prompts(settings.sampling)?;
        let text =
            self.own.ptx_data.as_deref().map(|path| intake.pretraining_text(path, &model)).transpose()?;
        let source = intake.reward(&self.objective.reward, &prompts)?;
        let start = critic_start(&source, &model, prompts.longest);
        let described = start.map_or("the policy, with a zero head", |_| "the reward model");
        intake.notes.push(("critic", format!("starts as {described}")));
        intake.reserve(start.unwrap_or(&model), Role::Trained, Output::Scores, prompts.longest)?;
        intake.reserve(&model, Role::Frozen, Output::LogProbs, prompts.longest)?;
        intake.aim = Some(settings.aim());

        Ok(Box::new(move |engine, run| {
            let mut policy = run.restored(engine.language_model(&model, Role::Trained)?)?;
            let reward = source.load(engine)?.for_responses_to(&prompts);
            let critic = match critic_start(&source, &model, prompts.longest) {
                Some(scorer) => engine
                    .scalar_model(scorer, Role::Trained, ScoreHead::Stored)?
                    .with_value_offset(reward.center()),
                None => engine.scalar_model(&model, Role::Trained, ScoreHead::Zero)?,
            };
            let mut ppo = Ppo {
                policy: &mut policy,
                reference: &engine.language_model(&model, Role::Frozen)?,
                reward: &reward,
                critic: &mut run.restored_critic(critic)?,
                prompts: &prompts.training,
                held_out: &prompts.held_out,
                pretraining_text: &text.unwrap_or_default(),
                settings,
            };
            run.train_on_samples(&mut ppo, &prompts)?;
            run.save_policy(&policy, &model.tokenizer)
        }))
    }
}

/// The reward model, if it is the whole reward and can read all that the policy writes, token for token.
fn critic_start<'a>(rewards: &'a Rewards, policy: &Model, longest: usize) -> Option<&'a Model> {
    let [Part { source: Source::Model(judge), weight: 1.0, .. }] = &rewards.0[..] else { return None };
    let scorer = &judge.model;
    let fits =
        judge.is_trainable() && scorer.vocabulary() >= policy.vocabulary() && scorer.context() >= longest;
    (fits && scorer.tokenizer.agrees_with(&policy.tokenizer)).then_some(scorer)
}
