//! The settings that a user gave, from wherever they came, and the defaults for the rest.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow, bail, ensure};
use serde_json::Value;

use super::schema::{Schema, SettingGroup, unknown_key};
use super::setting::Setting;
use super::value::{Arity, Kind, Values};

/// Keys and their values as they were typed, not yet checked. A null has no values.
#[derive(Clone, Debug, Default)]
pub struct Keys(pub Vec<(String, Vec<String>)>);

impl Keys {
    /// The key's last value.
    pub fn get(&self, wanted: &str) -> Option<&str> {
        let (_, values) = self.0.iter().find(|(key, _)| key == wanted)?;
        values.last().map(String::as_str)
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

    /// Replaces earlier values. A null takes one back.
    pub fn set_all(&mut self, keys: &Keys) -> Result<()> {
        let mut seen = BTreeMap::new();
        for (key, texts) in &keys.0 {
            let Some(setting) = self.schema.find(key) else {
                return Err(unknown_key(key, self.schema.owner, std::slice::from_ref(&self.schema)));
            };
            if let Some(other) = seen.insert(setting.name, key) {
                bail!("`{other}` and `{key}` are the same setting\nhint: remove one of them");
            }
            self.texts.extend(texts.last().map(|text| (setting.name, text.clone())));
            match read(setting, key, texts)? {
                Some(value) => self.values.insert(setting.name.into(), value),
                None => self.values.shift_remove(setting.name),
            };
        }
        Ok(())
    }

    /// A value for every setting: the given one, else `fallback`'s, else the default.
    pub fn complete(&self, fallback: &Values) -> Result<Values> {
        let mut values = Values::new();
        for setting in &self.schema.settings {
            let Setting { name, key, help, default, .. } = setting;
            let Some(value) = self.get(name).or(fallback.get(*name)).or(default.as_ref()) else {
                bail!("`{key}` is missing\nhint: add `{key}`. {help}");
            };
            values.insert((*name).into(), value.clone());
        }
        Ok(values)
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
