//! `pistar label`: a page on which a person ranks pairs.

mod candidate;
mod queue;
mod server;
mod store;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use pistar_data::Row;
use pistar_train::config::DatasetSettings;
use pistar_train::source::{Dataset, Scope, Usage};
use pistar_train::wording::counted;

use self::candidate::Candidate;
pub use self::candidate::{FORMAT_VERSION, RESPONSES};
use self::queue::Queue;
use self::store::Store;
use crate::flags::Group;
use crate::observers::on_terminal;
use crate::terminal::{note, print_line};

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
    reading: Group<DatasetSettings>,
}

impl Label {
    pub fn run(self) -> Result<()> {
        let dataset =
            Dataset::find(&self.pairs, Usage::Training, &self.reading.0, &Scope::default(), &on_terminal())?;
        dataset.refuse_as_output(&self.output)?;
        let mut rows = dataset.read()?;
        rows.rows.iter_mut().for_each(Row::keep_as_text);
        let (mut candidates, report) = rows.retain_valid(Candidate::of)?;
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
