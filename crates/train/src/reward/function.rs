//! The one trait of rewards, and what a reward may read of a response.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use pistar_data::{Exchange, Row};
use pistar_methods::{Token, Trajectory};

use crate::source::Prompts;

pub trait RewardFunction: Send + Sync {
    /// One value for each completion, or `None` where the reward doesn't apply to it. The batch is never empty.
    ///
    /// An error ends the run, and stays among the causes of the run's error with its own type.
    fn score(&self, completions: &[Completion]) -> Result<Vec<Option<f64>>>;

    /// What its metrics are named after.
    fn label(&self) -> String;

    /// Refuses a row that it could not score, whatever the response.
    fn check(&self, _row: &Row) -> Result<()> {
        Ok(())
    }

    /// Whether it can only read a response as a policy's tokens.
    fn needs_policy(&self) -> bool {
        false
    }

    /// The file that it is written in, which a run fingerprints.
    fn file(&self) -> Option<&Path> {
        None
    }
}

/// Rewards that a program supplies, by the name that the setting `reward` gives them.
pub type SuppliedRewards = BTreeMap<String, Arc<dyn RewardFunction>>;

/// A response, with all that a reward may read of it.
pub struct Completion<'a> {
    pub row: &'a Row,
    /// The prompt with the response.
    pub exchange: Exchange,
    pub text: String,
    /// Absent where there is no policy.
    pub policy_view: Option<PolicyView>,
}

/// The exchange as the policy read and wrote it.
pub struct PolicyView {
    /// Through its chat template.
    pub prompt: String,
    pub response: Vec<Token>,
}

impl<'a> Completion<'a> {
    pub fn of(trajectory: &Trajectory, prompts: &'a Prompts) -> Result<Self> {
        let row = prompts.row(&trajectory.prompt);
        let text = prompts.completion(trajectory);
        let prompt = prompts.tokenizer.decode_all(&trajectory.prompt.tokens);
        let policy_view = Some(PolicyView { prompt, response: trajectory.policy_tokens() });
        Ok(Self { row, exchange: row.answered(&text)?, text, policy_view })
    }
}
