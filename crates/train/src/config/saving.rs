//! The settings of checkpoints.

use std::num::NonZero;

use super::condition::Condition::{Is, IsNot};
use super::setting::OnResume::MayChange;
use super::value::Amount;
use crate::{choices, settings};

settings! {
    #[derive(Copy)]
    pub struct Saving under "Checkpoints" {
        /// Whether checkpoints come by [[save_steps]] or after each epoch; with `no`, a run saves one only if it is stopped or its reward fails
        #[setting(placeholder("WHEN"), on_resume(MayChange))]
        save_strategy: SaveStrategy = SaveStrategy::Steps,
        /// Save a checkpoint every so many steps, or every such share of the run
        #[setting(placeholder("N"), otherwise("only by the clock, and at the end"), on_resume(MayChange), needs(Is("save_strategy", "steps")))]
        save_steps: Option<Amount>,
        /// Also save one whenever this many minutes have passed since the last
        #[setting(on_resume(MayChange), needs(IsNot("save_strategy", "no")))]
        save_minutes: u32 = 10,
        /// Keep only so many checkpoints, the latest ones
        #[setting(otherwise("those of [[save_steps]] or of epochs, and the last two"), on_resume(MayChange))]
        save_total_limit: Option<NonZero<usize>>,
    }
}

choices!(
    pub enum SaveStrategy {
        Steps = "steps",
        Epoch = "epoch",
        No = "no" | "false",
    }
);
