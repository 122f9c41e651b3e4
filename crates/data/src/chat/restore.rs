//! Checking a rendered chat against its row, and restoring what the template left out.
//!
//! A repair changes the chat so that the template has a place for a text. It is kept only if less is then missing.

use super::trace::{Piece, Trace};
use super::turn::{Chat, Turn};
use crate::message::{REASONING_KEYS, THINK_END, THINK_START};
use crate::notice::{Notice, Notices, Part};
use crate::template::{Dialect, python_style};
use crate::{ChatTemplate, Ending, Message, RowProblem};

/// A chat as it was given to the template in the end, and what the template made of it.
pub(crate) struct Rendering {
    pub chat: Chat,
    pub(super) trace: Trace,
}

impl Rendering {
    fn new(template: &ChatTemplate, chat: Chat, ending: Ending) -> Result<Self, RowProblem> {
        Ok(Self { trace: Trace::new(template, &chat, ending)?, chat })
    }

    pub fn text(&self) -> &str {
        &self.trace.text
    }

    fn lost(&self) -> impl Iterator<Item = &Piece> {
        self.trace.pieces.iter().filter(|piece| match piece.part {
            // Templates take switches such as `/no_think` out of a system turn.
            Part::System => piece.is_cut && piece.bytes.is_none(),
            // A model doesn't see its earlier reasoning in use either, so only what is to be trained is a loss.
            Part::Reasoning => {
                piece.is_cut && piece.turn.is_some_and(|turn| self.chat.turns[turn].is_trained)
            }
            _ => piece.is_cut,
        })
    }

    fn turns_that_lost(&self, part: Part) -> Vec<usize> {
        let mut turns: Vec<_> =
            self.lost().filter(|piece| piece.part == part).flat_map(|piece| piece.turn).collect();
        turns.dedup();
        turns
    }
}

/// Gives a changed chat, if there is something that it could restore.
type Repair = fn(&Rendering, Dialect) -> Option<Chat>;

const REPAIRS: [(Repair, Notice); 4] = [
    (restore_definitions, Notice::ToolsSpeltOut),
    (restore_system, Notice::SystemMoved),
    (enable_thinking, Notice::ThinkingEnabled),
    (inline_reasoning, Notice::ReasoningInlined),
];

/// Adds what was restored, and what is still missing, to `notices`.
pub(crate) fn render(
    template: &ChatTemplate,
    mut chat: Chat,
    ending: Ending,
    notices: &mut Notices,
) -> Result<Rendering, RowProblem> {
    let dialect = template.dialect();
    if spell_out_tools(&mut chat, dialect) {
        notices.insert(Notice::ToolsSpeltOut);
    }
    let mut rendering = match Trace::new(template, &chat, ending) {
        Ok(trace) => Rendering { chat, trace },
        Err(problem) => {
            let all_turns: Vec<_> = (0..chat.turns.len()).collect();
            let moved = with_system_moved(&chat, &all_turns);
            let rendering =
                moved.and_then(|chat| Rendering::new(template, chat, ending).ok()).ok_or(problem)?;
            notices.insert(Notice::SystemMoved);
            rendering
        }
    };
    for (repair, notice) in REPAIRS {
        let repaired =
            repair(&rendering, dialect).and_then(|chat| Rendering::new(template, chat, ending).ok());
        if let Some(better) = repaired.filter(|repaired| repaired.lost().count() < rendering.lost().count()) {
            rendering = better;
            notices.insert(notice);
        }
    }
    notices.extend(rendering.lost().map(|piece| Notice::Lost(piece.part)));
    Ok(rendering)
}

/// Writes as text what the template never has a place for. Returns whether there was any.
fn spell_out_tools(chat: &mut Chat, dialect: Dialect) -> bool {
    let mut is_changed = false;
    if !dialect.writes_definitions && !chat.extras.tools.is_empty() {
        spell_out_definitions(chat);
        is_changed = true;
    }
    if !dialect.writes_calls {
        for turn in chat.turns.iter_mut().filter(|turn| turn.message.has_calls()) {
            spell_out_calls(&mut turn.message);
            is_changed = true;
        }
    }
    if dialect.result_role.is_none() && chat.turns.iter().any(|turn| turn.message.is_tool_result()) {
        spell_out_results(chat);
        is_changed = true;
    }
    is_changed
}

fn spell_out_definitions(chat: &mut Chat) {
    if !chat.turns.first().is_some_and(|first| first.message.is_system()) {
        chat.turns.insert(0, Turn::untrained(Message::system("")));
    }
    let system = &mut chat.turns[0].message;
    append(system, "\n\n", "You can call these tools:");
    for tool in chat.extras.tools.drain(..) {
        append(system, "\n", &python_style(&tool));
    }
}

fn spell_out_calls(message: &mut Message) {
    let calls: Vec<_> = message
        .functions_mut()
        .map(|function| serde_json::json!({"name": function["name"], "arguments": function["arguments"]}))
        .collect();
    message.extra.shift_remove("tool_calls");
    for call in calls {
        append(message, "\n", &python_style(&call));
    }
}

/// Results that follow each other become one user turn, since many templates want the roles to alternate.
fn spell_out_results(chat: &mut Chat) {
    chat.turns.dedup_by(|later, earlier| {
        let are_results = earlier.message.is_tool_result() && later.message.is_tool_result();
        if are_results {
            append(&mut earlier.message, "\n", &later.message.content);
        }
        are_results
    });
    for turn in chat.turns.iter_mut().filter(|turn| turn.message.is_tool_result()) {
        turn.message.role = "user".into();
    }
}

fn append(message: &mut Message, separator: &str, text: &str) {
    if !message.content.is_empty() {
        message.content.push_str(separator);
    }
    message.content.push_str(text);
}

/// Some templates write the definitions only into a system turn of their own.
fn restore_definitions(rendering: &Rendering, _: Dialect) -> Option<Chat> {
    rendering.lost().find(|piece| piece.part == Part::ToolDefinition)?;
    let mut chat = rendering.chat.clone();
    spell_out_definitions(&mut chat);
    Some(chat)
}

fn restore_system(rendering: &Rendering, _: Dialect) -> Option<Chat> {
    with_system_moved(&rendering.chat, &rendering.turns_that_lost(Part::System))
}

/// Moves each system turn among `chosen`, which is in order, to the start of the next user turn.
fn with_system_moved(chat: &Chat, chosen: &[usize]) -> Option<Chat> {
    let last_user = chat.turns.iter().rposition(|turn| turn.message.is_user())?;
    let moves = |index: usize| {
        index < last_user && chat.turns[index].message.is_system() && chosen.binary_search(&index).is_ok()
    };
    chosen.iter().find(|&&index| moves(index))?;

    let mut turns = Vec::new();
    let mut waiting = String::new();
    for (index, mut turn) in chat.turns.iter().cloned().enumerate() {
        if moves(index) {
            waiting.push_str(&turn.message.content);
            waiting.push_str("\n\n");
            continue;
        }
        if turn.message.is_user() {
            turn.prepend(std::mem::take(&mut waiting).trim_start());
        }
        turns.push(turn);
    }
    Some(Chat { turns, extras: chat.extras.clone() })
}

fn enable_thinking(rendering: &Rendering, dialect: Dialect) -> Option<Chat> {
    if !dialect.writes_reasoning || rendering.turns_that_lost(Part::Reasoning).is_empty() {
        return None;
    }
    let mut chat = rendering.chat.clone();
    chat.extras.default_thinking(true);
    Some(chat)
}

/// For a template that has no place for reasoning but the content, and may even cut it from there.
fn inline_reasoning(rendering: &Rendering, dialect: Dialect) -> Option<Chat> {
    let lost = rendering.turns_that_lost(Part::Reasoning);
    if dialect.writes_reasoning || lost.is_empty() {
        return None;
    }
    let mut chat = rendering.chat.clone();
    let last_user = chat.turns.iter().rposition(|turn| turn.message.is_user());
    for index in lost {
        let turn = &mut chat.turns[index];
        if let Some(reasoning) = turn.message.reasoning().map(str::to_owned) {
            turn.message.extra.retain(|key, _| !REASONING_KEYS.contains(&key.as_str()));
            if !turn.message.content.contains(reasoning.trim()) || !turn.message.content.contains(THINK_END) {
                turn.prepend(&format!("{THINK_START}\n{}\n{THINK_END}\n\n", reasoning.trim()));
            }
        } else if !turn.message.content.contains(THINK_START) {
            // A sampled response lacks the tag, because the generation prompt wrote it.
            turn.prepend(&format!("{THINK_START}\n"));
        }
        // A template that cuts earlier turns' reasoning does so in use too, and later turns must not learn to need it.
        turn.hides_reasoning = Some(index) > last_user;
    }
    Some(chat)
}
