//! Draws figures as SVG.

mod names;
mod panel;

use std::ops::Range;

use anyhow::Result;
use plotters::coord::Shift;
use plotters::coord::ranged1d::{AsRangedCoord, ValueFormatter};
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

pub use self::panel::{
    Axis, BLUE, BROWN, Colour, GREEN, GREY, Geometry, INK, Mark, ORANGE, PURPLE, Panel, RED, SKY, Scale,
};

const GRID: Colour = RGBColor(0xea, 0xea, 0xea);

/// Plotters rounds to whole pixels, so lines are smooth only when drawn large and shown smaller.
const SIZE: (u32, u32) = (2200, 1000);
const FONT: &str = "Helvetica, Arial, sans-serif";
const TEXT_SIZE: i32 = 32;
/// To the right of a panel whose lines have names.
const ROOM_FOR_NAMES: i32 = 250;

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
        let in_margin = |mark: &Mark| !mark.name.is_empty() && !matches!(mark.geometry, Geometry::Dot(..));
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

        for Mark { geometry, colour, .. } in &self.marks {
            let stroke = colour.stroke_width(4);
            let fill = colour.filled();
            let bar = |(span, height): &(Range<f64>, f64)| {
                Rectangle::new([(span.start, 0.0), (span.end, *height)], fill)
            };
            match geometry {
                Geometry::Line(points) => chart.draw_series(LineSeries::new(points.clone(), stroke))?,
                Geometry::Dashes(points) => {
                    chart.draw_series(DashedLineSeries::new(points.clone(), 14, 9, stroke))?
                }
                Geometry::Bars(bars) => chart.draw_series(bars.iter().map(bar))?,
                Geometry::Dot(at) => chart.draw_series([Circle::new(*at, 10, fill)])?,
            };
        }
        for (mark, at) in names::place(self, &|point| chart.backend_coord(point)) {
            root.draw_text(&mark.name, &text(&mark.colour).pos(Pos::new(HPos::Left, VPos::Center)), at)?;
        }
        Ok(())
    }
}
