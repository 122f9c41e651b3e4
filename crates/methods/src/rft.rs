//! Rejection-sampling fine-tuning. A sample of π_ref, kept with probability exp((r − r_max)/β), is a sample
//! of π*. This file collects such samples, and `Sft` then trains on them.

use crate::error::{require, require_positive};
use crate::rollout::{checked_payout, sample_groups};
use crate::{
    Aim, Departure, Error, LanguageModel, Moments, Prompt, Purpose, RandomKey, Result, Reward, Sample,
    Sampling, Target,
};

/// About this many responses are sampled and scored at a time.
const RESPONSES_AT_A_TIME: usize = 256;
const SUGGESTED_ACCEPTANCE: f64 = 0.1;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Settings {
    pub beta: f64,
    pub sampling: Sampling,
    pub proposals_per_prompt: usize,
    pub rule: Rule,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rule {
    /// Exact, if no reward exceeds the bound.
    KnownBound(f64),
    /// The prompt's best reward stands in for the bound.
    BestSeen,
    /// Only the prompt's best response is kept.
    BestOfN,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Collection {
    pub kept: Vec<Sample>,
    /// The rewards of everything sampled so far.
    pub proposed: Moments,
    /// How many rewards exceeded a known bound. π* gives those responses more weight than they get here.
    pub over_bound: usize,
}

impl Collection {
    pub fn acceptance_rate(&self) -> f64 {
        self.kept.len() as f64 / self.proposed.count().max(1.0)
    }
}

impl Rule {
    /// The user's bound, else the reward's own, else an estimate.
    pub fn rejection(reward_max: Option<f64>, known_bound: Option<f64>) -> Self {
        reward_max.or(known_bound).map_or(Self::BestSeen, Self::KnownBound)
    }
}

impl Settings {
    pub fn check(&self) -> Result<()> {
        self.sampling.check()?;
        require_positive("--num-generations", self.proposals_per_prompt as f64)?;
        require(
            self.rule == Rule::BestOfN || (self.beta > 0.0 && self.beta.is_finite()),
            format!("--beta is {}, and a sample is kept with probability exp((r − r_max)/β)", self.beta),
            "give a β above 0, or keep each prompt's best sample with --best-of-n",
        )?;
        match self.rule {
            Rule::KnownBound(bound) => {
                require(bound.is_finite(), format!("--reward-max is {bound}"), "give a finite number")
            }
            Rule::BestSeen | Rule::BestOfN => require(
                self.proposals_per_prompt >= 2,
                "--num-generations is 1, so every sample is its prompt's best and would be kept",
                "sample 2 or more responses to each prompt, or give --reward-max",
            ),
        }
    }

    pub fn aim(&self) -> Aim {
        Aim::at(Target::Optimum { beta: self.beta })
            .unless(self.rule == Rule::BestOfN, Departure::BestOfN)
            .unless(self.rule == Rule::BestSeen, Departure::EstimatedBound)
            .at_temperature(self.sampling.temperature)
    }

    /// The probability of keeping each of one prompt's responses.
    fn acceptance(&self, rewards: &[f64]) -> Vec<f64> {
        let best = largest(rewards);
        let bound = match self.rule {
            Rule::KnownBound(bound) => bound,
            Rule::BestSeen => best,
            Rule::BestOfN => {
                let winner = rewards.iter().position(|&reward| reward == best);
                return (0..rewards.len()).map(|i| f64::from(Some(i) == winner)).collect();
            }
        };
        rewards.iter().map(|reward| ((reward - bound) / self.beta).exp()).collect()
    }
}

/// Samples every prompt and keeps what the rule accepts. `progress` sees the collection as it grows.
pub fn collect(
    reference: &dyn LanguageModel,
    reward: &dyn Reward,
    prompts: &[Prompt],
    settings: &Settings,
    seed: u64,
    progress: &mut dyn FnMut(&Collection),
) -> Result<Collection> {
    settings.check()?;
    let group = settings.proposals_per_prompt;
    let at_a_time = RESPONSES_AT_A_TIME.div_ceil(group);
    let (mut collection, mut all_rewards) = (Collection::default(), Vec::new());
    for (first, prompts) in (0..).step_by(at_a_time).zip(prompts.chunks(at_a_time)) {
        let prompts: Vec<&Prompt> = prompts.iter().collect();
        let key = RandomKey::new(seed, Purpose::Sampling);
        let episodes = sample_groups(reference, &prompts, group, settings.sampling, key, first)?;
        let rewards = checked_payout(reward, &episodes)?.totals;
        let chances = rewards.chunks(group).flat_map(|rewards| settings.acceptance(rewards));
        for (index, ((episode, &reward), chance)) in
            (first * group..).zip(episodes.into_iter().zip(&rewards).zip(chances))
        {
            collection.proposed.add(reward);
            collection.over_bound += usize::from(chance > 1.0);
            if RandomKey::new(seed, Purpose::Acceptance).at_index(index).uniforms().draw() < chance {
                collection.kept.push(Sample { episode, reward: Some(reward), kl: 0.0 });
            }
        }
        all_rewards.extend(rewards);
        progress(&collection);
    }
    match settings.rule {
        _ if prompts.is_empty() => Err(Error::NoRows),
        Rule::KnownBound(bound) if collection.kept.is_empty() => Err(Error::NothingKept {
            proposed: all_rewards.len(),
            beta: settings.beta,
            best: largest(&all_rewards),
            bound,
            suggested: suggest_beta(&all_rewards, bound, settings.beta),
        }),
        _ => Ok(collection),
    }
}

fn largest(rewards: &[f64]) -> f64 {
    rewards.iter().copied().fold(f64::NEG_INFINITY, f64::max)
}

/// A β, larger than the one tried, at which these rewards would often be accepted.
fn suggest_beta(rewards: &[f64], bound: f64, tried: f64) -> f64 {
    let rate =
        |beta: f64| rewards.iter().map(|reward| ((reward - bound) / beta).exp()).collect::<Moments>().mean();
    let mut beta = 1.25 * tried;
    while beta.is_finite() && rate(beta) < SUGGESTED_ACCEPTANCE {
        beta *= 1.25;
    }
    beta
}
