//! The settings of LoRA.

use std::num::NonZero;

use pistar_model::{Lora, LoraTargets};

use super::condition::Condition::On;
use crate::settings;

const ALL_LINEAR: &str = "all-linear";
const PEFT_DEFAULT: &str = "peft-default";
const NO_MODULES: &str = "none";

settings! {
    pub struct Peft under "LoRA" {
        /// Train a LoRA adapter and leave the model's own weights frozen; an adapter given as [[model]] is trained further
        use_peft: bool,
        /// A new adapter's rank
        #[setting(needs(On("use_peft")))]
        lora_r: usize = 16,
        /// A new adapter's change is multiplied by this, and divided by its rank
        #[setting(needs(On("use_peft")))]
        lora_alpha: NonZero<u32> = 32,
        /// The modules that a new adapter changes, or all-linear, or peft-default for PEFT's choice
        #[setting(needs(On("use_peft")), comma_separated(), placeholder("NAME"))]
        lora_target_modules: Vec<String> = vec![ALL_LINEAR],
        /// Bare parameters that it changes too, such as experts.gate_up_proj; with these, [[lora_target_modules]] may be none
        #[setting(needs(On("use_peft")), comma_separated(), placeholder("NAME"), otherwise("none"), before(Vec::<String>::new()))]
        lora_target_parameters: Vec<String>,
        /// Also train the rows of the token that ends a turn, if the base model doesn't end at that token
        #[setting(needs(On("use_peft")), before(false))]
        train_end_token: bool = true,
    }
}

impl Peft {
    pub fn lora(&self, seed: u64) -> Option<Lora> {
        let targets = match &self.lora_target_modules[..] {
            // Only runs of the first release have none, which then meant PEFT's choice.
            [] => LoraTargets::Usual,
            [only] if only == PEFT_DEFAULT => LoraTargets::Usual,
            [only] if only == ALL_LINEAR => LoraTargets::AllLinear,
            [only] if only == NO_MODULES && !self.lora_target_parameters.is_empty() => {
                LoraTargets::Named(Vec::new())
            }
            names => LoraTargets::Named(names.to_vec()),
        };
        self.use_peft.then_some(Lora {
            rank: self.lora_r,
            alpha: self.lora_alpha.get().into(),
            targets,
            parameters: self.lora_target_parameters.clone(),
            seed,
            tokens: Vec::new(),
        })
    }
}
