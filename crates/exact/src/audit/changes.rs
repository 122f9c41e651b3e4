//! Finds the settings that differ from a method's defaults, so that an audit can try them one at a time.

use pistar_methods::{distill, dpo, grpo, ppo, rft};

use crate::Trainer;

/// A setting's name, and a function that copies that setting alone from one `S` to another.
type Setting<S> = (&'static str, fn(&mut S, &S));

const PPO: &[Setting<ppo::Settings>] = &[
    ("[[beta]]", |to, from| to.beta = from.beta),
    ("[[target_kl]]", |to, from| to.adaptive_kl = from.adaptive_kl),
    ("[[temperature]]", |to, from| to.sampling = from.sampling),
    ("[[num_generations]]", |to, from| to.responses_per_prompt = from.responses_per_prompt),
    ("[[num_ppo_epochs]]", |to, from| to.epochs = from.epochs),
    ("[[num_mini_batches]]", |to, from| to.minibatches = from.minibatches),
    ("[[cliprange]]", |to, from| to.clip_range = from.clip_range),
    ("[[cliprange_value]]", |to, from| to.value_clip_range = from.value_clip_range),
    ("[[gamma]]", |to, from| to.gamma = from.gamma),
    ("[[lam]]", |to, from| to.lambda = from.lambda),
    ("[[whiten_advantages]]", |to, from| to.whiten_advantages = from.whiten_advantages),
    ("[[missing_eos_penalty]]", |to, from| to.missing_end_penalty = from.missing_end_penalty),
    ("[[ptx_data]]", |to, from| to.pretraining = from.pretraining),
    ("[[scale_with_kl]]", |to, from| to.scale_with_kl = from.scale_with_kl),
];

const GRPO: &[Setting<grpo::Settings>] = &[
    ("[[beta]]", |to, from| to.beta = from.beta),
    ("[[target_kl]]", |to, from| to.adaptive_kl = from.adaptive_kl),
    ("[[scale_with_kl]]", |to, from| to.scale_with_kl = from.scale_with_kl),
    ("[[kl_in]]", |to, from| to.kl = from.kl),
    ("[[temperature]]", |to, from| to.sampling = from.sampling),
    ("[[num_generations]]", |to, from| to.group = from.group),
    ("[[scale_rewards]]", |to, from| to.scale = from.scale),
    ("[[loss_type]]", |to, from| {
        // CISPO's upper bound is a ratio, so it can't be tried apart from it.
        if to.clipping != from.clipping {
            to.clip_range.high = from.clip_range.high;
        }
        to.aggregation = from.aggregation;
        to.clipping = from.clipping;
    }),
    ("[[importance_sampling_level]]", |to, from| to.ratio_level = from.ratio_level),
    ("[[mask_truncated_completions]]", |to, from| to.mask_truncated = from.mask_truncated),
    ("[[entropy_coef]]", |to, from| to.entropy_bonus = from.entropy_bonus),
    // The upper range follows the lower unless it is given.
    ("[[epsilon]]", |to, from| {
        if is_symmetric(to) && is_symmetric(from) {
            to.clip_range.high = from.clip_range.high;
        }
        to.clip_range.low = from.clip_range.low;
    }),
    ("[[epsilon_high]]", |to, from| {
        if to.clipping == from.clipping && (!is_symmetric(to) || !is_symmetric(from)) {
            to.clip_range.high = from.clip_range.high;
        }
    }),
    ("[[num_iterations]]", |to, from| to.iterations = from.iterations),
    ("[[steps_per_generation]]", |to, from| to.minibatches = from.minibatches),
];

fn is_symmetric(settings: &grpo::Settings) -> bool {
    settings.clip_range.low == settings.clip_range.high
}

fn is_sigmoid(settings: &dpo::Settings) -> bool {
    matches!(settings.loss, dpo::Loss::Sigmoid { .. })
}

const DPO: &[Setting<dpo::Settings>] = &[
    ("[[loss_type]]", |to, from| {
        if !(is_sigmoid(to) && is_sigmoid(from)) {
            to.loss = from.loss;
        }
    }),
    ("[[label_smoothing]]", |to, from| {
        if is_sigmoid(to) && is_sigmoid(from) {
            to.loss = from.loss;
        }
    }),
    ("[[sft_weight]]", |to, from| to.sft_weight = from.sft_weight),
];

const RFT: &[Setting<rft::Settings>] = &[
    ("[[best_of_n]]", |to, from| {
        if to.rule == rft::Rule::BestOfN || from.rule == rft::Rule::BestOfN {
            to.rule = from.rule;
            to.beta = from.beta;
        }
    }),
    ("[[reward_max]]", |to, from| {
        if to.rule != rft::Rule::BestOfN && from.rule != rft::Rule::BestOfN {
            to.rule = from.rule;
        }
    }),
    ("[[temperature]]", |to, from| to.sampling = from.sampling),
    ("[[num_generations]]", |to, from| to.proposals_per_prompt = from.proposals_per_prompt),
];

const DISTILL: &[Setting<distill::Settings>] = &[
    ("[[kl_over]]", |to, from| to.estimate = from.estimate),
    ("[[temperature]]", |to, from| to.sampling = from.sampling),
    ("[[num_generations]]", |to, from| to.responses_per_prompt = from.responses_per_prompt),
];

/// A setting that differs from its default.
pub struct Change {
    pub setting: &'static str,
    /// The user's settings, with this one reset to its default.
    pub without: Trainer,
    /// The defaults, with the user's value for this one.
    pub alone: Trainer,
}

pub fn changes(settings: &Trainer, defaults: &Trainer) -> Vec<Change> {
    match (*settings, *defaults) {
        (Trainer::Ppo(given), Trainer::Ppo(defaults)) => differences(PPO, given, defaults, Trainer::Ppo),
        (Trainer::Grpo(given), Trainer::Grpo(defaults)) => differences(GRPO, given, defaults, Trainer::Grpo),
        (Trainer::Distill(given), Trainer::Distill(defaults)) => {
            differences(DISTILL, given, defaults, Trainer::Distill)
        }
        (Trainer::Dpo { settings: given, pairs_per_prompt }, Trainer::Dpo { settings: defaults, .. }) => {
            differences(DPO, given, defaults, |settings| Trainer::Dpo { settings, pairs_per_prompt })
        }
        (Trainer::Rft { settings: given, proposals_per_prompt }, Trainer::Rft { settings: defaults, .. }) => {
            differences(RFT, given, defaults, |settings| Trainer::Rft { settings, proposals_per_prompt })
        }
        _ => Vec::new(),
    }
}

fn differences<S: Copy + PartialEq>(
    settings: &[Setting<S>],
    given: S,
    defaults: S,
    trainer: impl Fn(S) -> Trainer,
) -> Vec<Change> {
    let mut changes = Vec::new();
    for &(setting, copy) in settings {
        let mut without = given;
        copy(&mut without, &defaults);
        let mut alone = defaults;
        copy(&mut alone, &given);
        if without != given {
            changes.push(Change { setting, without: trainer(without), alone: trainer(alone) });
        }
    }
    changes
}

#[cfg(test)]
mod tests {
    use pistar_methods::loss::ClipRange;

    use super::*;

    #[test]
    fn every_setting_is_in_the_generated_reference() {
        fn names<S>(settings: &[Setting<S>]) -> Vec<&'static str> {
            settings.iter().map(|setting| setting.0).collect()
        }
        let words = include_str!("../../../../docs/settings.md").split(['`', ' ']);
        for name in [names(PPO), names(GRPO), names(DPO), names(RFT), names(DISTILL)].concat() {
            let flag = format!("--{}", name.trim_matches(['[', ']']).replace('_', "-"));
            assert!(words.clone().any(|word| word == flag), "{flag}");
        }
    }

    #[test]
    fn a_clip_range_is_attributed_to_the_setting_that_set_it() {
        let defaults = grpo::Settings::grpo(4);
        let names = |low, high| {
            let given = grpo::Settings { clip_range: ClipRange { low, high }, ..defaults };
            Vec::from_iter(
                differences(GRPO, given, defaults, Trainer::Grpo).iter().map(|change| change.setting),
            )
        };
        assert_eq!(names(0.1, 0.1), ["[[epsilon]]"]);
        assert_eq!(names(0.2, 0.28), ["[[epsilon_high]]"]);
        assert_eq!(names(0.1, 0.28), ["[[epsilon]]", "[[epsilon_high]]"]);
    }
}
