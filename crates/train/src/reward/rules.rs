//! The rewards `length` and `regex:PATTERN`.

use anyhow::{Context, Result};
use regex::Regex;

use super::completion::Completion;
use super::context::RewardContext;
use super::function::RewardFunction;

/// The response's number of tokens.
pub struct Length;

impl RewardFunction for Length {
    fn score(&self, completions: &[Completion], _: &mut RewardContext) -> Result<Vec<Option<f64>>> {
        let length = |completion: &Completion| {
            let view = completion.policy_view.as_ref().context("there is no policy")?;
            Ok(Some(view.response.len() as f64))
        };
        completions.iter().map(length).collect()
    }

    fn label(&self) -> String {
        "length".into()
    }

    fn needs_policy(&self) -> bool {
        true
    }
}

/// 1 if the pattern matches anywhere in the response, and otherwise 0.
pub struct Pattern(pub Regex);

impl RewardFunction for Pattern {
    fn score(&self, completions: &[Completion], _: &mut RewardContext) -> Result<Vec<Option<f64>>> {
        Ok(completions.iter().map(|completion| Some(self.0.is_match(&completion.text).into())).collect())
    }

    fn label(&self) -> String {
        "regex".into()
    }
}
