//! Paying responses the weighted sum of their rewards.

use anyhow::{Context, Result, anyhow, bail, ensure};
use pistar_kernels::Backend;
use pistar_methods::{Episode, Error, Payout, Reward};

use super::judge::Judge;
use super::{Attempt, Part, Rewards, Source};
use crate::input::Prompts;
use crate::machine::Engine;

impl Rewards {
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
                Source::Closure(_, closure) => each(&|one| Ok(closure(one))),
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
