//! docs/settings.md, made from the flags themselves.

use std::fmt::Write;
use std::path::Path;
use std::{env, fs};

use clap::Arg;
use pistar_train::stage::definitions;

use crate::command::Command;

const PREFACE: &str = "# Settings

This page is made from the code, by `UPDATE_DOCS=1 cargo test settings_reference`. `pistar COMMAND --help` has the same for
one command, and [Commands](commands.md#settings) says how flags and config files are written. Where commands have different
defaults for a flag, each default has a row of its own.
";

/// A flag with one meaning.
struct Entry {
    heading: String,
    flag: String,
    meaning: String,
    /// Each default, with the commands that have it.
    defaults: Vec<(String, Vec<String>)>,
}

fn entry(command: &str, flag: &Arg, is_required: bool) -> Entry {
    let help = flag.get_help().map(ToString::to_string).unwrap_or_default();
    let (meaning, default) = help.split_once(" [default: ").unwrap_or((&help, ""));
    let default = match (default.trim_end_matches(']'), flag.get_default_values()) {
        _ if is_required => "required".into(),
        ("", []) => "none".into(),
        ("", [value, ..]) => format!("`{}`", value.to_string_lossy()),
        (words, _) if words.contains(' ') => words.into(),
        (value, _) => format!("`{value}`"),
    };
    let names = flag.get_long_and_visible_aliases().unwrap_or_default();
    let names: Vec<String> = names.iter().map(|name| format!("`--{name}`")).collect();
    let choices: Vec<String> =
        flag.get_possible_values().iter().map(|value| format!("`{}`", value.get_name())).collect();
    let choices = if choices.is_empty() || flag.is_hide_possible_values_set() {
        String::new()
    } else {
        format!(". The choices are {}", choices.join(", "))
    };
    Entry {
        heading: flag.get_help_heading().unwrap_or("Other").into(),
        flag: names.join(", "),
        meaning: format!("{meaning}{choices}.").replace('|', "\\|").replace("π*", "π\\*"),
        defaults: vec![(default, vec![command.into()])],
    }
}

/// The flags that clap asks for when a command is given none.
fn required_flags(command: &clap::Command) -> String {
    let error = command.clone().try_get_matches_from([command.get_name()]).err();
    let missing = error.as_ref().and_then(|error| error.get(clap::error::ContextKind::InvalidArg));
    missing.map(ToString::to_string).unwrap_or_default()
}

fn entries() -> Vec<Entry> {
    let mut entries: Vec<Entry> = Vec::new();
    // The lab's flags belong to its subcommands, and it has a page of its own.
    for command in Command::parser().get_subcommands() {
        let required = required_flags(command);
        for flag in command.get_arguments() {
            let Some(long) = flag.get_long() else { continue };
            let mut new = entry(command.get_name(), flag, required.contains(&format!("--{long} ")));
            let Some(known) =
                entries.iter_mut().find(|known| known.flag == new.flag && known.meaning == new.meaning)
            else {
                entries.push(new);
                continue;
            };
            match known.defaults.iter_mut().find(|(default, _)| *default == new.defaults[0].0) {
                Some((_, commands)) => commands.push(command.get_name().into()),
                None => known.defaults.append(&mut new.defaults),
            }
        }
    }
    entries
}

fn page() -> String {
    let entries = entries();
    let mut headings = Vec::new();
    for entry in &entries {
        if !headings.contains(&&entry.heading) {
            headings.push(&entry.heading);
        }
    }
    headings.sort_by_key(|&heading| heading == "Other");

    let trainers = Vec::from_iter(definitions().map(|method| method.name)).join(", ");
    let mut page = format!("{PREFACE}\nThe trainers are {trainers}.\n");
    for heading in headings {
        write!(page, "\n## {heading}\n\n| Flag | Meaning | Commands | Default |\n|---|---|---|---|\n")
            .unwrap();
        for Entry { flag, meaning, defaults, .. } in entries.iter().filter(|entry| entry.heading == *heading)
        {
            for (index, (default, commands)) in defaults.iter().enumerate() {
                let start = if index == 0 { format!("{flag} | {meaning}") } else { "|".into() };
                let commands = commands.join(", ").replace(&trainers, "all trainers");
                writeln!(page, "| {start} | {commands} | {default} |").unwrap();
            }
        }
    }
    page
}

#[test]
fn the_settings_reference_is_up_to_date() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs/settings.md");
    if env::var_os("UPDATE_DOCS").is_some() {
        fs::write(&path, page()).unwrap();
    }
    assert!(fs::read_to_string(path).unwrap() == page(), "run `UPDATE_DOCS=1 cargo test settings_reference`");
}
