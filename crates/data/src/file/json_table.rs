//! A whole table in one JSON object, as pandas' `to_json` and the `to_dict` of `datasets` lay it out.

use serde_json::{Map, Value};

use super::record::is_known_column;

/// The keys under which an object may list its rows.
pub(super) const LISTS: [&str; 3] = ["data", "rows", "train"];

type Object = Map<String, Value>;

/// `None` if the object is only a row.
pub(super) fn rows_of_table(value: &Value) -> Option<Vec<Value>> {
    let object = value.as_object().filter(|object| !object.is_empty())?;
    [listed, with_names_apart, by_index, by_column_and_index, by_column]
        .iter()
        .find_map(|layout| layout(object))
}

/// `{"version": 1, "data": [{"text": "a"}]}`
fn listed(object: &Object) -> Option<Vec<Value>> {
    let rows = LISTS.iter().find_map(|&key| object.get(key)?.as_array())?;
    let is_a_row = object.keys().any(|key| is_known_column(&key.to_lowercase()));
    (!is_a_row && rows.first()?.is_object()).then(|| rows.clone())
}

/// `{"columns": ["text"], "data": [["a"]]}`
fn with_names_apart(object: &Object) -> Option<Vec<Value>> {
    let names = object.get("columns")?.as_array()?;
    let row = |cells: &Value| -> Option<Value> {
        let cells = cells.as_array().filter(|cells| cells.len() == names.len())?;
        names.iter().zip(cells).map(|(name, cell)| Some((name.as_str()?, cell.clone()))).collect()
    };
    object.get("data")?.as_array()?.iter().map(row).collect()
}

/// `{"0": {"text": "a"}}`
fn by_index(object: &Object) -> Option<Vec<Value>> {
    (has_only_indices(object) && object.values().all(Value::is_object))
        .then(|| object.values().cloned().collect())
}

/// `{"text": {"0": "a"}}`
fn by_column_and_index(object: &Object) -> Option<Vec<Value>> {
    let mut rows = Object::new();
    for (name, column) in object {
        for (index, cell) in column.as_object().filter(|column| has_only_indices(column))? {
            rows.entry(index).or_insert(Value::Null)[name] = cell.clone();
        }
    }
    Some(rows.into_values().collect())
}

/// `{"text": ["a"]}`. A list of objects is a chat, and so belongs to one row.
fn by_column(object: &Object) -> Option<Vec<Value>> {
    let columns: Vec<&Vec<Value>> = object.values().map(Value::as_array).collect::<Option<_>>()?;
    let length = columns[0].len();
    let has_a_chat = columns.iter().any(|column| column.first().is_some_and(Value::is_object));
    let is_table = length > 0 && columns.iter().all(|column| column.len() == length) && !has_a_chat;
    let row = |index: usize| object.iter().map(|(name, column)| (name, column[index].clone())).collect();
    is_table.then(|| (0..length).map(row).collect())
}

fn has_only_indices(object: &Object) -> bool {
    !object.is_empty() && object.keys().all(|key| key.parse::<i64>().is_ok())
}
