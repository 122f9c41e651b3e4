//! The list of methods.

use anyhow::{Result, anyhow};

use super::definition::Definition;
use super::{distill, dpo, grpo, kto, ppo, reward, rft, sft};

macro_rules! methods {
    ($($(#[$doc:meta])* $variant:ident => $stage:ty,)+) => {
        /// A way to train.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Method {
            $($(#[$doc])* $variant,)+
        }

        const ALL: &[(Method, Definition)] = &[$((Method::$variant, Definition::of::<$stage>()),)+];
    };
}

methods! {
    /// Supervised fine-tuning on demonstrations.
    Sft => sft::Config,
    /// A Bradley–Terry reward model.
    Reward => reward::Config,
    /// Proximal policy optimisation.
    Ppo => ppo::Config,
    /// Direct preference optimisation.
    Dpo => dpo::Config,
    /// REINFORCE with a leave-one-out baseline.
    Rloo => grpo::RlooConfig,
    /// Group relative policy optimisation.
    Grpo => grpo::GrpoConfig,
    /// Rejection-sampling fine-tuning.
    Rft => rft::Config,
    /// On-policy distillation.
    Distill => distill::Config,
    /// Kahneman–Tversky optimisation, from responses that are marked good or bad.
    Kto => kto::Config,
}

pub fn definition(method: Method) -> &'static Definition {
    &ALL[method as usize].1
}

pub fn definitions() -> impl Iterator<Item = &'static Definition> {
    ALL.iter().map(|(_, definition)| definition)
}

/// In any letter case.
pub fn method_named(name: &str) -> Result<Method> {
    let found = ALL.iter().find(|(_, definition)| definition.name.eq_ignore_ascii_case(name));
    found.map(|&(method, _)| method).ok_or_else(|| {
        let names: Vec<&str> = definitions().map(|definition| definition.name).collect();
        anyhow!("`{name}` is not a method\nhint: the methods are {}", names.join(", "))
    })
}
