//! A batch of chats under way: each turn of the policy's is read, acted on and answered.

use std::sync::Arc;

use anyhow::Result;
use pistar_data::{Message, ParsedTurn, Row, ToolCall, TurnTemplate};
use pistar_methods::{self as methods, Episodes, Response, Token};

use super::toolbox::{CallOutcome, Toolbox};
use crate::source::{EpisodeRecord, ModelFiles};

/// Stands for the tool of a call that can't be read.
const UNKNOWN_TOOL: &str = "unknown";

/// The other side of every chat.
pub(super) struct Counterpart {
    pub toolbox: Toolbox,
    pub template: TurnTemplate,
    pub model: Arc<ModelFiles>,
    /// In one episode.
    pub most_replies: usize,
}

pub(super) struct ChatEpisodes<'a> {
    counterpart: &'a Counterpart,
    episodes: Vec<Episode>,
}

struct Episode {
    row: Row,
    record: EpisodeRecord,
    /// The tokens that the policy's next turn follows, for decoding it.
    before_turn: Vec<Token>,
    /// Whether the environment answers a turn that calls no tool.
    is_answered: bool,
    replies: usize,
    /// The tokens that were left after the policy's last turn.
    room: usize,
    awaited: Option<Awaited>,
}

enum Awaited {
    Results(Vec<ToolCall>),
    /// The reply to a malformed call.
    Complaint(String),
    Answer,
}

impl<'a> ChatEpisodes<'a> {
    pub fn new(counterpart: &'a Counterpart) -> Self {
        Self { counterpart, episodes: Vec::new() }
    }

    pub fn add(&mut self, row: Row, prompt: Vec<Message>, tokens: &[Token], is_answered: bool) {
        let number = self.episodes.len();
        let record = EpisodeRecord { number, prompt, tools: row.tools().into(), ..EpisodeRecord::default() };
        let before_turn = tokens.into();
        self.episodes.push(Episode {
            row,
            record,
            before_turn,
            is_answered,
            replies: 0,
            room: 0,
            awaited: None,
        });
    }

    pub fn finish(self) -> Result<Vec<EpisodeRecord>> {
        let rewards = self.episodes.iter().zip(self.counterpart.toolbox.rewards()?);
        Ok(rewards.map(|(episode, reward)| EpisodeRecord { reward, ..episode.record.clone() }).collect())
    }

    fn start_reply(&mut self, number: usize, response: &Response, room: usize) -> Result<bool> {
        let Counterpart { toolbox, template, model, most_replies } = self.counterpart;
        let episode = &mut self.episodes[number];
        let record = &mut episode.record;
        let said = &response.tokens[..response.tokens.len() - usize::from(response.ended)];
        let text = model.tokenizer.decode_all_after(&episode.before_turn, said);
        // A call that the length limit has cut is none.
        let turn = if response.ended { template.parse(&episode.row, &text) } else { ParsedTurn::Answer };
        record.messages.push(match &turn {
            ParsedTurn::Calls { content, calls } => Message::with_calls(content, calls, record.calls + 1),
            _ => Message::assistant(&text),
        });

        let may_reply = episode.replies < *most_replies;
        episode.room = room;
        episode.awaited = match turn {
            // The environment hears the last turn too, since its reward may depend on that.
            ParsedTurn::Answer if episode.is_answered && response.ended => {
                toolbox.start_answer(number, &text)?;
                Some(Awaited::Answer)
            }
            ParsedTurn::Answer => None,
            _ if !may_reply => {
                record.has_met_limit = true;
                None
            }
            ParsedTurn::Calls { calls, .. } => {
                toolbox.start_calls(number, &calls)?;
                Some(Awaited::Results(calls))
            }
            ParsedTurn::Malformed(cause) => {
                Some(Awaited::Complaint(format!("The tool call can't be read: {cause}")))
            }
        };
        Ok(episode.awaited.is_some())
    }

    fn finish_reply(&mut self, number: usize) -> Result<Option<Vec<Token>>> {
        let Counterpart { toolbox, template, most_replies, .. } = self.counterpart;
        let episode = &mut self.episodes[number];
        let record = &mut episode.record;
        let replies = match episode.awaited.take() {
            Some(Awaited::Results(calls)) => {
                let outcomes = calls.iter().zip(toolbox.outcomes(number)?);
                outcomes.map(|(call, outcome)| counted_result(record, &call.name, outcome)).collect()
            }
            Some(Awaited::Complaint(text)) => {
                vec![counted_result(record, UNKNOWN_TOOL, CallOutcome::Error(text))]
            }
            Some(Awaited::Answer) => Vec::from_iter(toolbox.answer(number)?.as_deref().map(Message::user)),
            None => Vec::new(),
        };
        if replies.is_empty() {
            return Ok(None);
        }
        let tokens = template.reply_tokens(&episode.row, &replies)?;
        if tokens.len() >= episode.room || episode.replies == *most_replies {
            record.has_met_limit = true;
            return Ok(None);
        }
        record.messages.extend(replies);
        episode.replies += 1;
        episode.before_turn.clone_from(&tokens);
        Ok(Some(tokens))
    }
}

/// An error is written as TRL writes it, so that a model which was trained there knows it.
fn counted_result(record: &mut EpisodeRecord, tool: &str, outcome: CallOutcome) -> Message {
    record.calls += 1;
    let content = match outcome {
        CallOutcome::Result(text) => text,
        CallOutcome::Error(cause) => {
            record.failures += 1;
            format!("{{'error': {}}}", python_text(&cause))
        }
    };
    Message::tool_result(record.calls, tool, &content)
}

/// In quotes, as Python's `repr` chooses them.
fn python_text(text: &str) -> String {
    let escaped = text.replace('\\', "\\\\").replace('\n', "\\n");
    if text.contains('\'') && !text.contains('"') {
        format!("\"{escaped}\"")
    } else {
        format!("'{}'", escaped.replace('\'', "\\'"))
    }
}

/// No model has changed, so the run can still be saved.
pub(super) fn failure(cause: anyhow::Error) -> methods::Error {
    methods::Error::RewardFailed(methods::Error::external(cause).into())
}

impl Episodes for ChatEpisodes<'_> {
    fn act(&mut self, episode: usize, response: &Response, room: usize) -> methods::Result<bool> {
        self.start_reply(episode, response, room).map_err(failure)
    }

    fn reply(&mut self, episode: usize) -> methods::Result<Option<Vec<Token>>> {
        self.finish_reply(episode).map_err(failure)
    }
}
