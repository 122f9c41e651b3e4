//! One exchange to token ids and trained positions.
//!
//! Prompt and response are tokenised as one text, so the ids don't depend on where the prompt ends. A token
//! is trained if it holds any of the response.

use std::ops::Range;

use pistar_methods::{Sequence, Token};

use crate::chat::{self, Chat, Span, Turn};
use crate::exchange::common_prefix;
use crate::marks;
use crate::notice::{Notice, Notices};
use crate::tokenizer::Tokenized;
use crate::{ChatExtras, Content, DropReason, Ending, Exchange, Message, RowProblem, Tokenizer};

/// Follows the text of a turn that is to be continued, to show where to cut. Its space shows whether the template
/// trims that text.
const CUT_HERE: &str = "~1414213562~ ";

/// Encodes the exchanges of one row, and gathers what there is to say about them.
pub struct RowEncoder<'a> {
    tokenizer: &'a Tokenizer,
    extras: ChatExtras,
    pub notices: Notices,
}

struct Encoded {
    tokens: Vec<Token>,
    trained: Vec<Range<usize>>,
}

impl Encoded {
    fn into_sequence(self) -> Sequence {
        Sequence::new(self.tokens, self.trained)
    }
}

impl<'a> RowEncoder<'a> {
    pub fn new(tokenizer: &'a Tokenizer, extras: &ChatExtras) -> Self {
        Self { tokenizer, extras: extras.clone(), notices: Notices::new() }
    }

    pub fn prompt(&mut self, prompt: &Content) -> Result<Vec<Token>, RowProblem> {
        let tokenized = match prompt {
            Content::Text(text) => self.tokenizer.tokenize_plain(text)?,
            Content::Chat(messages) => self.tokenizer.tokenize(&self.prompt_text(messages)?)?,
        };
        Ok(tokenized.ids)
    }

    pub fn exchange(&mut self, exchange: &Exchange) -> Result<Sequence, RowProblem> {
        self.encode(exchange).map(Encoded::into_sequence)
    }

    /// Responses to one prompt, whose trained tokens all start at the same position.
    pub fn alternatives(&mut self, sides: &[Exchange]) -> Result<Vec<Sequence>, RowProblem> {
        let mut encoded = sides.iter().map(|side| self.encode(side)).collect::<Result<Vec<_>, _>>()?;
        if self.notices.contains(&Notice::ThinkingEnabled) {
            // That can change how the prompt is written, which must be the same for all.
            self.extras.default_thinking(true);
            encoded = sides.iter().map(|side| self.encode(side)).collect::<Result<_, _>>()?;
        }
        let shared =
            encoded.iter().map(|side| common_prefix(&encoded[0].tokens, &side.tokens)).min().unwrap_or(0);
        let start = match sides {
            [Exchange::Text { prompt, .. }, ..] if prompt.is_empty() => Some(shared),
            // A prompt's last characters may merge with one response and not with another. All
            // log-probabilities must still be conditioned on the same tokens.
            _ if sides.iter().all(responds_at_once) => {
                let first_spans = encoded.iter().filter_map(|side| side.trained.first());
                first_spans.map(|span| span.start.min(shared)).min()
            }
            _ => None,
        };
        for side in &mut encoded {
            if let (Some(first), Some(start)) = (side.trained.first_mut(), start) {
                first.start = start;
            }
        }
        Ok(encoded.into_iter().map(Encoded::into_sequence).collect())
    }

    /// A prompt ends with the generation prompt, or inside its last turn if that is the assistant's.
    fn prompt_text(&mut self, messages: &[Message]) -> Result<String, RowProblem> {
        let template = self.tokenizer.template(&self.extras)?;
        let mut chat = Chat::new(messages, &[], &self.extras, &mut self.notices)?;
        let Some(last) = chat.turns.last_mut().filter(|last| last.message.can_be_continued()) else {
            return Ok(chat::render(template, chat, Ending::GenerationPrompt, &mut self.notices)?
                .text()
                .into());
        };
        last.message.content.push_str(CUT_HERE);
        // Its reasoning is restored as that of a trained turn is, so that training reads the same prompt.
        last.is_trained = true;
        let rendering = chat::render(template, chat, Ending::Closed, &mut self.notices)?;
        match rendering.text().rsplit_once(CUT_HERE.trim_end()) {
            Some((before, after)) if after.starts_with(' ') => Ok(before.into()),
            Some((before, _)) => Ok(before.trim_end().into()),
            None => Err(RowProblem::Template {
                cause: "it doesn't write the turn that is to be continued".into(),
            }),
        }
    }

    fn encode(&mut self, exchange: &Exchange) -> Result<Encoded, RowProblem> {
        match exchange {
            Exchange::Text { prompt, response } => self.plain(prompt, response),
            Exchange::Chat { messages, prompt_turns } => {
                let (prompt, response) = messages.split_at(*prompt_turns);
                let chat = Chat::new(prompt, response, &self.extras, &mut self.notices)?;
                self.chat(chat)
            }
        }
    }

    fn plain(&self, prompt: &str, response: &str) -> Result<Encoded, RowProblem> {
        let text = [prompt, self.tokenizer.without_end(response)].concat();
        let Tokenized { ids: mut tokens, ends } = self.tokenizer.tokenize_plain(&text)?;
        tokens.push(self.tokenizer.end_token());
        let trained = ends.partition_point(|&end| end <= prompt.len())..tokens.len();
        Ok(Encoded { tokens, trained: vec![trained] })
    }

    fn chat(&mut self, mut chat: Chat) -> Result<Encoded, RowProblem> {
        let template = self.tokenizer.template(&self.extras)?;
        if self.tokenizer.turn_end_token().is_some() {
            for Turn { message, .. } in chat.turns.iter_mut().filter(|turn| turn.is_trained) {
                message.content.truncate(self.tokenizer.without_end(&message.content).len());
            }
        }
        let rendering = chat::render(template, chat, Ending::Closed, &mut self.notices)?;
        let spans = chat::trained_spans(template, &rendering, self.tokenizer.end_texts());
        if spans.last().is_some_and(|last| !last.is_closed) {
            self.notices.insert(Notice::NoEndToken);
        }

        let Tokenized { ids: tokens, ends } = self.tokenizer.tokenize(rendering.text())?;
        let mut trained: Vec<Range<usize>> = Vec::new();
        for span in &spans {
            let positions = token_positions(span, &ends);
            let free = trained.last().map_or(0, |last| last.end);
            trained.push(positions.start.max(free)..positions.end.max(free));
        }
        Ok(Encoded { tokens, trained })
    }
}

/// `ends` holds the byte at which each token ends. A character may take several tokens, which all end where it does.
fn token_positions(span: &Span, ends: &[usize]) -> Range<usize> {
    let ended_by = |byte: usize| ends.partition_point(|&end| end <= byte);
    let whole = ended_by(span.bytes.end);
    let next_straddles = whole.checked_sub(1).is_none_or(|last| ends[last] < span.bytes.end);
    ended_by(span.bytes.start)..(whole + usize::from(next_straddles)).max(ended_by(span.reach))
}

fn responds_at_once(exchange: &Exchange) -> bool {
    match exchange {
        Exchange::Text { .. } => true,
        Exchange::Chat { messages, prompt_turns } => messages
            .get(*prompt_turns)
            .is_some_and(|first| first.is_assistant() && !marks::excludes(&first.extra)),
    }
}

/// Why the response teaches nothing, if so.
pub fn nothing_to_learn(tokenizer: &Tokenizer, exchange: &Exchange) -> Option<DropReason> {
    let is_blank = |text| tokenizer.without_end(text).trim().is_empty();
    let response = match exchange {
        Exchange::Text { response, .. } => return is_blank(response).then_some(DropReason::EmptyResponse),
        Exchange::Chat { messages, prompt_turns } => &messages[*prompt_turns..],
    };
    let assistants = || response.iter().filter(|turn| turn.is_assistant());
    let trained = || assistants().filter(|turn| !marks::excludes(&turn.extra));
    if response.is_empty() {
        Some(DropReason::EmptyResponse)
    } else if assistants().next().is_none() {
        Some(DropReason::NoAssistantTurn)
    } else if trained().next().is_none() {
        Some(DropReason::MarkedAgainstTraining)
    } else if trained().all(|turn| is_blank(&turn.content) && !turn.has_calls() && turn.reasoning().is_none())
    {
        Some(DropReason::EmptyResponse)
    } else {
        None
    }
}
