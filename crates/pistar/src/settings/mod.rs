//! The settings that several commands share. One field defines a setting's flag, its key in a file, its
//! help and its entry in run.json.

mod adapter;
pub mod file;
pub mod flags;
#[cfg(test)]
mod reference;
mod saving;
pub mod trl;

use std::num::NonZero;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use pistar_kernels::DType;
use pistar_methods::grpo::{self, KlPenalty};
use pistar_methods::{Decay, Length, Plan, Sampling, Schedule};
use serde::Serialize;

use self::adapter::Peft;
pub use self::saving::{Saving, Strategy};
use crate::input::{Reading, Variant};
use crate::machine::Machine;
use crate::{ranks, reward};

/// Far past any useful batch, and short of one whose bookkeeping alone would exhaust the memory.
pub const LARGEST_BATCH: usize = 1 << 20;

/// What every trainer has.
#[derive(Args, Clone, Serialize)]
pub struct Common {
    #[command(flatten)]
    #[serde(flatten)]
    pub files: Files,
    #[command(flatten)]
    #[serde(flatten)]
    pub training: Loop,
    #[command(flatten)]
    #[serde(flatten)]
    pub peft: Peft,
    #[command(flatten)]
    #[serde(flatten)]
    pub saving: Saving,
    #[command(flatten)]
    #[serde(flatten)]
    pub machine: Machine,
    /// Train on this many of the machine's GPUs, with a process for each [default: 1]
    #[arg(long, alias = "num-processes", value_name = "N", help_heading = "Machine")]
    #[serde(skip)]
    pub gpus: Option<NonZero<usize>>,
}

#[derive(Args, Clone, Serialize)]
#[command(next_help_heading = "Files")]
pub struct Files {
    /// The model to start from: a folder or a Hugging Face hub name
    #[arg(long, visible_alias = "model-name-or-path")]
    pub model: String,
    /// The rows to train on: a file, a folder, a pattern or a hub data set
    #[arg(long, visible_alias = "dataset-name", value_name = "DATA")]
    pub data: PathBuf,
    /// Held-out rows to measure the model on [default: none]
    #[arg(long, value_name = "DATA")]
    pub eval_data: Option<PathBuf>,
    /// The most tokens in a row (in a prompt, for methods that sample), within the model's context
    #[arg(long, default_value = "1024", value_name = "N")]
    pub max_length: NonZero<usize>,
    /// The run's folder, which becomes a Hugging Face model
    #[arg(long, visible_alias = "output-dir", value_name = "DIR")]
    pub output: PathBuf,
    /// Replace the run in that folder, once the new model is whole
    #[arg(long, alias = "overwrite-output-dir")]
    // Not recorded: settings taken from a run.json must not replace that run.
    #[serde(skip)]
    pub overwrite: bool,
    /// Go on with the run in that folder from its last checkpoint, or start one if there is none
    #[arg(long)]
    #[serde(skip)]
    pub resume: bool,
    /// The stages of the recipe that the run is one of.
    #[arg(skip)]
    #[serde(skip)]
    pub stages: Vec<String>,
    /// The precision of the saved weights; 16 bits can round small updates away
    #[arg(long, default_value = "float32", value_name = "DTYPE")]
    pub save_dtype: SaveDtype,
    /// Also write the metrics for TensorBoard, in the run's folder
    #[arg(long, default_value = "none", num_args = 1.., value_delimiter = ',', value_name = "PLACE")]
    pub report_to: Vec<Destination>,
    #[command(flatten)]
    #[serde(flatten)]
    pub variant: Variant,
    #[command(flatten)]
    #[serde(flatten)]
    pub reading: Reading,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Destination {
    None,
    Tensorboard,
}

#[derive(Clone, Copy, Serialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum SaveDtype {
    Float32,
    Float16,
    Bfloat16,
}

impl From<SaveDtype> for DType {
    fn from(dtype: SaveDtype) -> Self {
        match dtype {
            SaveDtype::Float32 => Self::F32,
            SaveDtype::Float16 => Self::F16,
            SaveDtype::Bfloat16 => Self::BF16,
        }
    }
}

#[derive(Args, Clone, Serialize)]
#[command(next_help_heading = "Training")]
pub struct Loop {
    /// AdamW's peak learning rate
    #[arg(long)]
    pub learning_rate: f64,
    /// How the rate falls after the warm-up
    #[arg(long, default_value = "linear", value_name = "TYPE")]
    pub lr_scheduler_type: Scheduler,
    /// The share of the peak that the rate falls to
    #[arg(long, default_value = "0")]
    pub min_lr_rate: f64,
    /// Steps over which the rate rises from zero
    #[arg(long, default_value = "0", value_name = "N")]
    pub warmup_steps: u64,
    /// The same as a share of all steps, where --warmup-steps is 0
    #[arg(long, default_value = "0")]
    pub warmup_ratio: f64,
    /// AdamW's weight decay
    #[arg(long, default_value = "0")]
    pub weight_decay: f64,
    /// Clip the gradient to this norm; 0 turns clipping off
    #[arg(long, default_value = "1")]
    pub max_grad_norm: f64,
    /// Passes over the data
    #[arg(long, default_value = "3")]
    pub num_train_epochs: f64,
    /// Take this many steps instead, cycling the data; -1 goes by the epochs
    #[arg(long, default_value = "-1", value_name = "N")]
    pub max_steps: i64,
    /// Sequences, pairs or sampled responses in a step, on each rank
    #[arg(long, default_value = "8", value_name = "N")]
    pub per_device_train_batch_size: u32,
    /// Multiplies the batch size; only the product matters
    #[arg(long, default_value = "1", value_name = "N")]
    pub gradient_accumulation_steps: u32,
    /// Measure on --eval-data every so many steps [default: only after the last]
    #[arg(long, value_name = "N")]
    pub eval_steps: Option<u64>,
    /// Shuffle the rows in each epoch
    #[arg(long, default_value = "true")]
    pub shuffle_dataset: bool,
    /// Run each layer again in the backward pass: a third more arithmetic, in much less memory
    #[arg(long)]
    pub gradient_checkpointing: bool,
    /// The same seed and settings give the same model
    #[arg(long, default_value = "42", value_name = "N")]
    pub seed: u64,
    /// The batch over all ranks of the run that is resumed, which may have had another number of them.
    #[arg(skip)]
    #[serde(skip)]
    pub kept_batch: Option<usize>,
}

#[derive(Clone, Copy, Serialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Scheduler {
    Linear,
    #[value(alias = "cosine_with_min_lr")]
    Cosine,
    #[value(alias = "constant_with_warmup")]
    Constant,
}

impl Loop {
    pub fn batch_on_a_rank(&self) -> usize {
        self.per_device_train_batch_size as usize * self.gradient_accumulation_steps as usize
    }

    pub fn plan(&self) -> Plan {
        let decay = match self.lr_scheduler_type {
            Scheduler::Linear => Decay::Linear,
            Scheduler::Cosine => Decay::Cosine,
            Scheduler::Constant => Decay::Constant,
        };
        let (peak, warmup_steps, floor) = (self.learning_rate, self.warmup_steps, self.min_lr_rate);
        Plan {
            length: self.max_steps.try_into().map_or(Length::Epochs(self.num_train_epochs), Length::Steps),
            batch_size: self
                .kept_batch
                .unwrap_or(self.batch_on_a_rank().saturating_mul(ranks::all().count())),
            schedule: Schedule { peak, warmup_steps, decay, floor },
            weight_decay: self.weight_decay,
            max_grad_norm: unless_zero(self.max_grad_norm),
            seed: self.seed,
            shuffle: self.shuffle_dataset,
            eval_steps: self.eval_steps,
        }
    }
}

/// For the settings that 0 turns off.
pub fn unless_zero(value: f64) -> Option<f64> {
    (value != 0.0).then_some(value)
}

/// How a trainer samples.
#[derive(Args, Clone, Serialize)]
#[command(next_help_heading = "Sampling")]
pub struct Rollouts {
    /// The most tokens in a response
    #[arg(long, alias = "response-length", default_value = "512", value_name = "N")]
    pub max_completion_length: usize,
    /// Responses to each prompt
    #[arg(long, default_value = "8", value_name = "N")]
    pub num_generations: usize,
    /// The temperature at which models are both sampled and scored
    #[arg(long, default_value = "1")]
    pub temperature: f64,
    /// Only 0, for off: training needs samples of the whole distribution
    #[arg(long, default_value = "0", value_name = "N")]
    pub top_k: i64,
    /// Only 1, for off: training needs samples of the whole distribution
    #[arg(long, default_value = "1")]
    pub top_p: f64,
}

impl Rollouts {
    pub fn sampling(&self) -> Result<Sampling> {
        for (flag, is_off) in [("--top-k", self.top_k <= 0), ("--top-p", self.top_p == 1.0)] {
            ensure!(
                is_off,
                "training can't use {flag}: the samples would not come from the distribution that is scored \
                 and trained, so the gradient and the KL would be biased\n\
                 hint: leave it out here; `pistar generate` and `pistar chat` take it"
            );
        }
        ensure!(
            self.num_generations <= LARGEST_BATCH,
            "--num-generations is {}\nhint: give at most {LARGEST_BATCH}",
            self.num_generations
        );
        Ok(Sampling { temperature: self.temperature, max_tokens: self.max_completion_length })
    }
}

/// What a policy is paid, and what it pays to leave its reference.
#[derive(Args, Clone, Serialize)]
#[command(next_help_heading = "Objective")]
pub struct Objective {
    #[command(flatten)]
    #[serde(flatten)]
    pub reward: reward::Flags,
    /// The price of a nat of KL from the starting model
    #[arg(long, visible_alias = "kl-coef", default_value = "0.05")]
    pub beta: f64,
}

#[derive(Args, Clone, Serialize)]
#[command(next_help_heading = "Objective")]
pub struct Kl {
    /// Where the KL is charged; only the reward leads to π*
    #[arg(long, default_value = "reward", value_name = "PLACE")]
    pub kl_in: KlPlace,
    /// How the KL is estimated [default: k1 in the reward, k3 in the loss]
    #[arg(long, value_name = "K")]
    pub kl_estimator: Option<KlEstimator>,
}

#[derive(Clone, Copy, Serialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum KlPlace {
    Reward,
    Loss,
}

#[derive(Clone, Copy, Serialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum KlEstimator {
    K1,
    K2,
    K3,
}

impl Kl {
    pub fn resolve(&mut self) -> Result<KlPenalty> {
        let (place, usual) = match self.kl_in {
            KlPlace::Reward => (grpo::KlPlace::Reward, KlEstimator::K1),
            KlPlace::Loss => (grpo::KlPlace::Loss, KlEstimator::K3),
        };
        let estimator = match self.kl_estimator.get_or_insert(usual) {
            KlEstimator::K1 => grpo::KlEstimator::K1,
            KlEstimator::K2 => grpo::KlEstimator::K2,
            KlEstimator::K3 => grpo::KlEstimator::K3,
        };
        Ok(KlPenalty::new(place, Some(estimator))?)
    }
}
