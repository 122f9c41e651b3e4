use std::num::NonZero;

use clap::Args;
use pistar_model::{Lora, LoraTargets};
use serde::Serialize;

const ALL_LINEAR: &str = "all-linear";

#[derive(Args, Clone, Serialize)]
#[command(next_help_heading = "LoRA")]
pub struct Peft {
    /// Train a LoRA adapter and leave the model's own weights frozen; an adapter given as --model goes on
    #[arg(long)]
    use_peft: bool,
    /// A new adapter's rank
    #[arg(long, default_value = "16", value_name = "N")]
    lora_r: usize,
    /// A new adapter's change is multiplied by this over its rank
    #[arg(long, default_value = "32", value_name = "N")]
    lora_alpha: NonZero<u32>,
    /// The modules that a new adapter changes, or all-linear [default: PEFT's for the architecture]
    #[arg(long, num_args = 1.., value_delimiter = ',', value_name = "NAME")]
    lora_target_modules: Vec<String>,
}

impl Peft {
    pub fn lora(&self, seed: u64) -> Option<Lora> {
        let targets = match &self.lora_target_modules[..] {
            [] => LoraTargets::Usual,
            [only] if only == ALL_LINEAR => LoraTargets::AllLinear,
            names => LoraTargets::Named(names.to_vec()),
        };
        self.use_peft.then_some(Lora {
            rank: self.lora_r,
            alpha: self.lora_alpha.get().into(),
            targets,
            seed,
        })
    }
}
