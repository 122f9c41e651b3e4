//! What a stage's `method` can name.

use anyhow::{Result, anyhow};
use pistar_train::config::Schema;
use pistar_train::stage::{Method, definition, definitions, method_named};

use super::commands::{COMMANDS, StageCommand};

#[derive(Clone, Copy)]
pub enum StageMethod {
    Training(Method),
    Command(&'static StageCommand),
}

impl StageMethod {
    pub fn all() -> impl Iterator<Item = Self> {
        let training = definitions().filter_map(|definition| method_named(definition.name).ok());
        training.map(Self::Training).chain(COMMANDS.iter().map(Self::Command))
    }

    pub fn named(name: &str) -> Result<Self> {
        Self::all().find(|method| method.name().eq_ignore_ascii_case(name)).ok_or_else(|| {
            let names = Vec::from_iter(Self::all().map(Self::name)).join(", ");
            anyhow!("`{name}` is not a method\nhint: a stage's method is one of {names}")
        })
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Training(method) => definition(method).name,
            Self::Command(command) => command.name,
        }
    }

    pub fn schema(self) -> Schema {
        match self {
            Self::Training(method) => definition(method).schema(),
            Self::Command(command) => (command.schema)(command.name),
        }
    }
}
