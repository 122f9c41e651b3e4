//! All the settings of one method or command.

use anyhow::{Result, anyhow};

use super::setting::Setting;
use super::value::Values;

/// The share of its letters that a mistyped key has in common with the one that is suggested for it.
const NEAR: f64 = 0.65;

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
    let similarity = |known: &str| strsim::normalized_damerau_levenshtein(&typed, known);
    let is_near = |known: &&str| similarity(known) >= NEAR || (typed.len() > 3 && known.contains(&typed));
    let known = schemas.iter().flat_map(|schema| &schema.settings).flat_map(Setting::keys);
    let remedy = match known.filter(is_near).max_by(|a, b| similarity(a).total_cmp(&similarity(b))) {
        Some(name) => format!("the nearest is `{name}`"),
        None => "remove it; `pistar help` and a method's name lists the settings".into(),
    };
    anyhow!("`{key}` is not a setting of {owner}\nhint: {remedy}")
}

/// A key as it is declared: in lower case, with underscores.
pub fn normalised(key: &str) -> String {
    key.to_lowercase().replace('-', "_")
}
