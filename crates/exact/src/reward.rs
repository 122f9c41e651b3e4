//! Rewards as a table.

use pistar_methods::{Result, Reward, Rewards, Token, Trajectory};

use crate::grammar::not_in_language;
use crate::{Grammar, PerResponse};

/// A reward, written out for every response to every prompt.
#[derive(Clone, Debug, PartialEq)]
pub struct RewardTable {
    pub grammar: Grammar,
    pub values: PerResponse,
}

impl RewardTable {
    /// `reward` is given a prompt's number and a response's symbols.
    pub fn from_fn(grammar: Grammar, mut reward: impl FnMut(usize, &[Token]) -> f64) -> Self {
        let of_prompt = |prompt| {
            (0..grammar.responses())
                .map(|number| reward(prompt, grammar.symbols_of(&grammar.response(number))))
                .collect()
        };
        Self { grammar, values: (0..grammar.prompts).map(of_prompt).collect() }
    }

    /// The largest reward in the table.
    pub fn upper_bound(&self) -> Option<f64> {
        self.values.iter().flatten().copied().reduce(f64::max)
    }

    fn look_up(&self, trajectory: &Trajectory) -> Result<f64> {
        let tokens = trajectory.policy_tokens();
        let response = self.grammar.response_number(self.grammar.symbols_of(&tokens));
        match (self.values.get(trajectory.prompt.id), response) {
            (Some(values), Some(response)) if response < values.len() => Ok(values[response]),
            _ => Err(not_in_language(&tokens)),
        }
    }
}

impl Reward for RewardTable {
    fn rewards(&self, trajectories: &[Trajectory]) -> Result<Rewards> {
        let totals: Vec<f64> =
            trajectories.iter().map(|trajectory| self.look_up(trajectory)).collect::<Result<_>>()?;
        Ok(totals.into())
    }
}
