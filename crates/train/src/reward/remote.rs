//! A reward server that speaks OpenRLHF's protocol.

use std::time::Duration;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::{Value, json};

use super::answer::ExpectedAnswer;
use super::completion::Completion;
use super::context::RewardContext;
use super::function::RewardFunction;
use super::http::{Endpoint, start_of};
use crate::events::Observers;

pub struct Server(Endpoint);

#[derive(Deserialize)]
struct Reply {
    rewards: Vec<f64>,
}

impl Server {
    pub fn new(url: &str, timeout: Duration, observers: Observers) -> Result<Self> {
        Endpoint::new(url, None, timeout, observers).map(Self).with_context(|| format!("the reward `{url}`"))
    }
}

impl RewardFunction for Server {
    fn score(&self, completions: &[Completion], _: &mut RewardContext) -> Result<Vec<Option<f64>>> {
        let prompt = |one: &Completion| {
            one.policy_view
                .as_ref()
                .map_or_else(|| one.exchange.prompt().to_string(), |view| view.prompt.clone())
        };
        let query = |one: &Completion| {
            let view = one.policy_view.as_ref();
            prompt(one) + &view.map_or_else(|| one.text.clone(), |view| view.all_text.clone() + &view.end)
        };
        let label = |one: &Completion| {
            let answer = || ExpectedAnswer::of(&one.row).map(|answer| answer.text).unwrap_or_default().into();
            one.row.column("label").cloned().unwrap_or_else(answer)
        };
        let request = json!({
            "query": Value::from_iter(completions.iter().map(query)),
            "prompts": Value::from_iter(completions.iter().map(prompt)),
            "labels": Value::from_iter(completions.iter().map(label)),
        });
        let text = self.0.post(&request)?;
        let reply: Reply = serde_json::from_str(&text).ok().with_context(|| {
            format!(
                "it answered {}\nhint: answer {{\"rewards\": […]}}, with a finite number for each query",
                start_of(&text)
            )
        })?;
        Ok(reply.rewards.into_iter().map(Some).collect())
    }

    fn label(&self) -> String {
        "http".into()
    }
}
