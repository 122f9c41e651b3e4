//! report.html. A page has a section for each stage, in which runs share their charts.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use pistar_methods::Moments;
use pistar_train::disk;
use pistar_train::folder::layout::{CHECKPOINTS, RECORD, REPORT};
use pistar_train::folder::{
    Comparison, HealthCheck, Log, LoggedSample, Logs, Record, Verdict, evenly_spaced,
};
use serde_json::{Value, json};

use super::html::report_page;
use crate::terminal::with_flags;

/// What `pistar eval --checkpoints` found. It lies among them, and goes when they go.
const EVALUATION: &str = "eval.json";
const EVALUATION_FORMAT: u64 = 1;
const POINTS_IN_A_CURVE: usize = 400;
const SAMPLES_ON_A_SIDE: usize = 6;

pub(super) struct Section {
    /// A recipe's stage.
    pub title: Option<String>,
    pub runs: Vec<Value>,
}

/// For a run whose logs are in `home`.
pub fn write_own(home: &Path, name: &Path, record: &Record) -> Result<()> {
    let name = name.display().to_string();
    write(&home.join(REPORT), &name, vec![Section { title: None, runs: vec![describe(&name, home, record)] }])
}

/// For those of a recipe's stages that have begun, if any have.
pub fn write_for_recipe(folder: &Path, stages: &[String]) -> Result<()> {
    let mut sections = Vec::new();
    for stage in stages {
        let path = folder.join(stage);
        let title = Some(stage.clone());
        sections.extend(
            Record::read(&path)?.map(|record| Section { title, runs: vec![describe(stage, &path, &record)] }),
        );
    }
    if sections.is_empty() {
        Ok(())
    } else {
        write(&folder.join(REPORT), &folder.display().to_string(), sections)
    }
}

/// Keeps an evaluation of a run's checkpoints, and gives the page that now shows it.
pub fn add_evaluation(run: &Path, evaluation: &Value) -> Result<PathBuf> {
    let record = Record::read(run)?.with_context(|| format!("{} has no {RECORD}", run.display()))?;
    disk::replace(
        &run.join(CHECKPOINTS).join(EVALUATION),
        json!({"format_version": EVALUATION_FORMAT, "results": evaluation}).to_string(),
    )?;
    write_own(run, run, &record).map(|()| run.join(REPORT))
}

pub(super) fn write(path: &Path, title: &str, sections: Vec<Section>) -> Result<()> {
    let sections = Vec::from_iter(
        sections.into_iter().map(|Section { title, runs }| json!({"title": title, "runs": runs})),
    );
    disk::replace(path, report_page(&json!({"title": title, "sections": sections})))
}

pub(super) fn describe(name: &str, home: &Path, record: &Record) -> Value {
    let logs = Logs(home.into());
    let mut health = HealthCheck::new(record);
    let mut step = 0;
    let mut warnings = Vec::new();
    let mut curves = BTreeMap::<String, Vec<[f64; 2]>>::new();
    for line in logs.read::<Value>(Log::Metrics) {
        let Some((number, metrics)) = line["step"].as_u64().zip(line.as_object()) else { continue };
        step = number;
        warnings.extend(
            health.see(&line).iter().map(|warning| json!({"step": step, "text": with_flags(warning.text())})),
        );
        for (metric, value) in metrics {
            curves
                .entry(metric.clone())
                .or_default()
                .extend(value.as_f64().map(|value| [step as f64, value]));
        }
    }
    let few = |samples: &[LoggedSample]| {
        let shown = |one: &LoggedSample| json!({"prompt": one.question(), "completion": one.completion, "reward": one.reward, "kl": one.kl});
        Value::from_iter(evenly_spaced(samples, SAMPLES_ON_A_SIDE).map(shown))
    };
    let samples = Comparison::read(&logs, step)
        .map(|both| json!({"title": both.title, "before": few(&both.before), "after": few(&both.after)}));
    let evaluation = fs::read(home.join(CHECKPOINTS).join(EVALUATION))
        .ok()
        .and_then(|bytes| serde_json::from_slice::<Value>(&bytes).ok());
    // Judged afresh, so that a run from before there were verdicts gets one too.
    let verdict = record.is_finished().then(|| Verdict::read(record, &logs)).flatten();
    json!({
        "name": name,
        "record": record,
        "step": step,
        "curves": BTreeMap::from_iter(curves.iter().map(|(metric, points)| (metric, thinned(points)))),
        "verdict": verdict.map(|verdict| json!({"outcome": verdict.outcome, "text": with_flags(&verdict.text)})),
        "warnings": warnings,
        "samples": samples,
        "evaluation": evaluation.as_ref().filter(|stored| stored["format_version"] == EVALUATION_FORMAT).map(|stored| &stored["results"]),
    })
}

/// Each run of points becomes its mean, at its last step.
fn thinned(points: &[[f64; 2]]) -> Vec<[f64; 2]> {
    let mean = |run: &[[f64; 2]]| {
        [run[run.len() - 1][0], run.iter().map(|[_, value]| *value).collect::<Moments>().mean()]
    };
    points.chunks(points.len().div_ceil(POINTS_IN_A_CURVE).max(1)).map(mean).collect()
}
