//! What a job writes in its run's record about its settings and inputs.

use std::collections::BTreeSet;

use crate::config::{Given, Schema, Setting, ToValue, Values};
use crate::folder::{Derived, Record};
use crate::session::Session;
use crate::stage::{InputSummary, Resolved};

pub fn describe(resolved: &Resolved, summary: &InputSummary, session: &Session, schema: &Schema) -> Record {
    let mut record = Record::new(schema, resolved.values.clone());
    record.settings.insert("max_length".into(), summary.max_length.into());
    record.settings.insert("dtype".into(), session.precision.to_value());
    record.settings.insert("threads".into(), session.thread_count().into());
    record.fingerprints = summary.fingerprints.clone();
    record.results.extend(summary.adapter.clone().map(|adapter| ("adapter".into(), adapter)));
    if let Some(aim) = &summary.aim {
        record.set_aim(aim);
    }
    record.base_model = summary.base_model.clone();
    record.derived = Derived {
        ranks: Some(session.ranks().count()),
        batch_size: Some(resolved.plan.batch_size),
        ..Derived::default()
    };
    record
}

/// Of the settings that a resumed run kept, those that a new run might not have, in words.
pub fn unusual_settings(kept: &Values, given: &BTreeSet<String>, schema: &Schema) -> Option<String> {
    let mut unusual = Vec::new();
    for setting in &schema.settings {
        let Some(value) = kept.get(setting.name) else { continue };
        let would_be_the_same = setting.is_derived && !given.contains(setting.name);
        if setting.default.as_ref() != Some(value) && !would_be_the_same {
            unusual.push(format!("[[{}]] {}", setting.name, Setting::as_typed(value)));
        }
    }
    (!unusual.is_empty()).then(|| unusual.join(", "))
}

/// The names of the stored settings that the user gave: now, or to the `earlier` run that `kept` comes from.
pub fn given_names(
    record: &Record,
    given: &Given,
    earlier: Option<&Record>,
    kept: &Values,
) -> BTreeSet<String> {
    let mut names: BTreeSet<String> = given.names().map(String::from).collect();
    if given.get("total_episodes").is_some() {
        names.insert("max_steps".into());
    }
    let given_before = earlier.iter().flat_map(|record| &record.given);
    names.extend(given_before.filter(|name| kept.contains_key(*name)).cloned());
    names.retain(|name| record.settings.contains_key(name));
    names
}
