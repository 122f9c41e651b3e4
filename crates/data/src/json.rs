//! Reading the JSON values of a row.

use serde_json::{Map, Value};

use crate::RowProblem;

pub(crate) type Object = Map<String, Value>;

/// A value by its key in any letter case, or failing that by a path of keys with dots between them.
pub(crate) fn find<'a>(object: &'a Object, path: &str) -> Option<&'a Value> {
    let named = |key: &str| {
        object.get(key).or_else(|| object.iter().find(|(name, _)| is_key(name, key)).map(|(_, value)| value))
    };
    named(path).or_else(|| {
        let (first, rest) = path.split_once('.')?;
        find(named(first)?.as_object()?, rest)
    })
}

/// Removes `key`, in any letter case. Null counts as absent: tables exported to JSON fill gaps with it.
pub(crate) fn take(object: &mut Object, key: &'static str) -> Result<Option<Value>, RowProblem> {
    let mut found = Vec::new();
    object.retain(|name, value| {
        let matches = is_key(name, key);
        if matches && !value.is_null() {
            found.push(value.take());
        }
        !matches
    });
    if found.len() > 1 { Err(RowProblem::RepeatedKey { key: key.into() }) } else { Ok(found.pop()) }
}

/// As [`take`], for a list or an object. Tables hold those as JSON text, since their schemas vary from row to row.
pub(crate) fn take_nested(object: &mut Object, key: &'static str) -> Result<Option<Value>, RowProblem> {
    Ok(match take(object, key)? {
        Some(Value::String(text)) if text.trim().is_empty() => None,
        Some(Value::String(text)) => Some(serde_json::from_str(&text).unwrap_or(Value::String(text))),
        value => value.map(without_nulls),
    })
}

fn is_key(name: &str, key: &str) -> bool {
    name.trim().eq_ignore_ascii_case(key)
}

/// Parquet gives every object all the keys that any has, with nulls for those that it lacked.
pub(crate) fn without_nulls(value: Value) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(without_nulls).collect(),
        Value::Object(fields) => {
            let present = fields.into_iter().filter(|(_, value)| !value.is_null());
            Value::Object(present.map(|(key, value)| (key, without_nulls(value))).collect())
        }
        other => other,
    }
}

pub(crate) fn wrong_type(key: &str, found: Option<&Value>, expected: &'static str) -> RowProblem {
    RowProblem::WrongType { key: key.into(), found: found.map_or("missing", kind), expected }
}

pub(crate) fn kind(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "a boolean",
        Value::Number(_) => "a number",
        Value::String(_) => "a string",
        Value::Array(_) => "a list",
        Value::Object(_) => "an object",
    }
}
