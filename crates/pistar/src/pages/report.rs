//! report.html, and `pistar report`. A page has a section for each stage, in which runs share their charts.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use pistar_methods::Moments;
use serde_json::{Value, json};

use super::report_page;
use crate::disk;
use crate::run::{CHECKPOINTS, Comparison, Log, Logged, Logs, RECORD, REPORT, Record, Watch, spread};
use crate::terminal::note;

/// What `pistar eval --checkpoints` found. It lies among them, and goes when they go.
const EVALUATION: &str = "eval.json";
const EVALUATION_FORMAT: u64 = 1;
const POINTS_IN_A_CURVE: usize = 400;
const SAMPLES_ON_A_SIDE: usize = 6;

#[derive(Args)]
pub struct WriteReport {
    /// The folders of runs or of recipes; several are compared
    #[arg(required = true, value_name = "DIR")]
    folders: Vec<PathBuf>,
    /// The file to write [default: report.html, in the folder if there is only one]
    #[arg(long, value_name = "FILE.html")]
    output: Option<PathBuf>,
}

struct Section {
    /// A recipe's stage.
    title: Option<String>,
    runs: Vec<Value>,
}

impl WriteReport {
    pub fn run(self) -> Result<()> {
        let mut sections: Vec<Section> = Vec::new();
        for folder in &self.folders {
            for (title, path, record) in runs_or_stages(folder)? {
                let run = describe(&folder.display().to_string(), &path, &record);
                match sections.iter_mut().find(|section| section.title == title) {
                    Some(section) => section.runs.push(run),
                    None => sections.push(Section { title, runs: vec![run] }),
                }
            }
        }
        let beside = if let [only] = &self.folders[..] { only.join(REPORT) } else { REPORT.into() };
        let output = self.output.unwrap_or(beside);
        ensure!(
            !output.exists()
                || output.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("html")),
            "{} exists and is no web page, so it is left as it is\nhint: name a file that ends in .html",
            output.display()
        );
        disk::check_writable(&output)?;
        write(
            &output,
            &Vec::from_iter(self.folders.iter().map(|folder| folder.display().to_string())).join(" and "),
            sections,
        )?;
        note("saved", output.display());
        Ok(())
    }
}

/// The folder's own run, or else its stages in the order in which they ran.
fn runs_or_stages(folder: &Path) -> Result<Vec<(Option<String>, PathBuf, Record)>> {
    if let Some(record) = Record::read(folder)? {
        return Ok(vec![(None, folder.into(), record)]);
    }
    let mut stages = Vec::new();
    for name in if folder.is_dir() { disk::names_in(folder)? } else { Default::default() } {
        let path = folder.join(&name);
        stages.extend(Record::read(&path)?.map(|record| (Some(name), path, record)));
    }
    ensure!(
        !stages.is_empty(),
        "{} holds no run\nhint: give the --output of a training command or of `pistar run`",
        folder.display()
    );
    stages.sort_by_cached_key(|(_, path, _)| {
        fs::metadata(path.join(RECORD)).and_then(|file| file.modified()).ok()
    });
    Ok(stages)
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
        let (path, title) = (folder.join(stage), Some(stage.clone()));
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

fn write(path: &Path, title: &str, sections: Vec<Section>) -> Result<()> {
    let sections = Vec::from_iter(
        sections.into_iter().map(|Section { title, runs }| json!({"title": title, "runs": runs})),
    );
    disk::replace(path, report_page(&json!({"title": title, "sections": sections})))
}

fn describe(name: &str, home: &Path, record: &Record) -> Value {
    let (logs, mut watch) = (Logs(home.into()), Watch::new(record));
    let (mut step, mut warnings, mut curves) = (0, Vec::new(), BTreeMap::<String, Vec<[f64; 2]>>::new());
    for line in logs.read::<Value>(Log::Metrics) {
        let Some((number, metrics)) = line["step"].as_u64().zip(line.as_object()) else { continue };
        step = number;
        warnings.extend(watch.see(&line).iter().map(|warning| json!({"step": step, "text": warning.text()})));
        for (metric, value) in metrics {
            curves
                .entry(metric.clone())
                .or_default()
                .extend(value.as_f64().map(|value| [step as f64, value]));
        }
    }
    let few = |samples: &[Logged]| {
        let shown = |one: &Logged| json!({"prompt": one.question(), "completion": one.completion, "reward": one.reward, "kl": one.kl});
        Value::from_iter(spread(samples, SAMPLES_ON_A_SIDE).map(shown))
    };
    let samples = Comparison::read(&logs, step)
        .map(|both| json!({"title": both.title, "before": few(&both.before), "after": few(&both.after)}));
    let evaluation = fs::read(home.join(CHECKPOINTS).join(EVALUATION))
        .ok()
        .and_then(|bytes| serde_json::from_slice::<Value>(&bytes).ok());
    json!({
        "name": name,
        "record": record,
        "step": step,
        "curves": BTreeMap::from_iter(curves.iter().map(|(metric, points)| (metric, thinned(points)))),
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
