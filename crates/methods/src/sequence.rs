//! What methods train on: token sequences, preference pairs and prompts.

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

    /// Keeps the first `length` tokens.
    pub fn truncated(mut self, length: usize) -> Self {
        self.tokens.truncate(length);
        Self::new(self.tokens, self.trained)
    }
}

/// Two responses to one prompt, and which of them the labeller preferred.
#[derive(Clone, Debug, PartialEq)]
pub struct Pair {
    pub chosen: Sequence,
    pub rejected: Sequence,
    pub preference: Preference,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Preference {
    /// A reward model should put `chosen` ahead by at least `margin`, which is usually zero.
    Chosen {
        margin: f64,
    },
    Tie,
}

impl Preference {
    /// The probability with which `chosen` should win.
    pub fn target(self) -> f64 {
        match self {
            Self::Chosen { .. } => 1.0,
            Self::Tie => 0.5,
        }
    }

    pub fn margin(self) -> f64 {
        match self {
            Self::Chosen { margin } => margin,
            Self::Tie => 0.0,
        }
    }
}

impl Pair {
    pub fn new(chosen: Sequence, rejected: Sequence) -> Self {
        Self { chosen, rejected, preference: Preference::Chosen { margin: 0.0 } }
    }

    /// Chosen, then rejected.
    pub fn sides(&self) -> [&Sequence; 2] {
        [&self.chosen, &self.rejected]
    }

    /// The number of tokens in both sides, with their common prefix counted once.
    pub fn distinct_tokens(&self) -> usize {
        let [chosen, rejected] = self.sides().map(Sequence::tokens);
        let common_prefix = chosen.iter().zip(rejected).take_while(|(a, b)| a == b).count();
        chosen.len() + rejected.len() - common_prefix
    }
}

/// A context to sample responses in.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Prompt {
    /// Lets a reward find the row that the prompt came from. Methods only pass it on.
    pub id: usize,
    /// Never empty.
    pub tokens: Vec<Token>,
}
