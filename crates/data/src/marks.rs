//! The marks with which other tools keep a row or a turn out of training.

use serde_json::Value;

use crate::json::{Object, find, wrong_type};
use crate::notice::{Notice, Notices};
use crate::{Message, RowProblem};

/// A turn is not trained if one of these is false or 0.
const TURN_WEIGHTS: [&str; 9] = [
    "weight",
    "loss",
    "loss_mask",
    "loss_scale",
    "loss_weight",
    "step_loss_mask",
    "train",
    "training",
    "trainable",
];
/// These choose characters within a turn.
const PARTIAL_MARKS: [&str; 2] = ["train_detail", "training_detail"];
/// These say whether a row's response is a good one.
const ROW_LABELS: [&str; 2] = ["label", "kto_tag"];

/// Reads a flag or a number, which a table holds as text.
fn number(value: &Value) -> Option<f64> {
    match value {
        Value::Number(number) => number.as_f64(),
        Value::String(text) => boolean(value).map(f64::from).or_else(|| text.trim().parse().ok()),
        _ => boolean(value).map(f64::from),
    }
}

pub(crate) fn boolean(value: &Value) -> Option<bool> {
    value.as_bool().or_else(|| value.as_str()?.trim().to_lowercase().parse().ok())
}

/// The weight that a turn's marks give it, if it has any.
fn weight(fields: &Object) -> Result<Option<f64>, RowProblem> {
    let mut weights = Vec::new();
    for key in TURN_WEIGHTS {
        if let Some(value) = find(fields, key).filter(|value| !value.is_null()) {
            let weight = number(value).filter(|weight| *weight >= 0.0);
            weights.push(weight.ok_or_else(|| wrong_type(key, Some(value), "true, false, 1 or 0"))?);
        }
    }
    // Some data sets use `label` for a turn's ratings, so only a flag counts.
    weights.extend(find(fields, "label").and_then(boolean).map(f64::from));
    weights.extend(find(fields, "masked").and_then(number).map(|masked| f64::from(masked == 0.0)));
    Ok(weights.into_iter().reduce(|product, weight| product * weight))
}

/// Whether the marks among these fields are against training.
pub(crate) fn excludes(fields: &Object) -> bool {
    matches!(weight(fields), Ok(Some(0.0)))
}

/// Whether a turn of the response is trained. Marks that can't be followed are added to `notices`.
pub(crate) fn is_trained(turn: &Message, notices: &mut Notices) -> Result<bool, RowProblem> {
    let is_filled = |key: &&str| find(&turn.extra, key).is_some_and(|detail| detail.get(0).is_some());
    if let Some(key) = PARTIAL_MARKS.into_iter().find(is_filled) {
        return Err(RowProblem::PartialMark { key: key.into() });
    }
    match weight(&turn.extra)? {
        None => Ok(turn.is_assistant()),
        Some(0.0) => Ok(false),
        Some(_) if !turn.is_assistant() => {
            notices.insert(Notice::OtherRoleMarked);
            Ok(false)
        }
        Some(weight) => {
            if weight != 1.0 {
                notices.insert(Notice::WeightIgnored);
            }
            Ok(true)
        }
    }
}

/// Gives each turn its entry of the row's `loss_mask`, if the row has one.
pub(crate) fn apply_loss_mask(columns: &Object, turns: &mut [Message]) -> Result<(), RowProblem> {
    let mask = match find(columns, "loss_mask") {
        None | Some(Value::Null) => return Ok(()),
        Some(Value::String(text)) if text.trim().is_empty() => return Ok(()),
        Some(Value::String(text)) => serde_json::from_str(text).unwrap_or_else(|_| text.as_str().into()),
        Some(mask) => mask.clone(),
    };
    // A system turn that came from a column has no entry.
    let fewest = turns.len() - usize::from(turns.first().is_some_and(Message::is_system));
    let Some(flags) = mask.as_array().filter(|flags| (fewest..=turns.len()).contains(&flags.len())) else {
        return Err(wrong_type("loss_mask", Some(&mask), "a list with a 1 or a 0 for each message"));
    };
    for (turn, flag) in turns.iter_mut().rev().zip(flags.iter().rev()) {
        turn.extra.insert("loss_mask".into(), flag.clone());
    }
    Ok(())
}

/// What a number in a row's `label` means, which only the whole column can tell.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Labels {
    /// All are 0 or 1, so 0 marks a bad response.
    Flags,
    /// They are classes or answers.
    Values,
}

impl Labels {
    pub fn of<'a>(rows: impl Iterator<Item = &'a Object>) -> Self {
        let mut labels = rows.filter_map(|columns| find(columns, "label")).filter(|label| !label.is_null());
        if labels.all(|label| matches!(number(label), Some(0.0 | 1.0))) { Self::Flags } else { Self::Values }
    }

    /// Whether the columns call the row's response a bad one.
    pub fn reject(self, columns: &Object) -> bool {
        ROW_LABELS.iter().filter_map(|key| find(columns, key)).any(|label| match self {
            Self::Flags => number(label) == Some(0.0),
            Self::Values => boolean(label) == Some(false),
        })
    }
}

/// Whether the row's label calls its response good. `None` if it has no label.
pub(crate) fn is_desirable(columns: &Object) -> Result<Option<bool>, RowProblem> {
    let found = ROW_LABELS
        .into_iter()
        .find_map(|key| Some((key, find(columns, key).filter(|label| !label.is_null())?)));
    let Some((key, label)) = found else { return Ok(None) };
    match number(label) {
        Some(flag @ (0.0 | 1.0)) => Ok(Some(flag == 1.0)),
        _ => Err(wrong_type(key, Some(label), "true or 1 for a good response, and false or 0 for a bad one")),
    }
}

pub(crate) fn row_weight(columns: &Object) -> Option<f64> {
    find(columns, "weight").and_then(number)
}
