//! The figure of trainers' runs: their distance from π* step by step, and where they end.

use pistar_exact::{Outcome, Position, Problem, frontier};

use super::figure::{Axis, Colour, GREY, INK, Panel, Scale, Shape, Side};

/// The bottom of the axis. Only the enumerated routes and distillation go lower.
const LEAST_KL: f64 = 1e-3;
/// Ends nearer to π* than this share of the plane's width are left unnamed, as the names would collide.
const CROWDED: f64 = 0.04;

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
        if journey.dashed { Shape::Dashes(points) } else { Shape::Line(points) }
            .named(journey.name, journey.colour)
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
    // The room on the right is for the furthest dot's name.
    let x = Axis::around("KL(π ‖ π_ref), nats", dots().flat_map(|(kl, _)| [kl, 1.15 * kl]));
    let frontier = frontier::trace(problem, &frontier::betas());
    let frontier: Vec<(f64, f64)> = frontier
        .iter()
        .map(|point| (point.kl_to_reference, point.reward))
        .filter(|&(kl, _)| kl <= x.range.end)
        .collect();
    let y = Axis::around("reward", dots().chain(frontier.clone()).map(|(_, reward)| reward));

    let mut marks = vec![Shape::Line(frontier).named("", GREY)];
    let mut arrived = 0;
    for journey in journeys {
        let end = at(journey.outcome.end);
        let near = |from: f64, to: f64, axis: &Axis| {
            (from - to).abs() < CROWDED * (axis.range.end - axis.range.start)
        };
        let crowded = near(end.0, optimum.0, &x) && near(end.1, optimum.1, &y);
        arrived += usize::from(crowded);
        marks.push(
            Shape::Dot(end, Side::BelowRight).named(if crowded { "" } else { journey.name }, journey.colour),
        );
    }
    let company =
        if arrived > 0 { format!("π*, and {arrived} of {}", journeys.len()) } else { "π*".into() };
    marks.push(Shape::Dot(start, Side::BelowRight).named("π_ref", INK));
    marks.push(Shape::Dot(optimum, Side::AboveLeft).named(company, INK));
    Panel { title: "Where they end; nothing can be above the line".into(), x, y, marks }
}
