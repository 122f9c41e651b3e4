//! The kinds of reward, and what they may read of a response.

mod answer;
mod flags;
mod judge;
mod payment;
mod python;
mod remote;

use std::sync::Arc;

use anyhow::{Context, Result};
use pistar_data::{Exchange, Row};
use pistar_methods::Token;
use pistar_methods::evaluation::interval;
use pistar_methods::reward_model::Assessment;
use pistar_model::Role;
use pistar_model::memory::{Footprint, Output};
use regex::Regex;
use serde_json::{Value, json};

use self::answer::Marking;
pub use self::flags::{CLOSURE, Flags};
use self::judge::JudgeModel;
use self::python::Function;
use self::remote::Server;

/// A response, with all that a reward may read of it.
pub struct Attempt<'a> {
    pub row: &'a Row,
    /// The prompt with the response.
    pub exchange: Exchange,
    pub completion: String,
    /// Absent where there is no policy to say what they are.
    pub policy_view: Option<PolicyView>,
}

pub struct PolicyView {
    /// Through its chat template.
    pub prompt: String,
    pub response: Vec<Token>,
}

pub type Closure = Arc<dyn Fn(&Attempt) -> f64 + Send + Sync>;

pub enum Source {
    Model(Box<JudgeModel>),
    /// The response's number of tokens.
    Length,
    /// 1 if the pattern matches anywhere in the response, else 0.
    Regex(Regex),
    Answer(Marking),
    Python(Function),
    Remote(Server),
    /// From a program that uses pistar as a library.
    Closure(String, Closure),
}

pub struct Part {
    /// As it was given.
    pub name: String,
    /// In the names of its metrics.
    label: String,
    pub weight: f64,
    pub source: Source,
}

/// Rewards that have been found and checked. No model's weights have been read.
pub struct Rewards(pub Vec<Part>);

impl Part {
    /// What its files' contents don't say of it.
    pub fn identity(&self) -> String {
        match &self.source {
            Source::Model(judge) if judge.label == 0 => String::new(),
            Source::Model(judge) => format!("#{}", judge.label),
            Source::Python(function) => format!(":{}", function.name),
            _ => self.name.clone(),
        }
    }
}

impl Source {
    fn label(&self) -> String {
        match self {
            Self::Model(judge) => {
                judge.model.name.trim_end_matches('/').rsplit(['/', ':']).next().unwrap_or_default().into()
            }
            Self::Length => "length".into(),
            Self::Regex(_) => "regex".into(),
            Self::Answer(marking) => marking.name().into(),
            Self::Python(function) => function.name.clone(),
            Self::Remote(_) => "http".into(),
            Self::Closure(name, _) => name.clone(),
        }
    }

    /// Whether it reads responses as a policy's tokens.
    pub fn needs_policy(&self) -> bool {
        matches!(self, Self::Length)
    }
}

impl Rewards {
    pub fn models_mut(&mut self) -> impl Iterator<Item = &mut JudgeModel> {
        self.0.iter_mut().filter_map(|part| {
            if let Source::Model(judge) = &mut part.source { Some(&mut **judge) } else { None }
        })
    }

    pub fn models(&self) -> impl Iterator<Item = &JudgeModel> {
        self.0
            .iter()
            .filter_map(|part| if let Source::Model(judge) = &part.source { Some(&**judge) } else { None })
    }

    /// Refuses a row that a reward could not score, whatever the response.
    pub fn check(&self, row: &Row, exchange: &Exchange) -> Result<()> {
        self.0.iter().try_for_each(|part| match &part.source {
            Source::Model(judge) => judge
                .tokens(row, exchange)
                .map(drop)
                .with_context(|| format!("the reward model {} can't read", part.name)),
            Source::Answer(marking) => marking.reference(row).map(drop),
            _ => Ok(()),
        })
    }

    /// Counts the reward models, which will read texts of up to `longest` tokens.
    pub fn reserve(&self, footprint: &mut Footprint, longest: usize) -> Result<()> {
        self.models().try_for_each(|judge| {
            Ok(footprint.add(
                &judge.model.checkpoint,
                Role::Frozen,
                None,
                Output::Scores,
                longest.min(judge.limit),
            )?)
        })
    }
}

/// How a reward does on labelled pairs, for `run.json` and `pistar eval`.
pub fn assessment_json(seen: &Assessment) -> Value {
    json!({
        "pairs": seen.loss.count() as u64,
        "accuracy": seen.accuracy.mean(),
        "longer_wins_accuracy": seen.longer_wins.mean(),
        "loss": seen.loss.mean(),
        "calibration_error": seen.calibration_error,
        "length_correlation": seen.length_correlation,
        "intervals": {
            "accuracy": interval(seen.accuracy),
            "longer_wins_accuracy": interval(seen.longer_wins),
            "loss": interval(seen.loss),
        },
    })
}
