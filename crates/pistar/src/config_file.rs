//! Settings from YAML. A key is a flag's name, and its value is read as that flag's would be.

use std::fmt;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use pistar_train::config::trl::{self, Translation};
use pistar_train::config::{Arity, Given, Keys, normalised};
use pistar_train::stage::definitions;
use serde::Deserialize;
use serde::de::{DeserializeOwned, Deserializer, MapAccess, Visitor};
use serde_json::Value;

use crate::terminal::note;

pub fn read<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let shown = path.display();
    let bytes =
        fs::read(path).map_err(|cause| anyhow!("can't read {shown}: {cause}\nhint: check the path"))?;
    serde_saphyr::from_reader(&bytes[..]).map_err(|cause| {
        let remedy = "write each setting as `name: value`, with one value, in quotes if it holds `: ` or `[`";
        anyhow!("{shown}: {}\nhint: {remedy}", cause.without_snippet())
    })
}

/// Adds a config file's settings to `given`. The file may be one of TRL's.
pub fn apply(path: &Path, given: &mut Given) -> Result<Translation> {
    let FlatKeys(keys) = read(path)?;
    let in_file = || path.display().to_string();
    let translation = Translation::of(given.schema(), &keys).with_context(in_file)?;
    given.set_all(&translation.keys).with_context(in_file)?;
    Ok(translation)
}

/// Comes after the flags have been added to `given`. Says what was ignored, which settings were left to defaults that
/// aren't TRL's, and what TRL would make differently of the rest.
pub fn finish(translation: &Translation, given: &mut Given) -> Result<()> {
    let remarks = translation.finish(given)?;
    if !translation.ignored.is_empty() {
        note(
            "config",
            format_args!("these keys have no effect in pistar: {}", translation.ignored.join(", ")),
        );
    }
    let differences = translation.differing_defaults(given);
    if !differences.is_empty() {
        note("defaults", differences.join("\n"));
    }
    for remark in remarks {
        note("TRL", remark);
    }
    Ok(())
}

/// A mapping in YAML, with its values as they were typed.
#[derive(Default)]
pub struct FlatKeys(pub Keys);

impl<'de> Deserialize<'de> for FlatKeys {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for FlatKeys {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("settings, as `name: value`")
    }

    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<Self, M::Error> {
        let schemas: Vec<_> = definitions().map(|definition| definition.schema()).collect();
        let mut keys = Vec::new();
        while let Some(key) = map.next_key::<String>()? {
            let mut settings = schemas.iter().filter_map(|schema| schema.find(&key));
            let may_be_nested =
                settings.any(|setting| setting.arity == Arity::List) || trl::is_known(&normalised(&key));
            // One value is taken as it was typed, so that a folder called 1.10 keeps its name.
            let values = if may_be_nested {
                flattened(map.next_value()?)
            } else {
                Vec::from_iter(map.next_value::<Option<String>>()?)
            };
            keys.push((key, values));
        }
        Ok(Self(Keys(keys)))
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
