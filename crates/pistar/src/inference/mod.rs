//! The commands that use a model without training it.

mod chat;
mod eval;
mod generate;
mod pairs;
mod score;

use std::num::NonZero;

use anyhow::{Result, ensure};
use clap::Args;
use pistar_data::Report;
use pistar_methods::{Purpose, RandomKey, Sampling};
use pistar_model::Generation;

pub use self::chat::Chat;
pub use self::eval::Eval;
pub use self::generate::Generate;
pub use self::pairs::Pairs;
pub use self::score::Score;
use crate::input::Model;
use crate::terminal::note;

#[derive(Args)]
#[command(next_help_heading = "Sampling")]
struct Decoding {
    /// The most tokens in a response
    #[arg(long, alias = "max-new-tokens", default_value = "512", value_name = "N")]
    max_completion_length: NonZero<usize>,
    /// Lower is more predictable, and 0 always takes the likeliest token
    #[arg(long, default_value = "1")]
    temperature: f64,
    /// Sample among only this many likeliest tokens; 0 is off
    #[arg(long, default_value = "0", value_name = "N")]
    top_k: i64,
    /// Sample among only the likeliest tokens that hold this much probability
    #[arg(long, default_value = "1")]
    top_p: f64,
    /// The same seed and settings give the same samples
    #[arg(long, default_value = "42", value_name = "N")]
    seed: u64,
}

impl Decoding {
    fn generation(&self) -> Result<Generation> {
        let Self { temperature, top_p, .. } = *self;
        ensure!(
            temperature >= 0.0 && temperature.is_finite(),
            "--temperature is {temperature}\nhint: give a number that is 0 or more"
        );
        ensure!(top_p > 0.0 && top_p <= 1.0, "--top-p is {top_p}\nhint: give a number above 0 and at most 1");
        Ok(Generation {
            sampling: Sampling { temperature, max_tokens: self.max_completion_length.get() },
            top_k: self.top_k.try_into().ok().filter(|&k| k > 0),
            top_p: (top_p < 1.0).then_some(top_p),
        })
    }

    fn key(&self) -> RandomKey {
        RandomKey::new(self.seed, Purpose::Sampling)
    }
}

/// `--max-length`, within the model's context.
fn length_limit(max_length: Option<NonZero<usize>>, model: &Model) -> usize {
    max_length.map_or(usize::MAX, NonZero::get).min(model.context())
}

/// Says nothing where every row was kept as it is.
fn note_losses(report: &Report) {
    if report.kept < report.rows {
        note("data", report);
    }
    report.warnings().iter().for_each(|warning| note("warning", warning));
}
