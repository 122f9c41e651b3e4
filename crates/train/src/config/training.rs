//! The settings of the training loop.

use anyhow::{Result, ensure};
use pistar_methods::{Decay, Length, Optimizer, Plan, Schedule};

use super::condition::Condition::{IsNot, Off};
use super::setting::OnResume::{MayChange, NotStored};
use super::value::Values;
use crate::{choices, settings};

/// Far past any useful batch, and short of one whose bookkeeping alone would exhaust the memory.
pub const LARGEST_BATCH: usize = 1 << 20;

settings! {
    pub struct Training under "Training" {
        /// The peak learning rate
        #[setting(otherwise("chosen by the method, the model's size and LoRA"))]
        learning_rate: Option<f64>,
        /// How the rate falls after the warm-up
        #[setting(placeholder("TYPE"))]
        lr_scheduler_type: Decay = Decay::Linear,
        /// The share of the peak that the rate falls to
        #[setting(needs(IsNot("lr_scheduler_type", "constant")))]
        min_lr_rate: f64 = 0.0,
        /// Steps over which the rate rises from zero
        warmup_steps: u64 = 0,
        /// The same as a share of all steps, where [[warmup_steps]] is 0
        #[setting(needs(Off("warmup_steps")))]
        warmup_ratio: f64 = 0.0,
        /// The optimiser; TRL's names for fused, paged and 8-bit AdamW all mean plain AdamW
        #[setting(placeholder("NAME"), before(OptimizerKind::Adamw))]
        optim: OptimizerKind = OptimizerKind::Adamw,
        /// The decay of AdamW's mean of the gradient
        #[setting(before(0.9), needs(IsNot("optim", "rmsprop")))]
        adam_beta1: f64 = Optimizer::ADAMW.betas[0],
        /// The decay of its mean of the squared gradient
        #[setting(before(0.999), needs(IsNot("optim", "rmsprop")))]
        adam_beta2: f64 = Optimizer::ADAMW.betas[1],
        /// Added to the root of that mean
        #[setting(before(1e-8), needs(IsNot("optim", "rmsprop")))]
        adam_epsilon: f64 = Optimizer::ADAMW.epsilon,
        /// AdamW's weight decay
        weight_decay: f64 = 0.0,
        /// Clip the gradient to this norm; 0 turns clipping off
        max_grad_norm: f64 = 1.0,
        /// The weight of the loss that spreads tokens evenly over a model's experts; above 0, training no longer aims at the method's optimum
        #[setting(before(0.0))]
        router_aux_loss_coef: f64 = 0.0,
        /// Passes over the data
        #[setting(needs(Off("max_steps")))]
        num_train_epochs: f64 = 3.0,
        /// Take this many steps instead, cycling the data; -1 goes by the epochs
        max_steps: i64 = -1,
        /// Set [[max_steps]] to the steps that give this many sequences, pairs or responses, over all ranks
        #[setting(otherwise("none"), on_resume(NotStored))]
        total_episodes: Option<u64>,
        /// Sequences, pairs or sampled responses in a step, on each rank
        per_device_train_batch_size: u32 = 8,
        /// Multiplies the batch size; only the product matters
        gradient_accumulation_steps: u32 = 1,
        /// Shuffle the rows in each epoch
        shuffle_dataset: bool = true,
        /// Run each layer again in the backward pass: a third more arithmetic, in much less memory
        #[setting(alias("activation_checkpointing"), on_resume(MayChange))]
        gradient_checkpointing: bool,
        /// The same seed and settings give the same model
        seed: u64 = 42,
    }
}

settings! {
    /// For the methods that learn from a reward on their own samples.
    pub struct PolicyUpdates under "Training" {
        /// Lower the learning rate while a step moves the policy by more than this KL, in nats per token
        #[setting(otherwise("the rate is not steered"), before(None::<f64>))]
        max_step_kl: Option<f64>,
        /// Leave the embeddings and this many of the first layers as they are; 0 trains all the weights
        #[setting(
            placeholder("N"),
            otherwise("a third of them in a run of over 60 steps with no [[learning_rate]], or else 0"),
            needs(Off("use_peft")),
            derived(),
            before(0)
        )]
        freeze_layers: Option<usize>,
    }
}

choices!(for Decay {
    Linear = "linear",
    Cosine = "cosine" | "cosine_with_min_lr",
    Constant = "constant" | "constant_with_warmup",
});

choices!(
    pub enum OptimizerKind {
        Adamw = "adamw"
            | "adamw_torch"
            | "adamw_torch_fused"
            | "adamw_hf"
            | "adamw_apex_fused"
            | "adamw_8bit"
            | "adamw_bnb_8bit"
            | "adamw_torch_8bit"
            | "paged_adamw_32bit"
            | "paged_adamw_8bit",
        Rmsprop = "rmsprop",
    }
);

/// The sequences, pairs or responses in a step on one rank. `values` are a method's settings, now or as stored.
pub fn batch_on_a_rank(values: &Values) -> usize {
    let count = |name: &str| values.get(name).and_then(|value| value.as_u64()).unwrap_or(0) as usize;
    let batches = count("gradient_accumulation_steps").max(count("steps_per_generation"));
    count("per_device_train_batch_size").saturating_mul(batches)
}

impl Training {
    fn optimizer(&self) -> Result<Optimizer> {
        if self.optim == OptimizerKind::Adamw {
            let betas = [self.adam_beta1, self.adam_beta2];
            return Ok(Optimizer { betas, epsilon: self.adam_epsilon, ..Optimizer::ADAMW });
        }
        ensure!(
            self.weight_decay == 0.0,
            "[[optim=rmsprop]] has no [[weight_decay]] in pistar\nhint: leave out one of them"
        );
        Ok(Optimizer::RMSPROP)
    }

    /// `batch_size` is over all ranks.
    pub fn plan(&self, batch_size: usize) -> Result<Plan> {
        ensure!(
            batch_size <= LARGEST_BATCH,
            "a step of {batch_size} rows is more than pistar takes\n\
             hint: keep [[per_device_train_batch_size]] × [[gradient_accumulation_steps]] within {LARGEST_BATCH}"
        );
        ensure!(
            (0.0..=1.0).contains(&self.warmup_ratio),
            "[[warmup_ratio]] is {}\nhint: give a number from 0 to 1",
            self.warmup_ratio
        );
        ensure!(
            self.router_aux_loss_coef >= 0.0,
            "[[router_aux_loss_coef]] is {}\nhint: give 0 or more",
            self.router_aux_loss_coef
        );
        Ok(Plan {
            length: self.max_steps.try_into().map_or(Length::Epochs(self.num_train_epochs), Length::Steps),
            batch_size,
            schedule: Schedule {
                // The job chooses a rate once it knows the model, and then makes the plan again.
                peak: self.learning_rate.unwrap_or(0.0),
                warmup_steps: self.warmup_steps,
                decay: self.lr_scheduler_type,
                floor: self.min_lr_rate,
            },
            optimizer: self.optimizer()?,
            weight_decay: self.weight_decay,
            max_grad_norm: unless_zero(self.max_grad_norm),
            seed: self.seed,
            shuffle: self.shuffle_dataset,
            // It may be a share of the steps, so the run fills it in.
            eval_steps: None,
        })
    }
}

/// For the settings that 0 turns off.
pub fn unless_zero(value: f64) -> Option<f64> {
    (value != 0.0).then_some(value)
}
