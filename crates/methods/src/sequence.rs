//! What methods train on: token sequences, rated responses and prompts.

use std::ops::Range;

use serde::{Deserialize, Serialize};

pub type Token = u32;

/// Tokens, and the positions whose log-probability counts.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Sequence {
    tokens: Vec<Token>,
    trained: Vec<Range<usize>>,
}

impl Sequence {
    /// `trained` is in increasing order and without overlaps. The first token has no context, so it is
    /// never trained, whatever the spans say.
    pub fn new(tokens: Vec<Token>, trained: impl IntoIterator<Item = Range<usize>>) -> Self {
        let trained = trained
            .into_iter()
            .map(|span| span.start.max(1)..span.end.min(tokens.len()))
            .filter(|span| !span.is_empty())
            .collect();
        Self { tokens, trained }
    }

    /// A prompt followed by a response, of which only the response is trained.
    pub fn from_response(prompt: &[Token], response: &[Token]) -> Self {
        Self::new([prompt, response].concat(), Some(prompt.len()..prompt.len() + response.len()))
    }

    pub fn tokens(&self) -> &[Token] {
        &self.tokens
    }

    pub fn trained_positions(&self) -> impl DoubleEndedIterator<Item = usize> + '_ {
        self.trained.iter().cloned().flatten()
    }

    pub fn trained_count(&self) -> usize {
        self.trained.iter().map(Range::len).sum()
    }

    /// For each token, whether it is trained.
    pub fn trained_mask(&self) -> Vec<bool> {
        let mut mask = vec![false; self.tokens.len()];
        for position in self.trained_positions() {
            mask[position] = true;
        }
        mask
    }

    /// Removes the first `count` tokens.
    pub fn without_first(self, count: usize) -> Self {
        let shifted = |span: &Range<usize>| span.start.saturating_sub(count)..span.end.saturating_sub(count);
        Self::new(self.tokens[count..].into(), self.trained.iter().map(shifted))
    }

    /// The number of tokens before the first that is trained.
    pub fn prompt_length(&self) -> usize {
        self.trained.first().map_or(0, |span| span.start)
    }

    /// This sequence's response, after the prompt of `other`.
    pub fn after_prompt_of(&self, other: &Self) -> Self {
        let own = self.prompt_length();
        let prompt = &other.tokens[..other.prompt_length()];
        let moved = |span: &Range<usize>| span.start - own + prompt.len()..span.end - own + prompt.len();
        Self::new([prompt, &self.tokens[own..]].concat(), self.trained.iter().map(moved))
    }

    /// Keeps the first `length` tokens.
    pub fn truncated(mut self, length: usize) -> Self {
        self.tokens.truncate(length);
        Self::new(self.tokens, self.trained)
    }
}

/// A response that was marked good or bad.
#[derive(Clone, Debug, PartialEq)]
pub struct Rated {
    pub sequence: Sequence,
    pub is_desirable: bool,
}

/// A context to sample responses in.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Prompt {
    /// Lets a reward find the row that the prompt came from. Methods only pass it on.
    pub id: usize,
    /// Never empty.
    pub tokens: Vec<Token>,
}
