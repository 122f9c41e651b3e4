//! The models, rows and rewards of a command.

use std::num::NonZero;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use pistar_data::{Content, Message, Report, Row, Source};
use pistar_methods::Sampling;
use pistar_train::config::{DatasetSettings, Interpreter, ModelVariant, RewardSettings, ToolSettings};
use pistar_train::environment::{ChatEnvironment, ToolSources};
use pistar_train::python::PythonWorkers;
use pistar_train::reward::{RewardSet, RewardSources, SuppliedRewards};
use pistar_train::source::{Dataset, ModelFiles, Prompts, Rows, Scope, Usage};

use crate::machine::Workspace;
use crate::observers::on_terminal;
use crate::terminal::note;

pub fn dataset(
    name: &Path,
    usage: Usage,
    reading: &DatasetSettings,
    workspace: &Workspace,
) -> Result<Dataset> {
    Dataset::find(name, usage, reading, &workspace.scope, &workspace.observers)
}

pub fn language_model(name: &str, variant: &ModelVariant, workspace: &Workspace) -> Result<Arc<ModelFiles>> {
    let model = variant.open(name, &workspace.scope, &workspace.observers)?;
    model.require_language_model()?;
    Ok(Arc::new(model))
}

/// For a model with a chat template, the text is the user's turn.
pub fn row_of_prompt(text: &str, reading: &DatasetSettings, model: &ModelFiles) -> Row {
    let prompt = match model.tokenizer.has_chat_template() {
        true => Content::Chat(vec![Message::user(text)]),
        false => Content::Text(text.into()),
    };
    let mut row = Row::from_prompt(prompt, Source::new("--prompt", 1));
    reading.reader().complete(&mut row);
    row
}

pub fn rewards(settings: &RewardSettings, workspace: &Workspace) -> Result<RewardSet> {
    let workers = &mut PythonWorkers::default();
    let sources = RewardSources { supplied: &SuppliedRewards::new(), workers, environment: None };
    RewardSet::open(settings, sources, &workspace.scope, &workspace.observers)
}

/// For a command that has no rewards.
pub fn environment(
    settings: &ToolSettings,
    interpreter: &Interpreter,
    model: &Arc<ModelFiles>,
) -> Result<Option<ChatEnvironment>> {
    let sources = ToolSources {
        supplied: None,
        workers: &mut PythonWorkers::default(),
        python: &interpreter.python,
        timeout: Duration::MAX,
        rewards: &[],
        scope: &Scope::default(),
    };
    ChatEnvironment::open(settings, sources, model)
}

/// Says what is dropped.
pub fn prompts(
    rows: Rows,
    model: &ModelFiles,
    max_length: Option<NonZero<usize>>,
    sampling: Sampling,
) -> Result<Prompts> {
    let prompts = Prompts::of_rows(rows, model, length_limit(max_length, model), sampling, &on_terminal())?;
    note_losses(prompts.report());
    Ok(prompts)
}

/// `--max-length`, within the model's context.
pub fn length_limit(max_length: Option<NonZero<usize>>, model: &ModelFiles) -> usize {
    max_length.map_or(usize::MAX, NonZero::get).min(model.context())
}

/// Says nothing where every row was kept as it is.
pub fn note_losses(report: &Report) {
    if report.kept < report.rows {
        note("data", report);
    }
    for warning in report.warnings() {
        note("warning", warning);
    }
}
