//! Brings a run.json from an earlier release up to date.

use serde_json::Value;

/// The first release's defaults. It lacks the settings that were required, or that followed from others or from the machine.
const FIRST_DEFAULTS: &str = include_str!("first_defaults.json");

/// The first release didn't store which settings the user gave. Those that differ from its defaults must have been.
pub fn migrate(record: &mut Value) {
    let (Some(method), Some(settings), None) =
        (record["method"].as_str(), record["settings"].as_object(), record.get("given"))
    else {
        return;
    };
    let defaults: Value = serde_json::from_str(FIRST_DEFAULTS).expect("it is JSON");
    let default_of = |name: &str| defaults[method].get(name).or(defaults["every method"].get(name));
    let given =
        settings.iter().filter(|(name, value)| default_of(name).is_some_and(|default| default != *value));
    record["given"] = given.map(|(name, _)| name.as_str()).collect();
}
