//! PPO's critic for the table policy.

use pistar_methods::{Critic, Learner, PerToken, Place, Result, Sequence, TokenLoss, Update};

use crate::{Grammar, Problem};

/// One value for each (prompt, prefix). It has no learning rate: over one batch's epochs, each visited
/// value moves halfway to the mean of its targets, or further if several minibatches visit it.
#[derive(Clone, Debug, PartialEq)]
pub struct TableCritic {
    grammar: Grammar,
    values: Vec<f64>,
    /// The fraction of a value's error that one update removes.
    step_size: f64,
    gradient: Vec<f64>,
    /// The value loss's second derivative: the share of the update's tokens that each context holds.
    curvature: Vec<f64>,
}

impl TableCritic {
    /// Every value starts at the reference's mean reward on its prompt.
    pub fn new(problem: &Problem, epochs: usize) -> Self {
        let grammar = problem.grammar();
        let means =
            problem.reference.expectations(|prompt, response| problem.reward.values[prompt][response]);
        Self {
            grammar,
            values: means.iter().flat_map(|&mean| std::iter::repeat_n(mean, grammar.prefixes())).collect(),
            step_size: 1.0 - 0.5_f64.powf(1.0 / epochs as f64),
            gradient: vec![0.0; grammar.contexts()],
            curvature: vec![0.0; grammar.contexts()],
        }
    }
}

impl Learner for TableCritic {
    fn gradient_norm(&mut self) -> Result<f64> {
        Ok(self.gradient.iter().map(|gradient| gradient * gradient).sum::<f64>().sqrt())
    }

    fn step(&mut self, _: Update) -> Result<()> {
        for ((value, gradient), &curvature) in self.values.iter_mut().zip(&self.gradient).zip(&self.curvature)
        {
            if curvature > 0.0 {
                *value -= self.step_size * gradient / curvature;
            }
        }
        self.discard_gradient();
        Ok(())
    }

    fn discard_gradient(&mut self) {
        self.gradient.fill(0.0);
        self.curvature.fill(0.0);
    }
}

impl Critic for TableCritic {
    fn values(&self, sequences: &[&Sequence]) -> Result<PerToken> {
        let read = |sequence| {
            Ok(self.grammar.choices(sequence)?.map(|choice| self.values[choice.context]).collect())
        };
        sequences.iter().copied().map(read).collect()
    }

    fn learn_values(&mut self, sequences: &[&Sequence], loss: TokenLoss<f64>) -> Result<()> {
        let tokens: usize = sequences.iter().map(|sequence| sequence.trained_count()).sum();
        for (index, sequence) in sequences.iter().enumerate() {
            for (token, choice) in self.grammar.choices(sequence)?.enumerate() {
                let place = Place { sequence: index, token };
                self.gradient[choice.context] += loss(place, self.values[choice.context]);
                self.curvature[choice.context] += 1.0 / tokens as f64;
            }
        }
        Ok(())
    }
}
