//! Reading the options of a config file, in the ways that families share.

use pistar_kernels::{Heads, Nonlinearity};
use serde_json::{Map, Value};

use crate::error::ConfigProblem;

const MOST_LAYERS: usize = 1 << 10;

/// Refuses an option that would change the computation: one that is set, and to none of `harmless`.
pub(crate) fn allow_only(
    config: &Map<String, Value>,
    option: &'static str,
    harmless: &[Value],
) -> Result<(), ConfigProblem> {
    match config.get(option) {
        Some(value) if !value.is_null() && !harmless.contains(value) => {
            Err(ConfigProblem::Unsupported { option, value: value.to_string() })
        }
        _ => Ok(()),
    }
}

/// transformers may leave out an option that has its class's default. A null is kept, since it often means off.
pub(super) fn with_defaults(config: &Map<String, Value>, mut defaults: Value) -> Value {
    for (option, value) in config {
        defaults[option] = value.clone();
    }
    defaults
}

/// Where a class has two names for an option, the first of each pair wins and is read as the second.
pub(super) fn with_aliases(mut config: Value, aliases: &[(&str, &str)]) -> Value {
    for &(alias, option) in aliases {
        if let Some(value) = config.get(alias).cloned() {
            config[option] = value;
        }
    }
    config
}

pub(super) fn each_layer<T>(layers: usize, describe: impl Fn(usize) -> T) -> Result<Vec<T>, ConfigProblem> {
    if !(1..=MOST_LAYERS).contains(&layers) {
        return Err(ConfigProblem::Impossible(format!("the model has {layers} layers")));
    }
    Ok((0..layers).map(describe).collect())
}

/// For each layer, whether `types` gives it `kind` and not full attention. Without that list, `usually` says.
pub(super) fn layers_of_type(
    kind: &str,
    layers: usize,
    types: Option<&[String]>,
    usually: impl Fn(usize) -> bool,
) -> Result<Vec<bool>, ConfigProblem> {
    let Some(types) = types else { return each_layer(layers, usually) };
    if types.len() != layers {
        return Err(ConfigProblem::Impossible(format!(
            "`layer_types` names {} layers of {layers}",
            types.len()
        )));
    }
    if let Some(other) = types.iter().find(|other| ![kind, "full_attention"].contains(&other.as_str())) {
        return Err(ConfigProblem::Unsupported { option: "layer_types", value: format!("{other:?}") });
    }
    each_layer(layers, |layer| types[layer] == kind)
}

pub(super) fn equal_heads(hidden: usize, heads: usize) -> Result<Heads, ConfigProblem> {
    if heads == 0 || !hidden.is_multiple_of(heads) {
        return Err(ConfigProblem::Impossible(format!(
            "a width of {hidden} can't be split into {heads} heads"
        )));
    }
    Ok(Heads { query: heads, key_value: heads, size: hidden / heads })
}

pub(super) fn nonlinearity(option: &'static str, name: &str) -> Result<Nonlinearity, ConfigProblem> {
    match name {
        "silu" | "swish" => Ok(Nonlinearity::Silu),
        "gelu" | "gelu_python" => Ok(Nonlinearity::Gelu),
        "gelu_new" | "gelu_fast" | "gelu_pytorch_tanh" | "gelu_python_tanh" | "gelu_accurate" => {
            Ok(Nonlinearity::GeluTanh)
        }
        _ => Err(ConfigProblem::Unsupported { option, value: format!("{name:?}") }),
    }
}
