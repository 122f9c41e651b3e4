//! An answer's text, read both for its value and for its spelling.

use super::parse::parse;
use super::token::{Token, spelling, tokenize};
use super::value::Value;

/// Two letters side by side are a product, but "ABC" is not "BCA".
const SHORTEST_WORD: usize = 3;

#[derive(Clone, Debug)]
pub(super) struct Expression {
    /// Without spaces, fonts and the like.
    spelling: String,
    /// `None` for words, and for what can't be parsed or computed.
    value: Option<Value>,
    is_word: bool,
}

impl Expression {
    pub fn read(text: &str) -> Self {
        let tokens = tokenize(text);
        let spelling = spelling(&tokens);
        let has_only_letters = tokens.iter().all(|token| matches!(token, Token::Letter(_) | Token::Word(_)));
        let is_word = has_only_letters && spelling.chars().count() >= SHORTEST_WORD;
        // A variable's case matters, and a word's doesn't.
        let is_phrase = has_only_letters && spelling.chars().count() > 1;
        Self {
            value: Value::in_scientific_notation(text).or_else(|| parse(&tokens)),
            spelling: if is_phrase { spelling.to_lowercase() } else { spelling },
            is_word,
        }
    }

    pub fn has_value(&self) -> bool {
        self.value.is_some()
    }
}

impl PartialEq for Expression {
    fn eq(&self, other: &Self) -> bool {
        match (&self.value, &other.value) {
            _ if self.spelling == other.spelling => true,
            (Some(ours), Some(theirs)) => !(self.is_word && other.is_word) && ours.matches(theirs),
            _ => false,
        }
    }
}
