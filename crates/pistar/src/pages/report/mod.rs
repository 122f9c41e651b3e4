//! report.html. A page has a section for each stage, in which runs share their charts.

mod curves;
mod run;
mod samples;
mod sections;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use pistar_train::disk;
use pistar_train::folder::Record;
use pistar_train::folder::layout::{RECORD, REPORT};
use serde_json::{Value, json};

pub use self::sections::{Contents, Liveness};
use super::html::report_page;

/// Of the run in `folder`, and of any that is replacing it. `next_in` is for a run that is going on in this process.
pub fn write_for_run(folder: &Path, next_in: Option<Duration>) -> Result<()> {
    let mut contents = Contents::default();
    contents.add_run(folder, if next_in.is_some() { Liveness::Alive } else { Liveness::Dead })?;
    if contents.is_empty() {
        Ok(())
    } else {
        write(&folder.join(REPORT), &folder.display().to_string(), &contents, next_in)
    }
}

/// Of a run that is to be moved from `home` to `folder`.
pub fn write_finished(home: &Path, folder: &Path, record: &Record) -> Result<()> {
    let name = folder.display().to_string();
    write(&home.join(REPORT), &name, &Contents::of_finished(&name, home, record), None)
}

/// Of a recipe that is run by this process.
pub fn write_for_recipe(folder: &Path, next_in: Duration) -> Result<()> {
    let mut contents = Contents::default();
    contents.add_recipe(folder, Liveness::Alive)?;
    write(&folder.join(REPORT), &folder.display().to_string(), &contents, Some(next_in))
}

/// Keeps an evaluation of a run's checkpoints, and gives the page that now shows it.
pub fn add_evaluation(folder: &Path, evaluation: &Value) -> Result<PathBuf> {
    Record::read(folder)?.with_context(|| format!("{} has no {RECORD}", folder.display()))?;
    run::store_evaluation(folder, evaluation)?;
    let mut contents = Contents::default();
    contents.add_run(folder, Liveness::ByLock)?;
    let page = folder.join(REPORT);
    write(&page, &folder.display().to_string(), &contents, None).map(|()| page)
}

pub(super) fn write(path: &Path, title: &str, contents: &Contents, next_in: Option<Duration>) -> Result<()> {
    let mut page = json!(contents);
    page["title"] = json!(title);
    if contents.is_running() {
        page["written_at"] = json!(jiff::Timestamp::now().as_millisecond());
        page["seconds_to_next"] = json!(next_in.map(|interval| interval.as_secs()));
    }
    disk::replace(path, report_page(&page))
}
