//! Rotary positions, and the ways in which models scale them to longer texts.

use std::f32::consts::TAU;

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::error::ConfigProblem;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Rotary {
    theta: f32,
    /// How many of a head's first dimensions turn.
    pub dimensions: usize,
    /// Multiplies them, in queries and keys alike.
    pub amplitude: f32,
    /// What the slowest frequencies are divided by.
    factor: f32,
    scaling: Scaling,
}

/// Which frequencies are slowed. Between those that are and those that aren't lies a ramp.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Scaling {
    /// All are slowed alike.
    Linear,
    /// The ramp is linear in the turns made over the context of pretraining.
    Llama3 { context: f32, few_turns: f32, many_turns: f32 },
    /// The ramp is linear in the pair's number.
    Yarn { first_pair: f32, last_pair: f32 },
}

/// What a model's family and its other options say, for where the parameters are silent.
#[derive(Clone, Copy)]
pub(crate) struct Defaults {
    pub theta: f32,
    /// The share of a head that turns.
    pub share: f64,
    pub head_size: usize,
    pub context: usize,
}

#[derive(Deserialize)]
struct Parameters {
    rope_type: Option<String>,
    r#type: Option<String>,
    rope_theta: Option<f32>,
    partial_rotary_factor: Option<f64>,
    factor: Option<f64>,
    original_max_position_embeddings: Option<f64>,
    low_freq_factor: Option<f32>,
    high_freq_factor: Option<f32>,
    attention_factor: Option<f64>,
    mscale: Option<f64>,
    mscale_all_dim: Option<f64>,
    beta_fast: Option<f64>,
    beta_slow: Option<f64>,
    truncate: Option<bool>,
}

impl Rotary {
    /// transformers 5 writes `rope_parameters`, and 4 wrote `rope_scaling`, which wins where both are given.
    pub fn parameters_in(config: &Map<String, Value>) -> Map<String, Value> {
        let given = |key| config.get(key)?.as_object().filter(|parameters| !parameters.is_empty());
        given("rope_scaling").or(given("rope_parameters")).cloned().unwrap_or_default()
    }

    pub fn read(parameters: &Map<String, Value>, defaults: Defaults) -> Result<Self, ConfigProblem> {
        let given = Parameters::deserialize(parameters)?;
        let dimensions =
            (defaults.head_size as f64 * given.partial_rotary_factor.unwrap_or(defaults.share)) as usize;
        let theta = given.rope_theta.unwrap_or(defaults.theta);
        let plain = Self { theta, dimensions, amplitude: 1.0, factor: 1.0, scaling: Scaling::Linear };
        let context = given.original_max_position_embeddings.unwrap_or(defaults.context as f64);
        let lacks = |name| ConfigProblem::Impossible(format!("the rope scaling has no `{name}`"));
        let factor = || given.factor.map(|factor| factor as f32).ok_or_else(|| lacks("factor"));

        let rotary = match given.rope_type.as_deref().or(given.r#type.as_deref()).unwrap_or("default") {
            "default" => plain,
            "linear" => Self { factor: factor()?, ..plain },
            "llama3" => {
                let few_turns = given.low_freq_factor.ok_or_else(|| lacks("low_freq_factor"))?;
                let many_turns = given.high_freq_factor.ok_or_else(|| lacks("high_freq_factor"))?;
                let scaling = Scaling::Llama3 { context: context as f32, few_turns, many_turns };
                Self { factor: factor()?, scaling, ..plain }
            }
            "yarn" => {
                plain.with_yarn(&given, given.factor.unwrap_or(defaults.context as f64 / context), context)
            }
            other => {
                return Err(ConfigProblem::Unsupported { option: "rope_type", value: format!("{other:?}") });
            }
        };
        if ![rotary.theta, rotary.factor, rotary.amplitude]
            .iter()
            .all(|number| number.is_finite() && *number > 0.0)
        {
            return Err(ConfigProblem::Impossible("the rope's theta and factors must be above 0".into()));
        }
        Ok(rotary)
    }

    fn with_yarn(self, given: &Parameters, factor: f64, context: f64) -> Self {
        let nonzero = |option: Option<f64>| option.filter(|&value| value != 0.0);
        let growth = |rate: f64| 1.0 + 0.1 * rate * factor.max(1.0).ln();
        let rates = nonzero(given.mscale).zip(nonzero(given.mscale_all_dim));
        let amplitude =
            given.attention_factor.unwrap_or(rates.map_or(growth(1.0), |(a, b)| growth(a) / growth(b)));

        let dimensions = self.dimensions as f64;
        let pair_that_makes = |turns: f64| {
            dimensions / 2.0 * (context / (turns * std::f64::consts::TAU)).log(f64::from(self.theta))
        };
        let mut first = pair_that_makes(nonzero(given.beta_fast).unwrap_or(32.0));
        let mut last = pair_that_makes(nonzero(given.beta_slow).unwrap_or(1.0));
        if given.truncate.unwrap_or(true) {
            first = first.floor();
            last = last.ceil();
        }
        let first_pair = first.max(0.0) as f32;
        let last_pair = last.min(dimensions - 1.0) as f32;
        let last_pair = if last_pair == first_pair { last_pair + 0.001 } else { last_pair };
        Self {
            amplitude: amplitude as f32,
            factor: factor as f32,
            scaling: Scaling::Yarn { first_pair, last_pair },
            ..self
        }
    }

    /// The angle by which each pair of dimensions turns from one position to the next.
    pub fn frequencies(self) -> Vec<f32> {
        let frequency_of_pair = |pair: usize| {
            let frequency = 1.0 / self.theta.powf((2 * pair) as f32 / self.dimensions as f32);
            let slowed = match self.scaling {
                Scaling::Linear => 1.0,
                Scaling::Llama3 { context, few_turns, many_turns } => {
                    (many_turns - context * frequency / TAU) / (many_turns - few_turns)
                }
                Scaling::Yarn { first_pair, last_pair } => {
                    (pair as f32 - first_pair) / (last_pair - first_pair)
                }
            };
            let slowed = slowed.clamp(0.0, 1.0);
            slowed * (frequency / self.factor) + (1.0 - slowed) * frequency
        };
        (0..self.dimensions / 2).map(frequency_of_pair).collect()
    }
}
