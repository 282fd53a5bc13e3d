//! How a column of numbers reaches the network: through a piecewise-linear embedding, or scaled.

use toml::Value;

use super::profile::Profile;
use super::signal::Label;
use super::text::{number, rounded};

const FEWEST_BINS: usize = 4;
const MOST_BINS: usize = 24;
/// A tree's splits are added to the quantiles, each if its chi-square is at least this.
const LEAST_CHI_SQUARE: f64 = 14.0;
const MOST_SPLITS: usize = 48;
const LEAST_LEAF_ROWS: f64 = 8.0;
/// Values that lie this many of their ranges from zero would lose digits as 32-bit floats.
const FAR_FROM_ZERO: f64 = 100.0;

#[derive(Clone, Copy)]
struct Moments {
    mean: f64,
    deviation: f64,
}

impl Moments {
    fn of(values: &[f64]) -> Moments {
        let count = values.len() as f64;
        let mean = values.iter().sum::<f64>() / count;
        let squares = values.iter().map(|value| (value - mean).powi(2)).sum::<f64>();
        Moments { mean, deviation: (squares / count).sqrt() }
    }

    /// How many deviations from the mean the farther end of `sorted` lies.
    fn reach(self, sorted: &[f64]) -> f64 {
        (sorted[sorted.len() - 1] - self.mean).max(self.mean - sorted[0]) / self.deviation
    }
}

/// The keys that bring a column's numbers near a mean of 0 and a deviation of 1.
pub(super) fn scaling(sorted: &[f64]) -> Vec<String> {
    let logs: Vec<_> = sorted.iter().map(|value| value.abs().ln_1p().copysign(*value)).collect();
    let plain = Moments::of(sorted);
    let logged = Moments::of(&logs);
    let has_tail = !plain.deviation.is_finite()
        || (plain.reach(sorted) > 5.0 && logged.reach(&logs) < 0.8 * plain.reach(sorted));
    let Moments { mean, deviation } = if has_tail { logged } else { plain };
    let mut keys = Vec::new();
    if has_tail {
        keys.push("transform = \"log1p\"".to_owned());
    }
    // With one value, all that varies is whether it is there.
    let is_flat = deviation <= (1e-9 * mean.abs()).max(1e-36);
    if is_flat && mean.abs() > 2.0 {
        keys.push(format!("scale = {}", Value::from(rounded(1.0 / mean.abs(), 2))));
    } else if !is_flat && (!(0.01..=2.0).contains(&deviation) || mean.abs() > 2.0) {
        let scale = rounded(1.0 / deviation, 2);
        keys.push(format!(
            "scale = {}, offset = {}",
            Value::from(scale),
            Value::from((-mean * scale * 10.0).round() / 10.0 + 0.0)
        ));
        // A null is read as 0, which may be far from any value.
        if sorted[0] > 3.0 * plain.deviation || mean.abs() > 10.0 * deviation {
            keys.push(format!("default = {}", Value::from(sorted[sorted.len() / 2])));
        }
    }
    keys
}

/// The rows that have one value.
#[derive(Clone, Copy)]
struct Level {
    value: f64,
    rows: f64,
    high_rows: f64,
}

fn levels(own: &Profile, label: &Label) -> Vec<Level> {
    let rows = own.numbers.iter().flatten().zip(&label.is_high);
    let mut rows: Vec<_> = rows.filter_map(|(value, is_high)| value.zip(*is_high)).collect();
    rows.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
    let level = |same: &[(f64, bool)]| Level {
        value: same[0].0,
        rows: same.len() as f64,
        high_rows: same.iter().filter(|(_, is_high)| *is_high).count() as f64,
    };
    rows.chunk_by(|a, b| a.0 == b.0).map(level).collect()
}

/// The place before which the labels differ most from those after it, and its chi-square.
fn best_split(levels: &[Level]) -> Option<(usize, f64)> {
    let rows: f64 = levels.iter().map(|level| level.rows).sum();
    let rate = levels.iter().map(|level| level.high_rows).sum::<f64>() / rows;
    let mut rows_before = 0.0;
    let mut surplus = 0.0;
    let mut best = None;
    for (at, level) in levels.iter().enumerate() {
        rows_before += level.rows;
        surplus += level.high_rows - rate * level.rows;
        let rows_after = rows - rows_before;
        let chi_square =
            surplus * surplus * rows / (rows_before * rows_after * rate * (1.0 - rate));
        let least = best.map_or(LEAST_CHI_SQUARE, |(_, best)| best);
        if rows_before.min(rows_after) >= LEAST_LEAF_ROWS && chi_square > least {
            best = Some((at + 1, chi_square));
        }
    }
    best
}

/// The values at which the label's rate jumps, as a decision tree finds them.
fn splits(levels: &[Level]) -> Vec<f64> {
    let with_split = |leaf| best_split(leaf).map(|(at, chi_square)| (leaf, at, chi_square));
    let mut leaves = Vec::from_iter(with_split(levels));
    let mut values = Vec::new();
    for _ in 0..MOST_SPLITS {
        leaves.sort_by(|a, b| a.2.total_cmp(&b.2));
        let Some((leaf, at, _)) = leaves.pop() else { break };
        values.push(leaf[at].value);
        // Between two values that each come often, the jump is all in that one gap.
        if leaf[at - 1].rows.min(leaf[at].rows) > 1.0 {
            values.push(leaf[at - 1].value);
        }
        leaves.extend(with_split(&leaf[..at]));
        leaves.extend(with_split(&leaf[at..]));
    }
    values
}

/// Both ends, and values between equal shares of the rows. The commonest value, which for an amount
/// is often most rows' zero, counts only once.
pub(super) fn spread_values(sorted: &[f64], bins: usize) -> Vec<f64> {
    let runs = sorted.chunk_by(|a, b| a == b);
    let Some(commonest) = runs.max_by_key(|run| run.len()) else { return Vec::new() };
    let is_common = commonest.len() * bins > sorted.len();
    let rest = sorted.iter().copied().filter(|value| !is_common || *value != commonest[0]);
    let rest: Vec<f64> = rest.collect();
    let mut values = Vec::new();
    if is_common {
        values.push(commonest[0]);
    }
    if let Some(last) = rest.len().checked_sub(1) {
        values.extend((0..=bins).map(|at| rest[at * last / bins]));
    }
    values.sort_unstable_by(f64::total_cmp);
    values.dedup();
    values
}

/// A number with a piecewise-linear embedding. It keeps its own units, so a small change of an
/// amount is a small change of the score.
pub(super) struct Curve {
    /// The keys of its `[dense]` entry.
    pub keys: Vec<String>,
    pub boundaries: Vec<f64>,
}

impl Curve {
    /// `None` if 32-bit floats cannot tell its values apart.
    pub fn new(own: &Profile, label: &Label) -> Option<Curve> {
        let sorted = own.sorted();
        let least = *sorted.first()?;
        let most = *sorted.last()?;
        let range = most - least;
        let bins = ((sorted.len() as f64).sqrt() as usize / 12).clamp(FEWEST_BINS, MOST_BINS);
        let mut values = spread_values(&sorted, bins);
        // A long tail would leave the last bin all but flat.
        values.push(sorted[(sorted.len() - 1) * (4 * bins - 1) / (4 * bins)]);
        values.extend(splits(&levels(own, label)));

        let mut keys = Vec::new();
        let offset = if least.abs() > FAR_FROM_ZERO * range { -least } else { 0.0 };
        if offset != 0.0 {
            keys.push(format!("offset = {}", number(offset)));
        }
        if own.present < own.spans.len() {
            // A null gets a boundary of its own, far below any value.
            let default = least - rounded(range, 1);
            keys.push(format!("default = {}", number(default)));
            values.push(default);
        } else if !(least..=most).contains(&0.0) {
            keys.push(format!("default = {}", number(sorted[sorted.len() / 2])));
        }

        let mut boundaries: Vec<f64> =
            values.iter().map(|value| rounded(value + offset, 6)).collect();
        boundaries.sort_unstable_by(f64::total_cmp);
        boundaries.dedup_by(|next, last| !(*next as f32 - *last as f32).is_normal());
        (boundaries.len() > 2).then_some(Curve { keys, boundaries })
    }
}
