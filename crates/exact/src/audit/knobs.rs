//! Each method's settings one at a time, under the flags that users know them by.

use pistar_methods::{distill, dpo, grpo, ppo, rft};

use crate::Trainer;

/// A flag, and how to copy what it sets from one value of the settings into another.
type Knob<S> = (&'static str, fn(&mut S, &S));

const PPO: &[Knob<ppo::Settings>] = &[
    ("--beta", |to, from| to.beta = from.beta),
    ("--target-kl", |to, from| to.adaptive_kl = from.adaptive_kl),
    ("--temperature", |to, from| to.sampling = from.sampling),
    ("--num-generations", |to, from| to.responses_per_prompt = from.responses_per_prompt),
    ("--num-ppo-epochs", |to, from| to.epochs = from.epochs),
    ("--num-mini-batches", |to, from| to.minibatches = from.minibatches),
    ("--cliprange", |to, from| to.clip_range = from.clip_range),
    ("--cliprange-value", |to, from| to.value_clip_range = from.value_clip_range),
    ("--gamma", |to, from| to.gamma = from.gamma),
    ("--lam", |to, from| to.lambda = from.lambda),
    ("--whiten-advantages", |to, from| to.whiten_advantages = from.whiten_advantages),
    ("--missing-eos-penalty", |to, from| to.missing_end_penalty = from.missing_end_penalty),
    ("--ptx-data", |to, from| to.pretraining = from.pretraining),
];

const GRPO: &[Knob<grpo::Settings>] = &[
    ("--beta", |to, from| to.beta = from.beta),
    ("--kl-in", |to, from| to.kl = from.kl),
    ("--temperature", |to, from| to.sampling = from.sampling),
    ("--num-generations", |to, from| to.group = from.group),
    ("--scale-rewards", |to, from| to.scale = from.scale),
    ("--loss-type", |to, from| to.aggregation = from.aggregation),
    ("--epsilon", |to, from| to.clip_range = from.clip_range),
    ("--num-iterations", |to, from| to.iterations = from.iterations),
];

const DPO: &[Knob<dpo::Settings>] = &[
    ("--loss-type", |to, from| {
        if to.loss == dpo::Loss::Ipo || from.loss == dpo::Loss::Ipo {
            to.loss = from.loss;
        }
    }),
    ("--label-smoothing", |to, from| {
        if to.loss != dpo::Loss::Ipo && from.loss != dpo::Loss::Ipo {
            to.loss = from.loss;
        }
    }),
    ("--sft-weight", |to, from| to.sft_weight = from.sft_weight),
];

const RFT: &[Knob<rft::Settings>] = &[
    ("--best-of-n", |to, from| {
        if to.rule == rft::Rule::BestOfN || from.rule == rft::Rule::BestOfN {
            (to.rule, to.beta) = (from.rule, from.beta);
        }
    }),
    ("--reward-max", |to, from| {
        if to.rule != rft::Rule::BestOfN && from.rule != rft::Rule::BestOfN {
            to.rule = from.rule;
        }
    }),
    ("--temperature", |to, from| to.sampling = from.sampling),
    ("--num-generations", |to, from| to.proposals_per_prompt = from.proposals_per_prompt),
];

const DISTILL: &[Knob<distill::Settings>] = &[
    ("--kl-over", |to, from| to.estimate = from.estimate),
    ("--temperature", |to, from| to.sampling = from.sampling),
    ("--num-generations", |to, from| to.responses_per_prompt = from.responses_per_prompt),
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
