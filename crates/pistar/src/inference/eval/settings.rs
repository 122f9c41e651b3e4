//! The settings of `pistar eval`.

use std::num::NonZero;
use std::path::PathBuf;

use pistar_train::config::{Condition, DatasetSettings, Machine, ModelVariant, RewardSettings};
use pistar_train::settings;

settings! {
    pub struct Eval {
        /// The policy: a folder or a hub name. Without one, or with a reward model here, that is measured on pairs
        #[setting(alias("model_name_or_path"))]
        model: Option<String>,
        /// The model that the policy started as
        reference: Option<String>,
        /// Held-out prompts, or pairs for a reward model: a file, a folder, a pattern or a hub data set
        #[setting(alias("dataset_name"), placeholder("DATA"))]
        data: PathBuf,
        /// A second reward, which the policy was not trained on
        judge: Option<String>,
        /// Measure each checkpoint of the run at --model, name the best, and add them to its report
        checkpoints: bool,
        /// The β of the objective and of π*
        #[setting(alias("kl_coef"), otherwise("the run's own, else 0.05"))]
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
        num_generations: usize = 8,
        /// Use only so many prompts, the first
        #[setting(otherwise("all"))]
        max_prompts: Option<NonZero<usize>>,
        /// Prompts of this many tokens or more are dropped
        #[setting(otherwise("the model's context"))]
        max_length: Option<NonZero<usize>>,
        /// The same seed and settings give the same samples
        seed: u64 = 42,
        /// Print JSON
        json: bool,
    }
    includes {
        rewards: RewardSettings,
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
