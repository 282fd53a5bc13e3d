//! Line charts, as inline SVG.

use maud::{Markup, html};

const SIZE: [f64; 2] = [360.0, 216.0];
/// The plot's left, right, top and bottom edges.
const FRAME: [f64; 4] = [46.0, 346.0, 8.0, 180.0];
/// Longer lines are averaged down to this many points, and short ones show theirs.
const MOST_POINTS: usize = 300;
const MOST_DOTS: usize = 24;
/// As many as the style sheet has colours.
pub(crate) const MOST_LINES: usize = 6;

#[derive(Default)]
pub(crate) struct Chart<'a> {
    pub title: String,
    pub across: &'a str,
    pub lines: Vec<(String, Vec<[f64; 2]>)>,
    /// Both axes then have one range, and the line on which they are equal is drawn.
    pub has_diagonal: bool,
    pub starts_at_zero: bool,
}

/// A range with round ends, and the round numbers in it.
struct Axis {
    first: f64,
    step: f64,
    steps: usize,
}

impl Axis {
    fn around(values: impl Iterator<Item = f64>) -> Axis {
        let (low, high) = values
            .fold((f64::MAX, f64::MIN), |(low, high), value| (low.min(value), high.max(value)));
        let margin = if high - low > high.abs() * 1e-6 {
            0.0
        } else if high == 0.0 {
            1.0
        } else {
            high.abs() / 20.0
        };
        let low = low - margin;
        let high = high + margin;
        let unit = 10f64.powf(((high - low) / 5.0).log10().floor());
        let step = [1.0, 2.0, 5.0]
            .map(|times| times * unit)
            .into_iter()
            .find(|step| (high - low) / step <= 5.01)
            .unwrap_or(10.0 * unit);
        let first = (low / step + 1e-4).floor() * step;
        Axis { first, step, steps: (((high - first) / step - 1e-4).ceil() as usize).clamp(1, 12) }
    }

    fn place(&self, value: f64, [from, to]: [f64; 2]) -> f64 {
        let share = (value - self.first) / (self.step * self.steps as f64);
        ((from + share * (to - from)) * 10.0).round() / 10.0
    }

    fn ticks(&self) -> impl Iterator<Item = (f64, String)> {
        let largest = self.first.abs().max((self.first + self.step * self.steps as f64).abs());
        let units = [(1e9, "G"), (1e6, "M"), (1e3, "k")];
        let (unit, suffix) =
            units.into_iter().find(|(unit, _)| largest >= 2.0 * unit).unwrap_or((1.0, ""));
        let decimals = (-(self.step / unit).log10() - 1e-9).ceil().clamp(0.0, 9.0) as usize;
        (0..=self.steps).map(move |at| {
            let value = self.first + self.step * at as f64;
            let label = if value == 0.0 {
                "0".into()
            } else {
                format!("{:.decimals$}{suffix}", value / unit)
            };
            (value, label)
        })
    }
}

fn thinned(points: &[[f64; 2]]) -> Vec<[f64; 2]> {
    let mean = |group: &[[f64; 2]]| {
        [0, 1].map(|axis| group.iter().map(|point| point[axis]).sum::<f64>() / group.len() as f64)
    };
    points.chunks(points.len().div_ceil(MOST_POINTS)).map(mean).collect()
}

impl Chart<'_> {
    /// Draws the chart, or nothing if it has no point.
    pub fn draw(self) -> Markup {
        let lines = self.lines.iter().filter(|(_, points)| !points.is_empty()).take(MOST_LINES);
        let lines: Vec<_> = lines.map(|(name, points)| (name, thinned(points))).collect();
        if lines.is_empty() {
            return html! {};
        }
        let axis = |own: usize| {
            let points = lines.iter().flat_map(|(_, points)| points);
            let values = points.flat_map(|point| {
                [point[own], point[if self.has_diagonal { 1 - own } else { own }]]
            });
            Axis::around(values.chain(self.starts_at_zero.then_some(0.0)))
        };
        let [left, right, top, bottom] = FRAME;
        let across = axis(0);
        let up = axis(1);
        let x = |value| across.place(value, [left, right]);
        let y = |value| up.place(value, [bottom, top]);
        html! {
            figure {
                figcaption { (self.title) }
                svg viewBox={ "0 0 " (SIZE[0]) " " (SIZE[1]) } role="img" aria-label=(self.title) {
                    @for (value, label) in up.ticks() {
                        line.grid x1=(left) x2=(right) y1=(y(value)) y2=(y(value)) {}
                        text x=(left - 6.0) y=(y(value) + 3.5) text-anchor="end" { (label) }
                    }
                    @for (value, label) in across.ticks() {
                        text x=(x(value)) y=(bottom + 15.0) text-anchor="middle" { (label) }
                    }
                    text x=(left.midpoint(right)) y=(bottom + 31.0) text-anchor="middle" { (self.across) }
                    @if self.has_diagonal {
                        line.diagonal x1=(left) y1=(bottom) x2=(right) y2=(top) {}
                    }
                    @for (at, (name, points)) in lines.iter().enumerate() {
                        g class={ "line c" (at) } {
                            polyline points=(points.iter().map(|&[a, b]| format!("{},{} ", x(a), y(b))).collect::<String>()) {}
                            @for &[a, b] in points.iter().filter(|_| points.len() <= MOST_DOTS) {
                                circle cx=(x(a)) cy=(y(b)) r="2.6" { title { (name) ": " (b as f32) " at " (a as f32) } }
                            }
                        }
                    }
                }
                p.legend {
                    @for (at, (name, _)) in lines.iter().enumerate() { span { i class={ "c" (at) } {} (name) } }
                }
            }
        }
    }
}
