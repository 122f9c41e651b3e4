//! The reward model of the study of over-optimisation.

use pistar_methods::{Learner, Result, Scorer, Sequence, Token, TotalsLoss, Update};

use crate::parameters::Parameters;
use crate::{Grammar, RewardTable};

/// A reward model of little capacity: for each prompt, a sum of one weight for each symbol in each position.
#[derive(Clone, Debug, PartialEq)]
pub struct LinearScorer {
    grammar: Grammar,
    weights: Parameters,
}

impl LinearScorer {
    pub fn new(grammar: Grammar, weight: impl FnMut() -> f64) -> Self {
        let weights = std::iter::repeat_with(weight).take(grammar.prompts * grammar.length * grammar.symbols);
        Self { grammar, weights: Parameters::new(weights.collect()) }
    }

    pub fn reward(&self) -> RewardTable {
        RewardTable::from_fn(self.grammar, |prompt, symbols| self.score(prompt, symbols))
    }

    fn score(&self, prompt: usize, response: &[Token]) -> f64 {
        features(self.grammar, prompt, response).map(|feature| self.weights.values[feature]).sum()
    }
}

/// The index of the weight of each symbol in a response.
fn features(grammar: Grammar, prompt: usize, response: &[Token]) -> impl Iterator<Item = usize> {
    let positions = prompt * grammar.length..;
    positions
        .zip(grammar.symbols_of(response))
        .map(move |(at, &symbol)| at * grammar.symbols + symbol as usize)
}

impl Learner for LinearScorer {
    fn gradient_norm(&mut self) -> Result<f64> {
        Ok(self.weights.gradient_norm())
    }

    fn step(&mut self, update: Update) -> Result<()> {
        self.weights.step(update);
        Ok(())
    }

    fn discard_gradient(&mut self) {
        self.weights.discard_gradient();
    }
}

impl Scorer for LinearScorer {
    fn scores(&self, sequences: &[&Sequence]) -> Result<Vec<f64>> {
        let split = sequences.iter().map(|sequence| self.grammar.split(sequence.tokens()));
        split.map(|parts| parts.map(|(prompt, response)| self.score(prompt, response))).collect()
    }

    fn learn_scores(&mut self, groups: &[&[Sequence]], loss: TotalsLoss) -> Result<()> {
        for (index, &group) in groups.iter().enumerate() {
            let derivatives = loss(index, &self.scores(&Vec::from_iter(group))?);
            for (sequence, derivative) in group.iter().zip(derivatives) {
                let (prompt, response) = self.grammar.split(sequence.tokens())?;
                for feature in features(self.grammar, prompt, response) {
                    self.weights.gradient[feature] += derivative;
                }
            }
        }
        Ok(())
    }
}
