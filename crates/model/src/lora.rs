//! Low-rank adapters: a frozen matrix W acts as W + scale · B·A, and only A and B are trained.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

use crate::blueprint::Blueprint;
use crate::config::Head;
use crate::family::Storage;
use crate::{Architecture, Error, Result};

/// How new adapters are made.
#[derive(Clone, Debug, PartialEq)]
pub struct Lora {
    pub rank: usize,
    pub alpha: f64,
    pub targets: LoraTargets,
    pub seed: u64,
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

/// One model's adapter, apart from its weights.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Adapter {
    pub rank: usize,
    pub scale: f32,
    /// By their full names.
    pub modules: BTreeSet<String>,
    /// Its adapter_config.json.
    pub json: Map<String, Value>,
}

impl Lora {
    pub(crate) fn adapter(&self, architecture: &Architecture) -> Result<Adapter> {
        let linear = Blueprint::new(architecture, Head::SCORE, None).linear_modules();
        let last_words =
            || Vec::from_iter(BTreeSet::from_iter(linear.iter().filter_map(|name| name.rsplit('.').next())));
        let names = architecture.family.names();
        let targets: Vec<&str> = match &self.targets {
            LoraTargets::Usual => names.usual_lora_targets.to_vec(),
            LoraTargets::AllLinear => last_words(),
            LoraTargets::Named(names) => names.iter().map(String::as_str).collect(),
        };

        let mut modules = BTreeSet::new();
        for &target in &targets {
            let suffix = format!(".{target}");
            let matching: Vec<&String> =
                linear.iter().filter(|name| *name == target || name.ends_with(&suffix)).collect();
            if matching.is_empty() {
                return Err(Error::LoraTarget { target: target.into(), choices: last_words().join(", ") });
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
        Ok(Adapter { rank: self.rank, scale: (self.alpha / self.rank as f64) as f32, modules, json })
    }
}
