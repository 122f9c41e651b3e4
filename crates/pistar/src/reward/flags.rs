//! From the names after `--reward` to rewards.

use std::num::NonZero;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Args;
use regex::Regex;
use serde::Serialize;

use super::{Function, JudgeModel, Marking, Part, Rewards, Server, Source};
use crate::input::Scope;

/// Before the name of a reward that a program supplies.
pub const CLOSURE: &str = "rust:";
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

impl Flags {
    /// A number that the sum never exceeds, if its parts have one.
    pub fn upper_bound(&self) -> Option<f64> {
        let is_all_or_nothing = |name: &String| name.starts_with(REGEX) || Marking::named(name).is_some();
        let weights = self.weights().ok()?;
        self.reward.iter().all(is_all_or_nothing).then(|| weights.iter().map(|weight| weight.max(0.0)).sum())
    }

    /// With one other reward in place of these.
    pub fn only(&self, name: &str) -> Self {
        Self { reward: vec![name.into()], reward_weights: Vec::new(), ..self.clone() }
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
        if let Some(closure) = scope.closures.get(name) {
            Ok(Source::Closure(name.trim_start_matches(CLOSURE).into(), closure.clone()))
        } else if name == "length" {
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
