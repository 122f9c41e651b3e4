//! The settings that say when held-out rows are measured, and what follows from that.

use std::num::NonZero;

use anyhow::{Result, ensure};

use super::condition::Condition::{self, Either, On};
use super::setting::OnResume::MayChange;
use super::value::Amount;
use crate::settings;

const HAS_HELD_OUT_ROWS: Condition = Either("eval_data", "test_split_size");
const FOLLOWS_A_METRIC: Condition = Either("load_best_model_at_end", "early_stopping_patience");

settings! {
    pub struct Evaluation under "Evaluation" {
        /// Measure on the held-out rows every so many steps, or every such share of the run
        #[setting(placeholder("N"), otherwise("only after the last"), on_resume(MayChange), needs(HAS_HELD_OUT_ROWS))]
        eval_steps: Option<Amount>,
        /// Also measure after each epoch
        #[setting(before(false), on_resume(MayChange), needs(HAS_HELD_OUT_ROWS))]
        eval_every_epoch: bool,
        /// Also measure before the first step, as `sft` and the methods that sample always do
        #[setting(before(false), on_resume(MayChange), needs(HAS_HELD_OUT_ROWS))]
        eval_on_start: bool,
        /// Save the model of the best evaluation, and not the last
        #[setting(before(false))]
        load_best_model_at_end: bool,
        /// End the run after so many evaluations in a row that are no better than the best
        #[setting(otherwise("it takes all its steps"), before(None::<u32>), on_resume(MayChange))]
        early_stopping_patience: Option<NonZero<u32>>,
        /// The least improvement that counts for [[early_stopping_patience]]
        #[setting(before(0.0), on_resume(MayChange), needs(On("early_stopping_patience")))]
        early_stopping_threshold: f64 = 0.0,
        /// The held-out metric that says which evaluation is best
        #[setting(placeholder("NAME"), otherwise("the reward, else the loss, else the KL"), before(None::<String>), on_resume(MayChange), needs(FOLLOWS_A_METRIC))]
        metric_for_best_model: Option<String>,
        /// Whether a higher value of it is better
        #[setting(otherwise("true, except for a loss or a KL"), before(None::<bool>), on_resume(MayChange), needs(FOLLOWS_A_METRIC))]
        greater_is_better: Option<bool>,
    }
}

impl Evaluation {
    pub fn follows_a_metric(&self) -> bool {
        self.load_best_model_at_end || self.early_stopping_patience.is_some()
    }

    pub fn check(&self, has_held_out_rows: bool) -> Result<()> {
        if !self.follows_a_metric() {
            return Ok(());
        }
        let setting = if self.load_best_model_at_end {
            "[[load_best_model_at_end]]"
        } else {
            "[[early_stopping_patience]]"
        };
        ensure!(
            has_held_out_rows,
            "{setting} needs held-out rows\nhint: give [[eval_data]] or [[test_split_size]]"
        );
        ensure!(
            self.eval_steps.is_some() || self.eval_every_epoch,
            "{setting} compares evaluations, and this run would have only one\n\
             hint: give [[eval_steps]] or [[eval_every_epoch]]"
        );
        ensure!(
            self.early_stopping_threshold >= 0.0,
            "[[early_stopping_threshold]] is {}\nhint: give a number that is 0 or more",
            self.early_stopping_threshold
        );
        Ok(())
    }
}
