//! `math` and `exact`: whether a response's answer is the row's.

use anyhow::{Result, bail};
use pistar_data::{Answer, Row};
use serde_json::Value;

use super::completion::Completion;
use super::context::RewardContext;
use super::function::RewardFunction;

/// Where a row may keep its answer, in the order of search. A dot goes into an object.
const COLUMNS: [&str; 3] = ["answer", "reward_model.ground_truth", WORKED];
/// This one is prose that ends with the answer.
const WORKED: &str = "solution";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AnswerCheck {
    /// Finds the response's final answer, and compares values.
    Math,
    /// Compares the whole response, without the space around it.
    Exact,
}

pub struct ExpectedAnswer {
    pub text: String,
    is_worked: bool,
}

impl ExpectedAnswer {
    pub fn of(row: &Row) -> Option<Self> {
        COLUMNS.into_iter().find_map(|column| {
            let text = match row.column(column)? {
                Value::String(text) if !text.trim().is_empty() => text.clone(),
                value @ (Value::Number(_) | Value::Bool(_)) => value.to_string(),
                _ => return None,
            };
            Some(Self { text, is_worked: column == WORKED })
        })
    }
}

impl AnswerCheck {
    pub fn named(name: &str) -> Option<Self> {
        [Self::Math, Self::Exact].into_iter().find(|check| check.name() == name)
    }

    fn name(self) -> &'static str {
        match self {
            Self::Math => "math",
            Self::Exact => "exact",
        }
    }

    fn expected(self, row: &Row) -> Result<ExpectedAnswer> {
        let Some(expected) = ExpectedAnswer::of(row) else {
            bail!(
                "{}: the reward `{}` needs a text or number in `{}`\nhint: add one, or name the column with [[column=answer=NAME]]",
                row.source(),
                self.name(),
                COLUMNS.join("` or `")
            );
        };
        Ok(expected)
    }

    pub fn is_right(self, response: &str, row: &Row) -> Result<bool> {
        let ExpectedAnswer { text, is_worked } = self.expected(row)?;
        if self == Self::Exact {
            return Ok(response.trim() == text.trim());
        }

        let expected = if is_worked { Answer::of_solution(&text) } else { Answer::given_as(&text) };
        Ok(Answer::in_response(response).is_some_and(|answer| answer == expected))
    }
}

impl RewardFunction for AnswerCheck {
    fn score(&self, completions: &[Completion], _: &mut RewardContext) -> Result<Vec<Option<f64>>> {
        let score =
            |completion: &Completion| Ok(Some(self.is_right(&completion.text, &completion.row)?.into()));
        completions.iter().map(score).collect()
    }

    fn label(&self) -> String {
        self.name().into()
    }

    fn check(&self, row: &Row) -> Result<()> {
        self.expected(row).map(drop)
    }
}
