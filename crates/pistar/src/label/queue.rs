//! Which pair each tab is shown, and what its requests do. A new choice takes the same time however many there are.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::candidate::Candidate;
use super::request::{Action, Choice, Request};
use super::store::{Decision, Store, is_by};
use super::view;
use crate::preference::{self, Labeller};

const HISTORY_PAGE: usize = 50;

#[derive(Default)]
struct Tab {
    showing: Option<usize>,
    last_sequence: Option<u64>,
    /// The places of the pairs that it has decided, oldest first.
    decided: Vec<usize>,
}

pub struct Queue {
    pairs: Vec<Candidate>,
    places: HashMap<String, usize>,
    store: Store,
    /// The places of the pairs that have no label and have not been skipped.
    waiting: BTreeSet<usize>,
    /// Of those that have no label because they were skipped.
    skipped: BTreeSet<usize>,
    tabs: HashMap<String, Tab>,
    /// For a request that names nobody.
    labeller: String,
    /// Labelling ends once so many pairs have a label. With none, it never does.
    goal: Option<usize>,
}

impl Queue {
    pub fn new(pairs: Vec<Candidate>, store: Store, labeller: String, goal: Option<usize>) -> Self {
        let places = pairs.iter().zip(0..).map(|(pair, place)| (pair.id.clone(), place)).collect();
        let [waiting, skipped] = Default::default();
        let mut queue = Self { pairs, places, store, waiting, skipped, tabs: HashMap::new(), labeller, goal };
        queue.sort_all();
        queue
    }

    pub fn total(&self) -> usize {
        self.pairs.len()
    }

    pub fn labelled(&self) -> usize {
        self.total() - self.waiting.len() - self.skipped.len()
    }

    pub fn is_over(&self) -> bool {
        self.goal.is_some_and(|goal| self.labelled() >= goal)
    }

    pub fn into_store(self) -> Store {
        self.store
    }

    /// Returns, once the action is on the disk, what the tab is to show.
    pub fn act(&mut self, request: Request) -> Result<Value> {
        if self.store.catch_up()? {
            self.sort_all();
        }
        let labeller = request.labeller.as_deref().map(str::trim).filter(|name| !name.is_empty());
        let labeller = labeller.unwrap_or(&self.labeller).to_owned();
        if let Action::History { offset } = request.action {
            return Ok(self.history(&labeller, offset));
        }
        let mut tab = self.tabs.remove(&request.tab).unwrap_or_default();
        let outcome = self.answer(&request, &labeller, &mut tab);
        self.tabs.insert(request.tab, tab);
        outcome
    }

    /// `tab` is not among the others meanwhile.
    fn answer(&mut self, request: &Request, labeller: &str, tab: &mut Tab) -> Result<Value> {
        let mut reopened = request.show.as_ref().and_then(|id| self.places.get(id)).copied();
        if request.sequence.is_none() || request.sequence > tab.last_sequence {
            reopened = self.apply(request, labeller, tab)?.or(reopened);
            tab.last_sequence = request.sequence;
        }
        tab.showing = reopened.or_else(|| self.next_for(tab)).filter(|_| !self.is_over());
        let shown = |place: usize| view::pair(&self.pairs[place], self.choice(place, labeller));
        Ok(json!({
            "pair": tab.showing.map(shown),
            "can_undo": !tab.decided.is_empty(),
            "done": self.total() - self.waiting.len(),
            "labelled": self.labelled(),
            "skipped": self.skipped.len(),
            "total": self.total(),
            "goal": self.goal,
            "is_over": self.is_over(),
            "labeller": labeller,
            "file": self.store.labels.path.display().to_string(),
        }))
    }

    /// Gives the place of a pair that the action opens again.
    fn apply(&mut self, request: &Request, labeller: &str, tab: &mut Tab) -> Result<Option<usize>> {
        let place = request.pair.as_ref().and_then(|id| self.places.get(id)).copied();
        let place = || place.context("this pair is not among those that are being labelled now");
        let decision = match &request.action {
            Action::Next | Action::History { .. } => return Ok(None),
            Action::Left => self.label(place()?, &[1, 2], labeller)?,
            Action::Right => self.label(place()?, &[2, 1], labeller)?,
            Action::Tie => self.label(place()?, &vec![1; self.pairs[place()?].responses.len()], labeller)?,
            Action::Rank { ranks } => self.label(place()?, ranks, labeller)?,
            Action::Skip => Decision::Skip,
            Action::Withdraw => Decision::Withdraw,
            Action::Undo => {
                let Some(&last) = tab.decided.last() else { return Ok(None) };
                self.decide(last, labeller, Decision::Withdraw)?;
                return Ok(tab.decided.pop());
            }
            Action::Unskip => {
                self.store.skips.remove_all(|_| true)?;
                self.sort_all();
                return Ok(None);
            }
            Action::Finish => {
                ensure!(
                    self.waiting.is_empty() && self.labelled() > 0,
                    "some pairs are still to be labelled"
                );
                self.goal = self.goal.map(|_| self.labelled());
                return Ok(None);
            }
        };
        let place = place()?;
        if request.replacing.is_none() || request.replacing == self.choice(place, labeller) {
            self.decide(place, labeller, decision)?;
            tab.decided.push(place);
        }
        Ok(None)
    }

    fn label(&self, place: usize, ranks: &[usize], labeller: &str) -> Result<Decision> {
        let pair = &self.pairs[place];
        ensure!(ranks.len() == pair.responses.len(), "this pair needs {} ranks", pair.responses.len());
        let ranks = preference::ranks_of(&Vec::from_iter(ranks.iter().map(|&rank| -(rank as f64))));
        Ok(Decision::Label(pair.labelled_as_shown(&ranks, Labeller::Person(labeller))))
    }

    fn decide(&mut self, place: usize, labeller: &str, decision: Decision) -> Result<()> {
        let outcome = self.store.decide(&self.pairs[place].id, labeller, decision);
        self.sort(place);
        outcome
    }

    fn choice(&self, place: usize, labeller: &str) -> Option<Choice> {
        let pair = &self.pairs[place];
        match self.store.labels.rows_of(&pair.id).filter(|row| is_by(row, labeller)).last() {
            Some(label) => Some(pair.ranks_in(label).map_or(Choice::Edited, Choice::Ranks)),
            None => {
                self.store.skips.rows_of(&pair.id).any(|row| is_by(row, labeller)).then_some(Choice::Skipped)
            }
        }
    }

    /// Puts the pair in the set that the files call for.
    fn sort(&mut self, place: usize) {
        let id = &self.pairs[place].id;
        self.waiting.remove(&place);
        self.skipped.remove(&place);
        if !self.store.labels.has(id) {
            let set = if self.store.skips.has(id) { &mut self.skipped } else { &mut self.waiting };
            set.insert(place);
        }
    }

    fn sort_all(&mut self) {
        (0..self.total()).for_each(|place| self.sort(place));
    }

    /// The one that the tab shows, if that is still waiting, or else the first that no other tab shows. Those come
    /// last, since their tabs may have been closed.
    fn next_for(&self, tab: &Tab) -> Option<usize> {
        let is_free = |place: &usize| self.tabs.values().all(|other| other.showing != Some(*place));
        let own = tab.showing.filter(|place| self.waiting.contains(place));
        own.or_else(|| self.waiting.iter().copied().find(is_free)).or(self.waiting.first().copied())
    }

    fn history(&self, labeller: &str, offset: usize) -> Value {
        let own = self.store.skips.rows().chain(self.store.labels.rows()).filter(|row| is_by(row, labeller));
        let latest: HashMap<usize, &Value> = own
            .filter_map(|row| Some((*self.places.get(row["pair_id"].as_str()?)?, &row["labelled_at"])))
            .collect();
        let mut all = Vec::from_iter(latest);
        all.sort_by_key(|&(place, time)| (time.as_str(), place));
        let entry = |&(place, time): &(usize, &Value)| {
            view::history_entry(&self.pairs[place], self.choice(place, labeller), time)
        };
        let entries = Vec::from_iter(all.iter().rev().skip(offset).take(HISTORY_PAGE).map(entry));
        json!({"entries": entries, "total": all.len()})
    }
}
