//! The loss of one update of RLOO or GRPO.

use super::settings::{Aggregation, KlPenalty, RatioLevel, Settings};
use crate::loss::{Term, kl_k2, kl_k3, negative_entropy};
use crate::rollout::Rollout;
use crate::surrogate::SurrogateLoss;
use crate::{Moments, Place, Policy, Result, Step, TokenScore};

pub(super) struct Objective<'a> {
    pub settings: Settings,
    /// As it is in this step.
    pub beta: f64,
    pub rollout: &'a Rollout,
    pub advantages: &'a [f64],
}

impl Objective<'_> {
    /// Adds the gradient of the loss on some of the rollout's responses. Returns the loss over all ranks.
    pub fn learn(
        &self,
        policy: &mut impl Policy,
        minibatch: &[usize],
        surrogate: &mut SurrogateLoss,
        step: &Step,
    ) -> Result<f64> {
        let Self { settings, beta, rollout, advantages } = *self;
        let is_masked = |i: usize| settings.mask_truncated && !rollout.trajectories[i].ended();
        let trained = Vec::from_iter(minibatch.iter().copied().filter(|&i| !is_masked(i)));
        let batch = Vec::from_iter(trained.iter().map(|&i| &rollout.sequences[i]));
        let responses = step.total(minibatch.len())?;
        let tokens = step.trained_tokens(&batch)?;
        let weights = Vec::from_iter(batch.iter().map(|sequence| {
            1.0 / match settings.aggregation {
                Aggregation::PerSequence => responses * sequence.trained_count() as f64,
                Aggregation::PerToken => tokens,
                Aggregation::Constant => responses * settings.sampling.max_tokens as f64,
            }
        }));

        let old_log_probs = |sequence: usize| rollout.old_log_probs(trained[sequence]);
        let mut loss_sum = 0.0;
        let mut derivative = |at: Place, score: TokenScore, log_ratio: f64| {
            let i = trained[at.sequence];
            let old_log_prob = old_log_probs(at.sequence)[at.token];
            let policy_loss = surrogate.token_loss_at_ratio(score, old_log_prob, advantages[i], log_ratio);
            let kl_loss = kl_term(settings.kl, score.log_prob, rollout.reference_log_probs(i)[at.token]);
            loss_sum += weights[at.sequence] * (policy_loss.value + beta * kl_loss.value);
            let mut derivative = weights[at.sequence] * (policy_loss.derivative + beta * kl_loss.derivative);
            if settings.entropy_bonus > 0.0 {
                let entropy_loss = negative_entropy(score.log_prob, old_log_prob, score.entropy);
                loss_sum += settings.entropy_bonus * entropy_loss.value / tokens;
                derivative += settings.entropy_bonus * entropy_loss.derivative / tokens;
            }
            derivative
        };

        let temperature = settings.sampling.temperature;
        match settings.ratio_level {
            RatioLevel::Token => policy.learn_tokens(&batch, temperature, &mut |at, score| {
                derivative(at, score, score.log_prob - old_log_probs(at.sequence)[at.token])
            })?,
            // Each of a response's n tokens has the same loss, and moves the mean by 1/n. So the derivative for a
            // token is that of its own loss with respect to the mean.
            RatioLevel::Sequence => {
                let groups = Vec::from_iter(batch.iter().map(|&sequence| std::slice::from_ref(sequence)));
                policy.learn_groups(&groups, temperature, &mut |sequence, scores| {
                    let log_ratios = scores[0].iter().zip(old_log_probs(sequence));
                    let mean =
                        log_ratios.map(|(score, old)| score.log_prob - old).collect::<Moments>().mean();
                    let tokens = scores[0].iter().enumerate();
                    vec![
                        tokens
                            .map(|(token, &score)| derivative(Place { sequence, token }, score, mean))
                            .collect(),
                    ]
                })?
            }
        }
        step.sum(loss_sum)
    }
}

/// A token's KL penalty in the loss, which is none where the reward has it.
fn kl_term(penalty: KlPenalty, log_prob: f64, reference_log_prob: f64) -> Term {
    match penalty {
        KlPenalty::RewardK1 => Term::default(),
        KlPenalty::LossK2 => kl_k2(log_prob, reference_log_prob),
        KlPenalty::LossK3 => kl_k3(log_prob, reference_log_prob),
    }
}
