//! Each metric, and what it would be without each unit's rows.
//!
//! Every metric is a ratio, so leaving a unit out takes something from its numerator and something from
//! its denominator. One pass finds those amounts for all units, exactly; for an AUC it follows one sort.

use ahash::AHashMap;
use xdl_spec::{Loss, Metric};

use super::scored::Side;
use super::spread::{Estimate, Paired};
use super::units::Subset;
use crate::metrics::{Point, Ratio, auc, ranked};
use crate::ranking::gain;

/// The baseline's side is the first.
pub(super) fn paired(sides: &[Side; 2], subset: &Subset) -> Paired {
    // Of very many rows each side ranks a sample, and only those of both are pairs.
    let is_paired = |row: usize| sides.iter().all(|side| !side.found[row].is_nan());
    let [baseline, run] = sides.each_ref().map(|side| match (side.metric, side.loss) {
        (Metric::Recall(_), _) => of_rows(subset, |row| {
            is_paired(row).then(|| Ratio::mean(side.found[row].into(), side.weight(row)))
        }),
        (Metric::Coverage(k), _) => side.coverage(subset, k),
        (metric, _) if metric.ranks_catalogue() => of_rows(subset, |row| {
            let (placing, weight) = side.predictions.placed(side.task, row)?;
            Some(Ratio::mean(gain(metric, placing.rank), weight))
        }),
        (metric, Loss::Softmax) => {
            of_rows(subset, |row| side.predictions.class_terms(metric, side.task, row))
        }
        _ => {
            let outputs = side.predictions.rows.dense[side.task].width;
            Estimate::mean((0..outputs).map(|output| side.of_output(subset, output)).collect())
        }
    });
    Paired::new(&baseline, &run)
}

/// For a metric to which each row adds its own `terms`.
fn of_rows(subset: &Subset, terms: impl Fn(usize) -> Option<Ratio>) -> Estimate {
    let mut of_units = vec![Ratio::default(); subset.unit_count];
    for (row, unit) in subset.members() {
        of_units[unit] += terms(row).unwrap_or_default();
    }
    Estimate::of_ratio(of_units.iter().copied().sum(), &of_units)
}

/// The weight of one unit's positives and negatives, and of the pairs in the right order that have one
/// of its rows.
#[derive(Clone, Copy, Default)]
struct UnitPairs {
    positives: f64,
    negatives: f64,
    right: f64,
}

impl Side<'_> {
    fn weight(&self, row: usize) -> f64 {
        self.predictions.rows.targets[self.task].weight(row).into()
    }

    /// `None` if the label is null.
    fn point(&self, output: usize, row: usize) -> Option<Point> {
        self.predictions.point(self.loss, self.task, output, row)
    }

    fn of_output(&self, subset: &Subset, output: usize) -> Estimate {
        let mut estimate = match self.metric {
            Metric::Auc => self.auc(subset, output),
            Metric::Gauc => self.gauc(subset, output),
            metric => of_rows(subset, |row| Some(self.point(output, row)?.terms(metric))),
        };
        if self.loss == Loss::Logistic {
            estimate.support = estimate.support.min(self.units_of_rarer_class(subset, output));
        }
        estimate
    }

    /// Many negatives say nothing of how the few positives vary, and those decide every metric.
    fn units_of_rarer_class(&self, subset: &Subset, output: usize) -> usize {
        let mut has_positive = vec![false; subset.unit_count];
        let mut has_negative = vec![false; subset.unit_count];
        for (row, unit) in subset.members() {
            if let Some(point) = self.point(output, row).filter(|point| point.weight > 0.0) {
                has_positive[unit] |= point.label > 0.0;
                has_negative[unit] |= point.label < 1.0;
            }
        }
        let count = |units: &[bool]| units.iter().filter(|has| **has).count();
        count(&has_positive).min(count(&has_negative))
    }

    fn auc(&self, subset: &Subset, output: usize) -> Estimate {
        let point = |(row, unit)| Some(ranked(unit as u16, self.point(output, row)?));
        let mut points = Vec::with_capacity(subset.rows.len());
        points.extend(subset.members().filter_map(point));
        // This sorts them too.
        let whole = auc(&mut points);

        let all_positives: f64 = points.iter().map(|point| f64::from(point.positive)).sum();
        let mut units = vec![UnitPairs::default(); subset.unit_count];
        let mut positives = 0.0;
        let mut negatives = 0.0;
        for tied in points.chunk_by(|a, b| a.score == b.score) {
            // A tie counts as half, so a row gets the mean of coming before its ties and after them.
            for is_after in [false, true] {
                if is_after {
                    for point in tied {
                        let unit = &mut units[usize::from(point.group)];
                        unit.positives += f64::from(point.positive);
                        unit.negatives += f64::from(point.negative);
                        positives += f64::from(point.positive);
                        negatives += f64::from(point.negative);
                    }
                }
                for point in tied {
                    let unit = &mut units[usize::from(point.group)];
                    // A pair within the unit is counted once, at its negative.
                    let as_positive = f64::from(point.positive) * (negatives - unit.negatives);
                    let as_negative = f64::from(point.negative) * (all_positives - positives);
                    unit.right += (as_positive + as_negative) / 2.0;
                }
            }
        }
        let lost = |unit: &UnitPairs| Ratio {
            numerator: unit.right,
            denominator: unit.positives * (negatives - unit.negatives) + unit.negatives * positives,
        };
        let total = Ratio::mean(whole.value, positives * negatives);
        Estimate::of_ratio(total, &units.iter().map(lost).collect::<Vec<_>>())
    }

    /// A group that spans units belongs to that of its first row.
    fn gauc(&self, subset: &Subset, output: usize) -> Estimate {
        let groups = self.predictions.rows.targets[self.task].groups.as_ref();
        let member =
            |(row, unit): (usize, usize)| Some((groups?.first_id(row)?, row as u32, unit as u16));
        let mut members = Vec::with_capacity(subset.rows.len());
        members.extend(subset.members().filter_map(member));
        members.sort_unstable();

        let mut of_units = vec![Ratio::default(); subset.unit_count];
        let mut points = Vec::new();
        for group in members.chunk_by(|a, b| a.0 == b.0) {
            let labelled = group.iter().filter_map(|&(_, row, _)| self.point(output, row as usize));
            points.clear();
            points.extend(labelled.map(|point| ranked((), point)));
            let (.., unit) = group[0];
            of_units[usize::from(unit)] += auc(&mut points).terms();
        }
        Estimate::of_ratio(of_units.iter().copied().sum(), &of_units)
    }

    /// Without a unit, the items go that no other was shown.
    fn coverage(&self, subset: &Subset, k: usize) -> Estimate {
        let mut only_viewers = AHashMap::<u64, Option<usize>>::new();
        let mut is_placed = vec![false; subset.unit_count];
        let mut items = 0.0;
        for (row, unit) in subset.members() {
            let Some((placing, _)) = self.predictions.placed(self.task, row) else { continue };
            is_placed[unit] = true;
            items = placing.catalogue_items as f64;
            for &item in placing.best.iter().take(k) {
                only_viewers.entry(item).or_insert(Some(unit)).take_if(|only| *only != unit);
            }
        }
        let mut shifts = vec![0.0; subset.unit_count];
        for &unit in only_viewers.values().flatten() {
            shifts[unit] -= items.recip();
        }
        let support = is_placed.iter().filter(|is_placed| **is_placed).count();
        Estimate { value: only_viewers.len() as f64 / items, shifts, support }
    }
}
