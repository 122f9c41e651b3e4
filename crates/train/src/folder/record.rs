//! run.json: what a run was asked to do, and how far it got.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::ErrorKind;
use std::ops::Not;
use std::path::Path;

use anyhow::{Result, bail};
use pistar_methods::Aim;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::layout::{CARD, LOCK, RECORD, progress_files};
use super::migration::migrate;
use crate::config::{Given, OnResume, Schema, Values};
use crate::disk::{self, DRAFT};
use crate::wording::with_keys;

const FORMAT_VERSION: u64 = 1;
/// Only their product with the number of ranks matters.
const BATCH_FACTORS: [&str; 2] = ["per_device_train_batch_size", "gradient_accumulation_steps"];

#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    format_version: u64,
    pistar_version: String,
    pub method: String,
    pub status: Status,
    /// Every setting, with the value that the run used.
    pub settings: Values,
    /// The names of those that the user gave.
    pub given: BTreeSet<String>,
    /// A hash of each input's contents, by the name of its setting.
    pub fingerprints: BTreeMap<String, String>,
    /// What the settings make the run converge to, in words.
    pub aim: Option<String>,
    /// The starting model's name on the hub, if it has one.
    pub base_model: Option<String>,
    #[serde(default)]
    pub derived: Derived,
    pub results: Map<String, Value>,
    /// Those that were given before the first step.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// Why the run failed, if it did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// Whether the run ended on an error of its reward. It may then be resumed with another reward.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub has_reward_failed: bool,
    /// What was changed when the run was resumed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<ResumeChange>,
    /// What pistar wrote in the folder. Nothing else there is ever removed.
    pub files: BTreeSet<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ResumeChange {
    /// The checkpoint that the run went on from.
    pub after: String,
    pub description: String,
}

/// A way in which two runs would give different models.
pub struct Difference {
    /// The setting's name, or `method`.
    pub subject: &'static str,
    pub description: String,
}

/// What follows from the settings, the data and the machine.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Derived {
    pub ranks: Option<usize>,
    /// Over all ranks.
    pub batch_size: Option<usize>,
    /// Known once training starts.
    pub steps: Option<u64>,
    /// Known once training starts.
    pub held_out_rows: Option<usize>,
    /// The starting model's loss on the held-out rows, where the method measures it.
    pub initial_eval_loss: Option<f64>,
    /// The size of the sampler's key-value cache.
    pub cache_tokens: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// A run that was killed says this too.
    Running,
    /// It was asked to stop, and saved a checkpoint.
    Stopped,
    Failed,
    Finished,
}

impl Record {
    pub fn new(schema: &Schema, mut settings: Values) -> Self {
        settings.retain(|name, _| {
            schema.find(name).is_some_and(|setting| setting.on_resume != OnResume::NotStored)
        });
        Self {
            format_version: FORMAT_VERSION,
            pistar_version: env!("CARGO_PKG_VERSION").into(),
            method: schema.owner.into(),
            status: Status::Running,
            settings,
            given: BTreeSet::new(),
            fingerprints: BTreeMap::new(),
            aim: None,
            base_model: None,
            derived: Derived::default(),
            results: Map::new(),
            warnings: Vec::new(),
            error: None,
            has_reward_failed: false,
            changes: Vec::new(),
            files: BTreeSet::new(),
        }
    }

    /// The run in `folder`, or none if that is empty or absent. Refuses a folder that holds something else.
    pub fn find(folder: &Path) -> Result<Option<Self>> {
        let shown = folder.display();
        let remedy = "choose a new or empty folder for the output";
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
        let mut json: Value = json.unwrap_or_default();
        disk::require_known_format(&json, FORMAT_VERSION, folder.display())?;
        migrate(&mut json);
        Ok(serde_json::from_value(json).ok())
    }

    pub fn write(&self, folder: &Path) -> Result<()> {
        disk::replace(&folder.join(RECORD), serde_json::to_string_pretty(self)? + "\n")
    }

    pub(crate) fn set_aim(&mut self, aim: &Aim) {
        self.aim = Some(with_keys(aim));
    }

    pub fn add_warning(&mut self, warning: &str) {
        self.warnings.push(with_keys(warning));
    }

    pub fn set_error(&mut self, error: &anyhow::Error) {
        self.error = Some(with_keys(format_args!("{error:#}")));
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

    /// A setting that is a whole number, and not negative.
    fn count(&self, setting: &str) -> Option<usize> {
        self.settings.get(setting)?.as_u64()?.try_into().ok()
    }

    /// Whether `max_steps` asks for more steps than `earlier` was to take.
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
            .filter(|&file| file != CARD && progress_files().all(|name| name != file))
            .all(|file| folder.join(file).exists())
    }

    /// The value that the run had for a setting, even one that pistar didn't have yet.
    fn value_of<'a>(&'a self, name: &str, schema: &'a Schema) -> Option<&'a Value> {
        self.settings.get(name).or_else(|| schema.find(name)?.value_before.as_ref())
    }

    /// What resuming this run takes for the settings that `given` lacks.
    ///
    /// If `omitted_means_default`, a setting that the user gave then and leaves out now counts as changed to its default.
    pub fn settings_to_resume(&self, given: &Given, omitted_means_default: bool) -> Values {
        let mut values = Values::new();
        for setting in &given.schema().settings {
            let was_given = self.given.contains(setting.name);
            let is_kept = match setting.on_resume {
                _ if given.get(setting.name).is_some() => false,
                _ if was_given && omitted_means_default && setting.default.is_some() => false,
                OnResume::Fixed | OnResume::MayChange => true,
                OnResume::FollowsMachine => was_given,
                OnResume::NotKept | OnResume::NotStored => false,
            };
            if is_kept && let Some(value) = self.value_of(setting.name, given.schema()) {
                values.insert(setting.name.into(), value.clone());
            }
        }
        values
    }

    /// Without what pistar chose to suit the run's inputs, such as β, for a run whose inputs have changed.
    pub fn without_chosen_values(&self, schema: &Schema) -> Self {
        let mut record = self.clone();
        // The first release's records don't say which values were given.
        if !self.given.is_empty() {
            let is_optional =
                |name: &str| schema.find(name).is_some_and(|setting| setting.default == Some(Value::Null));
            record.settings.retain(|name, _| self.given.contains(name) || !is_optional(name));
        }
        record
    }

    /// The ways in which this run would give another model than `earlier` did. Taking further steps is not one.
    pub fn differences_from(&self, earlier: &Self, schema: &Schema) -> Vec<Difference> {
        if self.method != earlier.method {
            let description = format!("the method was {} and is now {}", earlier.method, self.method);
            return vec![Difference { subject: "method", description }];
        }
        // With `steps_per_generation`, the factors also decide how many updates a step has.
        let is_same_batch = self.derived.batch_size == earlier.derived.batch_size
            && self.count("steps_per_generation").is_none();
        let mut differences = Vec::new();
        for setting in schema.settings.iter().filter(|setting| setting.on_resume == OnResume::Fixed) {
            let name = setting.name;
            let now = &self.settings[name];
            let before = earlier.value_of(name, schema).unwrap_or(&Value::Null);
            let description = match (earlier.fingerprints.get(name), self.fingerprints.get(name)) {
                (Some(old), Some(new)) if old == new => continue,
                _ if BATCH_FACTORS.contains(&name) && is_same_batch => continue,
                _ if name == "max_steps" && self.goes_past(earlier) => continue,
                _ if before != now => format!("{name} was {before} and is now {now}"),
                (Some(_), Some(_)) => format!("the contents of {name}, {now}, have changed"),
                _ => continue,
            };
            differences.push(Difference { subject: name, description });
        }
        differences
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::config::OnResume::FollowsMachine;
    use crate::settings;

    settings! {
        struct Later {
            /// Its default has changed since the run began
            rate: f64 = 0.5,
            /// It is newer than the run
            #[setting(before(false))]
            steers: bool = true,
            /// It was chosen for the machine
            #[setting(on_resume(FollowsMachine))]
            threads: Option<usize>,
        }
    }

    #[test]
    fn an_older_run_keeps_its_own_values_and_behaves_as_before_a_new_setting() {
        let schema = Schema::of::<Later>("later");
        let values = |json: Value| json.as_object().unwrap().clone();
        let mut earlier = Record::new(&schema, values(json!({"rate": 0.1, "threads": 64})));
        let mut given = Given::new(schema.clone());
        let resumed = |earlier: &Record, given: &Given, omitted_means_default| {
            Record::new(
                &schema,
                given.complete(&earlier.settings_to_resume(given, omitted_means_default)).unwrap(),
            )
        };

        let now = resumed(&earlier, &given, true);
        assert_eq!(now.settings, values(json!({"rate": 0.1, "steers": false, "threads": null})));
        assert!(now.differences_from(&earlier, &schema).is_empty());

        earlier.given = ["rate".into(), "threads".into()].into();
        assert_eq!(resumed(&earlier, &given, false).settings["threads"], 64);
        assert_eq!(resumed(&earlier, &given, true).settings["rate"], 0.5);

        given.set("steers", true).unwrap();
        let differences = resumed(&earlier, &given, false).differences_from(&earlier, &schema);
        assert_eq!(
            Vec::from_iter(differences.iter().map(|one| &one.description)),
            ["steers was false and is now true"]
        );
    }
}
