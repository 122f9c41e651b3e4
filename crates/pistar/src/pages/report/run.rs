//! One run, as the report's script gets it.

use std::fs;
use std::path::Path;
use std::time::UNIX_EPOCH;

use anyhow::Result;
use pistar_train::disk;
use pistar_train::folder::layout::{CHECKPOINTS, RECORD};
use pistar_train::folder::{
    Comparison, HealthCheck, Log, LoggedSample, Logs, Record, Verdict, evenly_spaced,
};
use serde::Serialize;
use serde_json::{Value, json};

use super::curves::Curves;
use super::samples::{self, Extremes};
use crate::terminal::with_flags;

/// What `pistar eval --checkpoints` found. It lies among them, and goes when they go.
const EVALUATION: &str = "eval.json";
const EVALUATION_FORMAT: u64 = 1;
const SAMPLES_ON_A_SIDE: usize = 6;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    /// A stage that its recipe has not reached.
    Waiting,
    Running,
    /// Its record says that it is running, and no process is running it.
    Killed,
    Stopped,
    Failed,
    Finished,
}

#[derive(Serialize)]
pub struct ShownRun {
    pub name: String,
    pub state: State,
    /// Whether the folder still has another run's model.
    pub is_replacing: bool,
    /// Of an unfinished run: when it last wrote, in milliseconds since 1970.
    pub active_at: Option<u64>,
    pub record: Record,
    pub step: u64,
    #[serde(flatten)]
    pub curves: Curves,
    pub verdict: Option<Value>,
    pub warnings: Vec<Value>,
    /// Early ones and late ones.
    pub samples: Option<Value>,
    pub extremes: Vec<Extremes>,
    pub evaluation: Option<Value>,
}

impl ShownRun {
    pub fn read(name: &str, home: &Path, record: Record, state: State) -> Self {
        let logs = Logs(home.into());
        let lines = Vec::from_iter(logs.read::<Value>(Log::Metrics).filter(|line| line["step"].is_u64()));
        let step = lines.last().and_then(|line| line["step"].as_u64()).unwrap_or(0);
        let mut health = HealthCheck::new(&record);
        let mut warnings = Vec::from_iter(record.warnings.iter().map(|text| json!({"text": text})));
        for line in &lines {
            let raised = health.see(line);
            warnings.extend(
                raised
                    .iter()
                    .map(|warning| json!({"step": line["step"], "text": with_flags(warning.text())})),
            );
        }
        let few = |all: &[LoggedSample]| json!(Vec::from_iter(evenly_spaced(all, SAMPLES_ON_A_SIDE)));
        let samples = Comparison::read(&logs, step).map(|both| {
            json!({"title": both.title, "before": few(&both.before), "after": few(&both.after), "means": both.results()})
        });
        // Judged afresh, so that a run from before there were verdicts gets one too.
        let verdict = record.is_finished().then(|| Verdict::read(&record, &logs)).flatten();
        let modified =
            |file| fs::metadata(home.join(file)).ok()?.modified().ok()?.duration_since(UNIX_EPOCH).ok();
        let active_at =
            modified(RECORD).max(modified(Log::Metrics.file())).filter(|_| state != State::Finished);
        Self {
            name: name.into(),
            state,
            is_replacing: false,
            active_at: active_at.map(|time| time.as_millis() as u64),
            record,
            step,
            curves: Curves::of(&lines),
            verdict: verdict
                .map(|verdict| json!({"outcome": verdict.outcome, "text": with_flags(&verdict.text)})),
            warnings,
            samples,
            extremes: samples::extremes(&logs, step),
            evaluation: stored_evaluation(home),
        }
    }
}

pub fn store_evaluation(folder: &Path, evaluation: &Value) -> Result<()> {
    let stored = json!({"format_version": EVALUATION_FORMAT, "results": evaluation});
    disk::replace(&folder.join(CHECKPOINTS).join(EVALUATION), stored.to_string())
}

fn stored_evaluation(home: &Path) -> Option<Value> {
    let mut stored: Value =
        serde_json::from_slice(&fs::read(home.join(CHECKPOINTS).join(EVALUATION)).ok()?).ok()?;
    (stored["format_version"] == EVALUATION_FORMAT).then(|| stored["results"].take())
}
