//! Low-rank adapters: a frozen matrix W acts as W + scale · B·A, and only A and B are trained.

use std::collections::BTreeSet;

use pistar_methods::Token;
use serde_json::{Value, json};

use super::layout::Layout;
use crate::describe::adapter::{AdaptedParameter, Adapter, FUSED_PATTERN, INNER_WRAPPER};
use crate::describe::architecture::Architecture;
use crate::describe::config::Head;
use crate::describe::names::{ExpertNames, ExpertStorage, Storage};
use crate::describe::tensor::Parameter;
use crate::error::{Error, Result};

/// How new adapters are made.
#[derive(Clone, Debug, PartialEq)]
pub struct Lora {
    pub rank: usize,
    pub alpha: f64,
    pub targets: LoraTargets,
    /// The bare parameters, such as the experts', whose names end with one of these.
    pub parameters: Vec<String>,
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

/// Where checkpoints have each expert as three modules, PEFT takes those modules' names, and the router's, to mean these
/// parameters.
const PARAMETERS_BY_MODULE: [(&str, &str); 4] = [
    ("gate", "gate.weight"),
    (ExpertNames::SEPARATE_UP[0], ExpertNames::PARAMETERS[0]),
    (ExpertNames::SEPARATE_UP[1], ExpertNames::PARAMETERS[0]),
    (ExpertNames::PARAMETERS[1], ExpertNames::PARAMETERS[1]),
];

fn matches(name: &str, target: &str) -> bool {
    format!(".{name}").ends_with(&format!(".{target}"))
}

impl Lora {
    pub(crate) fn adapter(&self, architecture: &Architecture) -> Result<Adapter> {
        if !(1..=architecture.hidden).contains(&self.rank) {
            return Err(Error::LoraRank { rank: self.rank, width: architecture.hidden });
        }
        let layout = Layout::new(architecture, Head::SCORE, None);
        let linear = layout.linear_modules();
        let parameters = Vec::from_iter(layout.tensors.iter().filter_map(|tensor| tensor.parameter.as_ref()));
        let names = architecture.names;
        let are_separate =
            !parameters.is_empty() && names.experts.is_some_and(|own| own.storage == ExpertStorage::Separate);
        let aliases = if are_separate { &PARAMETERS_BY_MODULE[..] } else { &[] };
        let short_names = linear.iter().filter_map(|name| name.rsplit('.').next());
        let short_names =
            Vec::from_iter(BTreeSet::from_iter(short_names.chain(aliases.iter().map(|&(module, _)| module))));
        let targets: Vec<&str> = match &self.targets {
            LoraTargets::Usual => names.usual_lora_targets.to_vec(),
            LoraTargets::AllLinear => short_names.clone(),
            LoraTargets::Named(names) => names.iter().map(String::as_str).collect(),
        };

        let mut modules = BTreeSet::new();
        let mut module_targets = Vec::new();
        let mut parameter_targets = BTreeSet::from_iter(self.parameters.iter().map(String::as_str));
        for &target in &targets {
            let matching = Vec::from_iter(linear.iter().filter(|name| matches(name, target)).cloned());
            let alias = aliases.iter().find(|(module, _)| *module == target);
            if matching.is_empty() && alias.is_none() {
                return Err(Error::LoraTarget { target: target.into(), choices: short_names.join(", ") });
            }
            module_targets.extend((!matching.is_empty()).then_some(target));
            parameter_targets.extend(alias.map(|&(_, parameter)| parameter));
            modules.extend(matching);
        }
        let fused = ExpertNames::SEPARATE_UP.map(|module| are_separate && targets.contains(&module));
        if fused[0] != fused[1] {
            return Err(Error::LoraFused);
        }

        let mut json = json!({
            "peft_type": "LORA",
            "r": self.rank,
            "lora_alpha": self.alpha,
            "lora_dropout": 0.0,
            "target_modules": target_modules(architecture, &module_targets),
            "fan_in_fan_out": names.storage == Storage::Transposed,
            "bias": "none",
            "inference_mode": true,
        });
        if !parameter_targets.is_empty() {
            json["target_parameters"] = json!(parameter_targets);
        }
        if fused[0] {
            json["rank_pattern"] = json!({FUSED_PATTERN: 2 * self.rank});
            json["alpha_pattern"] = json!({FUSED_PATTERN: 2.0 * self.alpha});
        }
        let Value::Object(json) = json else { unreachable!("it is an object") };
        let mut adapter =
            Adapter { modules, ..Adapter::new(self.rank, (self.alpha / self.rank as f64) as f32, json) };
        add_parameters(&mut adapter, &parameters, &parameter_targets)?;
        Ok(adapter)
    }
}

/// The parts of a multimodal model have modules of the same names, so there a pattern picks out the text model's.
fn target_modules(architecture: &Architecture, targets: &[&str]) -> Value {
    if !architecture.is_multimodal {
        return json!(targets);
    }
    json!(format!(
        r"(model\.language_model\.(.*\.)?|model\.layers\..*\.)({})",
        targets.join("|").replace('.', r"\.")
    ))
}

fn add_parameters(adapter: &mut Adapter, parameters: &[&Parameter], targets: &BTreeSet<&str>) -> Result<()> {
    let is_match = |parameter: &Parameter, target: &&str| matches(&parameter.full_name(), target);
    if let Some(target) =
        targets.iter().find(|target| !parameters.iter().any(|parameter| is_match(parameter, target)))
    {
        let last_two = |parameter: &&Parameter| {
            format!("{}.{}", parameter.module.rsplit('.').next().unwrap_or_default(), parameter.name)
        };
        let choices = Vec::from_iter(BTreeSet::from_iter(parameters.iter().map(last_two)));
        return Err(Error::LoraParameter { target: (*target).into(), choices });
    }
    let chosen = Vec::from_iter(
        parameters.iter().filter(|parameter| targets.iter().any(|target| is_match(parameter, target))),
    );
    for (index, parameter) in chosen.iter().enumerate() {
        let is_inner = chosen.get(index + 1).is_some_and(|next| next.module == parameter.module);
        let module = format!("{}{}", parameter.module, if is_inner { INNER_WRAPPER } else { "" });
        adapter.parameters.insert(
            parameter.full_name(),
            AdaptedParameter { module, rank: adapter.rank_of(parameter.name) },
        );
    }
    Ok(())
}
