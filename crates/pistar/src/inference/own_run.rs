//! The run that trained the model, whose settings a command takes unless it is given others.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use pistar_train::config::{DatasetSettings, SettingType, ToolSettings};
use pistar_train::folder::Record;
use pistar_train::folder::layout::{CHECKPOINTS, RECORD};
use pistar_train::source::{STAGE_PREFIX, Scope};
use serde_json::Value;

use crate::terminal::note;

pub struct OwnRun {
    /// The folder that would hold it.
    pub folder: PathBuf,
    pub record: Option<Record>,
    /// Whether the names of the recipe's other stages can be used as they are.
    is_in_recipe: bool,
}

impl OwnRun {
    /// `name` may be a run's folder, one of its checkpoints, or any other model.
    pub fn of(name: &str, scope: &Scope) -> Result<Self> {
        let path: &Path = &scope.folder_of(name);
        let folder = path
            .ancestors()
            .take(3)
            .find(|folder| folder.join(RECORD).exists())
            .filter(|run| *run == path || path.starts_with(run.join(CHECKPOINTS)))
            .unwrap_or(path);
        Ok(Self {
            folder: folder.into(),
            record: Record::read(folder)?,
            is_in_recipe: name.starts_with(STAGE_PREFIX),
        })
    }

    pub fn setting<T: SettingType>(&self, name: &str) -> Option<T> {
        T::from_value(self.record.as_ref()?.settings.get(name).unwrap_or(&Value::Null))
    }

    /// The model that the run held its policy near. An earlier stage's is a neighbour of this one.
    pub fn reference(&self) -> Option<String> {
        let name: String = self.setting("ref_model").or_else(|| self.setting("model"))?;
        let name = match name.strip_prefix(STAGE_PREFIX).filter(|_| !self.is_in_recipe) {
            Some(stage) => std::path::absolute(self.folder.join("..").join(stage)).ok()?.to_str()?.into(),
            None => name,
        };
        note("reference", format_args!("{name}, as in the run; --reference gives another"));
        Some(name)
    }

    /// A model that was trained with tools must be measured with them. They are code, so only the user can name them.
    pub fn turns(&self, given: &ToolSettings) -> Result<ToolSettings> {
        let tools: Vec<String> = self.setting("tools").unwrap_or_default();
        let own = Vec::from_iter(tools.into_iter().chain(self.setting::<String>("environment")));
        ensure!(
            own.is_empty() || given.has_any(),
            "the model was trained with {}\nhint: give --tools or --environment here too",
            own.join(" and ")
        );
        let limit = given.max_tool_calling_iterations.or_else(|| self.setting("max_tool_calling_iterations"));
        Ok(ToolSettings { max_tool_calling_iterations: limit, ..given.clone() })
    }

    /// The model must be asked as it was trained to be.
    pub fn completing(&self, given: &DatasetSettings) -> DatasetSettings {
        let mut reading = given.clone();
        reading.system_prompt = reading.system_prompt.or_else(|| self.setting("system_prompt"));
        reading.chat_template_kwargs =
            reading.chat_template_kwargs.or_else(|| self.setting("chat_template_kwargs"));
        if reading != *given {
            note("data", "the rows get the run's own [[system_prompt]] and [[chat_template_kwargs]]");
        }
        reading
    }
}
