//! Where marks' names go, so that they cover neither each other nor the data.

use super::panel::{Geometry, Mark, Panel};

type Pixel = (i32, i32);

const LINE_HEIGHT: i32 = 32;
/// A generous guess, since the viewer chooses the font.
const CHARACTER_WIDTH: i32 = 15;
const GAP: i32 = 14;

/// The middle of each name's left edge.
pub fn place<'a>(panel: &'a Panel, pixel: &dyn Fn(&(f64, f64)) -> Pixel) -> Vec<(&'a Mark, Pixel)> {
    let (left, bottom) = pixel(&(panel.x.range.start, panel.y.range.start));
    let (right, top) = pixel(&(panel.x.range.end, panel.y.range.end));
    let mut taken: Vec<Pixel> = Vec::new();
    for mark in &panel.marks {
        match &mark.geometry {
            Geometry::Dot(at) => taken.push(pixel(at)),
            Geometry::Line(points) | Geometry::Dashes(points) => {
                taken.extend(points.windows(2).flat_map(|ends| between(pixel(&ends[0]), pixel(&ends[1]))));
            }
            Geometry::Bars(_) => {}
        }
    }

    let mut placed = Vec::new();
    let mut in_margin = Vec::new();
    for mark in panel.marks.iter().filter(|mark| !mark.name.is_empty()) {
        match &mark.geometry {
            Geometry::Line(points) | Geometry::Dashes(points) => {
                in_margin.extend(points.last().map(|end| (mark, pixel(end).1)))
            }
            Geometry::Bars(_) => in_margin.push((mark, top + LINE_HEIGHT)),
            Geometry::Dot(at) => {
                let ((x, y), width) = (pixel(at), CHARACTER_WIDTH * mark.name.chars().count() as i32);
                let clutter = |&(start, level): &Pixel| {
                    let covers = |&&(x, y): &&Pixel| {
                        (start - GAP..start + width + GAP).contains(&x) && (y - level).abs() < LINE_HEIGHT - 6
                    };
                    (start < left || start + width > right, taken.iter().filter(covers).count())
                };
                let starts = [x + GAP, x - GAP - width, x - width / 2];
                let drops = [LINE_HEIGHT - 4, 4 - LINE_HEIGHT, LINE_HEIGHT + 10, -10 - LINE_HEIGHT];
                let corners = drops.into_iter().flat_map(|drop| starts.map(|start| (start, y + drop)));
                let clearest = corners.min_by_key(clutter).expect("there are corners");
                taken.extend(between(clearest, (clearest.0 + width, clearest.1)));
                placed.push((mark, clearest));
            }
        }
    }

    in_margin.sort_by_key(|&(_, level)| level);
    let levels = spread_out(in_margin.iter().map(|&(_, level)| level).collect(), top, bottom - GAP);
    placed.extend(in_margin.iter().zip(levels).map(|(&(mark, _), level)| (mark, (right + GAP, level))));
    placed
}

fn between(from: Pixel, to: Pixel) -> impl Iterator<Item = Pixel> {
    (0..=8).map(move |eighth| (from.0 + (to.0 - from.0) * eighth / 8, from.1 + (to.1 - from.1) * eighth / 8))
}

/// Pushes ordered levels apart until lines of text at them don't overlap. Only too many go past `bottom`.
fn spread_out(mut levels: Vec<i32>, top: i32, bottom: i32) -> Vec<i32> {
    let bottom = bottom.max(top + LINE_HEIGHT * levels.len() as i32);
    levels.iter_mut().for_each(|level| *level = (*level).clamp(top, bottom));
    while let Some(crowded) = levels.windows(2).position(|pair| pair[1] - pair[0] < LINE_HEIGHT) {
        levels[crowded] = top.max(levels[crowded] - 1);
        levels[crowded + 1] = bottom.min(levels[crowded + 1] + 1);
    }
    levels
}
