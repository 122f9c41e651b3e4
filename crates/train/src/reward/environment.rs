//! The reward that an environment's `get_reward` gave when its episode ended.

use anyhow::Result;

use super::completion::Completion;
use super::context::RewardContext;
use super::function::RewardFunction;

pub struct EnvironmentReward {
    /// The name of the environment's class.
    pub label: String,
}

impl EnvironmentReward {
    /// In the setting `reward`.
    pub const NAME: &str = "environment";
}

impl RewardFunction for EnvironmentReward {
    fn score(&self, completions: &[Completion], _: &mut RewardContext) -> Result<Vec<Option<f64>>> {
        let reward = |completion: &Completion| {
            let text = completion.episode.as_ref().and_then(|episode| episode.reward.as_deref());
            Ok(text.map(str::parse).transpose()?)
        };
        completions.iter().map(reward).collect()
    }

    fn label(&self) -> String {
        self.label.clone()
    }
}
