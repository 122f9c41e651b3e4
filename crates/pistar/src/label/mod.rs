//! `pistar label`: a page on which a person ranks pairs.

mod queue;
mod server;
mod store;

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use clap::Args;
use pistar_data::{Exchange, Row};
use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_64;

use self::queue::Queue;
use self::store::Store;
use crate::input::{Reading, Use};
use crate::terminal::{counted, note, print_line};

/// Of the rows that `pairs` and `label` write.
pub const FORMAT_VERSION: u64 = 1;
/// The column of a pair that has no label yet.
pub const RESPONSES: &str = "responses";

#[derive(Args)]
pub struct Label {
    /// What `pistar pairs` wrote, or any preference pairs, whose labels are then not shown
    #[arg(value_name = "PAIRS.jsonl")]
    pairs: PathBuf,
    /// Where the labels go; one that exists is gone on with
    #[arg(long, value_name = "LABELS.jsonl")]
    output: PathBuf,
    /// The port to listen on, for this machine only; 0 takes any [default: 8765, or any if that is in use]
    #[arg(long, value_name = "N")]
    port: Option<u16>,
    #[command(flatten)]
    reading: Reading,
}

/// A pair as the page shows it.
struct Candidate {
    /// Of its contents, so that labels still match a file that has been reordered or has grown.
    id: String,
    row: Row,
    /// Left, then right. A hash decides, so the order says nothing of the file's and is the same after a restart.
    sides: [Exchange; 2],
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Winner {
    Left,
    Right,
    Neither,
}

impl Label {
    pub fn run(self) -> Result<()> {
        let dataset = self.reading.find(Path::new(""), &self.pairs, Use::Training)?;
        dataset.refuse_as_output(&self.output)?;
        let mut rows = dataset.read()?;
        rows.rows.iter_mut().for_each(Row::keep_as_text);
        let (mut candidates, report) = rows.retain_sound(Candidate::of)?;
        report.warnings().iter().for_each(|warning| note("warning", warning));
        let mut seen = std::collections::HashSet::new();
        candidates.retain(|pair| pair.sides[0] != pair.sides[1] && seen.insert(pair.id.clone()));
        ensure!(
            !candidates.is_empty(),
            "{} has no pair of different responses\nhint: `pistar pairs` makes some",
            rows.name
        );
        if candidates.len() < report.kept {
            let pairs = counted(report.kept - candidates.len(), "pair");
            note("data", format_args!("left out {pairs}, as repeated or with equal sides"));
        }

        let (listener, port) = server::listen(self.port)?;
        let queue = Queue::new(candidates, Store::open(&self.output)?);
        note(
            "labels",
            format_args!("{}: {} of {} pairs are done", self.output.display(), queue.done(), queue.total()),
        );
        note("open", "this address in a browser. Each choice is saved at once, so Ctrl-C loses nothing.");
        print_line(format_args!("http://127.0.0.1:{port}/"))?;
        server::serve(&listener, queue);
        Ok(())
    }
}

impl Candidate {
    fn of(row: &Row) -> Result<Self> {
        let mut sides = match row.column(RESPONSES).and_then(Value::as_array).map(Vec::as_slice) {
            _ if row.is_pair() => row.comparison()?.0,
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
    fn labelled(&self, winner: Winner) -> Value {
        let chosen = usize::from(winner == Winner::Right);
        let mut row = self.row.with_pair([&self.sides[chosen], &self.sides[1 - chosen]]);
        row["tie"] = json!(winner == Winner::Neither);
        (row["provenance"], row["pair_id"], row["format_version"]) =
            (json!("pistar label"), json!(self.id), json!(FORMAT_VERSION));
        row
    }
}
