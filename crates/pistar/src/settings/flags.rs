//! How flags may be typed, and `--config`.

use std::any::TypeId;
use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;
use clap::builder::BoolishValueParser;
use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};

use super::file::Assignments;

const CONFIG: &str = "config";

/// Parses the command line, with a `--config` file's values in place of the defaults.
pub fn parse(command: Command, arguments: impl Iterator<Item = OsString>) -> Result<ArgMatches> {
    let arguments = with_booleans_attached(arguments);
    let mut command = complete(command);

    // A first reading finds the file, which may hold settings that are required.
    let draft = command.clone().ignore_errors(true).try_get_matches_from(&arguments).ok();
    if let Some((name, flags)) = draft.as_ref().and_then(ArgMatches::subcommand)
        && let Ok(Some(path)) = flags.try_get_one::<PathBuf>(CONFIG)
        && let Some(subcommand) = command.find_subcommand(name)
    {
        let ((values, translation), usual) = (Assignments::read(subcommand, path)?, subcommand.clone());
        command = command.mut_subcommand(name, |subcommand| values.as_defaults(subcommand));
        let matches = command.get_matches_from(arguments);
        matches.subcommand().into_iter().for_each(|(_, flags)| translation.explain(&usual, flags));
        return Ok(matches);
    }
    Ok(command.get_matches_from(arguments))
}

/// The command as users meet it.
pub fn complete(command: Command) -> Command {
    lenient(command).mut_subcommands(with_config_flag)
}

/// Accepts underscores for hyphens, negative numbers, values for booleans, and a flag given twice.
pub fn lenient(command: Command) -> Command {
    command.args_override_self(true).mut_args(lenient_flag).mut_subcommands(lenient)
}

fn lenient_flag(flag: Arg) -> Arg {
    if flag.is_positional() {
        return flag;
    }
    let spellings = names(&flag).filter(|name| name.contains('-')).map(|name| name.replace('-', "_"));
    let spellings: Vec<_> = spellings.collect();
    let flag = flag.aliases(spellings);
    if matches!(flag.get_action(), ArgAction::SetTrue) {
        let default = flag.get_default_values().first().cloned().unwrap_or("false".into());
        let flag = flag.action(ArgAction::Set).value_parser(BoolishValueParser::new()).value_name("BOOL");
        let flag = flag.num_args(0..=1).require_equals(true).hide_possible_values(true);
        flag.default_value(default).default_missing_value("true")
    } else if flag.get_value_parser().type_id() == TypeId::of::<f64>() {
        // clap doesn't count -1e-4 among the negative numbers.
        flag.allow_hyphen_values(true).value_name("X")
    } else if flag.get_action().takes_values() {
        flag.allow_negative_numbers(true).ignore_case(true)
    } else {
        flag
    }
}

/// The flag's long name and its aliases.
pub fn names(flag: &Arg) -> impl Iterator<Item = &str> {
    flag.get_long().into_iter().chain(flag.get_all_aliases().unwrap_or_default())
}

/// For the commands whose settings are all flags.
fn with_config_flag(command: Command) -> Command {
    if command.has_subcommands() || command.get_positionals().next().is_some() {
        return command;
    }
    let flag = Arg::new(CONFIG).long(CONFIG).value_name("FILE.yaml").value_parser(value_parser!(PathBuf));
    command.arg(flag.help("Read settings from a file of flat keys; flags win over it").help_heading(None))
}

/// Writes `--flag true` as `--flag=true`, so that a boolean flag alone never swallows the word after it.
fn with_booleans_attached(arguments: impl Iterator<Item = OsString>) -> Vec<OsString> {
    let is_bare_flag = |word: &str| word.len() > 2 && word.starts_with("--") && !word.contains('=');
    let mut attached: Vec<OsString> = Vec::new();
    for argument in arguments {
        let is_boolean = ["true", "false"].iter().any(|word| argument.eq_ignore_ascii_case(word));
        match attached.last_mut() {
            Some(flag) if is_boolean && flag.to_str().is_some_and(is_bare_flag) => {
                flag.extend(["=".into(), argument]);
            }
            _ => attached.push(argument),
        }
    }
    attached
}

/// Gives a shared flag one method's default.
pub fn default(value: &'static str) -> impl FnOnce(Arg) -> Arg {
    move |flag| flag.required(false).default_value(value)
}
