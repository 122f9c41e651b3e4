//! Responses that are to be ranked, and the row that their label becomes.

use std::collections::HashSet;

use anyhow::{Result, bail, ensure};
use pistar_data::{Content, Exchange, Message, Row};
use pistar_train::source::Rows;
use pistar_train::wording::counted;
use serde::Deserialize;
use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_64;

use crate::preference::{self, Labeller, MOST_RESPONSES, RESPONSES};
use crate::terminal::note;

/// A pair, or up to four responses to one prompt.
pub struct Candidate {
    /// Of its contents, so that labels still match a file that has been reordered or has grown.
    pub id: String,
    pub row: Row,
    /// In the row's order.
    pub responses: Vec<Exchange>,
    /// Which of those the page shows first, second and so on. A hash decides, so the order says nothing of the file's
    /// and is the same after a restart.
    order: Vec<usize>,
}

impl Candidate {
    /// Says what is left out.
    pub fn all_in(mut rows: Rows) -> Result<Vec<Self>> {
        rows.rows.iter_mut().for_each(Row::keep_as_text);
        let (mut candidates, report) = rows.retain_valid(Self::of)?;
        report.warnings().iter().for_each(|warning| note("warning", warning));
        let mut seen = HashSet::new();
        candidates.retain(|one| one.has_a_choice() && seen.insert(one.id.clone()));
        ensure!(
            !candidates.is_empty(),
            "{} has no pair of different responses\nhint: `pistar pairs` makes some",
            rows.name
        );
        if candidates.len() < report.kept {
            let pairs = counted(report.kept - candidates.len(), "pair");
            note("data", format_args!("left out {pairs}, as repeated or with equal sides"));
        }
        Ok(candidates)
    }

    fn of(row: &Row) -> Result<Self> {
        let responses = responses_of(row)?;
        let texts = Vec::from_iter(responses.iter().map(|response| json!(response.rest())));
        let mut order = Vec::from_iter(0..responses.len());
        order.sort_by_cached_key(|&index| texts[index].to_string());
        // Stored labels hold this hash, so it must not change.
        let mut contents = vec![json!(responses[0].prompt())];
        contents.extend(order.iter().map(|&index| texts[index].clone()));
        let hash = xxh3_64(json!(contents).to_string().as_bytes());
        let mut digits = hash;
        for place in 0..order.len() {
            let choices = (order.len() - place) as u64;
            order.swap(place, place + (digits % choices) as usize);
            digits /= choices;
        }
        Ok(Self { id: format!("{hash:016x}"), row: row.clone(), responses, order })
    }

    fn has_a_choice(&self) -> bool {
        self.responses.iter().any(|response| *response != self.responses[0])
    }

    pub fn shown(&self) -> impl Iterator<Item = &Exchange> {
        self.order.iter().map(|&index| &self.responses[index])
    }

    /// `ranks` are in the row's order.
    pub fn labelled(&self, ranks: &[usize], by: Labeller) -> Value {
        let mut row = preference::labelled(&self.row, &self.responses, ranks, by);
        row["pair_id"] = json!(self.id);
        row
    }

    /// A row that rewards and trainers can read, with its responses in their order.
    pub fn as_tie(&self) -> Value {
        self.labelled(&vec![1; self.responses.len()], Labeller::Person(""))
    }

    /// `ranks` are in the order that is shown.
    pub fn labelled_as_shown(&self, ranks: &[usize], by: Labeller) -> Value {
        let mut in_row = vec![0; ranks.len()];
        for (&index, &rank) in self.order.iter().zip(ranks) {
            in_row[index] = rank;
        }
        self.labelled(&in_row, by)
    }

    /// The ranks that a stored label gives, in the order that is shown. `None` if its texts have been edited.
    pub fn ranks_in(&self, label: &Value) -> Option<Vec<u64>> {
        let mut ranked = match label["ranks"].as_array().zip(label[RESPONSES].as_array()) {
            Some((ranks, texts)) => Vec::from_iter(texts.iter().zip(ranks.iter().map(Value::as_u64))),
            None => vec![
                (&label["chosen"], Some(1)),
                (&label["rejected"], Some(if label["tie"] == true { 1 } else { 2 })),
            ],
        };
        let rank_of = |response: &Exchange| {
            let text = json!(response.rest());
            let place = ranked.iter().position(|(stored, _)| **stored == text)?;
            ranked.remove(place).1
        };
        self.shown().map(rank_of).collect()
    }
}

fn responses_of(row: &Row) -> Result<Vec<Exchange>> {
    let remedy = format!(
        "a row needs `prompt` and a list of 2 to {MOST_RESPONSES} `{RESPONSES}`, or `chosen` and `rejected`"
    );
    let unranked = |response: &Value| match response {
        Value::String(text) => Ok(row.answered(text)?),
        _ => match Vec::<Message>::deserialize(response) {
            Ok(turns) => Ok(Exchange::new(Some(&row.prompt()?), &Content::Chat(turns))),
            Err(_) => {
                bail!("{}: a response is neither text nor a list of turns\nhint: {remedy}", row.source())
            }
        },
    };
    let responses = match row.column(RESPONSES).and_then(Value::as_array) {
        _ if row.compares() => row.exchanges()?,
        Some(responses) if responses.len() > 1 => responses.iter().map(unranked).collect::<Result<_>>()?,
        _ => bail!("{}: this is no pair\nhint: {remedy}", row.source()),
    };
    ensure!(
        responses.len() <= MOST_RESPONSES,
        "{}: it has {} responses\nhint: {remedy}",
        row.source(),
        responses.len()
    );
    Ok(responses)
}
