//! Rows with more than two responses: several rejected ones, or a list with a score or a rank for each.

use pistar_methods::{Comparison, Preference};
use serde_json::Value;

use crate::json::{Object, find, wrong_type};
use crate::turns::parse_content;
use crate::{Content, RowProblem};

const LISTS: [&str; 3] = ["responses", "completions", "answers"];
/// The keys of the numbers, in a row or in each response's object, with the sign that makes higher better.
const COLUMNS_OF_NUMBERS: [(&str, f64); 3] = [("scores", 1.0), ("rewards", 1.0), ("ranks", -1.0)];
const OWN_NUMBERS: [(&str, f64); 4] =
    [("score", 1.0), ("overall_score", 1.0), ("reward", 1.0), ("rank", -1.0)];
const OWN_TEXTS: [&str; 5] = ["response", "answer", "completion", "text", "content"];
/// The comparisons grow with the square of this, and a row's responses are all in memory at once.
const MOST_RESPONSES: usize = 256;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Ranked {
    pub responses: Vec<Content>,
    pub comparisons: Vec<Comparison>,
}

impl Ranked {
    /// Whether a value of `rejected` is a list of responses, and not one response's list of messages.
    pub fn is_several(rejected: &Value) -> bool {
        rejected.get(0).is_some_and(|first| first.is_string() || first.is_array())
    }

    /// The rejected responses aren't compared with each other.
    pub fn against(chosen: Content, rejected: &Value, preference: Preference) -> Result<Self, RowProblem> {
        let mut responses = vec![chosen];
        for (index, response) in items("rejected", rejected)?.into_iter().enumerate() {
            responses.push(parse_content(&format!("rejected[{index}]"), response)?);
        }
        let comparisons = (1..responses.len()).map(|rejected| Comparison { chosen: 0, rejected, preference });
        Ok(Self { comparisons: comparisons.collect(), responses })
    }

    /// `None` if the row has no list of responses.
    pub fn from_columns(columns: &Object) -> Result<Option<Self>, RowProblem> {
        let Some((key, list)) = LISTS.into_iter().find_map(|key| Some((key, present(columns, key)?))) else {
            return Ok(None);
        };
        let mut responses = Vec::new();
        let mut scores = Vec::new();
        for (index, item) in items(key, list)?.into_iter().enumerate() {
            let name = format!("{key}[{index}]");
            let object = item.as_object().filter(|object| find(object, "role").is_none());
            if let Some((own_key, value, sign)) = object.and_then(|object| first_of(object, &OWN_NUMBERS)) {
                scores.push(sign * number(&format!("{name}.{own_key}"), value)?);
            }
            let text = object.and_then(|object| OWN_TEXTS.into_iter().find_map(|key| present(object, key)));
            responses.push(parse_content(&name, text.unwrap_or(&item).clone())?);
        }
        if let Some((key, list, sign)) = first_of(columns, &COLUMNS_OF_NUMBERS) {
            let numbers = items(key, list)?.into_iter().enumerate();
            scores = numbers
                .map(|(index, value)| Ok(sign * number(&format!("{key}[{index}]"), &value)?))
                .collect::<Result<_, _>>()?;
        }
        if scores.len() != responses.len() || responses.len() < 2 {
            return Err(RowProblem::Unranked { key, responses: responses.len(), numbers: scores.len() });
        }
        Ok(Some(Self { responses, comparisons: Comparison::of_scores(&scores) }))
    }
}

fn present<'a>(object: &'a Object, key: &str) -> Option<&'a Value> {
    find(object, key).filter(|value| !value.is_null())
}

fn first_of<'a>(object: &'a Object, keys: &[(&'static str, f64)]) -> Option<(&'static str, &'a Value, f64)> {
    keys.iter().find_map(|&(key, sign)| Some((key, present(object, key)?, sign)))
}

/// A table holds a list as JSON text.
fn items(key: &'static str, list: &Value) -> Result<Vec<Value>, RowProblem> {
    let items = list.as_array().cloned().or_else(|| serde_json::from_str(list.as_str()?).ok());
    match items.ok_or_else(|| wrong_type(key, Some(list), "a list, or a list as JSON text"))? {
        items if items.len() > MOST_RESPONSES => {
            Err(RowProblem::TooManyResponses { key, most: MOST_RESPONSES })
        }
        items => Ok(items),
    }
}

fn number(name: &str, value: &Value) -> Result<f64, RowProblem> {
    let number = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok());
    number.filter(|number| number.is_finite()).ok_or_else(|| wrong_type(name, Some(value), "a number"))
}
