//! The list of methods.

use anyhow::{Result, anyhow};

use super::definition::Definition;
use super::{distill, dpo, grpo, ppo, reward, rft, sft};

macro_rules! methods {
    ($($variant:ident => $stage:ty,)+) => {
        /// A way to train.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Method {
            $(#[doc = concat!("The method of the command that is named after `", stringify!($variant), "`.")] $variant,)+
        }

        const ALL: &[(Method, Definition)] = &[$((Method::$variant, Definition::of::<$stage>()),)+];
    };
}

methods! {
    Sft => sft::Config,
    Reward => reward::Config,
    Ppo => ppo::Config,
    Dpo => dpo::Config,
    Rloo => grpo::RlooConfig,
    Grpo => grpo::GrpoConfig,
    Rft => rft::Config,
    Distill => distill::Config,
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
