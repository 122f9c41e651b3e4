//! Sampling a step's responses and scoring them: the first half of every on-policy method.

use crate::error::{require, require_positive};
use crate::ranks::in_groups;
use crate::{
    Episode, Error, LanguageModel, Moments, Payout, PerToken, Prompt, Purpose, RandomKey, Result, Reward,
    Sample, SampleRequest, Sampling, Sequence, Step,
};

/// Responses sampled from π_old, a prompt's group together.
pub struct Rollout {
    pub episodes: Vec<Episode>,
    pub sequences: Vec<Sequence>,
    /// `None` where the method has no reference.
    reference_log_probs: Option<PerToken>,
    payout: Option<Payout>,
}

/// The models and settings that make a rollout.
pub(crate) struct Roller<'a> {
    pub policy: &'a dyn LanguageModel,
    pub reference: Option<&'a dyn LanguageModel>,
    pub reward: Option<&'a dyn Reward>,
    pub sampling: Sampling,
}

impl Sampling {
    pub fn check(&self) -> Result<()> {
        require(
            self.temperature > 0.0 && self.temperature.is_finite(),
            format!("--temperature is {}, and training needs samples that vary", self.temperature),
            "leave it at 1",
        )?;
        require_positive("--max-completion-length", self.max_tokens as f64)
    }

    /// The most tokens in a prompt with its group of responses.
    pub(crate) fn cost(&self, prompt: &Prompt, group: usize) -> usize {
        self.max_tokens.saturating_mul(group).saturating_add(prompt.tokens.len())
    }
}

impl Roller<'_> {
    /// Samples `group` responses to each of the step's prompts, and records what they were like.
    pub fn roll(&self, prompts: &[Prompt], group: usize, step: &mut Step) -> Result<Rollout> {
        let episodes = self.sample(prompts, group, Purpose::Sampling, step)?;
        let rollout = self.score(episodes)?;
        rollout.record(step)?;
        Ok(rollout)
    }

    /// The same for one response to each held-out prompt.
    pub fn evaluate(&self, prompts: &[Prompt], step: &mut Step) -> Result<()> {
        self.score(self.sample(prompts, 1, Purpose::Evaluation, step)?)?.record(step)
    }

    fn sample(
        &self,
        prompts: &[Prompt],
        group: usize,
        purpose: Purpose,
        step: &Step,
    ) -> Result<Vec<Episode>> {
        sample_groups(
            self.policy,
            &step.select(prompts),
            step.places,
            group,
            self.sampling,
            step.key(purpose),
        )
    }

    fn score(&self, episodes: Vec<Episode>) -> Result<Rollout> {
        let sequences: Vec<Sequence> = episodes.iter().map(Episode::sequence).collect();
        let all: Vec<&Sequence> = sequences.iter().collect();
        let reference_log_probs = self
            .reference
            .map(|reference| reference.log_probs(&all, self.sampling.temperature))
            .transpose()?;
        let payout = self.reward.map(|reward| checked_payout(reward, &episodes)).transpose()?;
        Ok(Rollout { episodes, sequences, reference_log_probs, payout })
    }
}

/// `group` responses to each prompt. `places` number the prompts among all that share `key`.
pub(crate) fn sample_groups(
    model: &dyn LanguageModel,
    prompts: &[&Prompt],
    places: &[usize],
    group: usize,
    sampling: Sampling,
    key: RandomKey,
) -> Result<Vec<Episode>> {
    let repeated = || prompts.iter().flat_map(|&prompt| std::iter::repeat_n(prompt, group));
    let requests: Vec<SampleRequest> = in_groups(places, group)
        .zip(repeated())
        .map(|(index, prompt)| SampleRequest { prompt: &prompt.tokens, key: key.at_index(index) })
        .collect();
    let responses = model.sample(&requests, sampling)?;
    Ok(repeated()
        .zip(responses)
        .map(|(prompt, response)| Episode { prompt: prompt.clone(), response })
        .collect())
}

pub(crate) fn checked_payout(reward: &dyn Reward, episodes: &[Episode]) -> Result<Payout> {
    let payout = reward.payout(episodes)?;
    if payout.totals.len() != episodes.len() {
        return Err(Error::RewardCount { expected: episodes.len(), got: payout.totals.len() });
    }
    match payout.totals.iter().find(|reward| !reward.is_finite()) {
        Some(&bad) => Err(Error::RewardNotFinite(bad)),
        None => Ok(payout),
    }
}

impl Rollout {
    pub fn len(&self) -> usize {
        self.episodes.len()
    }

    pub fn all(&self) -> Vec<&Sequence> {
        self.sequences.iter().collect()
    }

    /// ℓ_old of each token of a response, as the sampler saw it.
    pub fn old_log_probs(&self, response: usize) -> &[f64] {
        &self.episodes[response].response.log_probs
    }

    /// ℓ_ref of each token of a response. With no reference there is no KL to pay, which ℓ_old gives.
    pub fn reference_log_probs(&self, response: usize) -> &[f64] {
        self.reference_log_probs.as_ref().map_or(self.old_log_probs(response), |all| &all[response])
    }

    /// ℓ_old − ℓ_ref of each token of a response.
    pub fn token_kls(&self, response: usize) -> impl Iterator<Item = f64> + '_ {
        self.old_log_probs(response)
            .iter()
            .zip(self.reference_log_probs(response))
            .map(|(old, reference)| old - reference)
    }

    pub fn kl(&self, response: usize) -> f64 {
        self.token_kls(response).sum()
    }

    pub fn kls(&self) -> Moments {
        (0..self.len()).map(|response| self.kl(response)).collect()
    }

    /// Zero where the method has no reward.
    pub fn reward(&self, response: usize) -> f64 {
        self.payout.as_ref().map_or(0.0, |payout| payout.totals[response])
    }

    fn record(&self, step: &mut Step) -> Result<()> {
        if let Some(Payout { totals, parts }) = &self.payout {
            for (name, values) in parts {
                let values = values.over(step.ranks)?;
                if values.count() > 0.0 {
                    step.record(&format!("rewards/{name}/mean"), values.mean());
                    step.record(&format!("rewards/{name}/std"), values.spread());
                }
            }
            let rewards = totals.iter().copied().collect::<Moments>().over(step.ranks)?;
            step.record("reward", rewards.mean());
            step.record("reward_std", rewards.spread());
        }
        if self.reference_log_probs.is_some() {
            step.record_mean("kl", self.kls())?;
        }
        let responses = || self.episodes.iter().map(|episode| &episode.response);
        step.record_mean(
            "completions/mean_length",
            responses().map(|response| response.tokens.len() as f64).collect(),
        )?;
        step.record_mean(
            "completions/clipped_ratio",
            responses().map(|response| f64::from(!response.ended)).collect(),
        )?;
        step.record_tokens("num_tokens", &self.sequences)?;
        step.report.samples = (0..self.len())
            .map(|i| Sample {
                episode: self.episodes[i].clone(),
                reward: self.payout.as_ref().map(|payout| payout.totals[i]),
                kl: self.kl(i),
            })
            .collect();
        Ok(())
    }
}
