/// A way to train. Each is the command of that name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Method {
    /// Fine-tuning on demonstrations.
    Sft,
    /// A Bradley–Terry reward model, from pairs.
    Reward,
    /// Proximal policy optimisation.
    Ppo,
    /// Direct preference optimisation.
    Dpo,
    /// Policy gradients against the other responses to a prompt.
    Rloo,
    /// Policy gradients against a group's mean and spread.
    Grpo,
    /// Rejection-sampling fine-tuning.
    Rft,
    /// On-policy distillation.
    Distill,
}

impl Method {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Sft => "sft",
            Self::Reward => "reward",
            Self::Ppo => "ppo",
            Self::Dpo => "dpo",
            Self::Rloo => "rloo",
            Self::Grpo => "grpo",
            Self::Rft => "rft",
            Self::Distill => "distill",
        }
    }
}
