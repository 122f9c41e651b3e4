//! `pistar eval`

mod bounds;
mod distance;
mod likelihood;
mod measures;
mod pass_at_k;
mod plot;
mod policy;
mod reward_model;
mod settings;
mod text;
mod verdict;

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use pistar_model::Head;
use pistar_train::config::Machine;
use pistar_train::events::Observers;
use pistar_train::session::Session;
use pistar_train::source::{Scope, Usage};
use serde_json::Value;

pub use self::settings::Eval;
use super::inputs;
use super::own_run::OwnRun;
use crate::machine::Task;
use crate::terminal::print_line;

const USAGE: &str = "eval compares a policy with its reference, or a reward model with labelled pairs\n\
    hint: give --model, --reference and --reward with prompts, --model alone with rows that have responses, or \
    --reward alone with pairs";

impl Task for Eval {
    type Output = ();

    fn machine(&self) -> Machine {
        self.machine
    }

    fn run(self, session: &Session, observers: &Observers) -> Result<()> {
        let (results, text) = self.measure(session, observers)?;
        if self.json { print_line(results) } else { print_line(text) }
    }
}

impl Eval {
    /// As JSON, and in words.
    fn measure(&self, session: &Session, observers: &Observers) -> Result<(Value, String)> {
        let read = |reading| inputs::dataset(&self.data, Usage::HeldOut, reading, observers)?.read();
        let has_reward = !self.rewards.reward.is_empty();
        let Some(name) = &self.model else {
            ensure!(has_reward && self.reference.is_none(), USAGE);
            let rows = read(&self.reading)?;
            return reward_model::measure(self, rows, inputs::rewards(&self.rewards, observers)?, session);
        };
        let run = OwnRun::of(name)?;
        let reading = run.completing(&self.reading);
        let rows = read(&reading)?;
        if has_reward {
            let reference = self.reference.clone().or_else(|| run.reference()).context(USAGE)?;
            return self.measure_policy(rows, name, &reference, &run, session, observers);
        }
        // A classifier's name may end in a label, which only a reward takes.
        if !name.contains('#') {
            let model = self.variant.open(name, &Scope::default(), observers)?;
            if model.head == Head::Language {
                return self.measure_likelihood(rows, Arc::new(model), &run, session, observers);
            }
        }
        ensure!(self.reference.is_none(), USAGE);
        reward_model::measure(self, rows, inputs::rewards(&self.rewards.only(name), observers)?, session)
    }
}
