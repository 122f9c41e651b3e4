//! A reward server that speaks OpenRLHF's protocol.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use serde::Deserialize;
use serde_json::{Value, json};
use ureq::Agent;
use ureq::http::Uri;

use super::answer::ExpectedAnswer;
use super::completion::Completion;
use super::context::RewardContext;
use super::function::RewardFunction;
use crate::events::Observers;

/// The pauses before each further try.
const PAUSES: [Duration; 3] = [Duration::from_millis(500), Duration::from_secs(1), Duration::from_secs(2)];
const SHOWN_CHARACTERS: usize = 300;

pub struct Server {
    url: Uri,
    agent: Agent,
    timeout: Duration,
    /// Told of each further try.
    observers: Observers,
}

#[derive(Deserialize)]
struct Reply {
    rewards: Vec<f64>,
}

/// A failure, and whether it might not happen again.
struct Failure {
    cause: String,
    is_transient: bool,
}

impl Server {
    pub fn new(url: &str, timeout: Duration, observers: Observers) -> Result<Self> {
        let url = url
            .parse()
            .map_err(|cause| anyhow!("`{url}` is not a URL: {cause}\nhint: correct [[reward]]"))?;
        Ok(Self { url, agent: pistar_hub::http_agent(), timeout, observers })
    }

    fn post_with_retries(&self, request: &str) -> Result<String> {
        let mut pauses = PAUSES.into_iter();
        loop {
            match (self.post(request), pauses.next()) {
                (Ok(text), _) => return Ok(text),
                (Err(Failure { cause, is_transient: true }), Some(pause)) => {
                    self.observers.warn(format_args!("{}: {cause}; trying again", self.url));
                    std::thread::sleep(pause);
                }
                (Err(Failure { cause, .. }), _) => {
                    bail!("{cause}\nhint: check the server and its address, or raise [[reward_timeout]]")
                }
            }
        }
    }

    fn post(&self, request: &str) -> Result<String, Failure> {
        let broken = |cause: ureq::Error| Failure { cause: cause.to_string(), is_transient: true };
        let post = self
            .agent
            .post(&self.url)
            .config()
            .timeout_global(Some(self.timeout))
            .http_status_as_error(false);
        let mut response = post.build().content_type("application/json").send(request).map_err(broken)?;
        let status = response.status();
        let text = response.body_mut().read_to_string().map_err(broken)?;
        if status.is_success() {
            return Ok(text);
        }
        let is_transient = status.is_server_error() || [408, 429].contains(&status.as_u16());
        Err(Failure { cause: format!("it answered {status}: {}", start_of(&text)), is_transient })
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
            let end = one.policy_view.as_ref().map_or("", |view| &view.end);
            prompt(one) + &one.text + end
        };
        let label = |one: &Completion| {
            let answer = || ExpectedAnswer::of(one.row).map(|answer| answer.text).unwrap_or_default().into();
            one.row.column("label").cloned().unwrap_or_else(answer)
        };
        let request = json!({
            "query": Value::from_iter(completions.iter().map(query)),
            "prompts": Value::from_iter(completions.iter().map(prompt)),
            "labels": Value::from_iter(completions.iter().map(label)),
        });
        let text = self.post_with_retries(&request.to_string())?;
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

fn start_of(text: &str) -> String {
    text.trim().chars().take(SHOWN_CHARACTERS).collect()
}
