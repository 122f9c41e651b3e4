//! What a reward may read of a response. It is the same whether the policy has just sampled it or a row holds it.

use std::borrow::Cow;

use anyhow::Result;
use pistar_data::{Encoder, Exchange, Row, Tokenizer};
use pistar_methods::{Token, Trajectory};
use serde_json::Value;

use crate::source::{EpisodeRecord, Prompts};

/// The column in which `generate` and samples.jsonl say whether a response was cut short.
const ENDED: &str = "ended";

pub struct Completion<'a> {
    /// With the tools that the policy was shown.
    pub row: Cow<'a, Row>,
    /// The prompt with the response.
    pub exchange: Exchange,
    /// With its special tokens, except for the end token. Of several turns, it is the policy's last.
    pub text: String,
    /// Absent where there is no policy.
    pub policy_view: Option<PolicyView>,
    /// Present where the policy had tools or an environment.
    pub episode: Option<EpisodeRecord>,
    /// The other responses of its pair or ranking.
    pub rivals: Vec<Exchange>,
}

/// The exchange as the policy read and wrote it.
pub struct PolicyView {
    /// Through its chat template.
    pub prompt: String,
    /// The policy's own tokens, with the end token if the response has ended.
    pub response: Vec<Token>,
    /// Those, and the replies between them.
    pub all_tokens: Vec<Token>,
    /// Their text, without the last end token.
    pub all_text: String,
    /// The text of that token, or nothing.
    pub end: String,
}

impl PolicyView {
    fn new(tokenizer: &Tokenizer, prompt: &[Token], response: Vec<Token>, has_ended: bool) -> Self {
        let end = response.last().filter(|_| has_ended).map(|&token| tokenizer.decode_all(&[token]));
        Self {
            prompt: tokenizer.decode_all(prompt),
            all_tokens: response.clone(),
            all_text: String::new(),
            response,
            end: end.unwrap_or_default(),
        }
    }
}

impl<'a> Completion<'a> {
    pub fn sampled(trajectory: &Trajectory, prompts: &'a Prompts) -> Result<Self> {
        let row = prompts.row(&trajectory.prompt);
        let text = prompts.completion(trajectory);
        let prompt = &trajectory.prompt.tokens;
        let view =
            PolicyView::new(&prompts.tokenizer, prompt, trajectory.policy_tokens(), trajectory.ended());
        let Some(episode) = EpisodeRecord::of(trajectory)? else {
            return Ok(Self::new(row, row.answered(&text)?, text, Some(view)));
        };
        Ok(Self {
            row: Cow::Owned(episode.row(row)),
            exchange: episode.exchange(),
            text: episode.last_answer().into(),
            policy_view: Some(PolicyView { all_tokens: trajectory.tokens(), all_text: text, ..view }),
            episode: Some(episode),
            rivals: Vec::new(),
        })
    }

    fn new(row: &'a Row, exchange: Exchange, text: String, mut policy_view: Option<PolicyView>) -> Self {
        if let Some(view) = &mut policy_view {
            view.all_text.clone_from(&text);
        }
        Self { row: Cow::Borrowed(row), exchange, text, policy_view, episode: None, rivals: Vec::new() }
    }

    /// A pair's two responses, or a demonstration's one. With a policy's tokenizer, they are as if it had sampled them.
    pub fn written(row: &'a Row, policy: Option<&Tokenizer>) -> Result<Vec<Self>> {
        let completion = |exchange: Exchange| match policy {
            Some(tokenizer) => Self::as_if_sampled(row, exchange, tokenizer),
            None => {
                let text = exchange.response();
                Ok(Self::new(row, exchange, text, None))
            }
        };
        let mut completions = row.exchanges()?.into_iter().map(completion).collect::<Result<Vec<_>>>()?;
        Self::make_rivals(&mut completions);
        Ok(completions)
    }

    /// Tells each of several responses to one prompt of the others.
    pub fn make_rivals(completions: &mut [Self]) {
        let all = Vec::from_iter(completions.iter().map(|one| one.exchange.clone()));
        for (index, completion) in completions.iter_mut().enumerate() {
            completion.rivals = [&all[..index], &all[index + 1..]].concat();
        }
    }

    fn as_if_sampled(row: &'a Row, exchange: Exchange, tokenizer: &Tokenizer) -> Result<Self> {
        let encoder = Encoder::new(tokenizer, usize::MAX);
        let sequence = encoder.response(row, &exchange)?;
        let tokens = sequence.tokens();
        let before = &tokens[..sequence.trained_positions().next().unwrap_or(tokens.len())];
        let mut response = Vec::from_iter(sequence.trained_positions().map(|position| tokens[position]));
        let decoded = tokenizer.decode_response(before, &response);

        let end = response.pop_if(|token| tokenizer.end_tokens().contains(token));
        let end = end.filter(|_| row.column(ENDED) != Some(&Value::Bool(false)));
        response.extend(end);
        let mut view = PolicyView::new(tokenizer, before, response, end.is_some());

        let text = match &exchange {
            Exchange::Chat { .. } => decoded,
            // One token can span the end of a plain prompt and the start of its response, so they are split as text.
            Exchange::Text { prompt, response } => {
                let prompt = if prompt.is_empty() { Vec::new() } else { encoder.prompt(row)? };
                view.prompt = tokenizer.decode_all(&prompt);
                response.strip_suffix(&view.end).unwrap_or(response).into()
            }
        };
        Ok(Self::new(row, exchange, text, Some(view)))
    }
}
