//! Finding all that the model writes for a trained turn.
//!
//! The trace gives the turn's own texts. Between two turns' texts, a template closes one turn and opens the other.
//! The model's part starts where the generation prompt would end, and ends with the token that stops sampling. The
//! template shows both on an excerpt of a few turns, so the work for one turn doesn't grow with the chat.

use std::ops::Range;

use super::restore::Rendering;
use super::turn::{Chat, Turn};
use crate::exchange::common_prefix;
use crate::message::EMBEDDED_RESULTS;
use crate::notice::Part;
use crate::template::PROBE;
use crate::{ChatTemplate, Ending, Message};

/// The bytes that the model writes at one go.
#[derive(Clone, Debug)]
pub(crate) struct Span {
    /// Every token that holds one of these bytes is trained.
    pub bytes: Range<usize>,
    /// So is every later token that ends by this byte.
    pub reach: usize,
    /// Whether it ends with an end token or a call, after which sampling stops.
    pub is_closed: bool,
}

/// Texts of one turn that follow each other. A turn has two runs if the template writes a result inside it.
struct Run {
    turn: usize,
    bytes: Range<usize>,
    /// An index into the trace's pieces.
    last_piece: usize,
    is_trained: bool,
}

/// In order. `end_texts` spell the tokens that stop sampling.
pub(crate) fn trained_spans(
    template: &ChatTemplate,
    rendering: &Rendering,
    end_texts: &[String],
) -> Vec<Span> {
    let locator = Locator::new(template, rendering);
    let runs = locator.runs();
    let mut spans = Vec::new();
    for (index, run) in runs.iter().enumerate().filter(|(_, run)| run.is_trained) {
        let previous = index.checked_sub(1).map(|previous| &runs[previous]);
        let next_start = runs.get(index + 1).map_or(rendering.text().len(), |next| next.bytes.start);
        let mut start = locator.start(run, previous);
        if let Some(prefill_end) = rendering.trace.prefill_ends[run.turn] {
            start = start.max(prefill_end);
        }
        spans.push(locator.span(run, start, next_start.max(run.bytes.end), end_texts));
    }
    spans
}

struct Locator<'a> {
    template: &'a ChatTemplate,
    rendering: &'a Rendering,
    /// For each turn, the last user turn up to it.
    questions: Vec<Option<usize>>,
}

impl<'a> Locator<'a> {
    fn new(template: &'a ChatTemplate, rendering: &'a Rendering) -> Self {
        let mut questions = Vec::new();
        let mut question = None;
        for (index, turn) in rendering.chat.turns.iter().enumerate() {
            if turn.message.is_user() {
                question = Some(index);
            }
            questions.push(question);
        }
        Self { template, rendering, questions }
    }

    /// In the order of the text.
    fn runs(&self) -> Vec<Run> {
        let mut runs = Vec::new();
        for (index, piece) in self.rendering.trace.pieces.iter().enumerate() {
            if let (Some(turn), Some(bytes)) = (piece.turn, piece.bytes.clone()) {
                // An assistant's turn may hold the results of its calls.
                let is_trained = self.rendering.chat.turns[turn].is_trained && piece.part != Part::ToolResult;
                runs.push(Run { turn, bytes, last_piece: index, is_trained });
            }
        }
        runs.sort_by_key(|run| run.bytes.start);
        runs.dedup_by(|later, earlier| {
            let is_same_run = later.turn == earlier.turn && later.is_trained == earlier.is_trained;
            if is_same_run {
                earlier.bytes.end = earlier.bytes.end.max(later.bytes.end);
                earlier.last_piece = later.last_piece;
            }
            is_same_run
        });
        runs
    }

    /// The byte at which the generation prompt before `run` would end. If the text doesn't follow that prompt, it is
    /// the byte at which a plain answer would start, or would part from the text.
    fn start(&self, run: &Run, previous: Option<&Run>) -> usize {
        let from = previous.map_or(0, |previous| previous.bytes.end.min(run.bytes.start));
        let between = &self.rendering.text().as_bytes()[from..run.bytes.start];
        let earlier_turns = previous.map_or(run.turn, |previous| run.turn.max(previous.turn + 1));
        let written = |later: &[Message], ending| {
            let followed = |mut chat: Chat| {
                chat.turns.extend(later.iter().cloned().map(Turn::untrained));
                self.text_after(previous, &chat, ending)
            };
            // A template may refuse the excerpt, and accept the whole chat so far.
            followed(self.excerpt(earlier_turns, previous))
                .or_else(|| followed(self.chat_of(0..earlier_turns)))
        };
        let prompt = written(&[], Ending::GenerationPrompt);
        if let Some(prompt) = prompt.as_ref().filter(|prompt| between.starts_with(prompt.as_bytes())) {
            return from + prompt.len();
        }
        if prompt.is_some_and(|prompt| prompt.as_bytes().starts_with(between)) {
            return run.bytes.start;
        }
        // Templates write an answer differently once another question follows it.
        let mut later = vec![Message::assistant(PROBE)];
        if self.questions.last().is_some_and(|&last| last > Some(run.turn)) {
            later.push(Message::user(PROBE));
        }
        let answered = written(&later, Ending::Closed);
        answered.map_or(run.bytes.start, |answered| from + common_prefix(between, answered.as_bytes()))
    }

    fn span(&self, run: &Run, start: usize, next_start: usize, end_texts: &[String]) -> Span {
        let following = &self.rendering.text()[run.bytes.end..next_start];
        let end_token = end_texts.iter().filter_map(|end| Some(following.find(end)? + end.len())).min();
        if let Some(length) = end_token {
            let end = run.bytes.end + length;
            return Span { bytes: start.min(end)..end, reach: end, is_closed: true };
        }
        let last_part = self.rendering.trace.pieces[run.last_piece].part;
        let is_call = last_part == Part::ToolCall;
        // Markers stand inside the space around a text, which the template may have kept.
        let content = &self.rendering.chat.turns[run.turn].message.content;
        let space = if last_part == Part::Assistant { &content[content.trim_end().len()..] } else { "" };
        let end = run.bytes.end + if following.starts_with(space) { space.len() } else { 0 };
        // With no end token to go by, the turn reaches as far as it would if the chat ended with it.
        let mut excerpt = self.excerpt(run.turn + 1, None);
        if let Some(turn) = excerpt.turns.last_mut().filter(|_| is_call) {
            // A template may put a turn's text after the results of its calls.
            turn.message.content.clear();
            turn.message.extra.shift_remove(EMBEDDED_RESULTS);
        }
        let closing = self.text_after(Some(run), &excerpt, Ending::Closed).unwrap_or_default();
        let shared = &following.as_bytes()[..common_prefix(following.as_bytes(), closing.as_bytes())];
        let reach = run.bytes.end + shared.trim_ascii_end().len();
        Span { bytes: start.min(end)..end, reach, is_closed: is_call }
    }

    /// What the template needs of the first `count` turns to write the end of the last one, and of `shown`.
    fn excerpt(&self, count: usize, shown: Option<&Run>) -> Chat {
        let turns = &self.rendering.chat.turns[..count];
        // Results need the turn that called for them.
        let last = turns.iter().rposition(|turn| !turn.message.is_tool_result()).unwrap_or(0);
        let mut indices: Vec<usize> = (last..count).collect();
        indices.extend(self.questions[last].filter(|&question| question < count));
        // A system turn can hold switches, such as `/no_think`.
        indices.extend(turns.first().filter(|first| first.message.is_system()).map(|_| 0));
        indices.extend(shown.map(|run| run.turn));
        indices.sort_unstable();
        indices.dedup();
        self.chat_of(indices)
    }

    fn chat_of(&self, indices: impl IntoIterator<Item = usize>) -> Chat {
        let marked = &self.rendering.trace.marked;
        let turns = indices.into_iter().map(|index| marked.turns[index].clone()).collect();
        Chat { turns, extras: marked.extras.clone() }
    }

    /// What the template writes after `run` for this chat. With no run, it is all that the template writes.
    fn text_after(&self, run: Option<&Run>, chat: &Chat, ending: Ending) -> Option<String> {
        let markers = &self.rendering.trace.markers;
        let (mut text, found) = markers.remove(&chat.render(self.template, ending).ok()?);
        let Some(run) = run else { return Some(text) };
        let &(_, position) = found.iter().find(|(number, _)| *number == markers.closing(run.last_piece))?;
        Some(text.split_off(position))
    }
}
