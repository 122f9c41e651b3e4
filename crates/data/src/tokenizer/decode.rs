//! Tokens back to text.

use pistar_methods::Token;

use super::Tokenizer;

/// Enough of a context for a decoder to know that what follows doesn't start the text.
const CONTEXT: usize = 4;

impl Tokenizer {
    /// Skips special tokens and ids past the vocabulary.
    pub fn decode(&self, tokens: &[Token]) -> String {
        let tokens: Vec<_> = tokens.iter().copied().filter(|id| !self.end_tokens.contains(id)).collect();
        self.inner.decode(&tokens, true).unwrap_or_default()
    }

    /// Keeps special tokens, to show what a model sees.
    pub fn decode_all(&self, tokens: &[Token]) -> String {
        self.inner.decode(tokens, false).unwrap_or_default()
    }

    /// The text that `response` adds to `prompt`, as a reward sees it. Special tokens such as `<answer>` are kept,
    /// and only the end token that closes the response is left out. Decoded alone, the response would lose its
    /// leading space to a SentencePiece decoder.
    pub fn decode_response(&self, prompt: &[Token], response: &[Token]) -> String {
        match response.split_last() {
            Some((last, open)) if self.end_tokens.contains(last) => self.decode_all_after(prompt, open),
            _ => self.decode_all_after(prompt, response),
        }
    }

    /// The text that `tokens` add to those `before` them, with every special token.
    pub fn decode_all_after(&self, before: &[Token], tokens: &[Token]) -> String {
        continuation(before, tokens, |tokens| self.decode_all(tokens))
    }

    /// Decodes a response to `prompt` as its tokens arrive.
    pub fn stream(&self, prompt: &[Token]) -> TextStream<'_> {
        TextStream { tokenizer: self, shown: prompt.to_vec(), pending: Vec::new() }
    }
}

fn continuation(before: &[Token], tokens: &[Token], decode: impl Fn(&[Token]) -> String) -> String {
    let context = &before[before.len().saturating_sub(CONTEXT)..];
    decode(&[context, tokens].concat())
        .strip_prefix(&decode(context))
        .map_or_else(|| decode(tokens), String::from)
}

pub struct TextStream<'a> {
    tokenizer: &'a Tokenizer,
    shown: Vec<Token>,
    pending: Vec<Token>,
}

impl TextStream<'_> {
    /// The text that `token` completes, which is empty in the middle of a character.
    pub fn push(&mut self, token: Token) -> String {
        self.pending.push(token);
        let text = self.tokenizer.decode_response(&self.shown, &self.pending);
        if text.is_empty() || text.ends_with(char::REPLACEMENT_CHARACTER) {
            return String::new();
        }
        self.shown.append(&mut self.pending);
        text
    }

    /// What is left of a response that stopped in the middle of a character.
    pub fn finish(self) -> String {
        self.tokenizer.decode_response(&self.shown, &self.pending)
    }
}
