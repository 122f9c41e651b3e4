//! Finding where a template writes each text of a chat.
//!
//! Templates trim, reorder and leave out texts, and treat the last turn differently, so neither searching for a text
//! nor rendering a shorter chat finds it. Instead each text is put between two numbered markers, and the whole chat
//! is rendered once more. The markers that come through show where their texts went.

use std::ops::Range;

use serde_json::Value;
use similar::{Algorithm, DiffTag, capture_diff_slices};

use super::turn::{Chat, Turn};
use crate::message::{EMBEDDED_RESULTS, THINK_END, THINK_START, function_mut};
use crate::notice::Part;
use crate::{ChatTemplate, Ending, RowProblem};

/// A marker is this, its number, and [`MARKER_END`]. No filter for case, trimming or JSON changes one.
const MARKER_START: &str = "~1618033988";
const MARKER_END: char = '~';

/// One of a chat's texts, and what became of it.
#[derive(Clone, Debug)]
pub(super) struct Piece {
    /// A tool's definition belongs to no turn.
    pub turn: Option<usize>,
    pub part: Part,
    /// Where the template wrote it, if it did.
    pub bytes: Option<Range<usize>>,
    /// Whether any of its letters or digits is missing there.
    pub is_cut: bool,
}

pub(super) struct Trace {
    pub text: String,
    pub pieces: Vec<Piece>,
    /// For each turn that the prompt started, the byte at which the response takes over.
    pub prefill_ends: Vec<Option<usize>>,
    /// The chat with its markers, of which smaller parts can be rendered.
    pub marked: Chat,
    pub markers: Markers,
}

impl Trace {
    pub fn new(template: &ChatTemplate, chat: &Chat, ending: Ending) -> Result<Self, RowProblem> {
        let text = chat.render(template, ending)?;
        let mut marked = chat.clone();
        let mut markers = Markers::absent_from(&text);
        for tool in &mut marked.extras.tools {
            markers.mark_name(function_mut(tool), None, Part::ToolDefinition);
        }
        let turns = marked.turns.iter_mut().enumerate();
        let prefill_markers: Vec<_> = turns.map(|(index, turn)| markers.mark_turn(index, turn)).collect();

        let (unmarked, found) = markers.remove(&marked.render(template, ending)?);
        let alignment = Alignment::new(&unmarked, &text);
        let mut positions = vec![None; markers.count];
        // A template may write a text again, as it writes a call's name beside its result.
        for (number, position) in found {
            positions[number].get_or_insert_with(|| text.floor_char_boundary(alignment.position(position)));
        }
        let pieces = markers.texts.iter().map(|marked| marked.piece(&positions, &text)).collect();
        let prefill_ends = prefill_markers.into_iter().map(|number| positions[number?]).collect();
        Ok(Self { text, pieces, prefill_ends, marked, markers })
    }
}

/// A text that was put between two markers.
struct MarkedText {
    turn: Option<usize>,
    part: Part,
    /// The number of the marker before it. The one after it has the next number.
    opening: usize,
    letters: usize,
}

impl MarkedText {
    fn piece(&self, positions: &[Option<usize>], text: &str) -> Piece {
        let bytes = match (positions[self.opening], positions[self.opening + 1]) {
            (Some(start), Some(end)) => Some(start.min(end)..end),
            (Some(one), None) | (None, Some(one)) => Some(one..one),
            (None, None) => None,
        };
        let written = bytes.clone().map_or(0, |bytes| count_letters(&text[bytes]));
        Piece { turn: self.turn, part: self.part, bytes, is_cut: written < self.letters }
    }
}

/// Trimming and escaping for JSON never lower this count.
fn count_letters(text: &str) -> usize {
    text.chars().filter(|character| character.is_alphanumeric()).count()
}

pub(super) struct Markers {
    start: String,
    count: usize,
    texts: Vec<MarkedText>,
}

impl Markers {
    fn absent_from(text: &str) -> Self {
        let mut start = MARKER_START.to_owned();
        while text.contains(&start) {
            start.push('7');
        }
        Self { start, count: 0, texts: Vec::new() }
    }

    /// The number of the marker that closes the piece with this index.
    pub fn closing(&self, piece: usize) -> usize {
        self.texts[piece].opening + 1
    }

    /// Gives the text without its markers, and the number and position of each in order.
    pub fn remove(&self, marked: &str) -> (String, Vec<(usize, usize)>) {
        let mut parts = marked.split(&self.start);
        let mut text = parts.next().unwrap_or_default().to_owned();
        let mut found = Vec::new();
        for part in parts {
            let (digits, rest) = part.split_once(MARKER_END).unwrap_or(("", part));
            found.extend(digits.parse().ok().filter(|&number| number < self.count).map(|n| (n, text.len())));
            text.push_str(rest);
        }
        (text, found)
    }

    /// Returns the number of the marker that ends the turn's prefill, if it has one.
    fn mark_turn(&mut self, index: usize, turn: &mut Turn) -> Option<usize> {
        let message = &mut turn.message;
        if let Some(mut reasoning) = message.reasoning().map(str::to_owned) {
            self.mark_whole(&mut reasoning, Some(index), Part::Reasoning);
            message.set_reasoning(&reasoning);
        }

        let content = &message.content;
        let texts = match message.role.as_str() {
            "assistant" => assistant_texts(content, message.has_calls()),
            "system" => vec![(Part::System, within_tags(content))],
            "tool" => vec![(Part::ToolResult, within_tags(content))],
            _ => vec![(Part::User, within_tags(content))],
        };
        let mut insertions = Vec::new();
        for (part, range) in texts {
            insertions.extend(self.enclose(content, range, Some(index), part));
        }
        let prefill_marker = (turn.prefill > 0).then(|| self.next_number());
        insertions.extend(prefill_marker.map(|number| (turn.prefill.min(content.len()), number)));
        self.insert(&mut message.content, insertions);

        for function in message.functions_mut() {
            self.mark_name(function, Some(index), Part::ToolCall);
            if let Some(arguments) = function.get_mut("arguments") {
                self.mark_strings(arguments, index, Part::ToolCall);
            }
        }
        if let Some(results) = message.extra.get_mut(EMBEDDED_RESULTS) {
            self.mark_strings(results, index, Part::ToolResult);
        }
        prefill_marker
    }

    fn mark_name(&mut self, function: &mut Value, turn: Option<usize>, part: Part) {
        if let Some(Value::String(name)) = function.get_mut("name") {
            self.mark_whole(name, turn, part);
        }
    }

    fn mark_strings(&mut self, value: &mut Value, turn: usize, part: Part) {
        let children: Vec<&mut Value> = match value {
            Value::Array(items) => items.iter_mut().collect(),
            Value::Object(fields) => fields.values_mut().collect(),
            Value::String(text) if !text.trim().is_empty() => {
                return self.mark_whole(text, Some(turn), part);
            }
            _ => return,
        };
        for child in children {
            self.mark_strings(child, turn, part);
        }
    }

    fn mark_whole(&mut self, text: &mut String, turn: Option<usize>, part: Part) {
        let insertions = self.enclose(text, trimmed(text, 0..text.len()), turn, part);
        self.insert(text, insertions.into());
    }

    /// Numbers the two markers of `text[range]`, and gives the position and number of each.
    fn enclose(
        &mut self,
        text: &str,
        range: Range<usize>,
        turn: Option<usize>,
        part: Part,
    ) -> [(usize, usize); 2] {
        let opening = self.next_number();
        let closing = self.next_number();
        self.texts.push(MarkedText { turn, part, opening, letters: count_letters(&text[range.clone()]) });
        [(range.start, opening), (range.end, closing)]
    }

    fn insert(&self, text: &mut String, mut insertions: Vec<(usize, usize)>) {
        insertions.sort_unstable();
        for (position, number) in insertions.into_iter().rev() {
            text.insert_str(position, &format!("{}{number}{MARKER_END}", self.start));
        }
    }

    fn next_number(&mut self) -> usize {
        self.count += 1;
        self.count - 1
    }
}

/// The reasoning and the answer in an assistant's content. Templates part the two, so each has its own markers.
fn assistant_texts(content: &str, has_calls: bool) -> Vec<(Part, Range<usize>)> {
    let mut texts = Vec::new();
    let mut answer_start = 0;
    if let Some(end) = content.find(THINK_END) {
        let opens = content[..end].trim_start().strip_prefix(THINK_START);
        let start = opens.map_or(0, |reasoning| end - reasoning.len());
        texts.push((Part::Reasoning, trimmed(content, start..end)));
        answer_start = end + THINK_END.len();
    }
    let answer = trimmed(content, answer_start..content.len());
    texts.retain(|(_, range)| !range.is_empty());
    // Markers make an empty text into one that isn't, so it gets them only if nothing else shows where the turn is.
    if !answer.is_empty() || (texts.is_empty() && !has_calls) {
        texts.push((Part::Assistant, answer));
    }
    texts
}

/// Markers stand inside the space around a text, so that a template can still trim it.
fn trimmed(text: &str, range: Range<usize>) -> Range<usize> {
    let rest = text[range.clone()].trim_start();
    let start = range.end - rest.len();
    start..start + rest.trim_end().len()
}

/// Templates test whether a turn is enclosed in tags such as `<tool_response>`, so markers stand inside those.
fn within_tags(text: &str) -> Range<usize> {
    let whole = trimmed(text, 0..text.len());
    let tagged = &text[whole.clone()];
    match (tagged.find('>'), tagged.rfind("</")) {
        (Some(first), Some(last)) if tagged.starts_with('<') && tagged.ends_with('>') && first < last => {
            trimmed(text, whole.start + first + 1..whole.start + last)
        }
        _ => whole,
    }
}

/// Maps positions in the marked rendering, once its markers are removed, to the true one. The two differ only where
/// a template looks at how a text starts or ends, or at whether it is empty.
struct Alignment {
    /// The stretches of the two that correspond, in order.
    stretches: Vec<(DiffTag, Range<usize>, Range<usize>)>,
    true_length: usize,
}

impl Alignment {
    fn new(unmarked: &str, text: &str) -> Self {
        let stretches = if unmarked == text {
            vec![(DiffTag::Equal, 0..text.len(), 0..text.len())]
        } else {
            let differences = capture_diff_slices(Algorithm::Myers, unmarked.as_bytes(), text.as_bytes());
            differences.iter().map(|difference| difference.as_tag_tuple()).collect()
        };
        Self { stretches, true_length: text.len() }
    }

    fn position(&self, position: usize) -> usize {
        match self.stretches.get(self.stretches.partition_point(|(_, from, _)| from.end <= position)) {
            Some((DiffTag::Equal, from, to)) => to.start + position.saturating_sub(from.start),
            Some((_, _, to)) => to.start,
            None => self.true_length,
        }
    }
}
