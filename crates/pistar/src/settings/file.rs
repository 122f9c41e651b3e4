//! Settings from YAML. A key is a flag's name, and its value is read as that flag's would be.

use std::collections::BTreeMap;
use std::fmt;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::error::ContextKind;
use clap::{Arg, Command, Id};
use serde::Deserialize;
use serde::de::{DeserializeOwned, Deserializer, MapAccess, Visitor};
use serde_json::Value;

use super::flags::names;
use super::trl::{self, Translation};

/// The settings that may have several values.
const LISTS: [&str; 5] = ["report_to", "reward", "reward_weights", "lora_target_modules", "column"];

pub fn read<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let shown = path.display();
    let bytes =
        fs::read(path).map_err(|cause| anyhow!("can't read {shown}: {cause}\nhint: check the path"))?;
    serde_saphyr::from_reader(&bytes[..]).map_err(|cause| {
        let remedy = "write each setting as `name: value`, with one value, in quotes if it holds `: ` or `[`";
        anyhow!("{shown}: {}\nhint: {remedy}", cause.without_snippet())
    })
}

/// Flat keys and their values as they were typed. A null has no values.
#[derive(Clone, Default)]
pub struct Keys(pub Vec<(String, Vec<String>)>);

impl Keys {
    pub fn get(&self, wanted: &str) -> Option<&str> {
        self.0.iter().find(|(key, _)| key == wanted)?.1.last().map(String::as_str)
    }

    /// Removes a key that is no setting.
    pub fn take(&mut self, wanted: &str) -> Option<String> {
        let index = self.0.iter().position(|(key, _)| key.eq_ignore_ascii_case(wanted))?;
        self.0.remove(index).1.pop()
    }
}

impl<'de> Deserialize<'de> for Keys {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Keys {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("settings, as `name: value`")
    }

    fn visit_map<M: MapAccess<'de>>(mut self, mut map: M) -> Result<Self, M::Error> {
        while let Some(key) = map.next_key::<String>()? {
            let name = key.to_lowercase().replace('-', "_");
            // One value is taken as it was typed, so that a folder called 1.10 keeps its name.
            let may_be_nested = LISTS.contains(&name.as_str()) || trl::is_known(&name);
            let values = if may_be_nested {
                flattened(map.next_value()?)
            } else {
                Vec::from_iter(map.next_value::<Option<String>>()?)
            };
            self.0.push((key, values));
        }
        Ok(self)
    }
}

/// A mapping's entries become `key=value`.
fn flattened(value: Value) -> Vec<String> {
    match value {
        Value::Null => Vec::new(),
        Value::String(text) => vec![text],
        Value::Array(items) => items.into_iter().flat_map(flattened).collect(),
        Value::Object(entries) => {
            entries.into_iter().map(|(key, value)| format!("{key}={}", flattened(value).join(" "))).collect()
        }
        other => vec![other.to_string()],
    }
}

/// Checked values for some of a command's flags.
#[derive(Default)]
pub struct Assignments(BTreeMap<Id, Vec<String>>);

impl Assignments {
    /// Replaces earlier values. A null goes back to the default.
    pub fn set_all(&mut self, command: &Command, keys: &Keys) -> Result<()> {
        let mut seen = BTreeMap::new();
        for (key, values) in &keys.0 {
            let flag = find(command, key).ok_or_else(|| unknown(key, command.get_name(), [command]))?;
            if let Some(other) = seen.insert(flag.get_id(), key) {
                bail!("`{other}` and `{key}` are the same setting\nhint: remove one of them");
            }
            let is_list = LISTS.contains(&flag.get_id().as_str());
            ensure!(is_list || values.len() <= 1, "`{key}` has {} values\nhint: give one", values.len());
            values.iter().try_for_each(|value| check(flag, key, value))?;
            self.0.insert(flag.get_id().clone(), values.clone());
        }
        self.0.retain(|_, values| !values.is_empty());
        Ok(())
    }

    /// From a config file, which may be one of TRL's.
    pub fn read(command: &Command, path: &Path) -> Result<(Self, Translation)> {
        let (keys, mut values) = (read(path)?, Self::default());
        let translation = Translation::of(command, &keys);
        let set = translation
            .and_then(|translation| values.set_all(command, &translation.keys).map(|()| translation));
        Ok((values, set.with_context(|| path.display().to_string())?))
    }

    pub fn get(&self, id: &str) -> Option<&str> {
        self.0.get(id)?.last().map(String::as_str)
    }

    pub fn as_defaults(&self, command: Command) -> Command {
        command.mut_args(|flag| match self.0.get(flag.get_id()) {
            Some(values) => flag.required(false).default_values(values),
            None => flag,
        })
    }
}

pub fn find<'c>(command: &'c Command, key: &str) -> Option<&'c Arg> {
    settings(command).find(|flag| names(flag).any(|name| name.eq_ignore_ascii_case(key)))
}

fn settings(command: &Command) -> impl Iterator<Item = &Arg> {
    command.get_arguments().filter(|flag| flag.get_id() != "config")
}

/// The error for a key that none of `commands` has. `owner` is what to call them.
pub fn unknown<'c>(key: &str, owner: &str, commands: impl IntoIterator<Item = &'c Command>) -> anyhow::Error {
    let known = commands.into_iter().flat_map(settings).flat_map(names).map(|name| name.replace('-', "_"));
    let list = "`pistar help` and a method's name lists the settings";
    match nearest(&key.replace('-', "_"), known) {
        Some(name) => anyhow!("`{key}` is not a setting of {owner}\nhint: the nearest is `{name}`; {list}"),
        None => anyhow!("`{key}` is not a setting of {owner}\nhint: {list}"),
    }
}

pub fn nearest(word: &str, candidates: impl Iterator<Item = String>) -> Option<String> {
    let word = word.to_lowercase();
    candidates.max_by(|a, b| strsim::jaro_winkler(&word, a).total_cmp(&strsim::jaro_winkler(&word, b)))
}

/// Tries the value on its flag alone, so that a complaint can name the key.
fn check(flag: &Arg, key: &str, value: &str) -> Result<()> {
    let alone = Command::new("").no_binary_name(true).arg(flag.clone());
    let Err(error) = alone.try_get_matches_from([format!("--{}={value}", flag.get_long().unwrap_or(key))])
    else {
        return Ok(());
    };
    ensure!(!value.is_empty(), "`{key}` is empty\nhint: give it a value, or remove it");
    let cause = std::error::Error::source(&error).map(|cause| format!(": {cause}")).unwrap_or_default();
    let remedy = match error.get(ContextKind::ValidValue) {
        Some(choices) => format!("give one of {choices}"),
        None => format!("{key}: {}", flag.get_help().map(ToString::to_string).unwrap_or_default()),
    };
    bail!("`{key}` can't be `{value}`{cause}\nhint: {remedy}")
}
