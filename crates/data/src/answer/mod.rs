//! The final answer of a worked problem, in a form in which equal values are equal.
//!
//! `find` picks the answer's text out of a response. `token` and `parse` turn that into a `value`, which is made
//! of `scalar`s: expressions that are known by the `number`s that they give.

mod expression;
mod find;
mod function;
mod number;
mod parse;
mod scalar;
mod statement;
mod token;
mod value;

use self::expression::Expression;

/// Two answers are equal if they have the same value or, where one has none, the same spelling.
#[derive(Clone, Debug, PartialEq)]
pub struct Answer(Expression);

impl Answer {
    /// What the response marks as its answer, or else the last mathematics in its prose. Its reasoning, between
    /// `<think>` tags, is not searched.
    pub fn in_response(text: &str) -> Option<Self> {
        let text = find::after_reasoning(text)?;
        find::marked(text).or_else(|| find::in_prose(text)).map(Self)
    }

    /// An answer that may have its working before it, if it is marked.
    pub fn given_as(text: &str) -> Self {
        Self(find::marked(text).unwrap_or_else(|| Expression::read(text)))
    }

    /// Prose is read as a response is. A solution with no words in it is the answer itself.
    pub fn of_solution(text: &str) -> Self {
        let is_prose =
            text.split_whitespace().any(|word| word.len() > 1 && word.chars().all(char::is_alphabetic));
        Self::in_response(text).filter(|_| is_prose).unwrap_or_else(|| Self::given_as(text))
    }
}
