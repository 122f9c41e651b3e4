//! π* as β goes from large to small: the most reward that each amount of KL can buy.

use serde::Serialize;

use crate::Problem;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct FrontierPoint {
    pub beta: f64,
    pub kl_to_reference: f64,
    pub reward: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ResponseOdds {
    pub response: String,
    pub reward: f64,
    /// Its probability under π_ref.
    pub reference: f64,
    /// Its probability under π*, for each β.
    pub optimum: Vec<f64>,
}

/// Values of β from 100 down to 0.001, evenly spaced on a logarithmic scale.
pub fn betas() -> Vec<f64> {
    (0..=60).map(|step| 10_f64.powf(2.0 - f64::from(step) / 12.0)).collect()
}

pub fn trace(problem: &Problem, betas: &[f64]) -> Vec<FrontierPoint> {
    let at = |&beta| {
        let problem = problem.at_beta(beta);
        let position = problem.locate(&problem.optimum);
        FrontierPoint { beta, kl_to_reference: position.kl_to_reference, reward: position.reward }
    };
    betas.iter().map(at).collect()
}

/// For each prompt, all its responses, with the likeliest under π_ref first.
pub fn responses(problem: &Problem, betas: &[f64]) -> Vec<Vec<ResponseOdds>> {
    let grammar = problem.grammar();
    let reference = problem.reference.probabilities();
    let optima: Vec<_> = betas.iter().map(|&beta| problem.at_beta(beta).optimum.probabilities()).collect();
    let of_prompt = |prompt: usize| {
        let odds = (0..grammar.responses()).map(|response| ResponseOdds {
            response: grammar.spell(&grammar.response(response)),
            reward: problem.reward.values[prompt][response],
            reference: reference[prompt][response],
            optimum: optima.iter().map(|optimum| optimum[prompt][response]).collect(),
        });
        let mut odds: Vec<ResponseOdds> = odds.collect();
        odds.sort_by(|a, b| b.reference.total_cmp(&a.reference));
        odds
    };
    (0..grammar.prompts).map(of_prompt).collect()
}
