//! The figure of trainers' runs: their distance from π* step by step, and where they end.

use pistar_exact::{Outcome, Position, Problem, frontier};

use super::figure::{Axis, Colour, GREY, Geometry, INK, Panel, Scale};

/// The bottom of the axis. Only the enumerated routes go lower.
const LEAST_KL: f64 = 4e-4;
/// A run that ends with less than this share of its first KL to π* is left unnamed, in the crowd around π*.
const ARRIVED: f64 = 0.15;

pub struct Journey<'a> {
    pub name: &'a str,
    pub colour: Colour,
    pub dashed: bool,
    pub outcome: &'a Outcome,
}

pub fn distances(journeys: &[Journey]) -> Panel {
    let points = || journeys.iter().flat_map(|journey| &journey.outcome.curve);
    let steps = points().map(|point| point.step).max().unwrap_or(1);
    let furthest =
        points().map(|point| point.position.kl_to_optimum).filter(|kl| kl.is_finite()).fold(0.1, f64::max);
    let line = |journey: &Journey| {
        let curve = &journey.outcome.curve;
        let shown = curve
            .iter()
            .rposition(|point| point.position.kl_to_optimum > LEAST_KL)
            .map_or(1, |last| last + 2);
        let points = curve
            .iter()
            .take(shown)
            .map(|p| (p.step as f64, p.position.kl_to_optimum.max(LEAST_KL)))
            .collect();
        let leaves = if journey.outcome.end.kl_to_optimum < LEAST_KL { " ↓" } else { "" };
        let geometry = if journey.dashed { Geometry::Dashes(points) } else { Geometry::Line(points) };
        geometry.named(format!("{}{leaves}", journey.name), journey.colour)
    };
    Panel {
        title: "Distance from π* during training".into(),
        x: Axis { label: "step", range: 0.0..steps as f64, scale: Scale::Linear },
        y: Axis { label: "KL(π ‖ π*), nats", range: LEAST_KL..1.5 * furthest, scale: Scale::Logarithmic },
        marks: journeys.iter().map(line).collect(),
    }
}

pub fn ends(problem: &Problem, journeys: &[Journey]) -> Panel {
    let at = |position: Position| (position.kl_to_reference, position.reward);
    let [start, optimum] = [&problem.reference, &problem.optimum].map(|policy| at(problem.locate(policy)));
    let dots = || journeys.iter().map(|journey| at(journey.outcome.end)).chain([start, optimum]);
    let x = Axis::around("KL(π ‖ π_ref), nats", dots().flat_map(|(kl, _)| [kl, 1.2 * kl]));
    let frontier = frontier::trace(problem, &frontier::betas());
    let frontier: Vec<(f64, f64)> = frontier
        .iter()
        .map(|point| (point.kl_to_reference, point.reward))
        .filter(|&(kl, _)| kl <= x.range.end)
        .collect();
    let y = Axis::around("reward", dots().chain(frontier.clone()).map(|(_, reward)| reward));

    let mut marks = vec![Geometry::Line(frontier).named("", GREY)];
    for &Journey { name, colour, outcome, .. } in journeys {
        let arrived = outcome.end.kl_to_optimum < ARRIVED * outcome.curve[0].position.kl_to_optimum;
        marks.push(Geometry::Dot(at(outcome.end)).named(if arrived { "" } else { name }, colour));
    }
    marks.extend([Geometry::Dot(start).named("π_ref", INK), Geometry::Dot(optimum).named("π*", INK)]);
    Panel { title: "Where they end; the line is π* at every β".into(), x, y, marks }
}
