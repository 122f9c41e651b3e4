//! A policy in its environment: where the trajectories of every method that samples come from.

use crate::ranks::in_groups;
use crate::reward::fail_on_all_ranks;
use crate::{
    Environment, Error, LanguageModel, Prompt, RandomKey, Ranks, Result, SampleRequest, Sampling, Trajectory,
};

#[derive(Clone, Copy)]
pub struct Actor<'a> {
    pub model: &'a dyn LanguageModel,
    pub environment: &'a dyn Environment,
    pub sampling: Sampling,
}

impl Actor<'_> {
    /// Samples `group` trajectories from each prompt. `places` gives each prompt's index among all ranks' prompts, so
    /// that its random numbers don't depend on which rank samples it. If the environment fails on one rank, it fails on all.
    pub(crate) fn sample_groups(
        &self,
        prompts: &[&Prompt],
        places: &[usize],
        group: usize,
        key: RandomKey,
        ranks: &dyn Ranks,
    ) -> Result<Vec<Trajectory>> {
        let repeated = Vec::from_iter(prompts.iter().flat_map(|&prompt| std::iter::repeat_n(prompt, group)));
        let played = self.environment.play(&repeated, &mut |prompts, episodes| {
            let requests: Vec<SampleRequest> = in_groups(places, group)
                .zip(prompts)
                .map(|(index, prompt)| SampleRequest { prompt: &prompt.tokens, key: key.at_index(index) })
                .collect();
            self.model.play(&requests, self.sampling, episodes)
        });
        match played {
            Ok(trajectories) => fail_on_all_ranks(Ok(trajectories), ranks),
            Err(Error::RewardFailed(cause)) => fail_on_all_ranks(Err(*cause), ranks),
            Err(of_the_model) => Err(of_the_model),
        }
    }
}
