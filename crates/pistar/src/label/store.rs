//! The choices made so far, on the disk. The labels' file holds nothing that a trainer can't read, so skipped pairs
//! are listed in a hidden file beside it.
//!
//! A person has at most one choice for a pair, so a choice that is sent twice counts once.

use std::path::Path;

use anyhow::Result;
use pistar_train::disk::{self, Lock};
use serde_json::{Value, json};

use super::ledger::{CutLine, Ledger};
use crate::preference::{self, FORMAT_VERSION, MODEL_LABELLED};
use crate::terminal::note;

pub struct Store {
    pub labels: Ledger,
    pub skips: Ledger,
    _lock: Lock,
}

pub enum Decision {
    Label(Value),
    Skip,
    /// The pair is to come again.
    Withdraw,
}

/// Whether `labeller` may change the row. The first release's rows name nobody, and so are anybody's.
pub fn is_by(row: &Value, labeller: &str) -> bool {
    row["labeller"].as_str().map_or(row["provenance"] != MODEL_LABELLED, |name| name == labeller)
}

impl Store {
    pub fn open(path: &Path) -> Result<Self> {
        let beside = |ending| {
            path.with_file_name(format!(".{}.{ending}", path.file_name().unwrap_or_default().display()))
        };
        let skips_path = beside("skipped");
        let cut_line = if skips_path.exists() { CutLine::MayBeOurs } else { CutLine::Refused };
        Ledger::check(path, cut_line)?;
        disk::check_writable(path)?;
        let mut lock = disk::lock(&beside("lock"), path)?;
        if let Some(warning) = lock.warning.take() {
            note("warning", warning);
        }
        // Skips go with the labels, so deleting those starts afresh.
        if !path.exists() {
            disk::remove(&skips_path)?;
        }
        Ok(Self {
            skips: Ledger::open(&skips_path, cut_line)?,
            labels: Ledger::open(path, cut_line)?,
            _lock: lock,
        })
    }

    /// Says whether someone else had changed a file.
    pub fn catch_up(&mut self) -> Result<bool> {
        Ok(self.labels.catch_up()? | self.skips.catch_up()?)
    }

    /// Replaces the person's earlier choice, if any. A label outweighs a skip, so a kill between the two files' changes
    /// leaves the old choice or the new one.
    pub fn decide(&mut self, pair: &str, labeller: &str, decision: Decision) -> Result<()> {
        let is_own = |row: &Value| is_by(row, labeller);
        match decision {
            Decision::Label(row) => {
                self.labels.replace(pair, is_own, Some(row))?;
                self.skips.replace(pair, is_own, None)
            }
            Decision::Skip => {
                let row = json!({"pair_id": pair, "labeller": labeller, "labelled_at": preference::now(), "format_version": FORMAT_VERSION});
                self.skips.replace(pair, is_own, Some(row))?;
                self.labels.replace(pair, is_own, None)
            }
            Decision::Withdraw => {
                self.skips.replace(pair, is_own, None)?;
                self.labels.replace(pair, is_own, None)
            }
        }
    }
}
