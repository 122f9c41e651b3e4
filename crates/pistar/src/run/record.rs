//! run.json: what a run was asked to do, and how far it got.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::card::CARD;
use super::folder::{LOCK, traces};
use crate::disk::{self, DRAFT};
use crate::stage::Method;

pub const RECORD: &str = "run.json";
const FORMAT_VERSION: u64 = 1;
/// Settings that don't change the model, beyond rounding.
const INCIDENTAL: [&str; 14] = [
    "output",
    "device",
    "profile",
    "threads",
    "instructions",
    "token_budget",
    "gradient_checkpointing",
    "save_strategy",
    "save_steps",
    "save_minutes",
    "save_total_limit",
    "python",
    "reward_timeout",
    "report_to",
];
/// Only their product with the number of ranks matters.
const BATCH_FACTORS: [&str; 2] = ["per_device_train_batch_size", "gradient_accumulation_steps"];

#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    format_version: u64,
    pistar_version: String,
    pub method: String,
    pub status: Status,
    pub settings: Map<String, Value>,
    /// By the setting that names the input.
    pub fingerprints: BTreeMap<String, String>,
    /// What the settings make the run converge to, in words.
    pub aim: Option<String>,
    /// The starting model's name on the hub, if it has one.
    pub base_model: Option<String>,
    #[serde(default)]
    pub derived: Derived,
    pub results: Map<String, Value>,
    /// What pistar wrote in the folder. Nothing else there is ever removed.
    pub files: BTreeSet<String>,
}

/// What follows from the settings, the data and the machine.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Derived {
    pub ranks: Option<usize>,
    /// Over all ranks.
    pub batch_size: Option<usize>,
    /// Known once training starts.
    pub steps: Option<u64>,
    /// The size of the sampler's key-value cache.
    pub cache_tokens: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// Or killed.
    Running,
    /// By a signal.
    Stopped,
    Failed,
    Finished,
}

impl Record {
    pub fn new(
        method: Method,
        settings: impl Serialize,
        fingerprints: BTreeMap<String, String>,
    ) -> Result<Self> {
        Ok(Self {
            format_version: FORMAT_VERSION,
            pistar_version: env!("CARGO_PKG_VERSION").into(),
            method: method.name().into(),
            aim: None,
            base_model: None,
            status: Status::Running,
            settings: serde_json::from_value(serde_json::to_value(settings)?)?,
            fingerprints,
            derived: Derived::default(),
            results: Map::new(),
            files: BTreeSet::new(),
        })
    }

    /// The run in `folder`, or none if that is empty or absent. Refuses a folder that holds something else.
    pub fn find(folder: &Path) -> Result<Option<Self>> {
        let (shown, remedy) = (folder.display(), "choose a new or empty folder for the output");
        // What a run that was killed at once can have left.
        let is_content = |entry: &fs::DirEntry| {
            entry.file_name() != LOCK && entry.file_name() != *format!("{RECORD}{DRAFT}")
        };
        match fs::read_dir(folder).map(|entries| entries.flatten().find(is_content)) {
            Ok(Some(_)) => {}
            Ok(None) => return Ok(None),
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
            Err(cause) => bail!("{shown} can't be the output: {cause}\nhint: {remedy}"),
        }
        match Self::read(folder)? {
            None => {
                bail!("{shown} is not empty and is not a pistar run, so it is left as it is\nhint: {remedy}")
            }
            record => Ok(record),
        }
    }

    /// `None` where there is no record of pistar's.
    pub fn read(folder: &Path) -> Result<Option<Self>> {
        let json = fs::read(folder.join(RECORD)).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let json: Value = json.unwrap_or_default();
        disk::require_known_format(&json, FORMAT_VERSION, folder.display())?;
        Ok(serde_json::from_value(json).ok())
    }

    pub(super) fn write(&self, folder: &Path) -> Result<()> {
        disk::replace(&folder.join(RECORD), serde_json::to_string_pretty(self)? + "\n")
    }

    pub fn is_of(&self, method: Method) -> bool {
        self.method == method.name()
    }

    pub fn trains_an_adapter(&self) -> bool {
        self.results.contains_key("adapter")
    }

    pub fn beta(&self) -> Option<f64> {
        self.settings.get("beta")?.as_f64()
    }

    pub fn token_budget(&self) -> Option<usize> {
        self.count("token_budget")
    }

    pub fn max_completion_length(&self) -> Option<usize> {
        self.count("max_completion_length")
    }

    /// A setting that is a whole number, and not negative.
    fn count(&self, setting: &str) -> Option<usize> {
        self.settings.get(setting)?.as_u64()?.try_into().ok()
    }

    pub fn batch_on_a_rank(&self) -> Option<usize> {
        BATCH_FACTORS.iter().map(|factor| self.count(factor)).product()
    }

    /// Whether `--max-steps` asks for more steps than `earlier` was to take.
    pub fn goes_past(&self, earlier: &Self) -> bool {
        let planned = earlier.count("max_steps").or(earlier.derived.steps.map(|steps| steps as usize));
        self.count("max_steps").zip(planned).is_some_and(|(steps, planned)| steps > planned)
    }

    pub fn is_finished(&self) -> bool {
        self.status == Status::Finished
    }

    pub fn has_its_model(&self, folder: &Path) -> bool {
        self.files
            .iter()
            .filter(|&file| file != CARD && traces().all(|trace| trace != file))
            .all(|file| folder.join(file).exists())
    }

    /// The ways in which this run would give another model than `earlier` did, in words. Further steps are none.
    pub fn differences_from(&self, earlier: &Self) -> Vec<String> {
        if self.method != earlier.method {
            return vec![format!("the method was {} and is now {}", earlier.method, self.method)];
        }
        let is_same_batch = self.derived.batch_size == earlier.derived.batch_size;
        let differs = |(name, now): (&String, &Value)| {
            // A setting that an earlier pistar lacked can't be compared.
            let before = earlier.settings.get(name)?;
            match (earlier.fingerprints.get(name), self.fingerprints.get(name)) {
                (Some(old), Some(new)) if old == new => None,
                _ if INCIDENTAL.contains(&name.as_str()) => None,
                _ if BATCH_FACTORS.contains(&name.as_str()) && is_same_batch => None,
                _ if name == "max_steps" && self.goes_past(earlier) => None,
                _ if before != now => Some(format!("{name} was {before} and is now {now}")),
                (Some(_), Some(_)) => Some(format!("the contents of {name}, {now}, have changed")),
                _ => None,
            }
        };
        self.settings.iter().filter_map(differs).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stage::Training;

    #[test]
    fn the_settings_that_are_named_here_exist() {
        let ppo = Training::command_for("ppo").unwrap();
        for name in
            INCIDENTAL.iter().chain(&BATCH_FACTORS).chain(&["beta", "max_steps", "max_completion_length"])
        {
            assert!(ppo.get_arguments().any(|flag| flag.get_id() == name), "{name}");
        }
    }
}
