//! RLOO and GRPO as stages. They differ in their baseline and in two defaults.

use std::num::NonZero;

use anyhow::{Result, ensure};
use pistar_methods::Plan;
use pistar_methods::advantage::Baseline;
use pistar_methods::grpo::{Aggregation, Clipping, Grpo, RatioLevel, Scale, Settings};
use pistar_methods::loss::ClipRange;
use pistar_model::Role;
use pistar_model::memory::Output;

use super::beta::{BetaChoice, DEFAULT_BETA, SettledBeta};
use super::definition::{MethodConfig, Work};
use super::inputs::{Groups, Inputs};
use super::learning_rate::LearningRates;
use super::reference::Reference;
use super::task::Task;
use crate::config::{Common, Condition, Kl, Objective, PolicyUpdates, Rollouts};
use crate::environment::PromptEnvironment;
use crate::{choices, settings};
use pistar_methods::Actor;

/// Large enough that CISPO caps only the rare token whose probability has risen severalfold.
const CISPO_LARGEST_RATIO: f64 = 5.0;

fn rloo() -> Settings {
    Settings::rloo(Rollouts::DEFAULT_LENGTH)
}

fn grpo() -> Settings {
    Settings::grpo(Rollouts::DEFAULT_LENGTH)
}

settings! {
    pub struct GrpoConfig under "Updates" {
        /// Whose standard deviation divides the advantages
        #[setting(placeholder("BY"))]
        scale_rewards: Scale = grpo().scale,
        /// Average the loss per sequence (grpo), per token (dapo), or over a constant (dr_grpo); cispo is dapo with the ratio capped and not clipped
        #[setting(placeholder("TYPE"))]
        loss_type: LossType = LossType::Dapo,
        /// Weight and clip by each token's probability ratio, or by its response's geometric mean (GSPO)
        #[setting(placeholder("LEVEL"), before(RatioLevel::Token))]
        importance_sampling_level: RatioLevel = grpo().ratio_level,
        /// Leave the responses that reach the length limit out of the loss
        #[setting(before(false))]
        mask_truncated_completions: bool,
        /// The weight of a bonus for the tokens' mean entropy
        #[setting(before(0.0))]
        entropy_coef: f64 = grpo().entropy_bonus,
        /// Passes over each batch of samples
        num_iterations: usize = grpo().iterations,
        /// Sample this many times [[per_device_train_batch_size]] in a step, and update after each [[gradient_accumulation_steps]] of them
        #[setting(otherwise("[[gradient_accumulation_steps]]"), before(None::<u32>))]
        steps_per_generation: Option<NonZero<u32>>,
        /// How far a token's probability ratio may fall below 1 before it is clipped
        #[setting(needs(Condition::IsNot("loss_type", "cispo")))]
        epsilon: f64 = grpo().clip_range.low,
        /// How far it may rise above 1; for cispo, the largest ratio
        #[setting(otherwise("[[epsilon]], or 5 for cispo"), derived())]
        epsilon_high: Option<f64>,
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
        num_generations.default(grpo().group),
        per_device_train_batch_size.default(Rollouts::DEFAULT_BATCH),
    }
}

settings! {
    pub struct RlooConfig {}
    includes {
        grpo: GrpoConfig,
    }
    adjusts {
        scale_rewards.default(rloo().scale),
        loss_type.default(LossType::DrGrpo),
    }
}

choices!(for Scale { Group = "group" | "true", Batch = "batch", None = "none" | "false" });
choices!(for RatioLevel { Token = "token", Sequence = "sequence" });
choices!(
    pub enum LossType {
        Grpo = "grpo",
        Dapo = "dapo",
        DrGrpo = "dr_grpo" | "dr-grpo",
        Cispo = "cispo",
    }
);

impl MethodConfig for GrpoConfig {
    const NAME: &str = "grpo";
    const SUMMARY: &str =
        "Optimise a reward, comparing each response with its group's mean and standard deviation";
    const LEARNING_RATES: LearningRates =
        LearningRates { small_model: 5e-5, large_model: 1e-6, lora_factor: 10.0 };
    type Settings = Settings;

    fn resolve(&mut self, plan: &Plan) -> Result<Settings> {
        let (aggregation, clipping, usual_high) = match self.loss_type {
            LossType::Grpo => (Aggregation::PerSequence, Clipping::Objective, self.epsilon),
            LossType::Dapo => (Aggregation::PerToken, Clipping::Objective, self.epsilon),
            LossType::DrGrpo => (Aggregation::Constant, Clipping::Objective, self.epsilon),
            LossType::Cispo => (Aggregation::PerToken, Clipping::Weight, CISPO_LARGEST_RATIO),
        };
        let settings = Settings {
            beta: self.objective.beta.unwrap_or(DEFAULT_BETA),
            adaptive_kl: self.kl.controller(),
            kl: self.kl.resolve()?,
            sampling: self.rollouts.sampling()?,
            group: self.rollouts.num_generations,
            baseline: Baseline::GroupMean,
            scale: self.scale_rewards,
            aggregation,
            clipping,
            clip_range: ClipRange { low: self.epsilon, high: *self.epsilon_high.get_or_insert(usual_high) },
            ratio_level: self.importance_sampling_level,
            mask_truncated: self.mask_truncated_completions,
            entropy_bonus: self.entropy_coef,
            iterations: self.num_iterations,
            minibatches: self.minibatches()?,
            scale_with_kl: self.kl.scale_with_kl,
            max_step_kl: self.policy_updates.max_step_kl,
        };
        settings.check(plan)?;
        Ok(settings)
    }

    fn prepare(&self, settings: Settings, inputs: &mut Inputs) -> Result<Work> {
        let Task { model, prompts, environment, rewards } =
            inputs.task(&self.objective, settings.sampling)?;
        inputs.summary.groups = Some(Groups { prompts: prompts.training().len(), size: settings.group });
        inputs.freeze_layers(self.policy_updates.freeze_layers, &model)?;
        let policy = inputs.models.causal(&model, Role::Trained, Output::Samples, prompts.longest)?;
        let reference = self.reference.declare(&model, inputs, prompts.longest)?;
        let reward = rewards.declare(&mut inputs.models, prompts.longest)?;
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
            let mut grpo = Grpo {
                policy: &mut policy,
                reference: Some(&reference),
                reward,
                environment,
                prompts: prompts.training(),
                held_out: prompts.held_out(),
                settings,
            };
            run.train_on_samples(&mut grpo, &prompts)?;
            run.save_policy(&policy, &model.tokenizer)
        }))
    }
}

impl GrpoConfig {
    /// Sampling several times for one update is the same as sampling once, so a lower count changes nothing.
    fn minibatches(&self) -> Result<usize> {
        let in_update = self.common.training.gradient_accumulation_steps.max(1);
        let in_step = self.steps_per_generation.map_or(in_update, NonZero::get);
        ensure!(
            in_step.is_multiple_of(in_update) || in_update.is_multiple_of(in_step),
            "[[steps_per_generation={in_step}]] doesn't divide into updates of [[gradient_accumulation_steps={in_update}]]\n\
             hint: make one a multiple of the other"
        );
        Ok(in_step.div_ceil(in_update) as usize)
    }
}

impl MethodConfig for RlooConfig {
    const NAME: &str = "rloo";
    const SUMMARY: &str = "Optimise a reward, comparing each response with the others to its prompt";
    const LEARNING_RATES: LearningRates = GrpoConfig::LEARNING_RATES;
    type Settings = Settings;

    fn resolve(&mut self, plan: &Plan) -> Result<Settings> {
        Ok(Settings { baseline: Baseline::LeaveOneOut, ..self.grpo.resolve(plan)? })
    }

    fn prepare(&self, settings: Settings, inputs: &mut Inputs) -> Result<Work> {
        self.grpo.prepare(settings, inputs)
    }
}
