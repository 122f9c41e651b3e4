//! A chat model as a reward: `judge:FILE.yaml`.

mod cache;
mod chat;
mod file;
mod local;
mod scoring;
mod server;
mod template;
mod verdict;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use pistar_data::Row;
use pistar_model::Role;
use pistar_model::memory::Output;
use serde_json::json;

use self::cache::CachedChat;
pub use self::cache::ReplyStore;
use self::chat::ChatModel;
use self::file::JudgeFile;
use self::local::LocalChat;
use self::scoring::{LoadedJudge, Rubric};
use self::server::ChatServer;
use self::template::Template;
use self::verdict::Verdicts;
use crate::events::Observers;
use crate::session::{CausalHandle, Declared, ModelPlan, PlanLoader};
use crate::source::{ModelFiles, Scope};

/// No local model's weights have been read.
#[derive(Clone)]
pub struct Judge {
    file: Arc<JudgeFile>,
    rubric: Arc<Rubric>,
    source: Source,
    observers: Observers,
}

#[derive(Clone)]
enum Source {
    Server(Arc<ChatServer>),
    Local(Arc<ModelFiles>),
}

/// A judge whose model, if it is local, has been counted in a plan.
pub struct DeclaredJudge {
    judge: Judge,
    model: DeclaredModel,
}

enum DeclaredModel {
    Server(Arc<ChatServer>),
    Local(Declared<CausalHandle>),
}

impl Judge {
    /// In the setting `reward`.
    pub const PREFIX: &str = "judge:";

    pub fn open(path: &Path, timeout: Duration, scope: &Scope, observers: &Observers) -> Result<Self> {
        let path = scope.base.join(path);
        let file = JudgeFile::read(&path)?;
        let mut template = Template::new(&file.prompt)?;
        let verdicts = Verdicts::of(&file, template.compares())?;
        let source = match &file.url {
            Some(url) => Source::Server(Arc::new(ChatServer::open(url, &file, timeout, observers)?)),
            None => {
                let beside =
                    Scope { base: path.parent().map(PathBuf::from).unwrap_or_default(), ..scope.clone() };
                let model = ModelFiles::open(&file.model, &beside, observers)?;
                model.require_language_model()?;
                ensure!(
                    model.tokenizer.has_chat_template(),
                    "{} has no chat template\nhint: give a chat model as `model`, or a server as `url`",
                    file.model
                );
                template.control_tokens = model.tokenizer.special_tokens();
                Source::Local(Arc::new(model))
            }
        };
        let label = path.file_stem().unwrap_or_default().to_string_lossy().into();
        let rubric = Arc::new(Rubric { label, template, verdicts });
        Ok(Self { file: Arc::new(file), rubric, source, observers: observers.clone() })
    }

    pub fn label(&self) -> String {
        self.rubric.label.clone()
    }

    pub fn local_model(&self) -> Option<&ModelFiles> {
        match &self.source {
            Source::Local(model) => Some(model),
            Source::Server(_) => None,
        }
    }

    /// What decides the rewards. A server may move, and be asked more or less at once, while a run is stopped.
    pub fn identity(&self) -> String {
        let JudgeFile { model, prompt, scale, verdicts, .. } = &*self.file;
        json!([model, prompt, scale, verdicts]).to_string()
    }

    pub fn check(&self, row: &Row) -> Result<()> {
        self.rubric.template.check(row)
    }

    /// For a row whose samples are judged one by one.
    pub fn check_baseline(&self, row: &Row) -> Result<()> {
        if self.rubric.template.compares() { scoring::baseline(row).map(drop) } else { Ok(()) }
    }

    /// `longest` is the most tokens in a prompt and its response.
    pub fn declare(&self, plan: &mut ModelPlan, longest: usize) -> Result<DeclaredJudge> {
        let model = match &self.source {
            Source::Server(server) => DeclaredModel::Server(server.clone()),
            Source::Local(files) => {
                let own = self.file.prompt.len().saturating_add(self.file.max_tokens.get());
                let longest = own.saturating_add(2 * longest).min(files.context());
                DeclaredModel::Local(plan.causal(files, Role::Frozen, Output::Samples, longest)?)
            }
        };
        Ok(DeclaredJudge { judge: self.clone(), model })
    }
}

impl fmt::Display for Judge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.source {
            Source::Server(server) => write!(f, "{}", server.name())?,
            Source::Local(model) => write!(f, "{model}")?,
        }
        write!(f, ", which answers {}", self.rubric.verdicts.in_words())
    }
}

impl DeclaredJudge {
    pub fn load(&self, loader: &PlanLoader, store: Option<&ReplyStore>) -> Result<LoadedJudge> {
        let Judge { file, rubric, observers, .. } = &self.judge;
        let max_tokens = file.max_tokens.get();
        let model: Arc<dyn ChatModel> = match &self.model {
            DeclaredModel::Server(server) => server.clone(),
            DeclaredModel::Local(model) => {
                Arc::new(LocalChat { files: model.files.clone(), model: loader.load(model)?, max_tokens })
            }
        };
        let chat = CachedChat::new(model, json!([file.model, max_tokens]), store)?;
        Ok(LoadedJudge::new(rubric.clone(), chat, observers.clone()))
    }
}
