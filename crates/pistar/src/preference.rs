//! The rows that `pairs` and `label` write.

use pistar_data::{Exchange, Row};
use serde_json::{Value, json};

pub const FORMAT_VERSION: u64 = 1;
/// The column of responses that have no label yet, or that `ranks` goes with.
pub const RESPONSES: &str = "responses";
/// More than this can't be held in mind, or shown side by side.
pub const MOST_RESPONSES: usize = 4;
pub const MODEL_LABELLED: &str = "model-labelled";

/// Columns that tell of a label which the row had before. Under their own names they would pass for the new label's.
const OF_A_LABEL: [&str; 10] = [
    "ranks",
    "rewards",
    "scores",
    "judge",
    "judge_scores",
    "labelled_at",
    "labeller",
    "margin",
    "provenance",
    "tie",
];
/// Those of them that would make a ranking of unlabelled responses.
const OF_A_RANKING: &[&str] = OF_A_LABEL.split_at(3).0;

/// Who ranked a row's responses.
#[derive(Clone, Copy)]
pub enum Labeller<'a> {
    Person(&'a str),
    /// With a score for each response.
    Judge {
        names: &'a [String],
        scores: &'a [f64],
    },
}

/// 1 is the best, and equal scores share a rank.
pub fn ranks_of(scores: &[f64]) -> Vec<usize> {
    scores.iter().map(|own| 1 + scores.iter().filter(|&other| other > own).count()).collect()
}

/// It has no `chosen`, so that no trainer takes its order for a preference.
pub fn unlabelled(row: &Row, responses: &[String]) -> pistar_data::Result<Value> {
    let mut line = row.with_extras(json!({"prompt": row.prompt()?, RESPONSES: responses}));
    finish(&mut line, row, OF_A_RANKING, false);
    Ok(line)
}

/// A row for `pistar reward` and `pistar dpo`. `responses` are in `row`'s order, if they are its own.
pub fn labelled(row: &Row, responses: &[Exchange], ranks: &[usize], by: Labeller) -> Value {
    let is_swapped = matches!(ranks, [first, second] if second < first);
    let mut line = if let [first, second] = responses {
        let mut line = row.with_pair(if is_swapped { [second, first] } else { [first, second] });
        line["tie"] = json!(ranks[0] == ranks[1]);
        line
    } else {
        let texts = Vec::from_iter(responses.iter().map(Exchange::rest));
        row.with_extras(json!({"prompt": responses[0].prompt(), RESPONSES: texts, "ranks": ranks}))
    };
    match by {
        Labeller::Person(name) => {
            line["provenance"] = json!("pistar label");
            line["labeller"] = json!(name);
            line["labelled_at"] = json!(now());
        }
        Labeller::Judge { names, scores } => {
            line["provenance"] = json!(MODEL_LABELLED);
            line["judge"] = json!(names);
            line["judge_scores"] = if is_swapped { json!([scores[1], scores[0]]) } else { json!(scores) };
        }
    }
    finish(&mut line, row, &OF_A_LABEL, is_swapped);
    line
}

/// In UTC and of one length, so that times sort as text.
pub fn now() -> String {
    format!("{:.3}", jiff::Timestamp::now())
}

/// Adds the version and the row's other columns. One such as `chosen_model` stays with its response.
fn finish(line: &mut Value, row: &Row, outdated: &[&str], is_swapped: bool) {
    line["format_version"] = json!(FORMAT_VERSION);
    let Value::Object(line) = line else { return };
    for (name, value) in row.columns_for_rewards().iter() {
        let key = name.trim().to_lowercase();
        let name = match key.as_str() {
            key if outdated.contains(&key) => format!("source_{key}"),
            RESPONSES | "pair_id" => continue,
            _ if !row.columns().contains_key(name) => continue,
            _ if is_swapped && key.contains("chosen") => key.replace("chosen", "rejected"),
            _ if is_swapped && key.contains("rejected") => key.replace("rejected", "chosen"),
            _ => name.clone(),
        };
        line.entry(name).or_insert_with(|| value.clone());
    }
}
