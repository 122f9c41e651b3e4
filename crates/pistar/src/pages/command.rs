//! `pistar report`

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::Args;
use pistar_train::disk;
use pistar_train::folder::layout::{RECORD, REPORT};

use super::report::{Contents, Liveness, write};
use crate::manifest::MANIFEST;
use crate::terminal::note;

/// Where a comparison goes if report.html is a run's own.
const COMPARISON: &str = "comparison.html";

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
        let mut contents = Contents::default();
        for folder in &self.folders {
            ensure!(
                contents.add_run(folder, Liveness::ByLock)?
                    || contents.add_recipe(folder, Liveness::ByLock)?,
                "{} holds no run\nhint: give the --output of a training command or of `pistar run`",
                folder.display()
            );
        }
        let output = self.output();
        let shown = output.display();
        ensure!(
            !output.exists()
                || output.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("html")),
            "{shown} exists and is no web page, so it is left as it is\nhint: name a file that ends in .html"
        );
        ensure!(
            !self.is_anothers_report(&output),
            "{shown} is a run's own report, so it is left as it is\nhint: name another file, such as {COMPARISON}"
        );
        disk::check_writable(&output)?;
        let title =
            Vec::from_iter(self.folders.iter().map(|folder| folder.display().to_string())).join(" and ");
        write(&output, &title, &contents, None)?;
        note("saved", shown);
        Ok(())
    }

    fn output(&self) -> PathBuf {
        match (&self.output, &self.folders[..]) {
            (Some(given), _) => given.clone(),
            (None, [only]) => only.join(REPORT),
            (None, _) if self.is_anothers_report(Path::new(REPORT)) => COMPARISON.into(),
            (None, _) => REPORT.into(),
        }
    }

    /// Whether the page belongs to a run or a recipe that is not all that this one is about.
    fn is_anothers_report(&self, page: &Path) -> bool {
        let Ok(folder) = Path::new(".").join(page.parent().unwrap_or(page)).canonicalize() else {
            return false;
        };
        let has_its_own = [RECORD, MANIFEST].iter().any(|file| folder.join(file).exists());
        let is_about_it =
            matches!(&self.folders[..], [only] if only.canonicalize().is_ok_and(|only| only == folder));
        page.ends_with(REPORT) && has_its_own && !is_about_it
    }
}
