//! Each method's settings one at a time, under the flags that users know them by.

use pistar_methods::{distill, dpo, grpo, ppo, rft};

use crate::Trainer;

/// A flag, and how to copy what it sets from one value of the settings into another.
type Knob<S> = (&'static str, fn(&mut S, &S));

const PPO: &[Knob<ppo::Settings>] = &[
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
];

const GRPO: &[Knob<grpo::Settings>] = &[
    ("[[beta]]", |to, from| to.beta = from.beta),
    ("[[kl_in]]", |to, from| to.kl = from.kl),
    ("[[temperature]]", |to, from| to.sampling = from.sampling),
    ("[[num_generations]]", |to, from| to.group = from.group),
    ("[[scale_rewards]]", |to, from| to.scale = from.scale),
    ("[[loss_type]]", |to, from| to.aggregation = from.aggregation),
    // The upper range follows the lower unless it is given.
    ("[[epsilon]]", |to, from| {
        if is_symmetric(to) && is_symmetric(from) {
            to.clip_range.high = from.clip_range.high;
        }
        to.clip_range.low = from.clip_range.low;
    }),
    ("[[epsilon_high]]", |to, from| {
        if !is_symmetric(to) || !is_symmetric(from) {
            to.clip_range.high = from.clip_range.high;
        }
    }),
    ("[[num_iterations]]", |to, from| to.iterations = from.iterations),
];

fn is_symmetric(settings: &grpo::Settings) -> bool {
    settings.clip_range.low == settings.clip_range.high
}

const DPO: &[Knob<dpo::Settings>] = &[
    ("[[loss_type]]", |to, from| {
        if to.loss == dpo::Loss::Ipo || from.loss == dpo::Loss::Ipo {
            to.loss = from.loss;
        }
    }),
    ("[[label_smoothing]]", |to, from| {
        if to.loss != dpo::Loss::Ipo && from.loss != dpo::Loss::Ipo {
            to.loss = from.loss;
        }
    }),
    ("[[sft_weight]]", |to, from| to.sft_weight = from.sft_weight),
];

const RFT: &[Knob<rft::Settings>] = &[
    ("[[best_of_n]]", |to, from| {
        if to.rule == rft::Rule::BestOfN || from.rule == rft::Rule::BestOfN {
            (to.rule, to.beta) = (from.rule, from.beta);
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

const DISTILL: &[Knob<distill::Settings>] = &[
    ("[[kl_over]]", |to, from| to.estimate = from.estimate),
    ("[[temperature]]", |to, from| to.sampling = from.sampling),
    ("[[num_generations]]", |to, from| to.responses_per_prompt = from.responses_per_prompt),
];

/// A setting that differs from its default.
pub struct Change {
    pub flag: &'static str,
    /// The user's settings, less this one.
    pub without: Trainer,
    /// The defaults, plus this one.
    pub alone: Trainer,
}

pub fn changes(settings: &Trainer, defaults: &Trainer) -> Vec<Change> {
    match (*settings, *defaults) {
        (Trainer::Ppo(ours), Trainer::Ppo(usual)) => turn(PPO, ours, usual, Trainer::Ppo),
        (Trainer::Grpo(ours), Trainer::Grpo(usual)) => turn(GRPO, ours, usual, Trainer::Grpo),
        (Trainer::Distill(ours), Trainer::Distill(usual)) => turn(DISTILL, ours, usual, Trainer::Distill),
        (Trainer::Dpo { settings: ours, pairs_per_prompt }, Trainer::Dpo { settings: usual, .. }) => {
            turn(DPO, ours, usual, |settings| Trainer::Dpo { settings, pairs_per_prompt })
        }
        (Trainer::Rft { settings: ours, proposals_per_prompt }, Trainer::Rft { settings: usual, .. }) => {
            turn(RFT, ours, usual, |settings| Trainer::Rft { settings, proposals_per_prompt })
        }
        _ => Vec::new(),
    }
}

fn turn<S: Copy + PartialEq>(
    knobs: &[Knob<S>],
    ours: S,
    usual: S,
    trainer: impl Fn(S) -> Trainer,
) -> Vec<Change> {
    let change = |&(flag, copy): &Knob<S>| {
        let (mut without, mut alone) = (ours, usual);
        copy(&mut without, &usual);
        copy(&mut alone, &ours);
        (without != ours).then(|| Change { flag, without: trainer(without), alone: trainer(alone) })
    };
    knobs.iter().filter_map(change).collect()
}

#[cfg(test)]
mod tests {
    use pistar_methods::loss::ClipRange;

    use super::*;

    #[test]
    fn every_knob_is_a_flag_in_the_generated_reference() {
        fn flags<S>(knobs: &[Knob<S>]) -> Vec<&'static str> {
            knobs.iter().map(|knob| knob.0).collect()
        }
        let words = include_str!("../../../../docs/settings.md").split(['`', ' ']);
        for flag in [flags(PPO), flags(GRPO), flags(DPO), flags(RFT), flags(DISTILL)].concat() {
            let flag = format!("--{}", flag.trim_matches(['[', ']']).replace('_', "-"));
            assert!(words.clone().any(|word| word == flag), "{flag}");
        }
    }

    #[test]
    fn a_clip_range_is_put_down_to_the_flag_that_set_it() {
        let usual = grpo::Settings::grpo(4);
        let flags = |low, high| {
            let ours = grpo::Settings { clip_range: ClipRange { low, high }, ..usual };
            Vec::from_iter(turn(GRPO, ours, usual, Trainer::Grpo).iter().map(|change| change.flag))
        };
        assert_eq!(flags(0.1, 0.1), ["[[epsilon]]"]);
        assert_eq!(flags(0.2, 0.28), ["[[epsilon_high]]"]);
        assert_eq!(flags(0.1, 0.28), ["[[epsilon]]", "[[epsilon_high]]"]);
    }
}
