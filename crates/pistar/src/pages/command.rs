//! `pistar report`

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::Args;
use pistar_train::disk;
use pistar_train::folder::Record;
use pistar_train::folder::layout::{RECORD, REPORT};

use super::report::{Section, describe, write};
use crate::terminal::note;

#[derive(Args)]
pub struct WriteReport {
    /// The folders of runs or of recipes; several are compared
    #[arg(required = true, value_name = "DIR")]
    folders: Vec<PathBuf>,
    /// The file to write [default: report.html, in the folder if there is only one]
    #[arg(long, value_name = "FILE.html")]
    output: Option<PathBuf>,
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
