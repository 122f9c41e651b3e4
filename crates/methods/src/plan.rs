//! The settings of the training loop, which every method shares.

use crate::error::{require, require_fraction, require_not_negative, require_positive};
use crate::{Optimizer, Result, Schedule};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Length {
    /// An epoch's last step takes the rows that remain, so it may be smaller than the others.
    Epochs(f64),
    /// Every step is full, and the data is cycled as often as that takes.
    Steps(u64),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Plan {
    pub length: Length,
    /// The number of sequences, pairs or sampled responses in a step, over all ranks.
    pub batch_size: usize,
    pub schedule: Schedule,
    pub optimizer: Optimizer,
    pub weight_decay: f64,
    pub max_grad_norm: Option<f64>,
    pub seed: u64,
    pub shuffle: bool,
    /// Held-out rows are evaluated this often, and after the last step.
    pub eval_steps: Option<u64>,
}

impl Plan {
    /// `group` is how many of the batch's items come from one row: the responses to a prompt, or 1.
    pub fn check(&self, group: usize) -> Result<()> {
        match self.length {
            Length::Epochs(epochs) => require_positive("[[num_train_epochs]]", epochs)?,
            Length::Steps(steps) => require_positive("[[max_steps]]", steps as f64)?,
        }
        require_positive(
            "[[per_device_train_batch_size]] × [[gradient_accumulation_steps]]",
            self.batch_size as f64,
        )?;
        require_positive("[[num_generations]]", group as f64)?;
        require(
            self.batch_size.is_multiple_of(group),
            format!("a step's {} responses can't be split into groups of {group}", self.batch_size),
            "make [[per_device_train_batch_size]] × [[gradient_accumulation_steps]] a multiple of \
             [[num_generations]]",
        )?;
        require_not_negative("[[learning_rate]]", self.schedule.peak)?;
        require_fraction("[[min_lr_rate]]", self.schedule.floor)?;
        self.optimizer.check()?;
        require_not_negative("[[weight_decay]]", self.weight_decay)?;
        if let Some(norm) = self.max_grad_norm {
            require_positive("[[max_grad_norm]]", norm)?;
        }
        if let Some(steps) = self.eval_steps {
            require_positive("[[eval_steps]]", steps as f64)?;
        }
        Ok(())
    }

    pub fn total_steps(&self, rows: usize, group: usize) -> u64 {
        match self.length {
            Length::Steps(steps) => steps,
            Length::Epochs(epochs) => (epochs * rows.div_ceil(self.batch_size / group) as f64).ceil() as u64,
        }
    }

    /// Whether held-out rows are due once `done` of `total` steps have been taken.
    pub fn evaluates_after(&self, done: u64, total: u64) -> bool {
        done == total || self.eval_steps.is_some_and(|every| done.is_multiple_of(every))
    }

    /// The number of rows in the next step, once `seen` rows have been trained on.
    pub(crate) fn rows_in_step(&self, seen: u64, rows: usize, group: usize) -> usize {
        let full = self.batch_size / group;
        match self.length {
            Length::Steps(_) => full,
            Length::Epochs(_) => full.min(rows - (seen % rows as u64) as usize),
        }
    }
}
