//! What the core declares: its settings, and its dependencies.

use std::collections::BTreeMap;
use std::process::Command;

use pistar_train::config::OnResume;
use pistar_train::stage::definitions;

#[test]
fn every_setting_that_format_1_lacks_says_how_runs_behaved_without_it() {
    let stored: BTreeMap<String, String> =
        serde_json::from_str(include_str!("format-1-settings.json")).unwrap();
    for (method, names) in &stored {
        let schema = definitions().find(|definition| definition.name == method).unwrap().schema();
        let names: Vec<&str> = names.split_whitespace().collect();
        for name in &names {
            assert!(
                schema.find(name).is_some_and(|setting| setting.name == *name),
                "{method} has lost {name}"
            );
        }
        for setting in schema.settings.iter().filter(|setting| setting.on_resume != OnResume::NotStored) {
            let is_settled = names.contains(&setting.name) || setting.value_before.is_some();
            assert!(is_settled, "{method}'s {} needs `before(…)`", setting.name);
        }
    }
}

#[test]
fn every_setting_has_a_default_that_help_can_give_or_is_required() {
    for definition in definitions() {
        for setting in definition.schema().settings {
            let is_explained = setting.default_as_typed().is_some() || setting.default_in_words.is_some();
            assert!(setting.default.is_none() || is_explained, "{} {}", definition.name, setting.name);
        }
    }
}

#[test]
fn the_core_depends_on_no_crate_for_flags_terminals_or_signals() {
    let arguments =
        ["tree", "--offline", "--package", "pistar-train", "--edges", "normal", "--prefix", "none"];
    let output = Command::new(env!("CARGO")).args(arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let tree = String::from_utf8(output.stdout).unwrap();
    let crates: Vec<&str> = tree.lines().filter_map(|line| line.split(' ').next()).collect();
    assert!(crates.contains(&"pistar-kernels"));
    for banned in ["clap", "indicatif", "signal-hook"] {
        assert!(!crates.contains(&banned), "{banned}");
    }
}
