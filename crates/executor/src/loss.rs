//! The losses in which each row stands alone: logistic, softmax and squared error.

use xdl_batch::TaskTargets;
use xdl_graph::{LossFunction, TaskLoss};
use xdl_kernels::Matrix;

use crate::chunk::Chunk;
use crate::scores::{log_sum_exp, logistic_loss, sigmoid};

/// One label's loss, and its derivative with respect to the logit.
struct Term {
    value: f64,
    slope: f32,
}

/// Returns a chunk's share of a task's mean loss, and adds its gradient times the loss's weight.
///
/// `logits` and `d_logits` are `[samples, outputs]`. The mean is over all `batch_rows`, whatever
/// their weights and labels, and for all but the softmax over their outputs too.
pub(crate) fn mean_loss(
    loss: TaskLoss,
    targets: &TaskTargets,
    batch_rows: usize,
    chunk: &Chunk,
    logits: &Matrix,
    mut d_logits: Option<&mut Matrix>,
) -> f64 {
    let is_softmax = matches!(loss.function, LossFunction::Softmax);
    let terms = if is_softmax { batch_rows } else { batch_rows * logits.cols() };
    let share = 1.0 / terms as f32;
    let all_labels = targets.labels();
    let mut sum = 0.0;
    for (row, sample) in chunk.samples.clone().enumerate() {
        let weight = share * targets.weight(sample);
        let logits = logits.row(row);
        let labels = all_labels.samples(sample..sample + 1);
        let log_total = if is_softmax { log_sum_exp(logits) } else { 0.0 };
        for (output, (&logit, &label)) in logits.iter().zip(labels).enumerate() {
            if label.is_nan() {
                continue;
            }
            let term = match loss.function {
                LossFunction::Logistic { negatives_kept: None } => logistic(logit, label),
                LossFunction::Logistic { negatives_kept: Some(kept) } => {
                    down_sampled_logistic(logit, label, kept)
                }
                LossFunction::Softmax => softmax(logit, label, log_total),
                LossFunction::Mse { scale } => squared_error(logit, label, scale),
                LossFunction::InBatchSoftmax { .. } | LossFunction::NextItem(_) => {
                    unreachable!("it spans the chunks")
                }
            };
            sum += f64::from(weight) * term.value;
            if let Some(d_logits) = &mut d_logits {
                d_logits.row_mut(row)[output] += loss.weight * weight * term.slope;
            }
        }
    }
    sum
}

fn logistic(logit: f32, label: f32) -> Term {
    Term { value: logistic_loss(logit, label), slope: sigmoid(logit) - label }
}

/// The cross entropy in data that has `kept` only a share of its negatives.
///
/// There the odds are those of `logit` over that share. A negative comes with the weight of all that
/// it stands for, which is undone here. Both losses are least at the true probability, but this one
/// varies far less with which negatives were drawn.
fn down_sampled_logistic(logit: f32, label: f32, kept: f32) -> Term {
    let shifted = logit - kept.ln();
    let weight = label + kept * (1.0 - label);
    let value = f64::from(weight) * logistic_loss(shifted, label / weight);
    Term { value, slope: weight * sigmoid(shifted) - label }
}

/// One class's part of the cross entropy. `log_total` is the log of the softmax's denominator.
fn softmax(logit: f32, label: f32, log_total: f32) -> Term {
    Term { value: f64::from(label * (log_total - logit)), slope: (logit - log_total).exp() - label }
}

fn squared_error(output: f32, label: f32, scale: f32) -> Term {
    let error = (output - label) / scale;
    Term { value: f64::from(error).powi(2), slope: 2.0 * error / scale }
}
