//! Which pair each tab is shown, and what its keys do.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::{Value, json};

use super::candidate::{Candidate, Winner};
use super::store::Store;

#[derive(Deserialize)]
pub struct Request {
    tab: String,
    action: Action,
    /// The id of the one that the tab shows.
    pair: Option<String>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Action {
    Next,
    Left,
    Right,
    Tie,
    Skip,
    Undo,
}

#[derive(Clone, PartialEq)]
enum Choice {
    Label(Value),
    Skip,
}

/// Choices with their pairs' places, oldest first.
type History = Vec<(usize, Choice)>;

#[derive(Default)]
struct Tab {
    showing: Option<usize>,
    history: History,
}

pub struct Queue {
    pairs: Vec<Candidate>,
    store: Store,
    tabs: HashMap<String, Tab>,
    /// From before the server started. Any tab may undo these, after its own.
    earlier: History,
}

impl Queue {
    pub fn new(pairs: Vec<Candidate>, store: Store) -> Self {
        let places: HashMap<&str, usize> =
            pairs.iter().zip(0..).map(|(pair, place)| (pair.id.as_str(), place)).collect();
        let labels = store
            .labels()
            .iter()
            .filter_map(|row| Some((*places.get(row["pair_id"].as_str()?)?, Choice::Label(row.clone()))));
        let mut earlier: History =
            labels.chain(store.skipped().filter_map(|id| Some((*places.get(id)?, Choice::Skip)))).collect();
        // Pairs are taken in order, which is all that says whether a skip or a label came later.
        earlier.sort_by_key(|&(place, _)| place);
        Self { pairs, store, tabs: HashMap::new(), earlier }
    }

    pub fn total(&self) -> usize {
        self.pairs.len()
    }

    pub fn done(&self) -> usize {
        self.total() - self.waiting().len()
    }

    fn waiting(&self) -> Vec<usize> {
        let done: HashSet<&str> = self.store.labelled().chain(self.store.skipped()).collect();
        (0..self.total()).filter(|&index| !done.contains(self.pairs[index].id.as_str())).collect()
    }

    /// Returns, once the action is on the disk, what the tab is to show.
    pub fn act(&mut self, Request { tab, action, pair }: Request) -> Result<Value> {
        let shown = self.pairs.iter().position(|known| Some(&known.id) == pair.as_ref());
        let shown = shown.context("this pair is not in the file any more; load the page again");
        let mut reopened = None;
        match action {
            Action::Next => {}
            Action::Left => self.label(&tab, shown?, Winner::Left)?,
            Action::Right => self.label(&tab, shown?, Winner::Right)?,
            Action::Tie => self.label(&tab, shown?, Winner::Neither)?,
            Action::Skip => self.choose(&tab, shown?, Choice::Skip)?,
            Action::Undo => reopened = self.undo(&tab)?,
        }
        let showing = reopened.or_else(|| self.next_for(&tab));
        self.tab(&tab).showing = showing;

        let view = |Candidate { id, sides, .. }: &Candidate| json!({"id": id, "prompt": sides[0].prompt(), "responses": sides.each_ref().map(|side| side.response())});
        Ok(json!({
            "pair": showing.map(|index| view(&self.pairs[index])),
            "can_undo": !(self.earlier.is_empty() && self.tabs[&tab].history.is_empty()),
            "done": self.done(),
            "skipped": self.store.skipped().count(),
            "total": self.total(),
            "file": self.store.path.display().to_string(),
        }))
    }

    fn tab(&mut self, name: &str) -> &mut Tab {
        self.tabs.entry(name.into()).or_default()
    }

    /// The first that no other tab shows. Those come last, since their tabs may have been closed.
    fn next_for(&self, name: &str) -> Option<usize> {
        let is_taken =
            |index: usize| self.tabs.iter().any(|(other, tab)| other != name && tab.showing == Some(index));
        self.waiting().into_iter().min_by_key(|&index| is_taken(index))
    }

    fn label(&mut self, tab: &str, place: usize, winner: Winner) -> Result<()> {
        self.choose(tab, place, Choice::Label(self.pairs[place].labelled(winner)))
    }

    fn choose(&mut self, tab: &str, place: usize, choice: Choice) -> Result<()> {
        match &choice {
            Choice::Label(row) => self.store.add_label(row)?,
            Choice::Skip => self.store.add_skip(&self.pairs[place].id)?,
        }
        self.tab(tab).history.push((place, choice));
        Ok(())
    }

    /// Takes back the tab's last choice, and gives its pair. One that another tab made too stays on the disk.
    fn undo(&mut self, tab: &str) -> Result<Option<usize>> {
        let Some(last) = self.undoable(tab).last().cloned() else { return Ok(None) };
        let all = self.tabs.values().flat_map(|tab| &tab.history).chain(&self.earlier);
        if all.filter(|&choice| *choice == last).count() == 1 {
            match &last.1 {
                Choice::Label(row) => self.store.remove_label(row)?,
                Choice::Skip => self.store.remove_skip(&self.pairs[last.0].id)?,
            }
        }
        self.undoable(tab).pop();
        Ok(Some(last.0))
    }

    fn undoable(&mut self, name: &str) -> &mut History {
        let own = &mut self.tabs.entry(name.into()).or_default().history;
        if own.is_empty() { &mut self.earlier } else { own }
    }
}
