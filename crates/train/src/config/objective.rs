//! The settings that the methods that sample have in common.

use std::num::NonZero;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use pistar_methods::grpo::{KlEstimator, KlPenalty, KlPlace};
use pistar_methods::{AdaptiveKl, Sampling};

use super::condition::Condition::On;
use super::setting::OnResume::MayChange;
use super::tools::ToolSettings;
use super::training::LARGEST_BATCH;
use crate::{choices, settings};

settings! {
    /// The rewards, and the coefficient of the KL penalty.
    pub struct Objective under "Objective" {
        /// The coefficient β of the KL penalty against the reference
        #[setting(alias("kl_coef"), otherwise("chosen from the reward's scale"))]
        beta: Option<f64>,
    }
    includes {
        rewards: RewardSettings,
        turns: ToolSettings,
    }
}

settings! {
    pub struct RewardSettings under "Objective" {
        /// A classifier (folder or hub name, with #LABEL for one class), `math`, `exact`, `length`, `regex:PATTERN`,
        /// a rule for tags, `file.py:function`, `module:function`, `judge:FILE.yaml`, a URL or `environment`; give it again to add another
        #[setting(required())]
        reward: Vec<String>,
        /// One weight for each reward
        #[setting(comma_separated(), replaced_when_repeated(), otherwise("1 each"))]
        reward_weights: Vec<f64>,
        /// How long a Python function or a server may take over one batch, or a judge over one question
        #[setting(placeholder("SECONDS"), on_resume(MayChange))]
        reward_timeout: NonZero<u32> = 600,
    }
    includes {
        interpreter: Interpreter,
    }
}

settings! {
    pub struct Interpreter under "Machine" {
        /// The interpreter that runs Python rewards, wandb and mlflow
        #[setting(placeholder("PATH"), before("python3"), on_resume(MayChange))]
        python: PathBuf = "python3",
    }
}

impl RewardSettings {
    /// With one other reward in place of these.
    pub fn only(&self, name: &str) -> Self {
        Self { reward: vec![name.into()], reward_weights: Vec::new(), ..self.clone() }
    }

    /// One for each reward.
    pub fn weights(&self) -> Result<Vec<f64>> {
        let rewards = self.reward.len();
        if self.reward_weights.is_empty() {
            return Ok(vec![1.0; rewards]);
        }
        ensure!(
            self.reward_weights.len() == rewards,
            "there are {} [[reward_weights]] for {rewards} rewards\nhint: give one weight for each [[reward]]",
            self.reward_weights.len()
        );
        Ok(self.reward_weights.clone())
    }
}

settings! {
    pub struct Kl under "Objective" {
        /// Where the KL is charged; only the reward leads to π*
        #[setting(placeholder("PLACE"))]
        kl_in: KlPlace = KlPlace::Reward,
        /// How the KL is estimated
        #[setting(placeholder("K"), otherwise("k1 in the reward, k3 in the loss"), derived())]
        kl_estimator: Option<KlEstimator>,
        /// Adjust β until the KL is this many nats per response
        #[setting(otherwise("6.5 for a reward model, unless [[beta]] is given; otherwise β stays fixed"), before(None::<f64>))]
        target_kl: Option<f64>,
        /// Makes [[target_kl]] use Ziegler et al.'s controller, which changes β by at most about a fifth over this
        /// many responses
        #[setting(otherwise("a faster controller"), needs(On("target_kl")), before(None::<f64>))]
        kl_horizon: Option<f64>,
        /// Normalise the advantages even where only the KL penalty varies, which can unlearn a rare success
        #[setting(before(true))]
        scale_with_kl: bool,
    }
}

choices!(for KlPlace { Reward = "reward", Loss = "loss" });
choices!(for KlEstimator { K1 = "k1", K2 = "k2", K3 = "k3" });

impl Kl {
    pub fn resolve(&mut self) -> Result<KlPenalty> {
        let penalty = KlPenalty::new(self.kl_in, self.kl_estimator)?;
        self.kl_estimator = Some(match penalty {
            KlPenalty::RewardK1 => KlEstimator::K1,
            KlPenalty::LossK2 => KlEstimator::K2,
            KlPenalty::LossK3 => KlEstimator::K3,
        });
        Ok(penalty)
    }

    pub fn controller(&self) -> Option<AdaptiveKl> {
        self.target_kl.map(|target| AdaptiveKl { target, horizon: self.kl_horizon })
    }
}

settings! {
    /// How a method samples.
    pub struct Rollouts under "Sampling" {
        /// The most tokens in a response
        #[setting(hidden_alias("response_length"))]
        max_completion_length: usize = Rollouts::DEFAULT_LENGTH,
        /// Responses to each prompt
        num_generations: usize,
        /// The temperature at which models are both sampled and scored
        temperature: f64 = Sampling::DEFAULT_TEMPERATURE,
        /// Only 0, for off: training needs samples of the whole distribution
        top_k: i64 = 0,
        /// Only 1, for off: training needs samples of the whole distribution
        top_p: f64 = 1.0,
    }
}

impl Rollouts {
    pub const DEFAULT_LENGTH: usize = 512;
    /// The responses in a step, on each rank.
    pub const DEFAULT_BATCH: u32 = 32;

    pub fn sampling(&self) -> Result<Sampling> {
        for (setting, is_off) in [("[[top_k]]", self.top_k <= 0), ("[[top_p]]", self.top_p == 1.0)] {
            ensure!(
                is_off,
                "training can't use {setting}: the samples would not come from the distribution that is scored \
                 and trained, so the gradient and the KL would be biased\n\
                 hint: leave it out here; `pistar generate` and `pistar chat` take it"
            );
        }
        ensure!(
            self.num_generations <= LARGEST_BATCH,
            "[[num_generations]] is {}\nhint: give at most {LARGEST_BATCH}",
            self.num_generations
        );
        Ok(Sampling { temperature: self.temperature, max_tokens: self.max_completion_length })
    }
}
