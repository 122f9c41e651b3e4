//! From a data set's name to its rows.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::Args;
use pistar_data::{Encoder, Prepared, Reader, Renames, Report, Row, Tokenizer, data_files};
use rayon::prelude::*;
use serde::Serialize;

use super::hub::{self, Kind, Repository};

/// How rows are found and read.
#[derive(Args, Clone, Serialize)]
#[command(next_help_heading = "Data")]
pub struct Reading {
    /// Read a column under one of pistar's names, as in prompt=question [default: none]
    #[arg(long, num_args = 1.., value_delimiter = ',', value_name = "NAME=YOURS", value_parser = rename)]
    column: Vec<String>,
    /// Count a malformed row and go on
    #[arg(long)]
    pub skip_bad_rows: bool,
    /// Of a hub data set [default: its own]
    #[arg(long, value_name = "NAME")]
    dataset_config: Option<String>,
    /// The split that --data takes from a hub data set or a folder
    #[arg(long, alias = "split", default_value = "train", value_name = "NAME")]
    dataset_train_split: String,
    /// The split that --eval-data takes
    #[arg(long, default_value = "test", value_name = "NAME")]
    dataset_test_split: String,
}

fn rename(text: &str) -> Result<String, &'static str> {
    let is_sound = text
        .split_once('=')
        .is_some_and(|(ours, theirs)| !ours.trim().is_empty() && !theirs.trim().is_empty());
    if is_sound { Ok(text.into()) } else { Err("write pistar's name, `=` and yours, as in prompt=question") }
}

/// What rows are for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Use {
    Training,
    HeldOut,
    /// Another data set altogether, which the flags don't describe.
    Pretraining,
}

/// Files that have been found.
pub struct Dataset {
    /// As the run speaks of it.
    pub name: String,
    pub files: Vec<PathBuf>,
    pub reader: Reader,
}

/// A data set in memory.
pub struct Rows {
    pub name: String,
    pub rows: Vec<Row>,
    /// Of those that were skipped.
    unread: Report,
    skips_bad_rows: bool,
}

impl Reading {
    /// `name` is a file, a folder or a pattern relative to `base`, or a hub data set.
    pub fn find(&self, base: &Path, name: &Path, purpose: Use) -> Result<Dataset> {
        let (split, config, columns) = match purpose {
            Use::Training => {
                (self.dataset_train_split.as_str(), self.dataset_config.as_deref(), &self.column[..])
            }
            Use::HeldOut => {
                (self.dataset_test_split.as_str(), self.dataset_config.as_deref(), &self.column[..])
            }
            Use::Pretraining => ("train", None, &[][..]),
        };
        let path = base.join(name);
        let on_hub = name.to_str().and_then(|name| Repository::named(Kind::Dataset, name));
        let on_hub = on_hub.filter(|repository| {
            !(path.exists() || pistar_data::is_data_file(name) || repository.owner_is_a_folder_in(base))
        });
        let (shown, files) = match on_hub {
            Some(repository) => {
                (format!("{} ({split})", name.display()), hub::dataset::files(&repository, config, split)?)
            }
            None => match data_files(base, name, split)? {
                files if files.len() == 1 => (files[0].display().to_string(), files),
                files => (format!("{} ({} files)", path.display(), files.len()), files),
            },
        };
        let pairs = columns.iter().filter_map(|pair| pair.split_once('='));
        let renames =
            Renames(pairs.map(|(ours, theirs)| (ours.trim().into(), theirs.trim().into())).collect());
        Ok(Dataset { name: shown, files, reader: Reader { renames, skips_bad_rows: self.skip_bad_rows } })
    }
}

impl Dataset {
    pub fn refuse_as_output(&self, output: &Path) -> Result<()> {
        let real = output.canonicalize().ok();
        ensure!(
            real.is_none() || self.files.iter().all(|file| file.canonicalize().ok() != real),
            "the output {} is the input\nhint: write to another file",
            output.display()
        );
        Ok(())
    }

    pub fn read(&self) -> Result<Rows> {
        let (rows, skipped) = self.reader.read(&self.files)?;
        Ok(Rows {
            name: self.name.clone(),
            rows,
            unread: Report::of_unread(skipped),
            skips_bad_rows: self.reader.skips_bad_rows,
        })
    }
}

impl Rows {
    pub fn of_one(row: Row) -> Self {
        Self {
            name: row.source().to_string(),
            rows: vec![row],
            unread: Report::default(),
            skips_bad_rows: false,
        }
    }

    pub fn adapt_to(&mut self, tokenizer: &Tokenizer) {
        self.rows.iter_mut().for_each(|row| row.adapt_to(tokenizer));
    }

    /// The report covers the rows that couldn't be read too.
    pub fn encode<T>(
        &mut self,
        tokenizer: &Tokenizer,
        max_length: usize,
        encode: impl Fn(Encoder, &[Row]) -> pistar_data::Result<Prepared<T>>,
    ) -> Result<Prepared<T>> {
        self.adapt_to(tokenizer);
        let prepared =
            encode(Encoder::new(tokenizer, max_length).skipping_bad_rows(self.skips_bad_rows), &self.rows)?;
        let mut report = self.unread.clone();
        report.add(prepared.report);
        Ok(Prepared { report, ..prepared })
    }

    /// Keeps what `check` passes, and skips or refuses the rest. Returns what was skipped, here or before.
    pub fn retain_sound<T: Send>(
        &mut self,
        check: impl Fn(&Row) -> Result<T> + Sync,
    ) -> Result<(Vec<T>, Report)> {
        let (mut results, mut report) = (Vec::new(), self.unread.clone());
        let outcomes: Vec<Result<T>> = self.rows.par_iter().map(&check).collect();
        for (row, outcome) in std::mem::take(&mut self.rows).into_iter().zip(outcomes) {
            report.rows += 1;
            match outcome {
                Ok(result) => {
                    results.push(result);
                    self.rows.push(row);
                }
                Err(error) if self.skips_bad_rows => report.malformed.add(format_args!("{error:#}")),
                Err(error) => return Err(error),
            }
        }
        Ok((results, Report { kept: self.rows.len(), ..report }))
    }
}
