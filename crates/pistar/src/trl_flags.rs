//! TRL's keys as flags. They are too many for the help, and some are patterns, so only those that are typed are declared.

use std::collections::BTreeSet;
use std::ffi::OsString;

use clap::{Arg, ArgAction, ArgMatches, Command};
use pistar_train::config::{Keys, Setting, normalised, trl};
use pistar_train::stage::definitions;

/// Gives each command that trains a hidden flag for each of TRL's keys among the `arguments`.
pub fn declare(mut parser: Command, arguments: &[OsString]) -> Command {
    let names = arguments.iter().filter_map(|word| word.to_str()?.strip_prefix("--")?.split('=').next());
    let keys = BTreeSet::from_iter(names.map(normalised).filter(|key| trl::is_known(key)));
    for method in definitions() {
        let schema = method.schema();
        let flags = keys.iter().filter(|key| schema.find(key).is_none()).map(|key| {
            let flag = Arg::new(key).long(key.replace('_', "-")).hide(true).action(ArgAction::Set);
            flag.num_args(0..).default_missing_value("true")
        });
        let flags = Vec::from_iter(flags);
        // One of them may give what is required, as `--reward_funcs` does. The core names what is still missing.
        let excused = |flag: Arg| match schema.find(flag.get_id().as_str()) {
            Some(setting) if setting.default.is_none() => {
                flag.required_unless_present_any(flags.iter().map(|flag| flag.get_id().clone()))
            }
            _ => flag,
        };
        // Changing a command moves it to the end of the help.
        if !flags.is_empty() {
            parser = parser.mut_subcommand(method.name, |command| command.mut_args(excused).args(&flags));
        }
    }
    parser
}

/// Those of TRL's keys that were given, and are none of `settings`.
pub fn read(matches: &ArgMatches, settings: &[Setting]) -> Keys {
    let mut keys = Keys::default();
    for key in matches.ids().map(|id| id.as_str()) {
        if trl::is_known(key) && settings.iter().all(|setting| setting.name != key) {
            let values = matches.try_get_many::<String>(key).ok().flatten().into_iter().flatten();
            keys.add(key, values.filter(|text| !["None", "null"].contains(&text.as_str())).cloned());
        }
    }
    keys
}
