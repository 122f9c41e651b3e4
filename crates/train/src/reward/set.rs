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
use super::environment::EnvironmentReward;
use super::function::{RewardFunction, SuppliedRewards};
use super::judge::{DeclaredJudge, Judge, ReplyStore};
use super::python::PythonFunction;
use super::remote::Server;
use super::rules::{Length, Pattern};
use super::sum::{WeightedReward, WeightedSum};
use super::tags::TagRule;
use crate::config::{RewardSettings, ToolSettings, with_home};
use crate::environment::ChatEnvironment;
use crate::events::Observers;
use crate::python::{PythonSource, PythonWorkers};
use crate::session::{ClassifierHandle, Declared, ModelPlan, PlanLoader};
use crate::source::{Prompts, Scope};

const REGEX: &str = "regex:";

pub enum RewardKind {
    Function(Arc<dyn RewardFunction>),
    /// It becomes a function once its weights are loaded.
    Model(RewardClassifier),
    Judge(Judge),
}

/// No model's weights have been read.
pub struct RewardSet {
    pub terms: Vec<WeightedReward<RewardKind>>,
}

/// A number that the sum never exceeds, if the rewards' names show one. An environment may add a reward of any size.
pub fn upper_bound(settings: &RewardSettings, turns: &ToolSettings) -> Result<Option<f64>> {
    let is_within_one = |name: &String| {
        name.starts_with(REGEX) || AnswerCheck::named(name).is_some() || TagRule::named(name).is_some()
    };
    let best = settings.weights()?.iter().map(|weight| weight.max(0.0)).sum();
    Ok((turns.environment.is_none() && settings.reward.iter().all(is_within_one)).then_some(best))
}

/// A number that the sum is never below, if the rewards' names show one.
pub fn lower_bound(settings: &RewardSettings, turns: &ToolSettings) -> Result<Option<f64>> {
    let worst = settings.weights()?.iter().map(|weight| weight.min(0.0)).sum();
    Ok(upper_bound(settings, turns)?.and(Some(worst)))
}

/// Where a reward may come from, besides a file or a server.
pub struct RewardSources<'a> {
    pub supplied: &'a SuppliedRewards,
    /// A reward in the environment's file shares its worker, and so can read its objects.
    pub workers: &'a mut PythonWorkers,
    pub environment: Option<&'a ChatEnvironment>,
}

impl RewardSet {
    /// An environment's own reward is added, with a weight of 1, unless the settings name it.
    pub fn open(
        settings: &RewardSettings,
        sources: RewardSources,
        scope: &Scope,
        observers: &Observers,
    ) -> Result<Self> {
        let RewardSources { supplied, workers, environment } = sources;
        let own_label = environment.and_then(ChatEnvironment::reward_label);
        let mut wanted = Vec::from_iter(settings.reward.iter().map(String::as_str).zip(settings.weights()?));
        if own_label.is_some() && wanted.iter().all(|&(name, _)| name != EnvironmentReward::NAME) {
            wanted.push((EnvironmentReward::NAME, 1.0));
        }
        let mut terms: Vec<WeightedReward<RewardKind>> = Vec::new();
        for (name, weight) in wanted {
            let source = match supplied.get(name) {
                Some(function) => RewardKind::Function(function.clone()),
                None if name == EnvironmentReward::NAME && !scope.base.join(name).is_dir() => {
                    let label = own_label.clone().context(
                        "the reward `environment` needs an [[environment]] that has the method `get_reward`\n\
                         hint: add that method, or give another [[reward]]",
                    )?;
                    RewardKind::Function(Arc::new(EnvironmentReward { label }))
                }
                None => open_source(name, settings, workers, scope, observers)?,
            };
            let usual = match &source {
                RewardKind::Function(function) => function.label(),
                RewardKind::Model(model) => model.label(),
                RewardKind::Judge(judge) => judge.label(),
            };
            let mut label = usual.clone();
            for copy in 2.. {
                if terms.iter().all(|term| term.label != label) {
                    break;
                }
                label = format!("{usual}_{copy}");
            }
            terms.push(WeightedReward { name: name.into(), label, weight, source });
        }
        Ok(Self { terms })
    }

    pub fn models(&self) -> impl Iterator<Item = &RewardClassifier> {
        self.terms.iter().filter_map(|term| match &term.source {
            RewardKind::Model(model) => Some(model),
            RewardKind::Function(_) | RewardKind::Judge(_) => None,
        })
    }

    pub fn judges(&self) -> impl Iterator<Item = &Judge> {
        self.terms.iter().filter_map(|term| match &term.source {
            RewardKind::Judge(judge) => Some(judge),
            RewardKind::Function(_) | RewardKind::Model(_) => None,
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
            RewardKind::Function(_) | RewardKind::Judge(_) => 0.0,
        };
        self.terms.iter().map(center).sum()
    }

    /// Refuses a row that a reward could not score, whatever the response.
    pub fn check(&self, row: &Row, exchange: &Exchange) -> Result<()> {
        for term in &self.terms {
            match &term.source {
                RewardKind::Function(function) => function.check(row)?,
                RewardKind::Judge(judge) => judge.check(row)?,
                RewardKind::Model(model) => {
                    model
                        .tokens(row, exchange)
                        .with_context(|| format!("the reward model {} can't read", term.name))?;
                }
            }
        }
        Ok(())
    }

    /// For prompts whose samples are rewarded one by one.
    pub fn check_prompts(&self, prompts: &Prompts) -> Result<()> {
        for judge in self.judges() {
            let mut all = prompts.training().iter().chain(prompts.held_out());
            all.try_for_each(|prompt| judge.check_baseline(prompts.row(prompt)))?;
        }
        self.check_prompts_of_pairs(prompts)
    }

    /// A row may lack its answer, and a reward model's own template may refuse a prompt that the policy's takes.
    pub fn check_prompts_of_pairs(&self, prompts: &Prompts) -> Result<()> {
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
                RewardKind::Judge(judge) => DeclaredSource::Judge(judge.declare(plan, longest)?),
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
    workers: &mut PythonWorkers,
    scope: &Scope,
    observers: &Observers,
) -> Result<RewardKind> {
    let timeout = Duration::from_secs(settings.reward_timeout.get().into());
    if let Some(path) = name.strip_prefix(Judge::PREFIX) {
        let path = with_home(path).map_err(|cause| anyhow!("[[reward]]: {cause}"))?;
        let judge = Judge::open(path.as_ref(), timeout, scope, observers);
        return judge.map(RewardKind::Judge).with_context(|| format!("the reward {name}"));
    }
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
        let worker = workers.worker_for(&source, "reward", &settings.interpreter.python, timeout)?;
        Arc::new(PythonFunction::import(&source, function, worker)?)
    } else if name.ends_with(".py") {
        bail!("the reward `{name}` names no function\nhint: write it as {name}:FUNCTION")
    } else if name.ends_with(".yaml") || name.ends_with(".yml") {
        bail!("the reward `{name}` is a YAML file\nhint: for a judge, write it as judge:{name}")
    } else {
        let kinds = "`math`, `exact`, `length`, `regex:PATTERN`, `file.py:function`, `judge:FILE`, a URL";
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
    Judge(DeclaredJudge),
}

impl DeclaredRewards {
    pub fn load(&self, loader: &PlanLoader) -> Result<WeightedSum> {
        self.load_keeping(loader, None)
    }

    /// Judges keep their replies in `store`.
    pub(crate) fn load_keeping(
        &self,
        loader: &PlanLoader,
        store: Option<&ReplyStore>,
    ) -> Result<WeightedSum> {
        let mut terms = Vec::new();
        for term in &self.terms {
            terms.push(term.with_source(match &term.source {
                DeclaredSource::Function(function) => function.clone(),
                DeclaredSource::Judge(judge) => Arc::new(judge.load(loader, store)?),
                DeclaredSource::Model(model, declared) => {
                    Arc::new(LoadedRewardModel { model: model.clone(), classifier: loader.load(declared)? })
                }
            }));
        }
        Ok(WeightedSum { terms, center: self.center })
    }
}
