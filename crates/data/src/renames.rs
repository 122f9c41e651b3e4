//! Users' own choice of columns, and their names for them.

use serde_json::Value;

use crate::RowProblem;
use crate::json::{Object, find};

/// Pairs of the name that pistar reads and the name in the data, where a dot goes into an object.
#[derive(Clone, Debug, Default)]
pub struct Renames(pub Vec<(String, String)>);

impl Renames {
    /// What a column stands for, in lower case.
    pub(crate) fn meaning(&self, column: &str) -> String {
        let renamed = self.0.iter().find(|(_, theirs)| theirs.eq_ignore_ascii_case(column.trim()));
        renamed.map_or(column.trim(), |(ours, _)| ours).to_lowercase()
    }

    /// A renamed column takes the place of any that had its new name.
    pub(crate) fn applied_to(&self, mut row: Value) -> Result<Value, RowProblem> {
        let Value::Object(columns) = &mut row else { return Ok(row) };
        let mut renamed = Vec::new();
        for (ours, theirs) in &self.0 {
            let value = find(columns, theirs).ok_or_else(|| no_column(theirs, columns))?;
            renamed.push((ours.clone(), value.clone()));
        }
        let is_named = |key: &str| {
            self.0
                .iter()
                .flat_map(|(ours, theirs)| [ours, theirs])
                .any(|name| name.eq_ignore_ascii_case(key.trim()))
        };
        columns.retain(|key, _| !is_named(key));
        columns.extend(renamed);
        Ok(row)
    }
}

/// Removes all but the `wanted` columns, if there is such a choice. The row must have each, though it may be null.
pub(crate) fn with_columns(mut row: Value, wanted: Option<&[String]>) -> Result<Value, RowProblem> {
    let (Value::Object(columns), Some(wanted)) = (&mut row, wanted) else { return Ok(row) };
    let is_same = |key: &str, name: &str| key.trim().eq_ignore_ascii_case(name);
    if let Some(missing) = wanted.iter().find(|name| !columns.keys().any(|key| is_same(key, name))) {
        return Err(no_column(missing, columns));
    }
    columns.retain(|key, _| wanted.iter().any(|name| is_same(key, name)));
    Ok(row)
}

fn no_column(name: &str, columns: &Object) -> RowProblem {
    let keys: Vec<_> = columns.keys().map(String::as_str).collect();
    RowProblem::NoColumn { name: name.into(), keys: keys.join("`, `") }
}
