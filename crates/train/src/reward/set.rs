//! From the names in the setting `reward` to rewards that have been found and checked.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use pistar_data::{Exchange, Row};
use pistar_methods::Prompt;
use rayon::prelude::*;
use regex::Regex;

use super::answer::AnswerCheck;
use super::classifier::{LoadedRewardModel, RewardClassifier};
use super::function::{RewardFunction, SuppliedRewards};
use super::python::{PythonFiles, PythonSource};
use super::remote::Server;
use super::rules::{Length, Pattern};
use super::sum::{WeightedReward, WeightedSum};
use super::tags::TagRule;
use crate::config::RewardSettings;
use crate::events::Observers;
use crate::session::{ClassifierHandle, Declared, ModelPlan, PlanLoader};
use crate::source::{Prompts, Scope};

const REGEX: &str = "regex:";

pub enum RewardKind {
    Function(Arc<dyn RewardFunction>),
    /// It becomes a function once its weights are loaded.
    Model(RewardClassifier),
}

/// No model's weights have been read.
pub struct RewardSet {
    pub terms: Vec<WeightedReward<RewardKind>>,
}

/// A number that the sum never exceeds, if the rewards' names show one.
pub fn upper_bound(settings: &RewardSettings) -> Result<Option<f64>> {
    let is_within_one = |name: &String| {
        name.starts_with(REGEX) || AnswerCheck::named(name).is_some() || TagRule::named(name).is_some()
    };
    let best = settings.weights()?.iter().map(|weight| weight.max(0.0)).sum();
    Ok(settings.reward.iter().all(is_within_one).then_some(best))
}

/// A number that the sum is never below, if the rewards' names show one.
pub fn lower_bound(settings: &RewardSettings) -> Result<Option<f64>> {
    let worst = settings.weights()?.iter().map(|weight| weight.min(0.0)).sum();
    Ok(upper_bound(settings)?.and(Some(worst)))
}

impl RewardSet {
    pub fn open(
        settings: &RewardSettings,
        supplied: &SuppliedRewards,
        scope: &Scope,
        observers: &Observers,
    ) -> Result<Self> {
        let mut terms: Vec<WeightedReward<RewardKind>> = Vec::new();
        let mut python_files = PythonFiles::default();
        for (name, weight) in settings.reward.iter().zip(settings.weights()?) {
            let source = match supplied.get(name) {
                Some(function) => RewardKind::Function(function.clone()),
                None => open_source(name, settings, &mut python_files, scope, observers)?,
            };
            let usual = match &source {
                RewardKind::Function(function) => function.label(),
                RewardKind::Model(model) => model.label(),
            };
            let mut label = usual.clone();
            for copy in 2.. {
                if terms.iter().all(|term| term.label != label) {
                    break;
                }
                label = format!("{usual}_{copy}");
            }
            terms.push(WeightedReward { name: name.clone(), label, weight, source });
        }
        Ok(Self { terms })
    }

    pub fn models(&self) -> impl Iterator<Item = &RewardClassifier> {
        self.terms.iter().filter_map(|term| match &term.source {
            RewardKind::Model(model) => Some(model),
            RewardKind::Function(_) => None,
        })
    }

    /// Reward models then read only so many tokens, from a text's end.
    pub fn limit_models_to(&mut self, max_length: usize) {
        for term in &mut self.terms {
            if let RewardKind::Model(model) = &mut term.source {
                model.limit = model.limit.min(max_length);
            }
        }
    }

    /// Whether any reads responses as a policy's tokens.
    pub fn needs_policy(&self) -> bool {
        self.terms
            .iter()
            .any(|term| matches!(&term.source, RewardKind::Function(function) if function.needs_policy()))
    }

    /// The sum for a typical response, as far as the terms know theirs.
    pub fn center(&self) -> f64 {
        let center = |term: &WeightedReward<RewardKind>| match &term.source {
            RewardKind::Model(model) => term.weight * model.mean(),
            RewardKind::Function(_) => 0.0,
        };
        self.terms.iter().map(center).sum()
    }

    /// Refuses a row that a reward could not score, whatever the response.
    pub fn check(&self, row: &Row, exchange: &Exchange) -> Result<()> {
        for term in &self.terms {
            match &term.source {
                RewardKind::Function(function) => function.check(row)?,
                RewardKind::Model(model) => {
                    model
                        .tokens(row, exchange)
                        .with_context(|| format!("the reward model {} can't read", term.name))?;
                }
            }
        }
        Ok(())
    }

    /// A row may lack its answer, and a reward model's own template may refuse a prompt that the policy's takes.
    pub fn check_prompts(&self, prompts: &Prompts) -> Result<()> {
        let check = |prompt: &Prompt| {
            let row = prompts.row(prompt);
            self.check(row, &row.answered("")?)
        };
        let all = prompts.training().par_iter().chain(prompts.held_out());
        all.find_map_first(|prompt| check(prompt).err()).map_or(Ok(()), Err)
    }

    /// Adds the reward models to `plan`. They will read texts of up to `longest` tokens.
    pub fn declare(&self, plan: &mut ModelPlan, longest: usize) -> Result<DeclaredRewards> {
        let mut terms = Vec::new();
        for term in &self.terms {
            terms.push(term.with_source(match &term.source {
                RewardKind::Function(function) => DeclaredSource::Function(function.clone()),
                RewardKind::Model(model) => DeclaredSource::Model(
                    model.clone(),
                    plan.classifier(&model.files, longest.min(model.limit))?,
                ),
            }));
        }
        Ok(DeclaredRewards { terms, center: self.center() })
    }
}

fn open_source(
    name: &str,
    settings: &RewardSettings,
    python_files: &mut PythonFiles,
    scope: &Scope,
    observers: &Observers,
) -> Result<RewardKind> {
    let timeout = Duration::from_secs(settings.reward_timeout.get().into());
    let function: Arc<dyn RewardFunction> = if name == "length" {
        Arc::new(Length)
    } else if let Some(check) = AnswerCheck::named(name) {
        Arc::new(check)
    } else if let Some(rule) = TagRule::named(name) {
        Arc::new(rule)
    } else if let Some(pattern) = name.strip_prefix(REGEX) {
        let remedy = "correct the pattern; look-around and backreferences aren't supported";
        Arc::new(Pattern(
            Regex::new(pattern).map_err(|cause| anyhow!("[[reward]]: {cause}\nhint: {remedy}"))?,
        ))
    } else if name.starts_with("http://") || name.starts_with("https://") {
        Arc::new(Server::new(name, timeout, observers.clone())?)
    } else if let Some((source, function)) = PythonSource::in_name(name, &scope.base) {
        Arc::new(python_files.function(&settings.interpreter.python, source, function, timeout)?)
    } else if name.ends_with(".py") {
        bail!("the reward `{name}` names no function\nhint: write it as {name}:FUNCTION")
    } else {
        let kinds = "`math`, `exact`, `length`, `regex:PATTERN`, `file.py:function`, a URL";
        let model = RewardClassifier::open(name, scope, observers);
        return model
            .map(RewardKind::Model)
            .with_context(|| format!("the reward `{name}` is not {kinds} or a usable model"));
    };
    Ok(RewardKind::Function(function))
}

/// Rewards whose models have been counted in a plan.
pub struct DeclaredRewards {
    terms: Vec<WeightedReward<DeclaredSource>>,
    center: f64,
}

enum DeclaredSource {
    Function(Arc<dyn RewardFunction>),
    Model(RewardClassifier, Declared<ClassifierHandle>),
}

impl DeclaredRewards {
    pub fn load(&self, loader: &PlanLoader) -> Result<WeightedSum> {
        let mut terms = Vec::new();
        for term in &self.terms {
            terms.push(term.with_source(match &term.source {
                DeclaredSource::Function(function) => function.clone(),
                DeclaredSource::Model(model, declared) => {
                    Arc::new(LoadedRewardModel { model: model.clone(), classifier: loader.load(declared)? })
                }
            }));
        }
        Ok(WeightedSum { terms, center: self.center })
    }
}
