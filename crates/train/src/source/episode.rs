//! What an episode with tools or an environment leaves behind, besides its tokens.

use anyhow::Result;
use pistar_data::{Exchange, Message, Row};
use pistar_methods::Trajectory;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A trajectory holds it as JSON, so the checkpoints of rejection sampling do too.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct EpisodeRecord {
    /// Its place in its batch, by which the interpreter knows its environment.
    pub number: usize,
    /// With whatever `reset` added.
    pub prompt: Vec<Message>,
    /// The schemas that the policy was shown.
    pub tools: Vec<Value>,
    /// All that followed the prompt.
    pub messages: Vec<Message>,
    pub calls: usize,
    /// The calls that were malformed, raised an exception or took too long.
    pub failures: usize,
    /// Whether a limit on turns or tokens kept the policy from a reply.
    pub has_met_limit: bool,
    /// The environment's, as text, since JSON has no NaN.
    pub reward: Option<String>,
}

impl EpisodeRecord {
    pub fn of(trajectory: &Trajectory) -> Result<Option<Self>> {
        Ok(trajectory.record.as_deref().map(serde_json::from_str).transpose()?)
    }

    /// The data's row as the policy met it.
    pub fn row(&self, given: &Row) -> Row {
        given.asking(self.prompt.clone(), self.tools.clone())
    }

    pub fn exchange(&self) -> Exchange {
        Exchange::Chat {
            messages: [&self.prompt[..], &self.messages].concat(),
            prompt_turns: self.prompt.len(),
        }
    }

    /// The text of the policy's last turn, without any calls.
    pub fn last_answer(&self) -> &str {
        self.messages.iter().rfind(|message| message.is_assistant()).map_or("", |message| &message.content)
    }

    /// A step's metric is the mean of these values. The first two have TRL's names and meanings.
    pub fn metrics(&self) -> impl Iterator<Item = (&'static str, f64)> {
        let failed = (0..self.calls).map(|call| ("tools/failure_frequency", f64::from(call < self.failures)));
        let turns = self.messages.iter().filter(|message| message.is_assistant()).count();
        let calls = (!self.tools.is_empty()).then_some(("tools/call_frequency", self.calls as f64));
        calls.into_iter().chain(failed).chain([
            ("completions/mean_turns", turns as f64),
            ("completions/limit_ratio", f64::from(self.has_met_limit)),
        ])
    }
}
