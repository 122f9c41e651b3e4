//! The few verbs that methods need of a model. A transformer has them, and so does a lookup table.
//!
//! The `learn_*` verbs run the model forward, ask a closure for the loss's derivative with respect to
//! each output, and add the resulting gradient to the one the model holds. They call the closure once
//! for each output, in an order of their own choosing.

use crate::error::{require, require_positive};
use crate::{Episodes, Prompt, RandomKey, Response, Result, Sequence, SingleTurn, Token, Turn, Update};

/// For each sequence, one number for each trained token.
pub type PerToken = Vec<Vec<f64>>;

/// The `token`-th trained token of the `sequence`-th sequence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub sequence: usize,
    pub token: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TokenScore {
    pub log_prob: f64,
    /// The entropy of the distribution that the token was chosen from.
    pub entropy: f64,
}

/// Given a token's place and the model's output there, returns the loss's derivative with respect to it.
pub type TokenLoss<'a, Output> = &'a mut (dyn FnMut(Place, Output) -> f64 + Send);

/// Given a group's index and the scores of each of its sequences' tokens, returns the loss's derivative for each token.
pub type GroupLoss<'a> = &'a mut (dyn FnMut(usize, &[Vec<TokenScore>]) -> PerToken + Send);

/// Given a group's index and one number for each of its sequences, returns the loss's derivative for each.
pub type TotalsLoss<'a> = &'a mut (dyn FnMut(usize, &[f64]) -> Vec<f64> + Send);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sampling {
    pub temperature: f64,
    pub max_tokens: usize,
}

impl Sampling {
    /// At any other, a run converges to the optimum for the tempered reference.
    pub const DEFAULT_TEMPERATURE: f64 = 1.0;

    pub fn check(&self) -> Result<()> {
        require(
            self.temperature > 0.0 && self.temperature.is_finite(),
            format!("[[temperature]] is {}, and training needs samples that vary", self.temperature),
            "leave it at 1",
        )?;
        require_positive("[[max_completion_length]]", self.max_tokens as f64)
    }

    /// The largest number of tokens that a prompt and its group of responses can hold.
    pub(crate) fn estimated_tokens(&self, prompt: &Prompt, group: usize) -> usize {
        self.max_tokens.saturating_mul(group).saturating_add(prompt.tokens.len())
    }
}

#[derive(Clone, Copy, Debug)]
pub struct SampleRequest<'a> {
    pub prompt: &'a [Token],
    pub key: RandomKey,
}

pub trait LanguageModel {
    /// The turns of an episode for each request, which depend on that request and its replies alone. The limit on
    /// tokens is for all of an episode's turns together.
    fn play(
        &self,
        requests: &[SampleRequest],
        sampling: Sampling,
        episodes: &mut dyn Episodes,
    ) -> Result<Vec<Vec<Turn>>>;

    /// One response for each request.
    fn sample(&self, requests: &[SampleRequest], sampling: Sampling) -> Result<Vec<Response>> {
        Ok(self.play(requests, sampling, &mut SingleTurn)?.into_iter().map(Response::first_of).collect())
    }

    /// The log-probability of each trained token.
    fn log_probs(&self, sequences: &[&Sequence], temperature: f64) -> Result<PerToken>;

    /// The log-probability of each sequence's trained tokens together, at temperature 1.
    fn total_log_probs(&self, sequences: &[&Sequence]) -> Result<Vec<f64>> {
        Ok(self.log_probs(sequences, 1.0)?.iter().map(|tokens| tokens.iter().sum()).collect())
    }
}

/// A model that holds a gradient and an optimiser.
pub trait Learner {
    /// Adds up the ranks' gradients, and gives the norm of the part that this rank will apply.
    fn gradient_norm(&mut self) -> Result<f64>;

    /// Applies the gradient and clears it.
    fn step(&mut self, update: Update) -> Result<()>;

    fn discard_gradient(&mut self);

    /// The auxiliary loss of a mixture of experts' routers, if the gradient includes it.
    fn router_loss(&self) -> Option<f64> {
        None
    }
}

pub trait Policy: LanguageModel + Learner {
    /// Adds the gradient of a loss that is a sum of terms, each a function of one trained token's
    /// log-probability.
    fn learn_tokens(
        &mut self,
        sequences: &[&Sequence],
        temperature: f64,
        loss: TokenLoss<TokenScore>,
    ) -> Result<()>;

    /// Adds the gradient of a loss with a term for each group of sequences, which may depend on all their tokens.
    fn learn_groups(&mut self, groups: &[&[Sequence]], temperature: f64, loss: GroupLoss) -> Result<()>;

    /// The same, where the terms depend only on each sequence's total log-probability.
    fn learn_totals(&mut self, groups: &[&[Sequence]], temperature: f64, loss: TotalsLoss) -> Result<()> {
        self.learn_groups(groups, temperature, &mut |index, scores| {
            let total = |tokens: &Vec<TokenScore>| tokens.iter().map(|score| score.log_prob).sum();
            let derivatives = loss(index, &Vec::from_iter(scores.iter().map(total)));
            scores
                .iter()
                .zip(derivatives)
                .map(|(tokens, derivative)| vec![derivative; tokens.len()])
                .collect()
        })
    }
}

/// A policy that can compare its whole next-token distribution with a teacher's.
pub trait Student<Teacher>: Policy {
    /// Adds the gradient of `weight` · Σ KL(student ‖ teacher), over the distributions that the trained
    /// tokens were chosen from. Returns the terms of the sum.
    fn learn_from(
        &mut self,
        teacher: &Teacher,
        sequences: &[&Sequence],
        temperature: f64,
        weight: f64,
    ) -> Result<PerToken>;
}

/// A value for each trained token, read before that token is chosen.
pub trait Critic: Learner {
    fn values(&self, sequences: &[&Sequence]) -> Result<PerToken>;

    fn learn_values(&mut self, sequences: &[&Sequence], loss: TokenLoss<f64>) -> Result<()>;
}

/// One score for a sequence, read at its last token.
pub trait Scorer: Learner {
    fn scores(&self, sequences: &[&Sequence]) -> Result<Vec<f64>>;

    fn learn_scores(&mut self, groups: &[&[Sequence]], loss: TotalsLoss) -> Result<()>;
}
