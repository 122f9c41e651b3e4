//! Declared settings as flags, and the ways in which any flag may be typed.

use std::any::TypeId;
use std::ffi::{OsStr, OsString};
use std::marker::PhantomData;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::builder::{
    BoolishValueParser, PathBufValueParser, PossibleValue, PossibleValuesParser, StringValueParser,
    TypedValueParser,
};
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches, ValueHint};
use pistar_train::config::file as config_file;
use pistar_train::config::trl::{self, Translation};
use pistar_train::config::{Arity, Given, Keys, Kind, Schema, Setting, SettingGroup, Values, with_home};

use crate::terminal::{note, with_flags};
use crate::trl_flags;

const CONFIG: &str = "config";

/// The settings that a command line gave, as flags and in a `--config` file.
#[derive(Clone)]
pub struct CommandLineSettings {
    config: Option<PathBuf>,
    flags: Keys,
    /// Those that only TRL has, or with a value that only TRL's has.
    trl_flags: Keys,
    /// A warning for each value that a later use of its flag replaced.
    replaced: Vec<String>,
}

impl CommandLineSettings {
    /// Adds a flag for each setting, and `--config`.
    pub fn declare(command: Command, settings: &[Setting]) -> Command {
        let config = Arg::new(CONFIG)
            .long(CONFIG)
            .help("Read settings from a file of flat keys; flags win over it")
            .help_heading(None)
            .value_name("FILE.yaml")
            .value_hint(ValueHint::FilePath)
            .action(ArgAction::Append)
            .value_parser(with_home);
        // A file, or the run that is resumed, may have what is required.
        let can_resume = settings.iter().any(|setting| setting.name == "resume");
        let declared = |setting: &Setting| match setting.default {
            None if can_resume && setting.name != "output" => {
                flag(setting).required_unless_present_any([CONFIG, "resume"])
            }
            None => flag(setting).required_unless_present(CONFIG),
            Some(_) => flag(setting),
        };
        command.args(settings.iter().map(declared)).arg(config)
    }

    pub fn read(matches: &ArgMatches, settings: &[Setting]) -> Self {
        let mut typed = Self {
            config: None,
            flags: Keys::default(),
            trl_flags: trl_flags::read(matches, settings),
            replaced: Vec::new(),
        };
        for setting in settings {
            let uses = uses_of(setting.name, matches);
            if setting.arity == Arity::List && !setting.is_replaced_when_repeated {
                typed.flags.add(setting.name, uses.concat());
            } else if let Some(last) = typed.last_of(setting.key, uses) {
                typed.flags.add(setting.name, last);
            }
        }
        typed.flags.0.retain(|(_, values)| !values.is_empty());
        let needs_translation =
            |(key, values): &mut (String, Vec<String>)| values.iter().any(|text| trl::translates(key, text));
        typed.trl_flags.0.extend(typed.flags.0.extract_if(.., needs_translation));
        typed.config = typed.last_of(CONFIG, uses_of(CONFIG, matches)).map(|path| path.concat().into());
        typed
    }

    /// Scripts give a flag again to override it, so that is allowed. But the user may have meant both values.
    fn last_of(&mut self, key: &str, mut uses: Vec<Vec<String>>) -> Option<Vec<String>> {
        let last = uses.pop()?;
        for earlier in uses.iter().filter(|earlier| **earlier != last) {
            let used = last.join(",");
            let unused = earlier.join(",");
            self.replaced
                .push(format!("[[{key}]] is given more than once, so {used} is used and {unused} is not"));
        }
        Some(last)
    }

    /// The file's settings, and then the flags.
    pub fn apply_to(&self, given: &mut Given) -> Result<()> {
        for warning in &self.replaced {
            note("warning", warning);
        }
        let file = self.config.as_deref().map(config_file::keys).transpose()?.unwrap_or_default();
        let mut arguments = self.trl_flags.clone();
        // TRL's flags are then read together with these, as the keys of a file would be.
        if self.config.is_none() && !arguments.0.is_empty() {
            let context = self.flags.0.iter().filter(|(key, _)| trl::bears_on_others(key));
            arguments.0.extend(context.cloned());
        }
        let mut translation = Translation::of(given.schema(), &file, &arguments, self.flags.all("data"));
        match &self.config {
            Some(path) => translation.apply_to(given).with_context(|| path.display().to_string())?,
            None => translation.apply_to(given)?,
        }
        given.set_all(&self.flags)?;
        for (label, text) in translation.finish(given)? {
            note(label, text);
        }
        Ok(())
    }
}

/// The values of each use of a flag, if the command has it.
fn uses_of(name: &str, matches: &ArgMatches) -> Vec<Vec<String>> {
    let uses = matches.try_get_occurrences::<String>(name).ok().flatten();
    uses.into_iter().flatten().map(|values| values.cloned().collect()).collect()
}

/// A command whose settings are all declared.
pub struct Flags<T>(CommandLineSettings, PhantomData<T>);

impl<T: SettingGroup> Flags<T> {
    /// `command` is what messages call it.
    pub fn resolve(&self, command: &'static str) -> Result<T> {
        let mut given = Given::new(Schema::of::<T>(command));
        self.0.apply_to(&mut given)?;
        let values = given.complete(&Values::new())?;
        for warning in given.without_effect(&values) {
            note("warning", warning);
        }
        T::from_values(&values)
    }
}

/// Some declared settings among a command's own flags. All of them have defaults.
#[derive(Clone)]
pub struct Group<T>(pub T);

impl<T: SettingGroup> Args for Flags<T> {
    fn augment_args(command: Command) -> Command {
        CommandLineSettings::declare(command, &T::declarations())
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl<T: SettingGroup> Args for Group<T> {
    fn augment_args(command: Command) -> Command {
        command.args(T::declarations().iter().map(flag))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl<T: SettingGroup> FromArgMatches for Flags<T> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self(CommandLineSettings::read(matches, &T::declarations()), PhantomData))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|new| *self = new)
    }
}

impl<T: SettingGroup> FromArgMatches for Group<T> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let settings = Flags::<T>::from_arg_matches(matches)?.resolve("this command");
        settings.map(Self).map_err(|error| clap::Error::raw(clap::error::ErrorKind::InvalidValue, error))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|new| *self = new)
    }
}

/// It has no default of clap's, so that only what the user gives counts as given.
fn flag(setting: &Setting) -> Arg {
    let hyphenated = |key: &&str| key.replace('_', "-");
    let default = setting.default_in_words.map(String::from).or(setting.default_as_typed());
    let default = default.map(|default| format!(" [default: {default}]")).unwrap_or_default();
    let placeholder = setting.placeholder.map(String::from).unwrap_or_else(|| match setting.kind {
        Kind::Switch => "BOOL".into(),
        Kind::Integer => "N".into(),
        Kind::Number => "X".into(),
        Kind::Text | Kind::Path | Kind::Mapping | Kind::Data | Kind::Choice(_) => setting.key.to_uppercase(),
    });
    let flag = Arg::new(setting.name)
        .long(hyphenated(&setting.key))
        .visible_aliases(setting.aliases.iter().map(hyphenated))
        .aliases(setting.hidden_aliases.iter().map(hyphenated))
        .help(with_flags(format_args!("{}{default}", setting.help)))
        .help_heading(setting.heading)
        .value_name(placeholder)
        .action(ArgAction::Append)
        .value_parser(Checked(setting.clone()));
    match setting.kind {
        _ if setting.is_comma_separated => flag.num_args(1..).value_delimiter(','),
        Kind::Switch => with_optional_value(flag),
        // clap doesn't count -1e-4 among the negative numbers.
        Kind::Number => flag.allow_hyphen_values(true),
        Kind::Path => flag.value_hint(ValueHint::AnyPath),
        Kind::Data => flag.num_args(1..).value_hint(ValueHint::AnyPath),
        _ => flag.allow_hyphen_values(setting.is_prose),
    }
}

/// Refuses a value that its setting can't have, and otherwise keeps it as it was typed.
#[derive(Clone)]
struct Checked(Setting);

impl TypedValueParser for Checked {
    type Value = String;

    fn parse_ref(&self, command: &Command, flag: Option<&Arg>, value: &OsStr) -> Result<String, clap::Error> {
        if let Some(text) = value.to_str().filter(|text| trl::translates(self.0.name, text)) {
            return Ok(text.into());
        }
        if let Some(choices) = self.possible_values() {
            return PossibleValuesParser::new(choices).parse_ref(command, flag, value);
        }
        let setting = self.0.clone();
        let check = move |text: String| setting.parse(&text).map(|_| text);
        StringValueParser::new().try_map(check).parse_ref(command, flag, value)
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        let Kind::Choice(choices) = self.0.kind else { return None };
        Some(Box::new(choices.iter().map(|choice| PossibleValue::new(choice.name).aliases(choice.aliases))))
    }
}

/// Accepts underscores for hyphens, negative numbers, values for booleans, `~`, and a flag given twice.
pub fn lenient(command: Command) -> Command {
    command.args_override_self(true).mut_args(lenient_flag).mut_args(expanding_home).mut_subcommands(lenient)
}

fn lenient_flag(flag: Arg) -> Arg {
    if flag.is_positional() {
        return flag;
    }
    let names = flag.get_long().into_iter().chain(flag.get_all_aliases().unwrap_or_default());
    let spellings: Vec<_> =
        names.filter(|name| name.contains('-')).map(|name| name.replace('-', "_")).collect();
    let flag = flag.aliases(spellings);
    if matches!(flag.get_action(), ArgAction::SetTrue) {
        let flag = flag.action(ArgAction::Set).value_parser(BoolishValueParser::new()).value_name("BOOL");
        with_optional_value(flag).hide_possible_values(true).default_value("false")
    } else if flag.get_value_parser().type_id() == TypeId::of::<f64>() {
        flag.allow_hyphen_values(true).value_name("X")
    } else if flag.get_action().takes_values() {
        flag.allow_negative_numbers(true).ignore_case(true)
    } else {
        flag
    }
}

/// For the paths that are not declared settings.
fn expanding_home(flag: Arg) -> Arg {
    if flag.get_value_parser().type_id() != TypeId::of::<PathBuf>() {
        return flag;
    }
    let expand = |path: PathBuf| match path.to_str() {
        Some(text) => with_home(text).map(PathBuf::from),
        None => Ok(path),
    };
    flag.value_parser(PathBufValueParser::new().try_map(expand))
}

/// `--flag` alone is `--flag=true`.
fn with_optional_value(flag: Arg) -> Arg {
    flag.num_args(0..=1).require_equals(true).default_missing_value("true")
}

/// Writes `--flag true` as `--flag=true`, so that a boolean flag alone never swallows the word after it.
pub fn with_booleans_attached(arguments: impl Iterator<Item = OsString>) -> Vec<OsString> {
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
