//! An evaluation in words.

use pistar_methods::Moments;
use pistar_methods::evaluation::interval;
use pistar_train::wording::decimal;

use super::distance::Distances;
use super::measures::{Measure, Measures};
use crate::terminal::table;

/// With fewer effective samples than this, one response carries the estimate of Z.
const FEW_SAMPLES: f64 = 2.0;

pub fn with_interval(values: Moments) -> String {
    let reach = interval(values).map(|[low, high]| format!(" ± {}", decimal((high - low) / 2.0)));
    decimal(values.mean()) + &reach.unwrap_or_default()
}

/// `title` says what was sampled, and `more` are further rows.
pub fn comparison(policy: &Measures, reference: &Measures, title: &str, more: Vec<Vec<String>>) -> String {
    let row = |(measure, _, name): (Measure, &str, &str)| {
        Some(vec![name.into(), with_interval(policy.get(measure)?), with_interval(reference.get(measure)?)])
    };
    let rows = table(&["", "policy", "reference"], Measure::ALL.into_iter().filter_map(row).chain(more));
    format!("{title}; ± is a 95% interval over prompts\n\n{rows}")
}

/// What follows the comparison where the distance to π* is not measured.
pub fn without_bounds(policy: &Measures) -> String {
    let mut text = String::from("\n\n");
    if policy.mean(Measure::EffectiveSamples) < FEW_SAMPLES {
        text += "One response a prompt carries the gap, so the true distance to π* may be far larger.\n";
    }
    text + "If the reward is bounded, give --reward-max and --reward-min to measure the distance to π* itself."
}

pub fn checkpoints(points: &[(u64, Measures)], distances: Option<&Distances>, best: u64) -> String {
    let columns = [
        (Measure::Kl, "KL"),
        (Measure::Reward, "reward"),
        (Measure::Judge, "judge"),
        (Measure::Fluency, "fluency"),
        (Measure::Diversity, "distinct"),
        (Measure::Objective, "objective"),
    ];
    let columns =
        Vec::from_iter(columns.into_iter().filter(|&(measure, _)| points[0].1.get(measure).is_some()));
    let row = |(index, (step, measures)): (usize, &(u64, Measures))| {
        let cells = columns.iter().map(|&(measure, _)| decimal(measures.mean(measure)));
        let distance = distances.map(|distances| decimal(distances.to_optimum[index].value));
        let mark = if *step == best { "← best" } else { "" };
        [step.to_string()].into_iter().chain(cells).chain(distance).chain([mark.into()]).collect()
    };
    let names = columns.iter().map(|(_, name)| *name).chain(distances.map(|_| "to π*"));
    let header = Vec::from_iter(["step"].into_iter().chain(names).chain([""]));
    table(&header, points.iter().enumerate().map(row))
}
