//! `pistar lab routes`

use anyhow::Result;
use clap::Args;
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use pistar_exact::{Lab, Outcome, Position, Route, Subject};
use serde_json::{Value, json};

use super::experiment::{Effort, Experiment, Findings, Setup, beta_within};
use super::figure::{BLUE, BROWN, GREEN, GREY, ORANGE, PURPLE, RED, SKY};
use super::journeys::{self, Journey};
use super::text::{RunCounter, nats};
use crate::terminal::table;

#[derive(Args)]
pub struct Routes {
    /// The routes to take, separated by commas [default: all]
    #[arg(long, value_delimiter = ',', value_name = "NAMES", value_parser = route_names())]
    routes: Vec<Route>,
    /// The price of a nat of KL; a correct response earns 1 [default: 0.5, or 0.1 with --rare-reward]
    #[arg(long, value_parser = beta_within(0.01..=10.0))]
    beta: Option<f64>,
    #[command(flatten)]
    effort: Effort,
    #[command(flatten)]
    pub(super) setup: Setup,
}

fn route_names() -> impl TypedValueParser<Value = Route> {
    PossibleValuesParser::new(Route::ALL.map(|route| PossibleValue::new(route.name()))).try_map(|name| {
        Route::ALL.into_iter().find(|route| route.name().eq_ignore_ascii_case(&name)).ok_or("no such route")
    })
}

impl Experiment for Routes {
    const NAME: &str = "routes";

    fn run<S: Subject>(&self, lab: &Lab<S>) -> Result<Findings> {
        let problem = &lab.problem.at_beta(self.beta.unwrap_or(lab.problem.beta));
        let budget = self.effort.applied_to(lab.budget);
        let routes: Vec<Route> = Route::ALL
            .into_iter()
            .filter(|route| self.routes.is_empty() || self.routes.contains(route))
            .collect();
        let trainers: Vec<_> = routes.iter().map(|route| route.trainer(problem, &budget)).collect();
        let counter = RunCounter::default();
        let outcomes =
            Lab { problem, budget, ..*lab }.compare(&trainers, &|total| counter.one_more_of(total))?;
        let results = || routes.iter().copied().zip(&outcomes);

        let row = |name: &str, end: Position, remark: &str| {
            let numbers = [nats(end.kl_to_optimum), nats(end.kl_to_reference), format!("{:.4}", end.reward)];
            [&[name.to_owned()], &numbers[..], &[remark.to_owned()]].concat()
        };
        let landmarks = [
            row("π_ref", problem.locate(&problem.reference), "where every route starts"),
            row("π*", problem.locate(&problem.optimum), &format!("the optimum at β = {}", problem.beta)),
        ];
        let rows = results().map(|(route, outcome)| row(route.name(), outcome.end, route.description()));
        let mut text =
            table(&["route", "KL to π*", "KL to π_ref", "reward", ""], landmarks.into_iter().chain(rows));
        text += &format!("\n\nAt step {}", budget.steps);
        text += &if budget.seeds > 1 { format!("; medians of {} seeds.", budget.seeds) } else { ".".into() };
        if let Some(kl) = outcomes.iter().find_map(|outcome| outcome.teacher_kl_to_optimum) {
            text += &format!(" The teacher's own KL to π* is {}.", nats(kl));
        }

        let journeys: Vec<Journey> = results().map(|(route, outcome)| journey(route, outcome)).collect();
        Ok(Findings {
            text,
            json: Value::Object(
                results().map(|(route, outcome)| (route.name().into(), json!(outcome))).collect(),
            ),
            figure: [journeys::distances(&journeys), journeys::ends(problem, &journeys)],
        })
    }
}

/// A family of routes shares a colour.
fn journey(route: Route, outcome: &Outcome) -> Journey<'_> {
    let (colour, dashed) = match route {
        Route::Exact => (GREY, false),
        Route::DpoPopulation => (GREY, true),
        Route::Ppo => (BLUE, false),
        Route::Rloo => (SKY, false),
        Route::Grpo => (GREEN, false),
        Route::GrpoK3 => (RED, false),
        Route::GrpoK3NoStd => (RED, true),
        Route::Dpo100k => (PURPLE, false),
        Route::Dpo5k => (PURPLE, true),
        Route::Rft100k => (ORANGE, false),
        Route::Rft5k => (ORANGE, true),
        Route::Distill => (BROWN, false),
        Route::DistillSampled => (BROWN, true),
    };
    Journey { name: route.name(), colour, dashed, outcome }
}
