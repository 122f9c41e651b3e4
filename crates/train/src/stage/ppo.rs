//! PPO as a stage.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, ensure};
use pistar_methods::Plan;
use pistar_methods::grpo::KlPenalty;
use pistar_methods::ppo::{Ppo, PretrainingMix, Settings};
use pistar_model::memory::Output;
use pistar_model::{Role, ScoreHead};

use super::beta::{BetaChoice, DEFAULT_BETA, SettledBeta};
use super::definition::{MethodConfig, Work};
use super::inputs::{Groups, Inputs};
use super::learning_rate::LearningRates;
use super::reference::Reference;
use super::task::Task;
use crate::config::Condition::On;
use crate::config::{Common, Kl, LARGEST_BATCH, Objective, PolicyUpdates, Rollouts, unless_zero};
use crate::environment::PromptEnvironment;
use crate::reward::{RewardKind, RewardSet, WeightedReward};
use crate::session::{Declared, ScalarHandle};
use crate::settings;
use crate::source::ModelFiles;
use pistar_methods::Actor;

fn defaults() -> Settings {
    Settings { epochs: 2, ..Settings::new(Rollouts::DEFAULT_LENGTH) }
}

settings! {
    pub struct Config under "PPO" {
        /// Passes over each step's samples
        num_ppo_epochs: usize = defaults().epochs,
        /// Updates in each pass
        num_mini_batches: usize = defaults().minibatches,
        /// How far a token's probability ratio may move from 1 before it is clipped
        cliprange: f64 = defaults().clip_range,
        /// How far a value may move before it is clipped; 0 turns clipping off
        cliprange_value: f64 = defaults().value_clip_range.unwrap_or(0.0),
        /// The discount on later tokens' rewards
        gamma: f64 = defaults().gamma,
        /// λ of generalised advantage estimation
        lam: f64 = defaults().lambda,
        /// Give each step's advantages mean 0 and variance 1
        whiten_advantages: bool = defaults().whiten_advantages,
        /// The critic's peak learning rate
        #[setting(otherwise("[[learning_rate]]"), derived())]
        critic_learning_rate: Option<f64>,
        /// Taken from the reward of a response that has no end token
        missing_eos_penalty: f64 = defaults().missing_end_penalty,
        /// Pretraining text, whose next-token loss is added to each update
        #[setting(placeholder("DATA"), otherwise("none"))]
        ptx_data: Option<PathBuf>,
        /// The weight of that loss
        #[setting(needs(On("ptx_data")))]
        ptx_coef: f64 = 1.0,
        /// Rows of that text in each update
        #[setting(otherwise("a quarter of a minibatch"), derived(), needs(On("ptx_data")))]
        ptx_batch_size: Option<usize>,
    }
    includes {
        objective: Objective,
        kl: Kl,
        reference: Reference,
        rollouts: Rollouts,
        common: Common,
        policy_updates: PolicyUpdates,
    }
    adjusts {
        num_generations.default(defaults().responses_per_prompt),
        per_device_train_batch_size.default(Rollouts::DEFAULT_BATCH),
    }
}

impl MethodConfig for Config {
    const NAME: &str = "ppo";
    const SUMMARY: &str = "Optimise a reward by PPO, with a critic";
    const LEARNING_RATES: LearningRates =
        LearningRates { small_model: 5e-5, large_model: 3e-6, lora_factor: 10.0 };
    type Settings = Settings;

    fn resolve(&mut self, plan: &Plan) -> Result<Settings> {
        ensure!(
            self.kl.resolve()? == KlPenalty::RewardK1,
            "PPO charges the KL in each token's reward, not in the loss\n\
             hint: leave out [[kl_in]] and [[kl_estimator]], or use the method grpo"
        );
        let minibatch = plan.batch_size / self.num_mini_batches.max(1);
        let rows = *self.ptx_batch_size.get_or_insert((minibatch / 4).max(1));
        ensure!(rows <= LARGEST_BATCH, "[[ptx_batch_size]] is {rows}\nhint: give at most {LARGEST_BATCH}");
        let policy_rate = self.common.training.learning_rate;
        self.critic_learning_rate = self.critic_learning_rate.or(policy_rate);
        let settings = Settings {
            beta: self.objective.beta.unwrap_or(DEFAULT_BETA),
            adaptive_kl: self.kl.controller(),
            sampling: self.rollouts.sampling()?,
            responses_per_prompt: self.rollouts.num_generations,
            epochs: self.num_ppo_epochs,
            minibatches: self.num_mini_batches,
            clip_range: self.cliprange,
            value_clip_range: unless_zero(self.cliprange_value),
            gamma: self.gamma,
            lambda: self.lam,
            whiten_advantages: self.whiten_advantages,
            missing_end_penalty: self.missing_eos_penalty,
            // Left out where it is the policy's, so that the critic follows when the lab uses another rate.
            critic_learning_rate: self.critic_learning_rate.filter(|&rate| Some(rate) != policy_rate),
            pretraining: self
                .ptx_data
                .is_some()
                .then_some(PretrainingMix { coefficient: self.ptx_coef, rows }),
            scale_with_kl: self.kl.scale_with_kl,
            max_step_kl: self.policy_updates.max_step_kl,
        };
        settings.check(plan)?;
        Ok(settings)
    }

    fn prepare(&self, settings: Settings, inputs: &mut Inputs) -> Result<Work> {
        let Task { model, prompts, environment, rewards } =
            inputs.task(&self.objective, settings.sampling)?;
        inputs.summary.groups =
            Some(Groups { prompts: prompts.training().len(), size: settings.responses_per_prompt });
        inputs.freeze_layers(self.policy_updates.freeze_layers, &model)?;
        let text = self
            .ptx_data
            .as_deref()
            .map(|name| inputs.pretraining_text("ptx_data", name, &model))
            .transpose()?;

        let longest = prompts.longest.max(text.as_ref().map_or(0, |text| text.longest()));
        let policy = inputs.models.causal(&model, Role::Trained, Output::Samples, longest)?;
        let reference = self.reference.declare(&model, inputs, prompts.longest)?;
        let reward = rewards.declare(&mut inputs.models, prompts.longest)?;
        let critic = declare_critic(inputs, &rewards, &model, prompts.longest)?;
        let beta = BetaChoice::new(&self.objective, Some(&self.kl), &rewards)?;

        Ok(Box::new(move |run| {
            let mut policy = run.load_trained(&policy)?;
            let reward = &run.load_rewards(&reward, &prompts)?;
            let environment = &PromptEnvironment { environment: environment.as_ref(), prompts: &prompts };
            let reference = run.loader.load(&reference)?;
            let actor = Actor { model: &reference, environment, sampling: settings.sampling };
            let SettledBeta { beta, controller } = beta.settle(run, actor, reward, prompts.training())?;
            let settings = Settings { beta, adaptive_kl: settings.adaptive_kl.or(controller), ..settings };
            run.state_aim(&settings.aim())?;
            let mut ppo = Ppo {
                policy: &mut policy,
                reference: Some(&reference),
                reward,
                environment,
                critic: &mut run.load_trained_into("critic", &critic)?,
                prompts: prompts.training(),
                held_out: prompts.held_out(),
                pretraining_text: text.as_ref().map_or(&[], |text| &text.items),
                settings,
            };
            run.train_on_samples(&mut ppo, &prompts)?;
            run.save_policy(&policy, &model.tokenizer)
        }))
    }
}

/// The critic starts as the reward model if that is the whole reward, and can read all that the policy writes, token
/// for token.
fn declare_critic(
    inputs: &mut Inputs,
    rewards: &RewardSet,
    policy: &Arc<ModelFiles>,
    longest: usize,
) -> Result<Declared<ScalarHandle>> {
    if let [WeightedReward { source: RewardKind::Model(reward), weight: 1.0, .. }] = &rewards.terms[..]
        && reward.is_trainable()
        && reward.files.vocabulary() >= policy.vocabulary()
        && reward.files.context() >= longest
        && reward.files.tokenizer.agrees_with(&policy.tokenizer)
    {
        inputs.note("critic", "starts as the reward model".into());
        return inputs.models.scalar(
            &reward.files,
            Role::Trained,
            ScoreHead::Stored,
            rewards.center(),
            longest,
        );
    }
    inputs.note("critic", "starts as the policy, with a zero head".into());
    inputs.models.scalar(policy, Role::Trained, ScoreHead::Zero, 0.0, longest)
}
