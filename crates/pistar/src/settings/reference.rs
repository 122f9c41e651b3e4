//! docs/settings.md, made from the flags themselves.

use std::fmt::Write;
use std::path::Path;
use std::{env, fs};

use clap::{Arg, Command, CommandFactory};

use super::flags;
use crate::stage::Training;

const PREFACE: &str = "# Settings

This page is made from the code, by `UPDATE_DOCS=1 cargo test settings_reference`. `pistar COMMAND --help` has the same for
one command, and [Commands](commands.md#settings) says how flags and config files are written. The trainers are `sft`,
`reward`, `ppo`, `dpo`, `rloo`, `grpo`, `rft` and `distill`.
";

/// A flag with one meaning, and for each of its defaults the commands that have it.
struct Entry {
    heading: String,
    flag: String,
    meaning: String,
    defaults: Vec<(String, Vec<String>)>,
}

fn entry(command: &str, flag: &Arg) -> Entry {
    let help = flag.get_help().map(ToString::to_string).unwrap_or_default();
    let (meaning, usual) = help.split_once(" [default: ").unwrap_or((&help, ""));
    let default = match flag.get_default_values() {
        [value] => format!("`{}`", value.to_string_lossy()),
        _ if flag.is_required_set() => "required".into(),
        _ => usual.trim_end_matches(']').into(),
    };
    let names =
        flag.get_long_and_visible_aliases().unwrap_or_default().into_iter().map(|name| format!("`--{name}`"));
    let choices =
        Vec::from_iter(flag.get_possible_values().iter().map(|value| format!("`{}`", value.get_name())));
    let choices = if choices.is_empty() || flag.is_hide_possible_values_set() {
        String::new()
    } else {
        format!(": {}", choices.join(", "))
    };
    Entry {
        heading: flag.get_help_heading().unwrap_or("Other").into(),
        flag: Vec::from_iter(names).join(", "),
        meaning: format!("{meaning}{choices}").replace('|', "\\|").replace("π*", "π\\*"),
        defaults: vec![(default, vec![command.into()])],
    }
}

fn collect(name: &str, command: &Command, entries: &mut Vec<Entry>) {
    for flag in command.get_arguments().filter(|flag| !flag.is_positional()) {
        let mut new = entry(name, flag);
        let Some(known) =
            entries.iter_mut().find(|known| (&known.flag, &known.meaning) == (&new.flag, &new.meaning))
        else {
            entries.push(new);
            continue;
        };
        match known.defaults.iter_mut().find(|(default, _)| *default == new.defaults[0].0) {
            Some((_, commands)) => commands.push(name.into()),
            None => known.defaults.append(&mut new.defaults),
        }
    }
}

fn page() -> String {
    let (root, mut entries) = (flags::complete(crate::command::Command::command()), Vec::new());
    // The lab has a page of its own.
    root.get_subcommands().for_each(|command| collect(command.get_name(), command, &mut entries));
    let mut headings = Vec::new();
    for entry in &entries {
        headings.extend((!headings.contains(&&entry.heading)).then_some(&entry.heading));
    }
    headings.sort_by_key(|&heading| heading == "Other");

    let trainers = Vec::from_iter(Training::commands().get_subcommands().map(Command::get_name)).join(", ");
    let mut page = String::from(PREFACE);
    for heading in headings {
        write!(page, "\n## {heading}\n\n| Flag | Meaning | Default | Commands |\n|---|---|---|---|\n")
            .unwrap();
        for Entry { flag, meaning, defaults, .. } in entries.iter().filter(|entry| entry.heading == *heading)
        {
            let (defaults, commands): (Vec<&str>, Vec<String>) =
                defaults.iter().map(|(default, commands)| (default.as_str(), commands.join(", "))).unzip();
            let commands = commands.join("<br>").replace(&trainers, "trainers");
            writeln!(page, "| {flag} | {meaning} | {} | {commands} |", defaults.join("<br>")).unwrap();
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
