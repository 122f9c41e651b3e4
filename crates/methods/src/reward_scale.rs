//! How much a reward varies on the reference's own samples, and the β that suits that.

use crate::advantage::{Baseline, within_group};
use crate::reward::rewards_on_all_ranks;
use crate::{Actor, Moments, Prompt, Purpose, RandomKey, Ranks, Result, Reward, largest};

const RESPONSES_PER_PROMPT: usize = 4;

/// The rewards of a few responses to each of a few prompts.
#[derive(Clone, Debug, PartialEq)]
pub struct RewardScale {
    groups: Vec<Vec<f64>>,
}

impl RewardScale {
    /// Scores about `samples` of the reference's responses. The result is the same on every rank, and for any number of ranks.
    pub fn measure(
        reference: Actor,
        reward: &dyn Reward,
        prompts: &[Prompt],
        samples: usize,
        seed: u64,
        ranks: &dyn Ranks,
    ) -> Result<Self> {
        let key = RandomKey::new(seed, Purpose::RewardScale);
        let order = key.permutation(prompts.len());
        let rows = order.iter().cycle().take(samples.div_ceil(RESPONSES_PER_PROMPT));
        let chosen: Vec<&Prompt> = rows.map(|&row| &prompts[row]).collect();
        let places = ranks.share(
            chosen.iter().map(|prompt| reference.sampling.estimated_tokens(prompt, RESPONSES_PER_PROMPT)),
        );
        let own: Vec<&Prompt> = places.iter().map(|&place| chosen[place]).collect();

        let trajectories =
            reference.sample_groups(&own, &places, RESPONSES_PER_PROMPT, key.at_step(1), ranks)?;
        let rewards = rewards_on_all_ranks(reward, &trajectories, ranks)?.totals;
        let groups = rewards.chunks(RESPONSES_PER_PROMPT).map(<[f64]>::to_vec);
        Ok(Self { groups: ranks.reunite(places.into_iter().zip(groups).collect())? })
    }

    /// Among the responses to one prompt. Differences between prompts don't change π*.
    pub fn standard_deviation(&self) -> f64 {
        let variance = |group: &Vec<f64>| group.iter().copied().collect::<Moments>().variance();
        self.groups.iter().map(variance).collect::<Moments>().mean().sqrt()
    }

    pub fn is_zero_or_one(&self) -> bool {
        self.groups.iter().flatten().all(|&reward| reward == 0.0 || reward == 1.0)
    }

    /// An estimate of the β that puts π* this far from the reference. It is zero if the rewards didn't vary.
    ///
    /// With normally distributed rewards, π* is at a KL of (σ/β)²/2. A rare high reward pulls much further, and
    /// reweighting the samples shows that. But n samples can show no KL above ln n, so the larger β is taken.
    pub fn beta_for(&self, kl: f64) -> f64 {
        const SEARCH_FACTOR: f64 = 1.02;
        let deviations = self.deviations();
        let mut beta = self.standard_deviation() / (2.0 * kl).sqrt();
        while beta > 0.0 && reweighted_kl(&deviations, beta) > kl {
            beta *= SEARCH_FACTOR;
        }
        beta
    }

    /// Each reward minus the mean of the others to its prompt.
    fn deviations(&self) -> Vec<f64> {
        self.groups.iter().flat_map(|group| within_group(group, Baseline::LeaveOneOut, 0.0)).collect()
    }
}

/// The KL from equally likely samples reweighted by exp(reward/β), to those samples as they were.
fn reweighted_kl(rewards: &[f64], beta: f64) -> f64 {
    let best = largest(rewards);
    let weights: Vec<f64> = rewards.iter().map(|reward| ((reward - best) / beta).exp()).collect();
    let total: f64 = weights.iter().sum();
    let shares = weights.iter().map(|weight| weight / total).filter(|&share| share > 0.0);
    shares.map(|share| share * (share * rewards.len() as f64).ln()).sum()
}
