//! One exchange to token ids and trained positions.
//!
//! Prompt and response are tokenised as one text, so the ids don't depend on where the prompt ends. A token
//! is trained if it holds any of the response.

use std::ops::Range;

use pistar_methods::{Sequence, Token};

use crate::exchange::common_prefix;
use crate::template::Rendered;
use crate::tokenizer::Tokenized;
use crate::{ChatExtras, Content, DropReason, Ending, Exchange, Message, Row, RowProblem, Tokenizer};

pub fn prompt(
    tokenizer: &Tokenizer,
    prompt: &Content,
    extras: &ChatExtras,
) -> Result<Vec<Token>, RowProblem> {
    let tokenized = match prompt {
        Content::Text(text) => tokenizer.tokenize_plain(text)?,
        Content::Chat(messages) => {
            let (template, mut messages, mut extras) =
                (tokenizer.template(extras)?, messages.clone(), extras.clone());
            template.spell_out_tools(&mut messages, &mut extras);
            tokenizer.tokenize(&template.render_with(&messages, &extras, Ending::GenerationPrompt)?)?
        }
    };
    Ok(tokenized.ids)
}

pub fn exchange(
    tokenizer: &Tokenizer,
    exchange: &Exchange,
    extras: &ChatExtras,
) -> Result<Sequence, RowProblem> {
    let (tokens, trained) = tokens_and_spans(tokenizer, exchange, extras)?;
    Ok(Sequence::new(tokens, trained))
}

pub fn pair(
    tokenizer: &Tokenizer,
    sides: &[Exchange; 2],
    extras: &ChatExtras,
) -> Result<[Sequence; 2], RowProblem> {
    let mut encoded =
        [tokens_and_spans(tokenizer, &sides[0], extras)?, tokens_and_spans(tokenizer, &sides[1], extras)?];
    let shared = common_prefix(&encoded[0].0, &encoded[1].0);
    let start = match sides {
        [Exchange::Text { prompt, .. }, _] if prompt.is_empty() => Some(shared),
        // A prompt's last characters may merge with one response and not with the other. Both
        // log-probabilities must still be conditioned on the same tokens.
        _ if sides.iter().all(responds_at_once) => {
            encoded.iter().filter_map(|(_, spans)| spans.first()).map(|span| span.start.min(shared)).min()
        }
        _ => None,
    };
    for (_, spans) in &mut encoded {
        if let (Some(first), Some(start)) = (spans.first_mut(), start) {
            first.start = start;
        }
    }
    Ok(encoded.map(|(tokens, trained)| Sequence::new(tokens, trained)))
}

/// Why the response teaches nothing, if so.
pub fn nothing_to_learn(tokenizer: &Tokenizer, exchange: &Exchange) -> Option<DropReason> {
    let is_blank = |text| tokenizer.without_end(text).trim().is_empty();
    let is_empty = match exchange {
        Exchange::Text { response, .. } => is_blank(response),
        Exchange::Chat { messages, prompt_turns } => {
            let response = &messages[*prompt_turns..];
            if !response.is_empty() && !response.iter().any(Message::is_assistant) {
                return Some(DropReason::NoAssistantTurn);
            }
            response
                .iter()
                .filter(|turn| turn.is_assistant())
                .all(|turn| is_blank(&turn.content) && !turn.has_calls())
        }
    };
    is_empty.then_some(DropReason::EmptyResponse)
}

/// Whether the row has tools that the template has no place for.
pub fn spells_out_tools(tokenizer: &Tokenizer, row: &Row) -> bool {
    let (Ok(template), extras) = (tokenizer.template(row.extras()), row.extras()) else { return false };
    row.chats().any(|chat| {
        let uses_tools =
            !extras.tools.is_empty() || chat.iter().any(|turn| turn.has_calls() || turn.role == "tool");
        uses_tools && template.spell_out_tools(&mut chat.to_vec(), &mut extras.clone())
    })
}

fn responds_at_once(exchange: &Exchange) -> bool {
    match exchange {
        Exchange::Text { .. } => true,
        Exchange::Chat { messages, prompt_turns } => {
            messages.get(*prompt_turns).is_some_and(Message::is_assistant)
        }
    }
}

type Encoded = (Vec<Token>, Vec<Range<usize>>);

fn tokens_and_spans(
    tokenizer: &Tokenizer,
    exchange: &Exchange,
    extras: &ChatExtras,
) -> Result<Encoded, RowProblem> {
    match exchange {
        Exchange::Text { prompt, response } => plain(tokenizer, prompt, response),
        Exchange::Chat { messages, prompt_turns } => {
            chat(tokenizer, messages.clone(), messages.len() - prompt_turns, extras.clone())
        }
    }
}

fn plain(tokenizer: &Tokenizer, prompt: &str, response: &str) -> Result<Encoded, RowProblem> {
    let Tokenized { mut ids, ends } =
        tokenizer.tokenize_plain(&[prompt, tokenizer.without_end(response)].concat())?;
    ids.push(tokenizer.end_token());
    let trained = ends.partition_point(|&end| end <= prompt.len())..ids.len();
    Ok((ids, vec![trained]))
}

/// The response is among the last `response_turns` messages.
fn chat(
    tokenizer: &Tokenizer,
    mut messages: Vec<Message>,
    response_turns: usize,
    mut extras: ChatExtras,
) -> Result<Encoded, RowProblem> {
    let template = tokenizer.template(&extras)?;
    template.spell_out_tools(&mut messages, &mut extras);
    let first = messages.len() - response_turns;
    let responses: Vec<_> = (first..messages.len()).filter(|&turn| messages[turn].is_assistant()).collect();
    if tokenizer.template_closes_turns() {
        for &turn in &responses {
            messages[turn].content = tokenizer.without_end(&messages[turn].content).into();
        }
    }
    let text = template.render_with(&messages, &extras, Ending::Closed)?;
    let rendered = Rendered { template, messages: &messages, extras: &extras, text: &text };
    let Tokenized { ids, ends } = tokenizer.tokenize(&text)?;
    let mut spans: Vec<Range<usize>> = Vec::new();
    for turn in responses {
        let Some(bytes) = rendered.locate(turn, tokenizer.end_texts())? else { continue };
        let end = bytes.end + tokenizer.leading_end_length(&text[bytes.end..]);
        let first = ends.partition_point(|&token_end| token_end <= bytes.start);
        // A character may take several tokens, which all end where it does.
        let past = ends.partition_point(|&token_end| token_end <= end);
        let straddles = past.checked_sub(1).is_none_or(|last| ends[last] < end);
        let free = spans.last().map_or(0, |span| span.end);
        spans.push(first.max(free)..(past + usize::from(straddles)).max(free));
    }
    Ok((ids, spans))
}
