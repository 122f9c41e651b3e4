//! What `--reward` can name, and the weighted sum of several.

mod answer;
mod judge;
mod python;
mod remote;

use std::num::NonZero;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Args;
use pistar_data::{Exchange, Row};
use pistar_kernels::Backend;
use pistar_methods::{Episode, Error, Payout, Reward, Token};
use regex::Regex;
use serde::Serialize;

use self::answer::Marking;
pub use self::judge::{Judge, JudgeModel};
use self::python::Function;
use self::remote::Server;
use crate::input::{Prompts, Scope};
use crate::machine::Engine;

const REGEX: &str = "regex:";

#[derive(Args, Clone, Serialize)]
#[command(next_help_heading = "Objective")]
#[group(id = "rewards")]
pub struct Flags {
    /// A classifier (folder or hub name, with #LABEL for one class), `math`, `exact`, `length`, `regex:PATTERN`,
    /// `file.py:function` or a URL; give it again to add another
    #[arg(long, required = true)]
    pub reward: Vec<String>,
    /// One for each reward [default: 1 each]
    #[arg(long, num_args = 1.., value_delimiter = ',', action = clap::ArgAction::Set, value_name = "X")]
    reward_weights: Vec<Weight>,
    /// How long a Python function or a server may take over one batch
    #[arg(long, default_value = "600", value_name = "SECONDS")]
    reward_timeout: NonZero<u32>,
    /// The interpreter that runs Python rewards
    #[arg(long, default_value = "python3", value_name = "PATH")]
    python: PathBuf,
}

/// A finite number. As a type of its own, it doesn't take the flags that follow it for negative numbers.
#[derive(Clone, Copy, Serialize)]
struct Weight(f64);

impl std::str::FromStr for Weight {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.trim()
            .parse()
            .ok()
            .filter(|weight: &f64| weight.is_finite())
            .map(Self)
            .ok_or("give a finite number")
    }
}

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

pub enum Source {
    Model(Box<JudgeModel>),
    /// The response's number of tokens.
    Length,
    /// 1 if the pattern matches anywhere in the response, else 0.
    Regex(Regex),
    Answer(Marking),
    Python(Function),
    Remote(Server),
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

impl Flags {
    /// A number that the sum never exceeds, if its parts have one.
    pub fn upper_bound(&self) -> Option<f64> {
        let is_all_or_nothing = |name: &String| name.starts_with(REGEX) || Marking::named(name).is_some();
        let weights = self.weights().ok()?;
        self.reward.iter().all(is_all_or_nothing).then(|| weights.iter().map(|weight| weight.max(0.0)).sum())
    }

    fn weights(&self) -> Result<Vec<f64>> {
        let (rewards, weights) = (self.reward.len(), self.reward_weights.len());
        ensure!(
            weights == 0 || weights == rewards,
            "there are {weights} --reward-weights for {rewards} rewards\nhint: give one weight for each --reward"
        );
        Ok((0..rewards).map(|index| self.reward_weights.get(index).map_or(1.0, |weight| weight.0)).collect())
    }

    pub fn open(&self, scope: &Scope) -> Result<Rewards> {
        let mut parts: Vec<Part> = Vec::new();
        for (name, weight) in self.reward.iter().zip(self.weights()?) {
            let source = self.source(name, scope)?;
            let usual = source.label();
            let labels = (1..).map(|copy| if copy == 1 { usual.clone() } else { format!("{usual}_{copy}") });
            let label =
                { labels }.find(|label| parts.iter().all(|part| part.label != *label)).unwrap_or_default();
            parts.push(Part { name: name.clone(), label, weight, source });
        }
        Ok(Rewards(parts))
    }

    fn source(&self, name: &str, scope: &Scope) -> Result<Source> {
        let timeout = Duration::from_secs(self.reward_timeout.get().into());
        if name == "length" {
            Ok(Source::Length)
        } else if let Some(marking) = Marking::named(name) {
            Ok(Source::Answer(marking))
        } else if let Some(pattern) = name.strip_prefix(REGEX) {
            let remedy = "correct the pattern; look-around and backreferences aren't supported";
            Regex::new(pattern)
                .map(Source::Regex)
                .map_err(|cause| anyhow!("--reward: {cause}\nhint: {remedy}"))
        } else if name.starts_with("http://") || name.starts_with("https://") {
            Server::new(name, timeout).map(Source::Remote)
        } else if let Some((file, function)) = name.rsplit_once(".py:") {
            Function::start(&self.python, &scope.base.join(format!("{file}.py")), function, timeout)
                .map(Source::Python)
        } else if name.ends_with(".py") {
            bail!("the reward `{name}` names no function\nhint: write it as {name}:FUNCTION")
        } else {
            let kinds = "`math`, `exact`, `length`, `regex:PATTERN`, `file.py:function`, a URL";
            let model = JudgeModel::open(name, scope);
            Ok(Source::Model(Box::new(
                model.with_context(|| format!("the reward `{name}` is not {kinds} or a usable model"))?,
            )))
        }
    }
}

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

    pub fn load<B: Backend>(&self, engine: &Engine<B>) -> Result<Loaded<'_, B>> {
        let judges = self.models().map(|model| Judge::load(model, engine));
        Ok(Loaded { parts: &self.0, judges: judges.collect::<Result<_>>()? })
    }
}

pub struct Loaded<'a, B: Backend> {
    parts: &'a [Part],
    /// For the parts that are models, in order.
    judges: Vec<Judge<'a, B>>,
}

impl<'a, B: Backend> Loaded<'a, B> {
    pub fn pay(&self, attempts: &[Attempt]) -> Result<Payout> {
        let (mut judges, mut parts) = (self.judges.iter(), Vec::new());
        let mut totals: Vec<Option<f64>> = vec![None; attempts.len()];
        for part in self.parts {
            let each = |rule: &dyn Fn(&Attempt) -> Result<f64>| {
                attempts.iter().map(|one| rule(one).map(Some)).collect()
            };
            let values: Result<Vec<Option<f64>>> = match &part.source {
                // A rank may have no rows, and a function or a server needn't expect that.
                _ if attempts.is_empty() => Ok(Vec::new()),
                Source::Model(_) => judges.next().expect("each model is loaded").scores(attempts),
                Source::Length => each(&|one| {
                    Ok(one.policy_view.as_ref().context("there is no policy")?.response.len() as f64)
                }),
                Source::Regex(pattern) => each(&|one| Ok(pattern.is_match(&one.completion).into())),
                Source::Answer(marking) => {
                    each(&|one| Ok(marking.is_right(&one.completion, one.row)?.into()))
                }
                Source::Python(function) => function.call(attempts),
                Source::Remote(server) => server.ask(attempts),
            };
            let values = values.and_then(|values| checked(values, attempts));
            let values = values.with_context(|| format!("the reward {}", part.name))?;
            for (total, value) in totals.iter_mut().zip(&values) {
                *total = value.map(|value| total.unwrap_or(0.0) + part.weight * value).or(*total);
            }
            parts.push((part.label.clone(), values.into_iter().flatten().collect()));
        }
        let unpaid = |(total, attempt): (Option<f64>, &Attempt)| {
            let remedy = "return a number for it, or add a reward that applies to such rows";
            total.ok_or_else(|| {
                anyhow!("{}: every reward gave None for a response\nhint: {remedy}", attempt.row.source())
            })
        };
        let totals = totals.into_iter().zip(attempts).map(unpaid).collect::<Result<_>>()?;
        Ok(Payout { totals, parts: if parts.len() > 1 { parts } else { Vec::new() } })
    }

    /// As the trainers take a reward.
    pub fn for_responses_to(self, prompts: &'a Prompts) -> impl Reward + 'a {
        ForPrompts { rewards: self, prompts }
    }
}

fn checked(values: Vec<Option<f64>>, attempts: &[Attempt]) -> Result<Vec<Option<f64>>> {
    let (got, expected) = (values.len(), attempts.len());
    ensure!(
        got == expected,
        "it gave {got} values for {expected} responses\nhint: give one for each, in order"
    );
    match values
        .iter()
        .zip(attempts)
        .find_map(|(value, attempt)| Some((value.filter(|v| !v.is_finite())?, attempt)))
    {
        Some((bad, attempt)) => {
            bail!(
                "it gave {bad} for a response to {}\nhint: every reward must be a finite number",
                attempt.row.source()
            )
        }
        None => Ok(values),
    }
}

struct ForPrompts<'a, B: Backend> {
    rewards: Loaded<'a, B>,
    prompts: &'a Prompts,
}

impl<B: Backend> Reward for ForPrompts<'_, B> {
    fn rewards(&self, episodes: &[Episode]) -> pistar_methods::Result<Vec<f64>> {
        Ok(self.payout(episodes)?.totals)
    }

    fn payout(&self, episodes: &[Episode]) -> pistar_methods::Result<Payout> {
        let attempts =
            episodes.iter().map(|episode| self.prompts.attempt(episode)).collect::<Result<Vec<_>>>();
        attempts
            .and_then(|attempts| self.rewards.pay(&attempts))
            .map_err(|error| Error::external(format!("{error:#}")))
    }

    fn center(&self) -> f64 {
        let center = |part: &Part| {
            if let Source::Model(judge) = &part.source { part.weight * judge.mean() } else { 0.0 }
        };
        self.rewards.parts.iter().map(center).sum()
    }
}
