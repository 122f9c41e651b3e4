//! A policy written out response by response, and the exact quantities that this allows.

use pistar_methods::loss::sigmoid;
use pistar_methods::{LanguageModel, Preference, Purpose, RandomKey, Ranking, Result, Sequence, largest};

use crate::{Grammar, PerResponse, RewardTable};

/// The log-probability of every response. A method that returns one number gives the mean over the prompts.
#[derive(Clone, Debug, PartialEq)]
pub struct Distribution {
    pub grammar: Grammar,
    pub log_probs: PerResponse,
}

impl Distribution {
    /// Asks the model about every response.
    pub fn of(model: &dyn LanguageModel, grammar: Grammar) -> Result<Self> {
        Self::of_sequences(model, grammar, &grammar.all_sequences().iter().collect::<Vec<_>>())
    }

    /// As `of`, for a caller that keeps `grammar.all_sequences()`.
    pub(crate) fn of_sequences(
        model: &dyn LanguageModel,
        grammar: Grammar,
        all: &[&Sequence],
    ) -> Result<Self> {
        let per_token = model.log_probs(all, 1.0)?;
        let totals = |responses: &[Vec<f64>]| responses.iter().map(|tokens| tokens.iter().sum()).collect();
        Ok(Self { grammar, log_probs: per_token.chunks(grammar.responses()).map(totals).collect() })
    }

    pub fn probabilities(&self) -> PerResponse {
        self.log_probs
            .iter()
            .map(|responses| responses.iter().map(|log_prob| log_prob.exp()).collect())
            .collect()
    }

    /// Each prompt's expectation of `value(prompt, response)`. Responses of probability zero are skipped.
    pub fn expectations(&self, value: impl Fn(usize, usize) -> f64) -> Vec<f64> {
        let of_prompt = |(prompt, probabilities): (usize, &Vec<f64>)| {
            let possible = probabilities.iter().enumerate().filter(|&(_, &probability)| probability != 0.0);
            possible.map(|(response, probability)| probability * value(prompt, response)).sum()
        };
        self.probabilities().iter().enumerate().map(of_prompt).collect()
    }

    pub fn mean_reward(&self, reward: &RewardTable) -> f64 {
        mean(&self.expectations(|prompt, response| reward.values[prompt][response]))
    }

    /// KL(self ‖ other), in nats per response.
    pub fn kl(&self, other: &Self) -> f64 {
        mean(&self.expectations(|x, y| self.log_probs[x][y] - other.log_probs[x][y]))
    }

    /// self·exp(r/β)/Z: the optimum, when `self` is the reference.
    pub fn tilted(&self, reward: &RewardTable, beta: f64) -> Self {
        let tilt = |(log_probs, rewards): (&Vec<f64>, &Vec<f64>)| {
            let logits =
                Vec::from_iter(log_probs.iter().zip(rewards).map(|(log_prob, r)| log_prob + r / beta));
            let log_partition = log_sum_exp(&logits);
            logits.iter().map(|logit| logit - log_partition).collect()
        };
        Self {
            grammar: self.grammar,
            log_probs: self.log_probs.iter().zip(&reward.values).map(tilt).collect(),
        }
    }

    /// Pairs of independent samples, labelled by a judge who prefers the first with probability σ(r₁ − r₂).
    pub fn comparisons(&self, reward: &RewardTable, per_prompt: usize, seed: u64) -> Vec<Ranking> {
        let mut pairs = Vec::with_capacity(per_prompt * self.grammar.prompts);
        let sequences = self.grammar.all_sequences();
        for (prompt, probabilities) in self.probabilities().iter().enumerate() {
            let mut uniforms = RandomKey::new(seed, Purpose::Sampling).at_index(prompt).uniforms();
            let sequences = &sequences[prompt * probabilities.len()..];
            // The draws use bisection, because `pick` is too slow for 100,000 pairs among hundreds of
            // responses.
            let mut total = 0.0;
            let mut cumulative = Vec::with_capacity(probabilities.len());
            for probability in probabilities {
                total += probability;
                cumulative.push(total);
            }
            for _ in 0..per_prompt {
                let [first, second] = [uniforms.draw(), uniforms.draw()]
                    .map(|uniform| cumulative.partition_point(|&so_far| so_far <= uniform * total));
                let margin = reward.values[prompt][first] - reward.values[prompt][second];
                let (chosen, rejected) =
                    if uniforms.draw() < sigmoid(margin) { (first, second) } else { (second, first) };
                pairs.push(Ranking::pair(
                    sequences[chosen].clone(),
                    sequences[rejected].clone(),
                    Preference::CHOSEN,
                ));
            }
        }
        pairs
    }
}

pub(crate) fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

pub(crate) fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    0.5 * (values[(values.len() - 1) / 2] + values[values.len() / 2])
}

fn log_sum_exp(logits: &[f64]) -> f64 {
    let largest = largest(logits);
    largest + logits.iter().map(|logit| (logit - largest).exp()).sum::<f64>().ln()
}

/// The outcome that a uniform number in [0, 1) falls on. Rounding never gives an impossible one.
pub(crate) fn pick(probabilities: &[f64], mut uniform: f64) -> usize {
    let mut picked = 0;
    for (outcome, &probability) in probabilities.iter().enumerate() {
        if probability > 0.0 && uniform >= 0.0 {
            picked = outcome;
        }
        uniform -= probability;
    }
    picked
}
