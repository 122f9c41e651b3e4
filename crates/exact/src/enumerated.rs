//! The two routes that no real model could take: their gradients are sums over every response.

use pistar_methods::{Algorithm, Policy, Result, Sequence, Step, largest};

use crate::{Distribution, PerResponse, Problem};

/// Given a policy, returns the derivative of the loss with respect to each response's log-probability.
type Derivatives<'a> = Box<dyn Fn(&Distribution) -> PerResponse + 'a>;

pub(crate) struct Enumerated<'a, P> {
    policy: &'a mut P,
    problem: &'a Problem,
    sequences: Vec<Sequence>,
    derivatives: Derivatives<'a>,
}

impl<'a, P> Enumerated<'a, P> {
    /// Ascends J = Σ π·(r − β·log(π/π_ref)), with no use of the formula for π*.
    pub fn objective(policy: &'a mut P, problem: &'a Problem) -> Self {
        let derivatives = Box::new(|policy: &Distribution| {
            let gain =
                |x: usize, y: usize| problem.reward.values[x][y] - implied_reward(problem, policy, x, y);
            // Probabilities sum to 1, so a baseline leaves the gradient as it is. It keeps rounding small.
            let baselines = policy.expectations(gain);
            weighted(policy.probabilities(), |x, y| baselines[x] - gain(x, y))
        });
        Self { policy, problem, sequences: problem.grammar().all_sequences(), derivatives }
    }

    /// Descends DPO's loss over all pairs, weighted by π_ref·π_ref, with σ(r₁ − r₂) as a soft label.
    pub fn all_pairs(policy: &'a mut P, problem: &'a Problem) -> Self {
        let opponents = problem.reference.probabilities();
        let labelled = win_rates(&problem.reward.values, &opponents);
        let derivatives = Box::new(move |policy: &Distribution| {
            let implied = map_possible(&opponents, |x, y, _| implied_reward(problem, policy, x, y));
            let predicted = win_rates(&implied, &opponents);
            // A response is the first of a pair as often as the second.
            weighted(opponents.clone(), |x, y| 2.0 * problem.beta * (predicted[x][y] - labelled[x][y]))
        });
        Self { policy, problem, sequences: problem.grammar().all_sequences(), derivatives }
    }
}

/// β·log(π/π_ref).
fn implied_reward(problem: &Problem, policy: &Distribution, prompt: usize, response: usize) -> f64 {
    problem.beta * (policy.log_probs[prompt][response] - problem.reference.log_probs[prompt][response])
}

/// `value(prompt, response, probability)`, and zero for impossible responses.
fn map_possible(probabilities: &PerResponse, value: impl Fn(usize, usize, f64) -> f64) -> PerResponse {
    let of_prompt = |(x, row): (usize, &Vec<f64>)| {
        row.iter().enumerate().map(|(y, &p)| if p == 0.0 { 0.0 } else { value(x, y, p) }).collect()
    };
    probabilities.iter().enumerate().map(of_prompt).collect()
}

fn weighted(probabilities: PerResponse, value: impl Fn(usize, usize) -> f64) -> PerResponse {
    map_possible(&probabilities, |x, y, probability| probability * value(x, y))
}

/// Each response's chance of beating a random opponent, Σ_j opponents(j)·σ(r − r_j).
fn win_rates(rewards: &PerResponse, opponents: &PerResponse) -> PerResponse {
    let of_prompt = |(rewards, opponents): (&Vec<f64>, &Vec<f64>)| {
        // σ(a − b) = e^a/(e^a + e^b), which needs no exponential for each pair.
        let top = largest(rewards);
        let strengths: Vec<f64> = rewards.iter().map(|reward| (reward - top).exp()).collect();
        let mut rates = vec![0.0; rewards.len()];
        for (theirs, weight) in strengths.iter().zip(opponents) {
            for (rate, ours) in rates.iter_mut().zip(&strengths) {
                *rate += weight * ours / (ours + theirs);
            }
        }
        rates
    };
    rewards.iter().zip(opponents).map(of_prompt).collect()
}

impl<P: Policy> Algorithm for Enumerated<'_, P> {
    type State = ();
    type Model = P;

    fn step(&mut self, _: &mut (), step: &mut Step) -> Result<()> {
        let grammar = self.problem.grammar();
        let all: Vec<&Sequence> = self.sequences.iter().collect();
        let distribution = Distribution::of_sequences(self.policy, grammar, &all)?;
        let derivatives = (self.derivatives)(&distribution).concat();
        self.policy
            .learn_tokens(&all, 1.0, &mut |at, _| derivatives[at.sequence] / grammar.prompts as f64)?;
        // The loss itself is never needed: a derivative that isn't finite shows in the gradient.
        step.update(self.policy, 0.0)?;
        Ok(())
    }

    fn model(&self) -> &P {
        self.policy
    }

    fn rows(&self) -> usize {
        1
    }

    fn held_out_rows(&self) -> usize {
        0
    }

    fn evaluate(&self, _: &mut Step) -> Result<()> {
        Ok(())
    }
}
