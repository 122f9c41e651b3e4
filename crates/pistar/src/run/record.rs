//! run.json: what a run was asked to do, and how far it got.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{ErrorKind, Write};
use std::path::Path;

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::folder::cannot_write;

pub const RECORD: &str = "run.json";
const FORMAT_VERSION: u64 = 1;
/// Settings that don't change the model, beyond rounding.
const INCIDENTAL: [&str; 7] =
    ["output", "device", "profile", "threads", "instructions", "token_budget", "gradient_checkpointing"];

#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    format_version: u64,
    pistar_version: String,
    pub method: String,
    pub status: Status,
    pub settings: Map<String, Value>,
    /// By the setting that names the input.
    pub fingerprints: BTreeMap<String, String>,
    pub results: Map<String, Value>,
    /// What pistar wrote in the folder. Nothing else there is ever removed.
    pub files: BTreeSet<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// Or killed.
    Running,
    Failed,
    Finished,
}

impl Record {
    pub fn new(
        method: &str,
        settings: impl Serialize,
        fingerprints: BTreeMap<String, String>,
    ) -> Result<Self> {
        Ok(Self {
            format_version: FORMAT_VERSION,
            pistar_version: env!("CARGO_PKG_VERSION").into(),
            method: method.into(),
            status: Status::Running,
            settings: serde_json::from_value(serde_json::to_value(settings)?)?,
            fingerprints,
            results: Map::new(),
            files: BTreeSet::new(),
        })
    }

    /// The run in `folder`, or none if that is empty or absent. Refuses a folder that holds something else.
    pub fn find(folder: &Path) -> Result<Option<Self>> {
        let (shown, remedy) = (folder.display(), "choose a new or empty folder for the output");
        match fs::read_dir(folder).map(|mut entries| entries.next()) {
            Ok(Some(_)) => {}
            Ok(None) => return Ok(None),
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
            Err(cause) => bail!("{shown} can't be the output: {cause}\nhint: {remedy}"),
        }
        let json = fs::read(folder.join(RECORD)).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let json: Value = json.unwrap_or_default();
        ensure!(
            json["format_version"].as_u64().is_none_or(|version| version <= FORMAT_VERSION),
            "{shown} holds a run of a later pistar\nhint: upgrade pistar, or {remedy}"
        );
        let Ok(record) = serde_json::from_value(json) else {
            bail!("{shown} is not empty and is not a pistar run, so it is left as it is\nhint: {remedy}");
        };
        Ok(Some(record))
    }

    /// Whole or not at all.
    pub(super) fn write(&self, folder: &Path) -> Result<()> {
        let (path, text) = (folder.join(RECORD), serde_json::to_string_pretty(self)? + "\n");
        let write = || {
            let mut file = tempfile::Builder::new().make_in(folder, |path| fs::File::create_new(path))?;
            file.write_all(text.as_bytes())?;
            file.as_file().sync_all()?;
            Ok(file.persist(&path).map(drop)?)
        };
        write().map_err(cannot_write(&path))
    }

    pub fn is_finished(&self) -> bool {
        self.status == Status::Finished
    }

    pub fn has_its_model(&self, folder: &Path) -> bool {
        self.files.iter().filter(|file| !file.ends_with(".jsonl")).all(|file| folder.join(file).exists())
    }

    /// The ways in which this run would give another model than `earlier` did, in words.
    pub fn differences_from(&self, earlier: &Self) -> Vec<String> {
        if self.method != earlier.method {
            return vec![format!("the method was {} and is now {}", earlier.method, self.method)];
        }
        let differs = |(name, now): (&String, &Value)| {
            // A setting that an earlier pistar lacked can't be compared.
            let before = earlier.settings.get(name)?;
            match (earlier.fingerprints.get(name), self.fingerprints.get(name)) {
                (Some(old), Some(new)) if old == new => None,
                _ if INCIDENTAL.contains(&name.as_str()) => None,
                _ if before != now => Some(format!("{name} was {before} and is now {now}")),
                (Some(_), Some(_)) => Some(format!("the contents of {name}, {now}, have changed")),
                _ => None,
            }
        };
        self.settings.iter().filter_map(differs).collect()
    }
}
