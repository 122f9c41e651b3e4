//! `pistar lab overoptimization`

use anyhow::Result;
use clap::{Args, value_parser};
use pistar_exact::overoptimization::{Sweep, SweepPoint, study};
use pistar_exact::{Lab, Subject};
use serde_json::json;

use super::experiment::{Experiment, Findings, Setup};
use super::figure::{Axis, BLUE, Colour, GREEN, Geometry, ORANGE, PURPLE, Panel};
use super::text::nats;
use crate::terminal::table;

/// Each draws its own true reward, and one alone is too noisy to show the pattern.
const SEEDS: u64 = 16;
/// The table has one row for this many values of β, from 10 down to 0.01.
const TABLE_STRIDE: usize = 4;
const COLOURS: [Colour; 4] = [ORANGE, BLUE, GREEN, PURPLE];

#[derive(Args)]
pub struct Overoptimization {
    /// Fit a reward model to each of these numbers of comparisons per prompt, separated by commas
    #[arg(long, default_value = "50,5000", value_delimiter = ',', value_name = "N")]
    #[arg(value_parser = value_parser!(u32).range(1..=100_000))]
    comparisons: Vec<u32>,
    #[command(flatten)]
    pub(super) setup: Setup,
}

impl Experiment for Overoptimization {
    const NAME: &str = "overoptimization";

    fn run<S: Subject>(&self, lab: &Lab<S>) -> Result<Findings> {
        let comparisons: Vec<usize> = self.comparisons.iter().map(|&count| count as usize).collect();
        let seeds: Vec<u64> = (0..SEEDS).map(|offset| lab.budget.first_seed.wrapping_add(offset)).collect();
        let sweeps = study(&lab.problem.reference, &comparisons, &seeds)?;

        let mut sections: Vec<String> = sweeps.iter().map(describe).collect();
        sections.push(format!("Rewards count from their mean under π_ref. Means over {SEEDS} true rewards."));
        let mut truth = panel("What is true", "true reward", &sweeps, |point| point.true_reward);
        for (sweep, colour) in sweeps.iter().zip(COLOURS.into_iter().cycle()) {
            let SweepPoint { beta, kl_to_reference, true_reward, .. } = sweep.peak();
            let peak = Geometry::Dot((kl_to_reference, true_reward));
            truth.marks.push(peak.named(format!("β = {beta:.2}"), colour));
        }
        let entry = |sweep: &Sweep| json!({"comparisons": sweep.comparisons, "peak": sweep.peak(), "points": sweep.points});
        Ok(Findings {
            text: sections.join("\n\n"),
            json: json!({"reward_models": sweeps.iter().map(entry).collect::<Vec<_>>()}),
            figure: [
                panel("What the reward model says", "proxy reward", &sweeps, |point| point.proxy_reward),
                truth,
            ],
        })
    }
}

fn describe(sweep: &Sweep) -> String {
    let shown = sweep.points.iter().step_by(TABLE_STRIDE).filter(|point| (0.009..11.0).contains(&point.beta));
    let rows = shown.map(|point| {
        let rewards = [point.proxy_reward, point.true_reward].map(|reward| format!("{reward:+.3}"));
        [&[format!("{:.3}", point.beta), nats(point.kl_to_reference)][..], &rewards].concat()
    });
    let peak = sweep.peak();
    let end = sweep.end();
    format!(
        "With {} comparisons a prompt, the true reward peaks at {:+.3} (β = {:.3}) and ends at {:+.3}.\n{}",
        sweep.comparisons,
        peak.true_reward,
        peak.beta,
        end.true_reward,
        table(&["β", "KL to π_ref", "proxy reward", "true reward"], rows)
    )
}

fn panel(title: &str, label: &'static str, sweeps: &[Sweep], reward: fn(&SweepPoint) -> f64) -> Panel {
    let points = || sweeps.iter().flat_map(|sweep| &sweep.points);
    let line = |(sweep, colour): (&Sweep, _)| {
        let points = sweep.points.iter().map(|point| (point.kl_to_reference, reward(point)));
        Geometry::Line(points.collect()).named(format!("{} pairs", sweep.comparisons), colour)
    };
    Panel {
        title: title.into(),
        x: Axis::around(
            "KL from π_ref as β shrinks, nats",
            points().flat_map(|point| [0.0, point.kl_to_reference]),
        ),
        y: Axis::around(label, points().map(reward).chain([0.0])),
        marks: sweeps.iter().zip(COLOURS.into_iter().cycle()).map(line).collect(),
    }
}
