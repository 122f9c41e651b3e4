//! Rejection-sampling fine-tuning. A sample of π_ref, kept with probability exp((r − r_max)/β), is a sample
//! of π*. This file collects such samples, and then trains on them.

use serde::{Deserialize, Serialize};

use crate::error::{require, require_positive};
use crate::ranks::in_groups;
use crate::reward::rewards_on_all_ranks;
use crate::rollout::RolloutSampler;
use crate::sft::Sft;
use crate::{
    Actor, Aim, Algorithm, Departure, Environment, Error, LanguageModel, Moments, Policy, Prompt, Purpose,
    RandomKey, Ranks, Result, Reward, Sample, Sampling, Sequence, Solo, Step, Target, Trajectory, largest,
};

/// About this many responses are sampled and scored at a time on each rank.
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
    /// Gives exact samples of π*, if no reward exceeds the bound.
    KnownBound(f64),
    /// The prompt's best reward stands in for the bound.
    BestSeen,
    /// Only the prompt's best response is kept.
    BestOfN,
}

/// The samples kept so far. Checkpoints store this as JSON.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Collection {
    pub prompts_done: usize,
    pub kept: Vec<Sample>,
    /// The rewards of everything sampled so far.
    pub proposed: Moments,
    /// How many rewards exceeded a known bound. π* gives those responses more weight than they get here.
    pub over_bound: usize,
    /// Every reward so far, as long as nothing has been kept. They are used to suggest a better β.
    refused: Vec<f64>,
}

impl Collection {
    pub fn acceptance_rate(&self) -> f64 {
        self.kept.len() as f64 / self.proposed.count().max(1.0)
    }
}

impl Rule {
    /// Rejection sampling with the user's bound, or else the reward's own, or else an estimate.
    pub fn rejection(reward_max: Option<f64>, known_bound: Option<f64>) -> Self {
        reward_max.or(known_bound).map_or(Self::BestSeen, Self::KnownBound)
    }
}

impl Settings {
    pub fn check(&self) -> Result<()> {
        self.sampling.check()?;
        require_positive("[[num_generations]]", self.proposals_per_prompt as f64)?;
        require(
            self.rule == Rule::BestOfN || (self.beta > 0.0 && self.beta.is_finite()),
            format!("[[beta]] is {}, and a sample is kept with probability exp((r − r_max)/β)", self.beta),
            "give a β above 0, or keep each prompt's best sample with [[best_of_n]]",
        )?;
        match self.rule {
            Rule::KnownBound(bound) => {
                require(bound.is_finite(), format!("[[reward_max]] is {bound}"), "give a finite number")
            }
            Rule::BestSeen | Rule::BestOfN => require(
                self.proposals_per_prompt >= 2,
                "[[num_generations]] is 1, so every sample is its prompt's best and would be kept",
                "sample 2 or more responses to each prompt, or give [[reward_max]]",
            ),
        }
    }

    pub fn aim(&self) -> Aim {
        Aim::at(Target::Optimum { beta: self.beta })
            .departs_if(self.rule == Rule::BestOfN, Departure::BestOfN)
            .departs_if(self.rule == Rule::BestSeen, Departure::EstimatedBound)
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

/// Samples the reference, and keeps the responses that the rule accepts.
pub struct Collector<'a> {
    pub reference: &'a dyn LanguageModel,
    pub reward: &'a dyn Reward,
    pub environment: &'a dyn Environment,
    pub prompts: &'a [Prompt],
    pub settings: Settings,
    pub seed: u64,
}

/// What became of one sampled response.
#[derive(Serialize, Deserialize)]
struct Proposal {
    reward: f64,
    is_over_bound: bool,
    /// `None` if it was rejected.
    kept: Option<Trajectory>,
}

impl Collector<'_> {
    /// Samples every prompt, in one process, and keeps what the rule accepts.
    pub fn collect(&self) -> Result<Collection> {
        let mut collection = Collection::default();
        while !self.is_done(&collection)? {
            self.advance(&mut collection, &Solo)?;
        }
        Ok(collection)
    }

    /// Fails if every prompt has been sampled and nothing is left to train on.
    pub fn is_done(&self, collection: &Collection) -> Result<bool> {
        self.settings.check()?;
        if self.prompts.is_empty() {
            return Err(Error::NoRows);
        }
        let is_done = collection.prompts_done >= self.prompts.len();
        if is_done
            && collection.kept.is_empty()
            && let Rule::KnownBound(bound) = self.settings.rule
        {
            let beta = self.settings.beta;
            return Err(Error::NothingKept {
                proposed: collection.refused.len(),
                beta,
                best: largest(&collection.refused),
                bound,
                suggested: suggest_beta(&collection.refused, bound, beta),
            });
        }
        Ok(is_done)
    }

    /// Samples the next few prompts. Every rank's collection gets all that is kept.
    pub fn advance(&self, collection: &mut Collection, ranks: &dyn Ranks) -> Result<()> {
        let group = self.settings.proposals_per_prompt;
        let first = collection.prompts_done;
        let end = self.prompts.len().min(first + RESPONSES_AT_A_TIME.div_ceil(group) * ranks.count());
        let costs = self.prompts[first..end]
            .iter()
            .map(|prompt| self.settings.sampling.estimated_tokens(prompt, group));
        let places: Vec<usize> = ranks.share(costs).iter().map(|place| first + place).collect();

        for Proposal { reward, is_over_bound, kept } in ranks.reunite(self.propose(&places, ranks)?)? {
            collection.proposed.add(reward);
            collection.over_bound += usize::from(is_over_bound);
            if let Some(trajectory) = kept {
                collection.kept.push(Sample { trajectory, reward: Some(reward), kl: 0.0 });
            }
            collection.refused.push(reward);
        }
        if !collection.kept.is_empty() {
            collection.refused.clear();
        }
        collection.prompts_done = end;
        Ok(())
    }

    /// Samples the prompts at `places`, and accepts or rejects each response. Each comes with its index among
    /// all responses.
    fn propose(&self, places: &[usize], ranks: &dyn Ranks) -> Result<Vec<(usize, Proposal)>> {
        let Self { settings, seed, .. } = *self;
        let group = settings.proposals_per_prompt;
        let prompts: Vec<&Prompt> = places.iter().map(|&place| &self.prompts[place]).collect();
        let key = RandomKey::new(seed, Purpose::Sampling);
        let actor =
            Actor { model: self.reference, environment: self.environment, sampling: settings.sampling };
        let trajectories = actor.sample_groups(&prompts, places, group, key, ranks)?;
        let rewards = rewards_on_all_ranks(self.reward, &trajectories, ranks)?.totals;
        let probabilities: Vec<f64> =
            rewards.chunks(group).flat_map(|rewards| settings.acceptance(rewards)).collect();

        let mut proposals = Vec::with_capacity(trajectories.len());
        for (i, (index, trajectory)) in in_groups(places, group).zip(trajectories).enumerate() {
            let uniform = RandomKey::new(seed, Purpose::Acceptance).at_index(index).uniforms().draw();
            let kept = (uniform < probabilities[i]).then_some(trajectory);
            proposals
                .push((index, Proposal { reward: rewards[i], is_over_bound: probabilities[i] > 1.0, kept }));
        }
        Ok(proposals)
    }
}

/// SFT on the kept samples. It is evaluated like an on-policy method, by reward and KL on held-out prompts.
pub struct FineTuning<'a, P> {
    pub policy: &'a mut P,
    pub kept: Vec<Sequence>,
    /// Only evaluation uses it. Without one, no `kl` is reported.
    pub reference: Option<&'a dyn LanguageModel>,
    pub reward: &'a dyn Reward,
    pub environment: &'a dyn Environment,
    pub held_out: &'a [Prompt],
    pub sampling: Sampling,
}

impl<P: Policy> Algorithm for FineTuning<'_, P> {
    type State = ();
    type Model = P;

    fn step(&mut self, state: &mut (), step: &mut Step) -> Result<()> {
        Sft { policy: &mut *self.policy, sequences: &self.kept, held_out: &[] }.step(state, step)
    }

    fn evaluate(&self, step: &mut Step) -> Result<()> {
        let actor = Actor { model: self.policy, environment: self.environment, sampling: self.sampling };
        let sampler = RolloutSampler { actor, reference: self.reference, reward: Some(self.reward) };
        sampler.evaluate(self.held_out, step)
    }

    fn model(&self) -> &P {
        self.policy
    }

    fn rows(&self) -> usize {
        self.kept.len()
    }

    fn estimated_tokens(&self, row: usize) -> usize {
        self.kept[row].tokens().len()
    }

    fn held_out_rows(&self) -> usize {
        self.held_out.len()
    }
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
