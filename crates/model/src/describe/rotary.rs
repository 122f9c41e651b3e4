//! Rotary positions, and the ways in which models scale them to longer texts.

use std::f32::consts::TAU;

use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

use crate::error::ConfigProblem;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Rotary {
    pub theta: f32,
    /// How many of a head's first dimensions turn.
    pub dimensions: usize,
    /// Multiplies them, in queries and keys alike.
    amplitude: f32,
    /// What attention multiplies its scores by, in the place of one over the root of the head's size.
    pub score_scale: Option<f32>,
    /// What the slowest frequencies are divided by.
    factor: f32,
    scaling: Scaling,
}

/// Which frequencies are slowed. Between those that are and those that aren't lies a ramp.
#[derive(Clone, Debug, PartialEq)]
enum Scaling {
    /// All are slowed alike.
    Linear,
    /// The ramp is linear in the turns made over the context of pretraining.
    Llama3 { context: f32, few_turns: f32, many_turns: f32 },
    /// The ramp is linear in the pair's number. The context of pretraining is kept if all other options have their usual values.
    Yarn { first_pair: f32, last_pair: f32, usual_context: Option<usize> },
    /// Only so many pairs turn at all.
    Proportional { turning_pairs: usize },
    /// Each pair has a divisor of its own. A text that is longer than `context` would need others, for all its tokens.
    LongRope { divisors: Vec<f32>, context: usize },
}

/// A scaling, as far as a factor and a context describe it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Stretch {
    None,
    Linear { factor: f32 },
    UsualYarn { factor: f32, context: usize },
    Other,
}

/// The parameters of a family whose sliding layers have a rotation of their own.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct RopesByLayerType {
    #[serde(rename = "full_attention", deserialize_with = "empty_if_null")]
    pub full: Map<String, Value>,
    #[serde(rename = "sliding_attention", deserialize_with = "empty_if_null")]
    pub sliding: Map<String, Value>,
}

fn empty_if_null<'a, D: Deserializer<'a>>(given: D) -> Result<Map<String, Value>, D::Error> {
    Option::deserialize(given).map(Option::unwrap_or_default)
}

impl RopesByLayerType {
    /// transformers 4's `rope_scaling` is for the full layers.
    pub fn read(config: &Map<String, Value>) -> Result<Self, ConfigProblem> {
        let given = |key| config.get(key).unwrap_or(&Value::Null);
        let mut ropes = Option::<Self>::deserialize(given("rope_parameters"))?.unwrap_or_default();
        ropes.full.extend(empty_if_null(given("rope_scaling"))?);
        Ok(ropes)
    }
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
    short_factor: Option<Vec<f32>>,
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
        let plain = Self {
            theta,
            dimensions,
            amplitude: 1.0,
            score_scale: None,
            factor: 1.0,
            scaling: Scaling::Linear,
        };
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
            "proportional" => Self {
                dimensions: defaults.head_size,
                factor: factor().unwrap_or(1.0),
                scaling: Scaling::Proportional { turning_pairs: dimensions / 2 },
                ..plain
            },
            "longrope" => {
                let fits = |divisors: &Vec<f32>| {
                    divisors.len() == dimensions / 2 && divisors.iter().all(|&divisor| divisor > 0.0)
                };
                let divisors =
                    given.short_factor.clone().filter(fits).ok_or_else(|| lacks("short_factor"))?;
                let stretch = given.factor.unwrap_or(defaults.context as f64 / context).max(1.0);
                let amplitude = given.attention_factor.unwrap_or((1.0 + stretch.ln() / context.ln()).sqrt());
                Self {
                    amplitude: amplitude as f32,
                    scaling: Scaling::LongRope { divisors, context: context as usize },
                    ..plain
                }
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

    /// One that turns nothing, for a model with no positions whose scores are scaled.
    pub fn still(head_size: usize) -> Self {
        let scaling = Scaling::Proportional { turning_pairs: 0 };
        Self { theta: 1e4, dimensions: head_size, amplitude: 1.0, score_scale: None, factor: 1.0, scaling }
    }

    /// All of a head must be rotated.
    pub fn scaling_scores(self, factor: f32) -> Result<Self, ConfigProblem> {
        let scaled = Self { score_scale: Some(factor), ..self };
        if !(scaled.amplitude().is_finite() && scaled.amplitude() > 0.0) {
            return Err(ConfigProblem::Impossible("the scale of attention's scores must be above 0".into()));
        }
        Ok(scaled)
    }

    /// What multiplies the rotated queries and keys, each of which takes half of a change to the scores' scale.
    pub fn amplitude(&self) -> f32 {
        self.amplitude
            * self.score_scale.map_or(1.0, |scale| (scale * (self.dimensions as f32).sqrt()).sqrt())
    }

    /// The same without that change.
    pub fn own_amplitude(&self) -> f32 {
        self.amplitude
    }

    pub fn stretch(&self) -> Stretch {
        let factor = self.factor;
        match self.scaling {
            Scaling::Linear if factor == 1.0 => Stretch::None,
            Scaling::Linear => Stretch::Linear { factor },
            Scaling::Yarn { usual_context: Some(context), .. } => Stretch::UsualYarn { factor, context },
            _ => Stretch::Other,
        }
    }

    /// What scaling divides each frequency by. A pair that doesn't turn gets a huge number.
    pub fn divisors(&self) -> Vec<f32> {
        let plain = Self { factor: 1.0, scaling: Scaling::Linear, ..self.clone() }.frequencies();
        plain.iter().zip(self.frequencies()).map(|(plain, own)| (plain / own).min(1e30)).collect()
    }

    /// The most tokens for which it is right, if there is a limit.
    pub fn longest(&self) -> Option<usize> {
        if let Scaling::LongRope { context, .. } = self.scaling { Some(context) } else { None }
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
        const USUAL_TURNS: [f64; 2] = [32.0, 1.0];
        let turns = [
            nonzero(given.beta_fast).unwrap_or(USUAL_TURNS[0]),
            nonzero(given.beta_slow).unwrap_or(USUAL_TURNS[1]),
        ];
        let [mut first, mut last] = turns.map(pair_that_makes);
        let truncates = given.truncate.unwrap_or(true);
        let is_usual = turns == USUAL_TURNS && truncates && (amplitude - growth(1.0)).abs() < 1e-5;
        if truncates {
            first = first.floor();
            last = last.ceil();
        }
        let first_pair = first.max(0.0) as f32;
        let last_pair = last.min(dimensions - 1.0) as f32;
        let last_pair = if last_pair == first_pair { last_pair + 0.001 } else { last_pair };
        Self {
            amplitude: amplitude as f32,
            factor: factor as f32,
            scaling: Scaling::Yarn {
                first_pair,
                last_pair,
                usual_context: is_usual.then_some(context as usize),
            },
            ..self
        }
    }

    /// The angle by which each pair of dimensions turns from one position to the next.
    pub fn frequencies(&self) -> Vec<f32> {
        let frequency_of_pair = |pair: usize| {
            let frequency = 1.0 / self.theta.powf((2 * pair) as f32 / self.dimensions as f32);
            let slowed = match self.scaling {
                Scaling::Linear => 1.0,
                Scaling::Proportional { turning_pairs } if pair < turning_pairs => 1.0,
                Scaling::Proportional { .. } => return 0.0,
                Scaling::LongRope { ref divisors, .. } => return frequency / divisors[pair],
                Scaling::Llama3 { context, few_turns, many_turns } => {
                    (many_turns - context * frequency / TAU) / (many_turns - few_turns)
                }
                Scaling::Yarn { first_pair, last_pair, .. } => {
                    (pair as f32 - first_pair) / (last_pair - first_pair)
                }
            };
            let slowed = slowed.clamp(0.0, 1.0);
            slowed * (frequency / self.factor) + (1.0 - slowed) * frequency
        };
        (0..self.dimensions / 2).map(frequency_of_pair).collect()
    }
}
