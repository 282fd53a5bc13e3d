//! A worker's side of the gate: it sums up each batch that it trains on.

use std::sync::Arc;

use half::bf16;
use xdl_batch::{Dense, TaskTargets};
use xdl_executor::{Inputs, log_sum_exp, logistic_loss, sigmoid};
use xdl_spec::{Loss, Model};
use xdl_table::Initializer;

use crate::sums::{BatchSums, FeatureCounts, TaskSums};

/// The most ids of a feature that are looked at in a batch.
const SAMPLED_IDS: usize = 128;
/// A row is compared with its initial value on this many weights.
const COMPARED_WEIGHTS: usize = 2;

pub struct Meter {
    model: Arc<Model>,
    initializers: Vec<Initializer>,
}

impl Meter {
    pub fn new(model: Arc<Model>) -> Meter {
        let tables = model.tables.iter().map(|table| Initializer::new(table, model.seed));
        Meter { initializers: tables.collect(), model }
    }

    /// Whether [`Meter::measure`] reads any logits.
    pub fn needs_logits(&self) -> bool {
        self.model.tasks.iter().any(|task| task.candidate.is_none())
    }

    /// `losses` has each task's mean loss, as training has computed it.
    pub fn measure(&self, inputs: Inputs, logits: &[Dense], losses: &[f64]) -> BatchSums {
        let batch = inputs.batch;
        let mut sums = BatchSums { rows: batch.rows as u64, ..BatchSums::default() };
        for (at, task) in self.model.tasks.iter().enumerate() {
            let targets = &batch.targets[at];
            sums.tasks.push(match task.loss {
                Loss::Logistic => of_probabilities(&logits[at], targets, self.negatives_kept(at)),
                Loss::Mse => of_values(&logits[at], targets),
                Loss::Softmax => of_classes(&logits[at], targets),
                // A guess among the batch's candidates has a loss of the log of their number.
                Loss::InBatchSoftmax => of_loss(losses[at] / (batch.rows as f64).ln(), batch.rows),
                Loss::NextItem => of_loss(losses[at], batch.rows),
            });
        }
        for feature in 0..batch.sparse.len() {
            sums.features.push(self.of_sparse(inputs, feature));
        }
        for (dense, feature) in batch.dense.iter().zip(&self.model.dense) {
            sums.features.push(FeatureCounts {
                samples: (dense.values.len() / dense.width) as u32,
                nulls: dense.samples_of_only(feature.encode(None)) as u32,
                ..FeatureCounts::default()
            });
        }
        sums
    }

    /// The share of its negative rows that the task's data has kept.
    fn negatives_kept(&self, task: usize) -> f32 {
        let kept = self.model.data.negatives_kept.as_ref();
        let own = kept.filter(|kept| kept.task(&self.model.tasks) == Some(task));
        own.map_or(1.0, |kept| kept.train as f32)
    }

    fn of_sparse(&self, inputs: Inputs, feature: usize) -> FeatureCounts {
        let sparse = &inputs.batch.sparse[feature];
        let mut counts = FeatureCounts {
            samples: sparse.segments.len() as u32 - 1,
            nulls: sparse.empty_samples() as u32,
            ..FeatureCounts::default()
        };
        let table = self.model.sparse[feature].table;
        let dim = self.model.tables[table].dim;
        let stride = sparse.ids.len().div_ceil(SAMPLED_IDS).max(1);
        let mut slots_met = [0u64; 16];
        for at in (0..sparse.ids.len()).step_by(stride).filter(|&at| sparse.value(at) != 0.0) {
            let slot = inputs.unique.slots[feature][at] as usize;
            let row = &inputs.rows[table][slot * dim..][..dim];
            counts.ids += 1;
            counts.unseen += u32::from(self.is_untrained(table, sparse.ids[at], row));
            slots_met[slot / 64 % slots_met.len()] |= 1 << (slot % 64);
        }
        counts.distinct = slots_met.iter().map(|word| word.count_ones()).sum();
        counts
    }

    /// A pull gives an id that has no row as zeros, or as its initial value, which the wire may round.
    fn is_untrained(&self, table: usize, id: u64, row: &[f32]) -> bool {
        let is_initial_at = |at: usize| {
            let mut initial = [0.0; COMPARED_WEIGHTS];
            self.initializers[table].fill(id, &mut initial[..=at]);
            row[at] == initial[at] || row[at] == bf16::from_f32(initial[at]).to_f32()
        };
        (0..COMPARED_WEIGHTS.min(row.len())).all(is_initial_at)
            || row.iter().all(|&weight| weight == 0.0)
    }
}

/// Each labelled output's weight, logit and label. The outputs of a task that has several are pooled.
fn labelled<'a>(logits: &'a Dense, targets: &'a TaskTargets) -> impl Iterator<Item = [f32; 3]> {
    let outputs = logits.values.iter().zip(&targets.labels().values).enumerate();
    let all =
        outputs.map(|(at, (&logit, &label))| [targets.weight(at / logits.width), logit, label]);
    all.filter(|[_, _, label]| !label.is_nan())
}

/// Down-sampled rows count as they are, since their weights would hide how many positives there are.
fn of_probabilities(logits: &Dense, targets: &TaskTargets, negatives_kept: f32) -> TaskSums {
    let mut sums = TaskSums::default();
    let shift = negatives_kept.ln();
    for [weight, logit, label] in labelled(logits, targets) {
        let weight = weight * (label + negatives_kept * (1.0 - label));
        let logit = logit - shift;
        sums.add(weight.into(), label.into(), sigmoid(logit).into(), logistic_loss(logit, label));
    }
    sums
}

/// The share of the labelled rows whose labels differ from those of the one before.
fn variety(labels: &Dense) -> f64 {
    let rows = labels.values.chunks(labels.width).filter(|row| !row[0].is_nan());
    let pairs = rows.clone().zip(rows.skip(1));
    let changes = pairs.clone().filter(|(row, next)| row != next).count();
    changes as f64 / pairs.count().max(1) as f64
}

fn of_values(outputs: &Dense, targets: &TaskTargets) -> TaskSums {
    let mut sums = TaskSums { variety: variety(targets.labels()), ..TaskSums::default() };
    for [weight, output, label] in labelled(outputs, targets) {
        sums.add(weight.into(), label.into(), output.into(), f64::from(output - label).powi(2));
    }
    sums
}

fn of_classes(logits: &Dense, targets: &TaskTargets) -> TaskSums {
    let mut sums = TaskSums { variety: variety(targets.labels()), ..TaskSums::default() };
    let mut classes = vec![TaskSums::default(); logits.width];
    let labels = targets.labels().values.chunks(logits.width);
    for (row, (logits, labels)) in logits.values.chunks(logits.width).zip(labels).enumerate() {
        if labels[0].is_nan() {
            continue;
        }
        let weight = targets.weight(row).into();
        let log_total = log_sum_exp(logits);
        let mut loss = 0.0;
        for ((class, &logit), &label) in classes.iter_mut().zip(logits).zip(labels) {
            class.add(weight, label.into(), (logit - log_total).exp().into(), 0.0);
            loss += label * (log_total - logit);
        }
        sums.add(weight, 0.0, 0.0, loss.into());
    }
    sums.expected_variety = 1.0;
    for class in classes {
        let label = class.label / sums.weight;
        let score = class.score / sums.weight;
        sums.label_squared += class.label_squared - class.label * label;
        sums.score_squared += class.score_squared - class.score * score;
        sums.label_times_score += class.label_times_score - class.label * score;
        sums.expected_variety -= score * score;
        sums.constant_loss -= label * score.max(f64::MIN_POSITIVE).ln();
    }
    sums
}

/// The rows' losses are not known, so they are taken to spread as widely as their mean is large.
fn of_loss(mean: f64, rows: usize) -> TaskSums {
    if !mean.is_finite() {
        return TaskSums::default();
    }
    let weight = rows as f64;
    TaskSums {
        weight,
        weight_squared: weight,
        loss: weight * mean,
        loss_squared: 2.0 * weight * mean * mean,
        ..TaskSums::default()
    }
}
