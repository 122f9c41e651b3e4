//! A figure's panels, as plain data.

use std::ops::Range;

use plotters::style::RGBColor;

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
    pub geometry: Geometry,
    pub colour: Colour,
    /// May be empty.
    pub name: String,
}

pub enum Geometry {
    /// Named in the margin, level with its end.
    Line(Vec<(f64, f64)>),
    Dashes(Vec<(f64, f64)>),
    /// Named beside it, in the clearest corner.
    Dot((f64, f64)),
    /// Each from zero up to a height, over a span. Named in the margin, from the top down.
    Bars(Vec<(Range<f64>, f64)>),
}

impl Geometry {
    pub fn named(self, name: impl ToString, colour: Colour) -> Mark {
        Mark { geometry: self, colour, name: name.to_string() }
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

    pub(super) fn tick(&self, value: f64) -> String {
        match &self.scale {
            Scale::Names(names) if value.fract() == 0.0 => {
                names.get(value as usize).cloned().unwrap_or_default()
            }
            Scale::Names(_) => String::new(),
            Scale::Linear | Scale::Logarithmic => ((value * 1e6).round() / 1e6 + 0.0).to_string(),
        }
    }

    pub(super) fn most_ticks(&self) -> usize {
        match &self.scale {
            Scale::Names(names) => names.len() + 1,
            Scale::Linear | Scale::Logarithmic => 8,
        }
    }
}
