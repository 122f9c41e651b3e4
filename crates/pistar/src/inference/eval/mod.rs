//! `pistar eval`

mod bounds;
mod distance;
mod measures;
mod plot;
mod policy;
mod reward_model;
mod settings;
mod text;
mod verdict;

use anyhow::{Result, bail};
use pistar_train::config::Machine;
use pistar_train::events::Observers;
use pistar_train::session::Session;
use pistar_train::source::Usage;

pub use self::settings::Eval;
use super::inputs;
use crate::machine::Task;
use crate::terminal::print_line;

impl Task for Eval {
    type Output = ();

    fn machine(&self) -> Machine {
        self.machine
    }

    fn run(self, session: &Session, observers: &Observers) -> Result<()> {
        let rows = inputs::dataset(&self.data, Usage::HeldOut, &self.reading, observers)?.read()?;
        let has_reward = !self.rewards.reward.is_empty();
        let (results, text) = match (&self.model, &self.reference) {
            (Some(model), Some(reference)) if has_reward => {
                self.measure_policy(rows, model, reference, session, observers)?
            }
            (None, None) if has_reward => {
                reward_model::measure(&self, rows, inputs::rewards(&self.rewards, observers)?, session)?
            }
            (Some(model), None) if !has_reward => reward_model::measure(
                &self,
                rows,
                inputs::rewards(&self.rewards.only(model), observers)?,
                session,
            )?,
            _ => bail!(
                "eval compares a policy with its reference, or a reward model with labelled pairs\n\
                 hint: give --model, --reference and --reward with prompts, or --reward alone with pairs"
            ),
        };
        if self.json { print_line(results) } else { print_line(text) }
    }
}
