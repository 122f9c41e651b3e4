//! The routes to π* that the lab compares, each a trainer with its settings.

use std::fmt;

use pistar_methods::advantage::Baseline;
use pistar_methods::distill::{self, Estimate};
use pistar_methods::grpo::{self, Aggregation, KlPenalty, Scale};
use pistar_methods::{dpo, ppo, rft};

use crate::{Budget, Problem, Trainer};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Route {
    Exact,
    Ppo,
    Rloo,
    Grpo,
    GrpoK3,
    GrpoK3NoStd,
    DpoPopulation,
    Dpo100k,
    Dpo5k,
    Rft100k,
    Rft5k,
    Distill,
    DistillSampled,
}

impl Route {
    pub const ALL: [Self; 13] = [
        Self::Exact,
        Self::Ppo,
        Self::Rloo,
        Self::Grpo,
        Self::GrpoK3,
        Self::GrpoK3NoStd,
        Self::DpoPopulation,
        Self::Dpo100k,
        Self::Dpo5k,
        Self::Rft100k,
        Self::Rft5k,
        Self::Distill,
        Self::DistillSampled,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Exact => "exact",
            Self::Ppo => "ppo",
            Self::Rloo => "rloo",
            Self::Grpo => "grpo",
            Self::GrpoK3 => "grpo-k3",
            Self::GrpoK3NoStd => "grpo-k3-no-std",
            Self::DpoPopulation => "dpo-population",
            Self::Dpo100k => "dpo-100k",
            Self::Dpo5k => "dpo-5k",
            Self::Rft100k => "rft-100k",
            Self::Rft5k => "rft-5k",
            Self::Distill => "distill",
            Self::DistillSampled => "distill-sampled",
        }
    }

    pub fn description(self) -> &'static str {
        match self {
            Self::Exact => "ascent on the objective itself",
            Self::Ppo => "PPO with a critic",
            Self::Rloo => "leave-one-out baseline",
            Self::Grpo => "GRPO with the KL in the reward",
            Self::GrpoK3 => "GRPO as published: k3 in the loss",
            Self::GrpoK3NoStd => "the same, not divided by the group's standard deviation",
            Self::DpoPopulation => "DPO on every pair, with exact labels",
            Self::Dpo100k => "DPO on 100,000 noisy pairs a prompt",
            Self::Dpo5k => "DPO on 5,000",
            Self::Rft100k => "rejection sampling from 100,000 proposals a prompt",
            Self::Rft5k => "rejection sampling from 5,000",
            Self::Distill => "distillation over the whole vocabulary",
            Self::DistillSampled => "distillation from the sampled token",
        }
    }

    pub fn trainer(self, problem: &Problem, budget: &Budget) -> Trainer {
        let beta = problem.beta;
        let sampling = problem.grammar().sampling();
        let responses_per_prompt = budget.responses_per_prompt;
        let rloo =
            grpo::Settings { beta, group: responses_per_prompt, ..grpo::Settings::rloo(sampling.max_tokens) };
        let grpo = grpo::Settings {
            baseline: Baseline::GroupMean,
            scale: Scale::Group,
            aggregation: Aggregation::PerSequence,
            iterations: 2,
            ..rloo
        };
        let published = grpo::Settings { kl: KlPenalty::LossK3, ..grpo };
        let dpo = |pairs_per_prompt| Trainer::Dpo {
            settings: dpo::Settings { beta, ..Default::default() },
            pairs_per_prompt,
        };
        let rule = rft::Rule::rejection(None, problem.reward.upper_bound());
        let settings = rft::Settings { beta, sampling, proposals_per_prompt: 100, rule };
        let rft = |proposals_per_prompt| Trainer::Rft { settings, proposals_per_prompt };
        let distill =
            |estimate| Trainer::Distill(distill::Settings { sampling, responses_per_prompt, estimate });
        match self {
            Self::Exact => Trainer::Exact,
            Self::Ppo => Trainer::Ppo(ppo::Settings {
                beta,
                responses_per_prompt,
                value_clip_range: None,
                whiten_advantages: false,
                ..ppo::Settings::new(sampling.max_tokens)
            }),
            Self::Rloo => Trainer::Grpo(rloo),
            Self::Grpo => Trainer::Grpo(grpo),
            Self::GrpoK3 => Trainer::Grpo(published),
            Self::GrpoK3NoStd => Trainer::Grpo(grpo::Settings { scale: Scale::None, ..published }),
            Self::DpoPopulation => Trainer::DpoPopulation,
            Self::Dpo100k => dpo(100_000),
            Self::Dpo5k => dpo(5_000),
            Self::Rft100k => rft(100_000),
            Self::Rft5k => rft(5_000),
            Self::Distill => distill(Estimate::Vocabulary),
            Self::DistillSampled => distill(Estimate::Sampled),
        }
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.name())
    }
}
