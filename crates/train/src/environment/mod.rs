//! Users' tools and environments, as what answers a policy between its turns.

mod episodes;
mod toolbox;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use pistar_data::{Content, Encoder, Message, Row, TurnTemplate};
use pistar_methods::{self as methods, Environment, Player, Prompt, Sampling, SingleTurn, Trajectory};
use rayon::prelude::*;
use serde_json::{Map, Value, json};

use self::episodes::{ChatEpisodes, Counterpart, failure};
pub use self::toolbox::ToolSources;
use self::toolbox::{Kind, Toolbox};
use crate::config::ToolSettings;
use crate::source::{EpisodeRecord, ModelFiles, Prompts};

/// The column with which a row chooses among several environments.
const KIND_COLUMN: &str = "environment";

pub struct ChatEnvironment(Counterpart);

impl ChatEnvironment {
    /// `None` if the settings name neither tools nor an environment.
    pub fn open(
        settings: &ToolSettings,
        sources: ToolSources,
        model: &Arc<ModelFiles>,
    ) -> Result<Option<Self>> {
        if !settings.has_any() {
            ensure!(
                settings.max_tool_calling_iterations.is_none(),
                "[[max_tool_calling_iterations]] is given, and there are no [[tools]] and no [[environment]]\n\
                 hint: leave it out"
            );
            return Ok(None);
        }
        let toolbox = Toolbox::open(settings, sources)?;
        let tools = Vec::from_iter(toolbox.kinds.values().flat_map(|kind| kind.tools.clone()));
        let template = TurnTemplate::new(model.tokenizer.clone(), &model.end_tokens(), &tools)?;
        let most_replies = settings.max_tool_calling_iterations.unwrap_or(usize::MAX);
        Ok(Some(Self(Counterpart { toolbox, template, model: model.clone(), most_replies })))
    }

    pub fn tool_names(&self) -> Vec<&str> {
        let mut names =
            Vec::from_iter(self.0.toolbox.kinds.values().flat_map(|kind| kind.tools.iter().map(name_of)));
        names.sort_unstable();
        names.dedup();
        names
    }

    /// Absent if no environment has `get_reward`.
    pub fn reward_label(&self) -> Option<String> {
        let mut labels = self.0.toolbox.kinds.values().filter_map(|kind| kind.reward.clone());
        let first = labels.next()?;
        Some(if labels.all(|label| label == first) { first } else { "environment".into() })
    }

    /// The files that the tools and the environment are written in, by the setting that names them.
    pub fn files(&self) -> impl Iterator<Item = &(&'static str, PathBuf)> {
        self.0.toolbox.files.iter()
    }

    /// Refuses prompts that can't begin an episode, and lengthens `prompts.longest` by the list of tools.
    pub fn adapt(&self, prompts: &mut Prompts, sampling: Sampling) -> Result<()> {
        let length = |prompt: &Prompt| Ok(self.tokens(&self.with_tools(prompts.row(prompt))?)?.len());
        let all = prompts.training().par_iter().chain(prompts.held_out());
        let lengths: Vec<Result<usize>> = all.map(length).collect();
        let longest =
            lengths.into_iter().try_fold(0, |longest, length| length.map(|length| length.max(longest)))?;
        prompts.longest = longest.saturating_add(sampling.max_tokens).min(self.0.model.context());
        Ok(())
    }

    /// The row as a chat, with the tools of its environment. A row that lists tools itself is shown only those.
    pub fn with_tools(&self, row: &Row) -> Result<Row> {
        let (_, kind) = self.kind_of(row)?;
        let is_known = |tool: &&Value| kind.tools.iter().any(|known| name_of(known) == name_of(tool));
        if let Some(unknown) = row.tools().iter().find(|tool| !is_known(tool)) {
            bail!(
                "{}: the row lists the tool `{}`, which the run doesn't have\nhint: add it to [[tools]], or take it out of the row",
                row.source(),
                name_of(unknown)
            );
        }
        let tools = if row.tools().is_empty() { &kind.tools } else { row.tools() };
        Ok(row.asking(messages_of(row)?, tools.into()))
    }

    /// Plays an episode from each row. `id` becomes the id of its trajectory's prompt.
    pub fn play_rows(&self, rows: &[(usize, &Row)], player: Player) -> methods::Result<Vec<Trajectory>> {
        let (mut episodes, prompts) = self.begin(rows).map_err(failure)?;
        let turns = player(&prompts, &mut episodes)?;
        let records = episodes.finish().map_err(failure)?;
        let trajectory = |((prompt, turns), record): (_, EpisodeRecord)| Trajectory {
            prompt,
            turns,
            record: Some(json!(record).to_string()),
        };
        Ok(prompts.into_iter().zip(turns).zip(records).map(trajectory).collect())
    }

    fn begin(&self, rows: &[(usize, &Row)]) -> Result<(ChatEpisodes<'_>, Vec<Prompt>)> {
        let kinds = rows.iter().map(|(_, row)| self.kind_of(row)).collect::<Result<Vec<_>>>()?;
        let request = |((_, row), (kind, _)): (&(usize, &Row), &(&str, _))| {
            Ok((kind.to_string(), reset_arguments(row, kind)?))
        };
        let observations =
            self.0.toolbox.begin(rows.iter().zip(&kinds).map(request).collect::<Result<_>>()?)?;

        let mut episodes = ChatEpisodes::new(&self.0);
        let mut prompts = Vec::new();
        for ((&(id, row), (_, kind)), observation) in rows.iter().zip(kinds).zip(observations) {
            let shown = self.with_tools(row)?;
            let mut messages = messages_of(&shown)?;
            if let Some((last, observation)) = messages.last_mut().zip(observation) {
                last.content += &observation;
            }
            let shown = shown.asking(messages.clone(), shown.tools().into());
            let tokens = self.tokens(&shown)?;
            episodes.add(shown, messages, &tokens, kind.answers);
            prompts.push(Prompt { id, tokens });
        }
        Ok((episodes, prompts))
    }

    fn tokens(&self, row: &Row) -> Result<Vec<methods::Token>> {
        let context = self.0.model.context();
        let tokens = Encoder::new(&self.0.model.tokenizer, context).prompt(row)?;
        ensure!(
            tokens.len() < context,
            "{}: with its tools and what `reset` adds, the prompt has {} tokens, and the model's context is {context}\n\
             hint: shorten it, or drop such rows with a lower [[max_length]]",
            row.source(),
            tokens.len()
        );
        self.0.model.check_tokens(&tokens, row)?;
        Ok(tokens)
    }

    fn kind_of(&self, row: &Row) -> Result<(&str, &Kind)> {
        let kinds = &self.0.toolbox.kinds;
        let name =
            if kinds.contains_key("") { Some("") } else { row.column(KIND_COLUMN).and_then(Value::as_str) };
        let (name, kind) = name.and_then(|name| kinds.get_key_value(name)).with_context(|| {
            let known = Vec::from_iter(kinds.keys().map(String::as_str)).join("`, `");
            format!(
                "{}: its `{KIND_COLUMN}` is none of `{known}`\nhint: give each row one of those",
                row.source()
            )
        })?;
        Ok((name, kind))
    }
}

/// What the methods sample in: the user's environment, or else a single turn.
pub struct PromptEnvironment<'a> {
    pub environment: Option<&'a ChatEnvironment>,
    pub prompts: &'a Prompts,
}

impl Environment for PromptEnvironment<'_> {
    fn play(&self, prompts: &[&Prompt], player: Player) -> methods::Result<Vec<Trajectory>> {
        let Some(environment) = self.environment else { return SingleTurn.play(prompts, player) };
        environment.play_rows(
            &Vec::from_iter(prompts.iter().map(|prompt| (prompt.id, self.prompts.row(prompt)))),
            player,
        )
    }
}

fn name_of(tool: &Value) -> &str {
    tool.get("function").unwrap_or(tool)["name"].as_str().unwrap_or_default()
}

/// A plain prompt becomes a user's turn.
fn messages_of(row: &Row) -> Result<Vec<Message>> {
    Ok(match row.prompt()? {
        Content::Text(text) => vec![Message::user(&text)],
        Content::Chat(messages) => messages,
    })
}

fn reset_arguments(row: &Row, kind: &str) -> Result<Map<String, Value>> {
    let mut arguments = row.columns_for_rewards().into_owned();
    arguments.insert("prompt".into(), json!(messages_of(row)?));
    if !kind.is_empty() {
        arguments.remove(KIND_COLUMN);
    }
    Ok(arguments)
}
