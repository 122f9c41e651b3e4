//! `pistar lab frontier`

use anyhow::Result;
use clap::Args;
use pistar_exact::frontier::{self, FrontierPoint, ResponseOdds};
use pistar_exact::{Lab, Subject};
use serde_json::json;

use super::experiment::{Experiment, Findings, Setup, beta_within};
use super::figure::{Axis, BLUE, Colour, GREEN, GREY, Geometry, INK, ORANGE, PURPLE, Panel, RED, Scale};
use super::text::nats;
use crate::terminal::table;

const SHOWN_RESPONSES: usize = 6;
const COLOURS: [Colour; 5] = [BLUE, GREEN, ORANGE, RED, PURPLE];

#[derive(Args)]
pub struct Frontier {
    /// The values of β to show π* for, separated by commas; a correct response earns 1
    #[arg(long, default_value = "2,0.5,0.25,0.1", value_delimiter = ',', value_parser = beta_within(0.001..=1000.0))]
    beta: Vec<f64>,
    #[command(flatten)]
    pub(super) setup: Setup,
}

impl Experiment for Frontier {
    const NAME: &str = "frontier";

    fn run<S: Subject>(&self, lab: &Lab<S>) -> Result<Findings> {
        let optima = frontier::trace(lab.problem, &self.beta);
        let curve = frontier::trace(lab.problem, &frontier::betas());
        let prompts = frontier::responses(lab.problem, &self.beta);
        let start = lab.problem.locate(&lab.problem.reference).reward;

        let mut sections: Vec<String> =
            (1..).zip(&prompts).map(|(n, responses)| self.odds_table(n, responses)).collect();
        let row = |name: String, kl: f64, reward: f64| vec![name, nats(kl), format!("{reward:.4}")];
        let rows = optima.iter().map(|at| row(format!("β = {}", at.beta), at.kl_to_reference, at.reward));
        let rows = [row("π_ref".into(), 0.0, start)].into_iter().chain(rows);
        sections.push(table(&["all prompts", "KL to π_ref", "reward"], rows));
        Ok(Findings {
            text: sections.join("\n\n"),
            figure: [self.odds_panel(&prompts[0]), frontier_panel(&curve, &optima, start)],
            json: json!({"optima": optima, "frontier": curve, "prompts": prompts}),
        })
    }
}

/// The responses that π_ref or one of the optima makes likeliest, in π_ref's order.
fn notable(responses: &[ResponseOdds]) -> Vec<&ResponseOdds> {
    let most = |odds: &ResponseOdds| odds.optimum.iter().copied().fold(odds.reference, f64::max);
    let mut notable: Vec<&ResponseOdds> = responses.iter().collect();
    notable.sort_by(|a, b| most(b).total_cmp(&most(a)));
    notable.truncate(SHOWN_RESPONSES);
    notable.sort_by(|a, b| b.reference.total_cmp(&a.reference));
    notable
}

fn spelled(odds: &ResponseOdds) -> String {
    if odds.response.is_empty() { "(end)".into() } else { odds.response.clone() }
}

impl Frontier {
    fn odds_table(&self, prompt: usize, responses: &[ResponseOdds]) -> String {
        let mut header = vec![format!("prompt {prompt}"), "reward".into(), "π_ref".into()];
        header.extend(self.beta.iter().map(|beta| format!("β = {beta}")));
        let row = |odds: &ResponseOdds| {
            let probabilities =
                [odds.reference].into_iter().chain(odds.optimum.clone()).map(|p| format!("{p:.4}"));
            [spelled(odds), odds.reward.to_string()].into_iter().chain(probabilities).collect()
        };
        table(&header, notable(responses).into_iter().map(row))
    }

    fn odds_panel(&self, responses: &[ResponseOdds]) -> Panel {
        let shown = notable(responses);
        let width = 0.8 / (1 + self.beta.len()) as f64;
        let bars = |slot: usize, height: &dyn Fn(&ResponseOdds) -> f64| {
            let left = |place: usize| place as f64 - 0.4 + slot as f64 * width;
            Geometry::Bars(
                shown
                    .iter()
                    .enumerate()
                    .map(|(at, odds)| (left(at)..left(at) + width, height(odds)))
                    .collect(),
            )
        };
        let mut marks = vec![bars(0, &|odds| odds.reference).named("π_ref", GREY)];
        for (index, (beta, &colour)) in self.beta.iter().zip(COLOURS.iter().cycle()).enumerate() {
            marks.push(bars(1 + index, &|odds| odds.optimum[index]).named(format!("π*, β = {beta}"), colour));
        }
        let names =
            shown.iter().map(|odds| spelled(odds) + if odds.reward > 0.0 { "+" } else { "" }).collect();
        let heights =
            shown.iter().flat_map(|odds| [0.0, odds.reference].into_iter().chain(odds.optimum.clone()));
        Panel {
            title: "The first prompt's likeliest responses".into(),
            x: Axis {
                label: "response (+ earns the reward)",
                range: -0.5..shown.len() as f64 - 0.5,
                scale: Scale::Names(names),
            },
            y: Axis::around("probability", heights),
            marks,
        }
    }
}

fn frontier_panel(curve: &[FrontierPoint], optima: &[FrontierPoint], start: f64) -> Panel {
    let at = |point: &FrontierPoint| (point.kl_to_reference, point.reward);
    let mut marks = vec![
        Geometry::Line(curve.iter().map(at).collect()).named("", GREY),
        Geometry::Dot((0.0, start)).named("π_ref", INK),
    ];
    for (point, &colour) in optima.iter().zip(COLOURS.iter().cycle()) {
        marks.push(Geometry::Dot(at(point)).named(format!("β = {}", point.beta), colour));
    }
    Panel {
        title: "The most reward that each KL can buy".into(),
        x: Axis::around(
            "KL(π* ‖ π_ref), nats",
            curve.iter().flat_map(|point| [0.0, 1.1 * point.kl_to_reference]),
        ),
        y: Axis::around("reward", curve.iter().map(|point| point.reward)),
        marks,
    }
}
