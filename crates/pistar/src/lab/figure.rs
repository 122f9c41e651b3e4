//! Figures as plain data, and their drawing as SVG.

mod names;

use std::ops::Range;

use anyhow::Result;
use plotters::coord::Shift;
use plotters::coord::ranged1d::{AsRangedCoord, ValueFormatter};
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

pub type Colour = RGBColor;

pub const INK: Colour = RGBColor(0x22, 0x22, 0x22);
pub const GREY: Colour = RGBColor(0x8a, 0x8a, 0x8a);
pub const BLUE: Colour = RGBColor(0x00, 0x72, 0xb2);
pub const SKY: Colour = RGBColor(0x3f, 0xa0, 0xd8);
pub const GREEN: Colour = RGBColor(0x00, 0x8f, 0x68);
pub const ORANGE: Colour = RGBColor(0xd9, 0x8c, 0x00);
pub const RED: Colour = RGBColor(0xcc, 0x3d, 0x14);
pub const PURPLE: Colour = RGBColor(0x99, 0x4f, 0xb0);
pub const BROWN: Colour = RGBColor(0x7f, 0x5a, 0x3c);
const GRID: Colour = RGBColor(0xea, 0xea, 0xea);

/// Plotters rounds to whole pixels, so lines are smooth only when drawn large and shown smaller.
const SIZE: (u32, u32) = (2200, 1000);
const FONT: &str = "Helvetica, Arial, sans-serif";
const TEXT_SIZE: i32 = 32;
/// To the right of a panel whose lines have names.
const ROOM_FOR_NAMES: i32 = 250;

pub struct Panel {
    pub title: String,
    pub x: Axis,
    pub y: Axis,
    pub marks: Vec<Mark>,
}

pub struct Axis {
    pub label: &'static str,
    pub range: Range<f64>,
    pub scale: Scale,
}

pub enum Scale {
    Linear,
    /// For the vertical axis.
    Logarithmic,
    /// One name at each whole number from 0.
    Names(Vec<String>),
}

pub struct Mark {
    pub shape: Shape,
    pub colour: Colour,
    /// May be empty.
    pub name: String,
}

pub enum Shape {
    /// Named in the margin, level with its end.
    Line(Vec<(f64, f64)>),
    Dashes(Vec<(f64, f64)>),
    /// Named beside it, in the clearest corner.
    Dot((f64, f64)),
    /// Each from zero up to a height, over a span. Named in the margin, from the top down.
    Bars(Vec<(Range<f64>, f64)>),
}

impl Shape {
    pub fn named(self, name: impl ToString, colour: Colour) -> Mark {
        Mark { shape: self, colour, name: name.to_string() }
    }
}

impl Axis {
    /// From the least of `values` to the greatest, with a little room beyond any end that isn't zero.
    pub fn around(label: &'static str, values: impl IntoIterator<Item = f64>) -> Self {
        let finite = values.into_iter().filter(|value| value.is_finite());
        let (low, high) =
            finite.fold((f64::MAX, f64::MIN), |(low, high), value| (value.min(low), value.max(high)));
        let room = (0.08 * (high - low)).max(1e-3);
        Self {
            label,
            range: if low.abs() < 1e-4 { 0.0 } else { low - room }..high + room,
            scale: Scale::Linear,
        }
    }

    fn tick(&self, value: f64) -> String {
        match &self.scale {
            Scale::Names(names) if value.fract() == 0.0 => {
                names.get(value as usize).cloned().unwrap_or_default()
            }
            Scale::Names(_) => String::new(),
            Scale::Linear | Scale::Logarithmic => ((value * 1e6).round() / 1e6 + 0.0).to_string(),
        }
    }

    fn most_ticks(&self) -> usize {
        match &self.scale {
            Scale::Names(names) => names.len() + 1,
            Scale::Linear | Scale::Logarithmic => 8,
        }
    }
}

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

/// The panels side by side.
pub fn svg(panels: &[Panel]) -> Result<String> {
    let mut svg = String::new();
    {
        let root = SVGBackend::with_string(&mut svg, SIZE).into_drawing_area();
        root.fill(&WHITE)?;
        for (panel, area) in panels.iter().zip(root.split_evenly((1, panels.len()))) {
            match panel.y.scale {
                Scale::Logarithmic => panel.draw(&root, &area, panel.y.range.clone().log_scale())?,
                Scale::Linear | Scale::Names(_) => panel.draw(&root, &area, panel.y.range.clone())?,
            }
        }
        root.present()?;
    }
    Ok(svg)
}

fn text(colour: &Colour) -> TextStyle<'static> {
    (FONT, TEXT_SIZE).into_font().color(colour)
}

impl Panel {
    fn draw<Y>(&self, root: &Area, area: &Area, y: Y) -> Result<()>
    where
        Y: AsRangedCoord<Value = f64, CoordDescType: ValueFormatter<f64>>,
    {
        let in_margin = |mark: &Mark| !mark.name.is_empty() && !matches!(mark.shape, Shape::Dot(..));
        let mut chart = ChartBuilder::on(area)
            .caption(&self.title, (FONT, TEXT_SIZE + 8).into_font().color(&INK))
            .margin(30)
            .margin_right(if self.marks.iter().any(in_margin) { ROOM_FOR_NAMES } else { 40 })
            .x_label_area_size(100)
            .y_label_area_size(130)
            .build_cartesian_2d(self.x.range.clone(), y)?;
        chart
            .configure_mesh()
            .disable_x_mesh()
            .light_line_style(TRANSPARENT)
            .max_light_lines(0)
            .bold_line_style(GRID.stroke_width(2))
            .axis_style(GREY.stroke_width(2))
            .label_style(text(&INK))
            .x_desc(self.x.label)
            .y_desc(self.y.label)
            .x_labels(self.x.most_ticks())
            .y_labels(self.y.most_ticks())
            .x_label_formatter(&|&value| self.x.tick(value))
            .y_label_formatter(&|&value| self.y.tick(value))
            .draw()?;

        for Mark { shape, colour, .. } in &self.marks {
            let (stroke, fill) = (colour.stroke_width(4), colour.filled());
            let bar = |(span, height): &(Range<f64>, f64)| {
                Rectangle::new([(span.start, 0.0), (span.end, *height)], fill)
            };
            match shape {
                Shape::Line(points) => chart.draw_series(LineSeries::new(points.clone(), stroke))?,
                Shape::Dashes(points) => {
                    chart.draw_series(DashedLineSeries::new(points.clone(), 14, 9, stroke))?
                }
                Shape::Bars(bars) => chart.draw_series(bars.iter().map(bar))?,
                Shape::Dot(at) => chart.draw_series([Circle::new(*at, 10, fill)])?,
            };
        }
        for (mark, at) in names::place(self, &|point| chart.backend_coord(point)) {
            root.draw_text(&mark.name, &text(&mark.colour).pos(Pos::new(HPos::Left, VPos::Center)), at)?;
        }
        Ok(())
    }
}
