//! All the settings of one method or command.

use anyhow::{Result, anyhow};

use super::setting::Setting;
use super::value::Values;

/// A typed group of settings. [`settings!`](crate::settings) implements it.
pub trait SettingGroup: Sized {
    fn declarations() -> Vec<Setting>;

    /// `values` has every setting.
    fn from_values(values: &Values) -> Result<Self>;

    fn write_values(&self, values: &mut Values);
}

#[derive(Clone, Debug)]
pub struct Schema {
    /// The method or command.
    pub owner: &'static str,
    pub settings: Vec<Setting>,
}

impl Schema {
    pub fn of<T: SettingGroup>(owner: &'static str) -> Self {
        Self { owner, settings: T::declarations() }
    }

    /// By any of its keys, in any letter case, with hyphens or underscores.
    pub fn find(&self, key: &str) -> Option<&Setting> {
        let key = normalised(key);
        self.settings.iter().find(|setting| setting.keys().any(|known| known == key))
    }
}

/// The error for a key that none of `schemas` has. `owner` is what to call them.
pub fn unknown_key(key: &str, owner: &str, schemas: &[Schema]) -> anyhow::Error {
    let typed = normalised(key);
    let similarity = |known: &str| strsim::jaro_winkler(&typed, known);
    let known = schemas.iter().flat_map(|schema| &schema.settings).flat_map(Setting::keys);
    let list = "`pistar help` and a method's name lists the settings";
    match known.max_by(|a, b| similarity(a).total_cmp(&similarity(b))) {
        Some(name) => anyhow!("`{key}` is not a setting of {owner}\nhint: the nearest is `{name}`; {list}"),
        None => anyhow!("`{key}` is not a setting of {owner}\nhint: {list}"),
    }
}

/// A key as it is declared: in lower case, with underscores.
pub fn normalised(key: &str) -> String {
    key.to_lowercase().replace('-', "_")
}
