use std::num::NonZero;

use clap::{Args, ValueEnum};
use serde::Serialize;

#[derive(Args, Clone, Copy, Serialize)]
#[command(next_help_heading = "Checkpoints")]
pub struct Saving {
    /// Whether checkpoints come by --save-steps or after each epoch; with `no`, a run saves one only if it is stopped
    #[arg(long, default_value = "steps", value_name = "WHEN")]
    pub save_strategy: Strategy,
    /// Save a checkpoint every so many steps [default: only by the clock, and at the end]
    #[arg(long, value_name = "N")]
    pub save_steps: Option<NonZero<u64>>,
    /// Also save one whenever this long has passed since the last
    #[arg(long, default_value = "10", value_name = "N")]
    pub save_minutes: u32,
    /// Keep only so many, the latest [default: those of --save-steps or of epochs, and the last two]
    #[arg(long, value_name = "N")]
    pub save_total_limit: Option<NonZero<usize>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Strategy {
    Steps,
    Epoch,
    #[value(alias = "false")]
    No,
}
