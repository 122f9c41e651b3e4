//! What a reward may read of a response. It is the same whether the policy has just sampled it or a row holds it.

use anyhow::Result;
use pistar_data::{Encoder, Exchange, Row, Tokenizer};
use pistar_methods::{Token, Trajectory};
use serde_json::Value;

use crate::source::Prompts;

/// The column in which `generate` and samples.jsonl say whether a response was cut short.
const ENDED: &str = "ended";

pub struct Completion<'a> {
    pub row: &'a Row,
    /// The prompt with the response.
    pub exchange: Exchange,
    /// With its special tokens, except for the end token.
    pub text: String,
    /// Absent where there is no policy.
    pub policy_view: Option<PolicyView>,
}

/// The exchange as the policy read and wrote it.
pub struct PolicyView {
    /// Through its chat template.
    pub prompt: String,
    /// With the end token, if the response has ended.
    pub response: Vec<Token>,
    /// The text of that token, or nothing.
    pub end: String,
}

impl PolicyView {
    fn new(tokenizer: &Tokenizer, prompt: &[Token], response: Vec<Token>, has_ended: bool) -> Self {
        let end = response.last().filter(|_| has_ended).map(|&token| tokenizer.decode_all(&[token]));
        Self { prompt: tokenizer.decode_all(prompt), response, end: end.unwrap_or_default() }
    }
}

impl<'a> Completion<'a> {
    pub fn sampled(trajectory: &Trajectory, prompts: &'a Prompts) -> Result<Self> {
        let row = prompts.row(&trajectory.prompt);
        let text = prompts.completion(trajectory);
        let prompt = &trajectory.prompt.tokens;
        let view =
            PolicyView::new(&prompts.tokenizer, prompt, trajectory.policy_tokens(), trajectory.ended());
        Ok(Self { row, exchange: row.answered(&text)?, text, policy_view: Some(view) })
    }

    /// A pair's two responses, or a demonstration's one. With a policy's tokenizer, they are as if it had sampled them.
    pub fn written(row: &'a Row, policy: Option<&Tokenizer>) -> Result<Vec<Self>> {
        let exchanges = row.exchanges()?;
        let Some(tokenizer) = policy else {
            let plain =
                |exchange: Exchange| Self { row, text: exchange.response(), exchange, policy_view: None };
            return Ok(exchanges.into_iter().map(plain).collect());
        };
        exchanges.into_iter().map(|exchange| Self::as_if_sampled(row, exchange, tokenizer)).collect()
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
        Ok(Self { row, exchange, text, policy_view: Some(view) })
    }
}
