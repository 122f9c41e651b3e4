//! A verdict, as plain data.

use serde::Serialize;
use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Learnt,
    StillImproving,
    BarelyMoved,
    /// The run was too short or too noisy to tell.
    Unclear,
    Worsened,
    Overfitted,
    OverOptimised,
    NoBetterThanLength,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Verdict {
    pub outcome: Outcome,
    /// The finding, and on a second line the advice, with settings named as `[[beta]]`.
    pub text: String,
}

impl Verdict {
    /// For run.json, whose readers know settings by their keys.
    pub fn results(&self) -> [(String, Value); 2] {
        let text = self.text.replace("[[", "`").replace("]]", "`").replace('\n', " ");
        [("outcome".into(), json!(self.outcome)), ("verdict".into(), json!(text))]
    }

    pub(super) fn new(outcome: Outcome, finding: String, advice: impl AsRef<str>) -> Self {
        Self { outcome, text: format!("{finding}\n{}", advice.as_ref()) }
    }
}
