//! A pair that is to be labelled, and the row that its label becomes.

use anyhow::{Result, bail};
use pistar_data::{Exchange, Row};
use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_64;

/// Of the rows that `pairs` and `label` write.
pub const FORMAT_VERSION: u64 = 1;
/// The column of a pair that has no label yet.
pub const RESPONSES: &str = "responses";

/// A pair as the page shows it.
pub struct Candidate {
    /// Of its contents, so that labels still match a file that has been reordered or has grown.
    pub id: String,
    pub row: Row,
    /// Left, then right. A hash decides, so the order says nothing of the file's and is the same after a restart.
    pub sides: [Exchange; 2],
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Winner {
    Left,
    Right,
    Neither,
}

impl Candidate {
    pub fn of(row: &Row) -> Result<Self> {
        let mut sides = match row.column(RESPONSES).and_then(Value::as_array).map(Vec::as_slice) {
            _ if row.is_pair() => row.exchanges()?.try_into().expect("a pair has two sides"),
            Some([Value::String(first), Value::String(second)]) => {
                [row.answered(first)?, row.answered(second)?]
            }
            _ => bail!(
                "{}: this is no pair\nhint: a row needs `prompt` and a list of two `{RESPONSES}`, or `chosen` and `rejected`",
                row.source()
            ),
        };
        sides.sort_by_cached_key(|side| json!(side.rest()).to_string());
        let hash =
            xxh3_64(json!([sides[0].prompt(), sides[0].rest(), sides[1].rest()]).to_string().as_bytes());
        sides.swap(0, (hash % 2) as usize);
        Ok(Self { id: format!("{hash:016x}"), row: row.clone(), sides })
    }

    /// A row for `pistar reward` and `pistar dpo`.
    pub fn labelled(&self, winner: Winner) -> Value {
        let chosen = usize::from(winner == Winner::Right);
        let mut row = self.row.with_pair([&self.sides[chosen], &self.sides[1 - chosen]]);
        row["tie"] = json!(winner == Winner::Neither);
        row["provenance"] = json!("pistar label");
        row["pair_id"] = json!(self.id);
        row["format_version"] = json!(FORMAT_VERSION);
        row
    }
}
