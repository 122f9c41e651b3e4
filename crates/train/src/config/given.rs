//! The settings that a user gave, from wherever they came, and the defaults for the rest.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow, ensure};
use serde_json::Value;

use super::problems::Problems;
use super::schema::{Schema, SettingGroup, normalised, unknown_key};
use super::setting::Setting;
use super::value::{Arity, Kind, Values};

/// Keys and their values as they were typed, not yet checked. A null has no values.
#[derive(Clone, Debug, Default)]
pub struct Keys(pub Vec<(String, Vec<String>)>);

impl From<Values> for Keys {
    fn from(mapping: Values) -> Self {
        let entry = |(key, value): (String, Value)| match value {
            Value::Object(names) if normalised(&key) == "column" => {
                let pair = |(ours, theirs)| format!("{ours}={}", texts_of(theirs).join(" "));
                (key, names.into_iter().map(pair).collect())
            }
            value => (key, texts_of(value)),
        };
        Self(mapping.into_iter().map(entry).collect())
    }
}

/// A value as it would be typed: a text for each item of a list, and a mapping as JSON.
pub(super) fn texts_of(value: Value) -> Vec<String> {
    match value {
        Value::Null => Vec::new(),
        Value::Object(entries) if entries.is_empty() => Vec::new(),
        Value::String(text) => vec![text],
        Value::Array(items) => items.into_iter().flat_map(texts_of).collect(),
        other => vec![other.to_string()],
    }
}

pub(super) fn mapping_in(text: &str) -> Option<Values> {
    serde_json::from_str(text).ok()
}

impl Keys {
    /// The key's last value.
    pub fn get(&self, wanted: &str) -> Option<&str> {
        self.all(wanted).last().map(String::as_str)
    }

    pub fn all(&self, wanted: &str) -> &[String] {
        self.0.iter().find(|(key, _)| key == wanted).map_or(&[], |(_, values)| values)
    }

    /// Whether it has the key, even as a null.
    pub fn has(&self, wanted: &str) -> bool {
        self.0.iter().any(|(key, _)| key == wanted)
    }

    /// Adds to the key's values.
    pub fn add(&mut self, key: &str, values: impl IntoIterator<Item = String>) {
        match self.0.iter_mut().find(|(known, _)| known == key) {
            Some((_, earlier)) => earlier.extend(values),
            None => self.0.push((key.into(), values.into_iter().collect())),
        }
    }

    /// Removes a key that is no setting, and gives its last value.
    pub fn take(&mut self, wanted: &str) -> Option<String> {
        let index = self.0.iter().position(|(key, _)| key.eq_ignore_ascii_case(wanted))?;
        let (_, mut values) = self.0.remove(index);
        values.pop()
    }
}

/// Checked values for some of a schema's settings.
#[derive(Clone, Debug)]
pub struct Given {
    schema: Schema,
    values: Values,
    /// The last text that each setting was given, which may be an alias of its value.
    texts: BTreeMap<&'static str, String>,
}

impl Given {
    pub fn new(schema: Schema) -> Self {
        Self { schema, values: Values::new(), texts: BTreeMap::new() }
    }

    pub fn schema(&self) -> &Schema {
        &self.schema
    }

    pub fn get(&self, name: &str) -> Option<&Value> {
        self.values.get(name)
    }

    pub fn as_typed(&self, name: &str) -> Option<&str> {
        self.get(name).and(self.texts.get(name)).map(String::as_str)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.values.keys().map(String::as_str)
    }

    /// Replaces the setting's value.
    pub fn set(&mut self, key: &str, value: impl ToString) -> Result<()> {
        self.set_all(&Keys(vec![(key.into(), vec![value.to_string()])]))
    }

    /// Replaces earlier values. A null takes one back. The error names every key that is wrong.
    pub fn set_all(&mut self, keys: &Keys) -> Result<()> {
        let mut problems = Problems::default();
        self.set_valid(keys, &mut problems);
        problems.into_result()
    }

    pub(super) fn set_valid(&mut self, keys: &Keys, problems: &mut Problems) {
        let mut seen = BTreeMap::new();
        for (key, texts) in &keys.0 {
            let Some(setting) = self.schema.find(key) else {
                problems.add(unknown_key(key, self.schema.owner, std::slice::from_ref(&self.schema)));
                continue;
            };
            if let Some(other) = seen.insert(setting.name, key) {
                problems.add(anyhow!("`{other}` and `{key}` are the same setting\nhint: remove one of them"));
            }
            self.texts.extend(texts.last().map(|text| (setting.name, text.clone())));
            match problems.note(read(setting, key, texts)).flatten() {
                Some(value) => self.values.insert(setting.name.into(), value),
                None => self.values.shift_remove(setting.name),
            };
        }
    }

    /// A value for every setting: the given one, else `fallback`'s, else the default.
    pub fn complete(&self, fallback: &Values) -> Result<Values> {
        let mut values = Values::new();
        let mut problems = Problems::default();
        for setting in &self.schema.settings {
            let Setting { name, key, help, default, .. } = setting;
            match self.get(name).or(fallback.get(*name)).or(default.as_ref()) {
                Some(value) => values.extend([((*name).into(), value.clone())]),
                None => problems.add(anyhow!("`{key}` is missing\nhint: add `{key}`. {help}")),
            }
        }
        problems.into_result().map(|()| values)
    }

    /// A warning for each given setting that the others leave with no effect. `values` has every setting.
    pub fn without_effect(&self, values: &Values) -> Vec<String> {
        let given = self.schema.settings.iter().filter(|setting| self.get(setting.name).is_some());
        let warning = |setting: &Setting| {
            let reason = setting.conditions.iter().find_map(|condition| condition.unmet_in(values))?;
            Some(format!("[[{}]] has no effect {reason}", setting.key))
        };
        given.filter_map(warning).collect()
    }

    /// As typed settings, with the defaults for what wasn't given.
    pub fn resolve<T: SettingGroup>(&self) -> Result<T> {
        T::from_values(&self.complete(&Values::new())?)
    }
}

/// `None` where there are no texts.
fn read(setting: &Setting, key: &str, texts: &[String]) -> Result<Option<Value>> {
    let mut items = Vec::new();
    for text in texts {
        let takes_mappings = matches!(setting.kind, Kind::Mapping | Kind::Data) || setting.is_prose;
        ensure!(
            takes_mappings || mapping_in(text).is_none(),
            "`{key}` is a mapping\nhint: give it a plain value"
        );
        let parts = if setting.is_comma_separated { text.split(',').collect() } else { vec![text.as_str()] };
        for part in parts {
            items.push(setting.parse(part).map_err(|cause| refusal(setting, key, part, &cause))?);
        }
    }
    if setting.arity == Arity::List {
        return Ok((!items.is_empty()).then_some(Value::Array(items)));
    }
    ensure!(items.len() <= 1, "`{key}` has {} values\nhint: give one", items.len());
    Ok(items.pop())
}

fn refusal(setting: &Setting, key: &str, text: &str, cause: &str) -> anyhow::Error {
    match setting.kind {
        _ if text.is_empty() => anyhow!("`{key}` is empty\nhint: give it a value, or remove it"),
        Kind::Choice(choices) => {
            let names: Vec<&str> = choices.iter().map(|choice| choice.name).collect();
            anyhow!("`{key}` can't be `{text}`\nhint: give one of {}", names.join(", "))
        }
        _ => anyhow!("`{key}` can't be `{text}`: {cause}\nhint: {key}: {}", setting.help),
    }
}
