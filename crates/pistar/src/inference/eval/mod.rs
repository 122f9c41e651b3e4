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
use pistar_train::session::Session;
use pistar_train::source::Usage;
use serde_json::Value;

pub use self::settings::Eval;
use super::inputs;
use super::own_run::OwnRun;
use crate::machine::{Task, Workspace};
use crate::terminal::print_line;

const USAGE: &str = "eval compares a policy with its reference, or a reward model with labelled pairs\n\
    hint: give --model, --reference and --reward with prompts, --model alone with rows that have responses, or \
    --reward alone with pairs";

impl Task for Eval {
    /// The results.
    type Output = Value;

    fn machine(&self) -> Machine {
        self.machine
    }

    fn run(self, session: &Session, workspace: &Workspace) -> Result<Value> {
        let (results, text) = self.measure(session, workspace)?;
        print_line(if self.json { results.to_string() } else { text })?;
        Ok(results)
    }
}

impl Eval {
    pub fn check_purpose(&self) -> Result<()> {
        ensure!(self.model.is_some() || (!self.rewards.reward.is_empty() && self.reference.is_none()), USAGE);
        Ok(())
    }

    /// As JSON, and in words.
    fn measure(&self, session: &Session, workspace: &Workspace) -> Result<(Value, String)> {
        let read = |reading| inputs::dataset(&self.data, Usage::HeldOut, reading, workspace)?.read();
        let has_reward = !self.rewards.reward.is_empty();
        let Some(name) = &self.model else {
            self.check_purpose()?;
            let rows = read(&self.reading)?;
            return reward_model::measure(self, rows, inputs::rewards(&self.rewards, workspace)?, session);
        };
        let run = OwnRun::of(name, &workspace.scope)?;
        let reading = run.completing(&self.reading);
        let rows = read(&reading)?;
        if has_reward {
            let reference = self.reference.clone().or_else(|| run.reference()).context(USAGE)?;
            return self.measure_policy(rows, name, &reference, &run, session, workspace);
        }
        // A classifier's name may end in a label, which only a reward takes.
        if !name.contains('#') {
            let model = self.variant.open(name, &workspace.scope, &workspace.observers)?;
            if model.head == Head::Language {
                return self.measure_likelihood(rows, Arc::new(model), &run, session, workspace);
            }
        }
        ensure!(self.reference.is_none(), USAGE);
        reward_model::measure(self, rows, inputs::rewards(&self.rewards.only(name), workspace)?, session)
    }
}
