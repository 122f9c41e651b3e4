//! Low-rank adapters: a frozen matrix W acts as W + scale · B·A, and only A and B are trained.

use std::collections::BTreeSet;

use pistar_methods::Token;
use serde_json::json;

use super::layout::Layout;
use crate::describe::adapter::Adapter;
use crate::describe::architecture::Architecture;
use crate::describe::config::Head;
use crate::describe::names::Storage;
use crate::error::{Error, Result};

/// How new adapters are made.
#[derive(Clone, Debug, PartialEq)]
pub struct Lora {
    pub rank: usize,
    pub alpha: f64,
    pub targets: LoraTargets,
    pub seed: u64,
    /// The tokens whose rows in a language model's embedding and output head are trained too.
    pub tokens: Vec<Token>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LoraTargets {
    /// PEFT's choice for the family.
    Usual,
    /// Every linear module of every layer.
    AllLinear,
    /// The modules whose names end with one of these, as PEFT matches them.
    Named(Vec<String>),
}

impl Lora {
    pub(crate) fn adapter(&self, architecture: &Architecture) -> Result<Adapter> {
        let linear = Layout::new(architecture, Head::SCORE, None).linear_modules();
        let short_names: BTreeSet<&str> = linear.iter().filter_map(|name| name.rsplit('.').next()).collect();
        let short_names = Vec::from_iter(short_names);
        let names = architecture.names;
        let targets: Vec<&str> = match &self.targets {
            LoraTargets::Usual => names.usual_lora_targets.to_vec(),
            LoraTargets::AllLinear => short_names.clone(),
            LoraTargets::Named(names) => names.iter().map(String::as_str).collect(),
        };

        let mut modules = BTreeSet::new();
        for &target in &targets {
            let suffix = format!(".{target}");
            let matching: Vec<&String> =
                linear.iter().filter(|name| *name == target || name.ends_with(&suffix)).collect();
            if matching.is_empty() {
                return Err(Error::LoraTarget { target: target.into(), choices: short_names.join(", ") });
            }
            modules.extend(matching.into_iter().cloned());
        }
        if !(1..=architecture.hidden).contains(&self.rank) {
            return Err(Error::LoraRank { rank: self.rank, width: architecture.hidden });
        }

        let json = [
            ("peft_type", json!("LORA")),
            ("r", json!(self.rank)),
            ("lora_alpha", json!(self.alpha)),
            ("lora_dropout", json!(0.0)),
            ("target_modules", json!(targets)),
            ("fan_in_fan_out", json!(names.storage == Storage::Transposed)),
            ("bias", json!("none")),
            ("inference_mode", json!(true)),
        ];
        let json = json.into_iter().map(|(key, value)| (key.into(), value)).collect();
        Ok(Adapter { modules, ..Adapter::new(self.rank, (self.alpha / self.rank as f64) as f32, json) })
    }
}
