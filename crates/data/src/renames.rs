//! Users' own names for columns.

use serde_json::Value;

use crate::RowProblem;
use crate::json::find;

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
            let Some(value) = find(columns, theirs) else {
                let keys: Vec<_> = columns.keys().map(String::as_str).collect();
                return Err(RowProblem::NoColumn { name: theirs.clone(), keys: keys.join("`, `") });
            };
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
