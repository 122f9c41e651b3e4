//! `pistar label`: a page on which a person ranks pairs, or a judge that does.

mod candidate;
mod judge;
mod ledger;
mod queue;
mod request;
mod server;
mod store;
mod view;

use std::collections::HashSet;
use std::env;
use std::num::NonZero;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::Args;
use pistar_train::config::OnResume::MayChange;
use pistar_train::config::{DatasetSettings, Machine, RewardSettings};
use pistar_train::settings;
use pistar_train::source::{Rows, Scope, Usage};
use pistar_train::wording::counted;
use serde_json::Value;

use self::candidate::Candidate;
use self::judge::Judging;
pub use self::judge::open as open_judge;
use self::queue::Queue;
use self::store::Store;
use crate::flags::Group;
use crate::inference::inputs;
use crate::machine::Workspace;
use crate::preference::MODEL_LABELLED;
use crate::terminal::{note, print_line};

#[derive(Args)]
pub struct LabelCommand {
    /// What `pistar pairs` wrote, or any preference pairs or rankings, whose labels are then not shown
    #[arg(value_name = "PAIRS.jsonl")]
    pairs: PathBuf,
    /// Where the labels go; one that exists is gone on with
    #[arg(long, value_name = "LABELS.jsonl")]
    output: PathBuf,
    #[command(flatten)]
    labelling: Group<Labelling>,
}

impl LabelCommand {
    pub fn run(self) -> Result<()> {
        let workspace = Workspace::on_terminal(Scope::default());
        self.labelling.0.run(&self.pairs, &self.output, &workspace).map(drop)
    }
}

settings! {
    pub struct Labelling {
        /// End once so many pairs have a label
        #[setting(otherwise("all of them, though the command then serves its page until it is stopped"))]
        num_labels: Option<NonZero<usize>>,
        /// The port to listen on, for this machine only; 0 takes any
        #[setting(otherwise("8765, or any if that is in use"), on_resume(MayChange))]
        port: Option<u16>,
        /// Who the labels say they are by, unless a browser gives another name
        #[setting(placeholder("NAME"), otherwise("your user name"), on_resume(MayChange))]
        labeller: Option<String>,
    }
    includes {
        judge: RewardSettings,
        reading: DatasetSettings,
        machine: Machine,
    }
    adjusts {
        reward.renamed("judge"),
        reward.optional(),
        reward.help("Label each pair with this reward, of any kind that --reward takes"),
        reward.otherwise("a person does"),
    }
}

impl Labelling {
    /// Returns how many labels the file has.
    pub fn run(&self, pairs: &Path, output: &Path, workspace: &Workspace) -> Result<usize> {
        let dataset = inputs::dataset(pairs, Usage::Training, &self.reading, workspace)?;
        dataset.refuse_as_output(output)?;
        let pairs = Candidate::all_in(dataset.read()?)?;
        let store = match self.judge.reward.is_empty() {
            true => self.ask_a_person(pairs, output)?,
            false => self.ask_the_judge(&pairs, output, workspace)?,
        };
        let count = store.labels.rows().count();
        ensure!(count > 0, "no pair got a verdict\nhint: see the judge's replies with `pistar score`");
        let kind = if self.judge.reward.is_empty() { "label" } else { "model-labelled pair" };
        note("saved", format_args!("{} in {}", counted(count, kind), output.display()));
        Ok(count)
    }

    /// Refuses rows that can't be labelled, and gives rows of the shape that their labels will have.
    pub fn stand_ins(&self, pairs: Rows) -> Result<Vec<Value>> {
        let pairs = Candidate::all_in(pairs)?;
        Ok(pairs
            .iter()
            .take(self.num_labels.map_or(usize::MAX, NonZero::get))
            .map(Candidate::as_tie)
            .collect())
    }

    fn ask_a_person(&self, pairs: Vec<Candidate>, output: &Path) -> Result<Store> {
        let (listener, port) = server::listen(self.port)?;
        let store = open_store(output, &pairs)?;
        let user = || env::var("USER").or_else(|_| env::var("USERNAME")).ok();
        let labeller = self.labeller.clone().or_else(user).unwrap_or_else(|| "unnamed".into());
        let goal = self.num_labels.map(|wanted| wanted.get().min(pairs.len()));
        let mut queue = Queue::new(pairs, store, labeller, goal);
        let wanted = goal.unwrap_or(queue.total());
        note(
            "labels",
            format_args!("{}: {} of {wanted} pairs are labelled", output.display(), queue.labelled()),
        );
        if !queue.is_over() {
            note("open", "this address in a browser. Each choice is saved at once, so Ctrl-C loses nothing.");
            print_line(format_args!("http://127.0.0.1:{port}/"))?;
            server::serve(&listener, &mut queue);
        }
        Ok(queue.into_store())
    }

    fn ask_the_judge(&self, pairs: &[Candidate], output: &Path, workspace: &Workspace) -> Result<Store> {
        if self.port.is_some() || self.labeller.is_some() {
            note("warning", "[[port]] and [[labeller]] have no effect together with [[judge]]");
        }
        let mut store = open_store(output, pairs)?;
        let open = Vec::from_iter(pairs.iter().filter(|pair| !store.labels.has(&pair.id)));
        let goal = self.num_labels.map_or(usize::MAX, NonZero::get).min(pairs.len());
        let wanted = goal.saturating_sub(pairs.len() - open.len());
        if wanted > 0 {
            workspace.run(Judging {
                judge: &self.judge,
                machine: self.machine,
                pairs: open,
                wanted,
                store: &mut store,
            })?;
        }
        Ok(store)
    }
}

/// A judge can label again, so its labels may go. A person's never do.
pub fn discard_judged(labels: &Path) -> Result<()> {
    Store::open(labels)?.labels.remove_all(|row| row["provenance"] == MODEL_LABELLED)
}

fn open_store(output: &Path, pairs: &[Candidate]) -> Result<Store> {
    let store = Store::open(output)?;
    let ids: HashSet<&str> = pairs.iter().map(|pair| pair.id.as_str()).collect();
    let others =
        store.labels.rows().filter(|row| row["pair_id"].as_str().is_none_or(|id| !ids.contains(id))).count();
    if others > 0 {
        let labels = counted(others, "label");
        note(
            "warning",
            format_args!(
                "{} also has {labels} of other pairs, and whatever trains on it will use those too",
                output.display()
            ),
        );
    }
    Ok(store)
}
