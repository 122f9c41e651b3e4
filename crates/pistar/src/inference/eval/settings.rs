//! The settings of `pistar eval`.

use std::num::NonZero;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use pistar_train::config::OnResume::NotStored;
use pistar_train::config::{Condition, DatasetSettings, Machine, ModelVariant, RewardSettings, ToolSettings};
use pistar_train::settings;

settings! {
    pub struct Eval {
        /// The policy: a folder or a hub name. With no reward, it is measured on the rows' own responses
        #[setting(alias("model_name_or_path"))]
        model: Option<String>,
        /// The model that the policy started as
        #[setting(otherwise("the run's own"))]
        reference: Option<String>,
        /// Held-out prompts, demonstrations or pairs: a file, a folder, a pattern or a hub data set
        #[setting(alias("dataset_name"), placeholder("DATA"))]
        data: PathBuf,
        /// A second reward, which the policy was not trained on
        judge: Option<String>,
        /// Measure each checkpoint of the run at --model, name the best, and add them to its report
        checkpoints: bool,
        /// The β of the objective and of π*
        #[setting(alias("kl_coef"), otherwise("the run's own, else 0.05"), needs(Condition::On("temperature")))]
        beta: Option<f64>,
        /// A number that no reward exceeds; with one, the distance to π* is measured
        #[setting(otherwise("the reward's own bound, if it has one"))]
        reward_max: Option<f64>,
        /// A number that no reward is below
        #[setting(otherwise("the reward's own bound, else 0"))]
        reward_min: Option<f64>,
        /// The most tokens in a response
        #[setting(otherwise("the run's own, else 512"))]
        max_completion_length: Option<NonZero<usize>>,
        /// Responses to each prompt; more locate π* more closely
        #[setting(needs(Condition::On("temperature")), needs(Condition::On("reward")))]
        num_generations: usize = 8,
        /// The temperature at which both models are sampled and scored; 0 takes one greedy response, and gives no KL
        #[setting(needs(Condition::On("reward")), needs(Condition::On("model")))]
        temperature: f64 = 1.0,
        /// Use only so many prompts, the first
        #[setting(otherwise("all"))]
        max_prompts: Option<NonZero<usize>>,
        /// Prompts of this many tokens or more are dropped
        #[setting(otherwise("the model's context"))]
        max_length: Option<NonZero<usize>>,
        /// The same seed and settings give the same samples
        seed: u64 = 42,
        /// Print JSON
        #[setting(on_resume(NotStored))]
        json: bool,
    }
    includes {
        rewards: RewardSettings,
        turns: ToolSettings,
        variant: ModelVariant,
        reading: DatasetSettings,
        machine: Machine,
    }
    adjusts {
        reward.optional(),
        dataset_train_split.without_aliases(),
        dataset_train_split.help("Not used: this command reads [[dataset_test_split]]"),
        dataset_train_split.needs(Condition::Never("which reads [[dataset_test_split]]")),
        dataset_test_split.hidden_alias("split"),
        dataset_test_split.help("The split that [[data]] takes, which may be a slice such as train[90%:]"),
        dataset_test_split.without_conditions(),
    }
}

impl Eval {
    /// For an evaluation that samples nothing. `lacking` are the flags that would make it sample.
    pub(super) fn refuse_sampling_settings(&self, lacking: &str) -> Result<()> {
        ensure!(
            self.judge.is_none() && !self.checkpoints,
            "--judge and --checkpoints are for a policy\nhint: leave them out, or give {lacking}"
        );
        ensure!(
            !self.turns.has_any(),
            "--tools and --environment are for a policy\nhint: leave them out, or give {lacking}"
        );
        ensure!(
            self.reward_min.is_none() && self.reward_max.is_none(),
            "--reward-min and --reward-max are for a policy\nhint: leave them out, or give {lacking}"
        );
        Ok(())
    }
}
