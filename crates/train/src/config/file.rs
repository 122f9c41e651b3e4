//! Settings from YAML. A key is a flag's name, and its value is read as that flag's would be.

use std::fmt;
use std::fs;
use std::path::Path;

use anyhow::{Result, anyhow, bail};
use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

use super::given::Keys;
use super::schema::normalised;
use super::trl;
use super::value::Values;

/// The keys of a recipe under which there are more settings.
const SECTIONS: [&str; 3] = ["defaults", "stages", "first_round"];

/// A setting's single value is a text, as it was typed, so that a folder called 1.10 keeps its name.
pub fn read(path: &Path) -> Result<Values> {
    let shown = path.display();
    let bytes =
        fs::read(path).map_err(|cause| anyhow!("can't read {shown}: {cause}\nhint: check the path"))?;
    let remedy = "write each setting as `name: value`, in quotes if the value holds `: ` or `[`";
    let unreadable =
        |cause: serde_saphyr::Error| anyhow!("{shown}: {}\nhint: {remedy}", cause.without_snippet());
    let parsed: Value = serde_saphyr::from_reader(&bytes[..]).map_err(unreadable)?;
    if parsed.is_null() {
        return Ok(Values::new());
    }
    let typed =
        serde_saphyr::with_deserializer_from_reader(&bytes[..], |yaml| AsTyped(&parsed).deserialize(yaml));
    match typed.map_err(unreadable)? {
        Value::Object(settings) => Ok(settings),
        _ => bail!("{shown} holds no settings\nhint: {remedy}"),
    }
}

pub fn keys(path: &Path) -> Result<Keys> {
    read(path).map(Keys::from)
}

/// Reads a document a second time. The first reading, which this holds, says which values are single ones.
struct AsTyped<'a>(&'a Value);

impl<'de> DeserializeSeed<'de> for AsTyped<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, yaml: D) -> Result<Value, D::Error> {
        match self.0 {
            Value::Object(_) => yaml.deserialize_map(self),
            Value::Array(_) => yaml.deserialize_seq(self),
            other => yaml.deserialize_ignored_any(IgnoredAny).map(|_| other.clone()),
        }
    }
}

impl<'de> Visitor<'de> for AsTyped<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("settings, as `name: value`")
    }

    fn visit_seq<S: SeqAccess<'de>>(self, mut list: S) -> Result<Value, S::Error> {
        let mut items = Vec::new();
        while let Some(item) = list.next_element_seed(AsTyped(&self.0[items.len()]))? {
            items.push(item);
        }
        Ok(items.into())
    }

    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<Value, M::Error> {
        let mut settings = Values::new();
        while let Some(key) = map.next_key::<String>()? {
            let value = match &self.0[&key] {
                parsed if SECTIONS.contains(&normalised(&key).as_str()) => {
                    map.next_value_seed(AsTyped(parsed))?
                }
                Value::Number(_) | Value::Bool(_) if !trl::is_known(&normalised(&key)) => {
                    map.next_value::<String>()?.into()
                }
                parsed => map.next_value::<IgnoredAny>().map(|_| parsed.clone())?,
            };
            settings.insert(key, value);
        }
        Ok(settings.into())
    }
}
