//! Rewards as a table.

use pistar_methods::{Episode, Result, Reward, Token};

use crate::shape::foreign;
use crate::{PerResponse, Shape};

/// A reward, written out for every response to every prompt.
#[derive(Clone, Debug, PartialEq)]
pub struct RewardTable {
    pub shape: Shape,
    pub values: PerResponse,
}

impl RewardTable {
    /// `reward` is given a prompt's number and a response's symbols.
    pub fn from_fn(shape: Shape, mut reward: impl FnMut(usize, &[Token]) -> f64) -> Self {
        let of_prompt = |prompt| {
            (0..shape.responses())
                .map(|number| reward(prompt, shape.symbols_of(&shape.response(number))))
                .collect()
        };
        Self { shape, values: (0..shape.prompts).map(of_prompt).collect() }
    }
}

impl Reward for RewardTable {
    fn rewards(&self, episodes: &[Episode]) -> Result<Vec<f64>> {
        let look_up = |Episode { prompt, response }: &Episode| {
            let number = self.shape.response_number(self.shape.symbols_of(&response.tokens));
            let value = number.and_then(|number| self.values.get(prompt.id)?.get(number));
            value.copied().ok_or_else(|| foreign(&response.tokens))
        };
        episodes.iter().map(look_up).collect()
    }

    fn upper_bound(&self) -> Option<f64> {
        self.values.iter().flatten().copied().reduce(f64::max)
    }
}
