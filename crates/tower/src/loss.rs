//! The losses, and the scores that go with them.

use xdl_batch::{Batch, Dense};
use xdl_kernels::Matrix;
use xdl_spec::Loss;

use crate::chunk::Chunk;
use crate::graph::Head;
use crate::ops::dot;

/// The pool's threads flush denormals and others do not, and a score must not show which computed it.
fn flushed(probability: f32) -> f32 {
    if probability < f32::MIN_POSITIVE { 0.0 } else { probability }
}

pub fn sigmoid(logit: f32) -> f32 {
    flushed(1.0 / (1.0 + (-logit).exp()))
}

/// The cross entropy, in a form that overflows for no logit.
pub fn logistic_loss(logit: f32, label: f32) -> f64 {
    f64::from(logit.max(0.0) - logit * label) + f64::from((-logit.abs()).exp().ln_1p())
}

/// The cross entropy in data that has `kept` only a share of its negatives, and its slope.
///
/// There the odds are those of `logit` over that share. A negative comes with the weight of all that
/// it stands for, which is undone here. Both losses are least at the true probability, but this one
/// varies far less with which negatives were drawn.
fn down_sampled_loss(logit: f32, label: f32, kept: f32) -> (f64, f32) {
    let shifted = logit - kept.ln();
    let weight = label + kept * (1.0 - label);
    let value = f64::from(weight) * logistic_loss(shifted, label / weight);
    (value, weight * sigmoid(shifted) - label)
}

/// `ln(sum of e^x)`, which overflows for no `x`.
pub fn log_sum_exp(logits: &[f32]) -> f32 {
    let most = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    most + logits.iter().map(|logit| (logit - most).exp()).sum::<f32>().ln()
}

/// Makes a task's logits into what users get for them.
pub fn to_scores(loss: Loss, Dense { width, values }: &mut Dense) {
    match loss {
        Loss::Logistic => values.iter_mut().for_each(|x| *x = sigmoid(*x)),
        Loss::Softmax => {
            for row in values.chunks_mut(*width) {
                let total = log_sum_exp(row);
                row.iter_mut().for_each(|x| *x = flushed((*x - total).exp()));
            }
        }
        Loss::Mse => {}
        Loss::InBatchSoftmax => {
            let pairs = values.chunks(*width).map(|pair| pair.split_at(*width / 2));
            (*values, *width) =
                (pairs.map(|(query, candidate)| dot(query, candidate)).collect(), 1);
        }
    }
}

/// Returns a chunk's share of a task's mean loss, and adds its gradient times `loss_weight`.
///
/// The mean is over all of the batch's rows, whatever their weights and labels, and for all but
/// the softmax over their outputs too.
pub(crate) fn mean_loss(
    head: &Head,
    batch: &Batch,
    chunk: &Chunk,
    task: usize,
    logits: &Matrix,
    mut d_logits: Option<&mut Matrix>,
) -> f64 {
    let Head { loss, loss_weight, scale, negatives_kept, .. } = *head;
    let share = 1.0 / (batch.rows * if loss == Loss::Softmax { 1 } else { logits.cols() }) as f32;
    let mut sum = 0.0;
    for (row, sample) in chunk.samples.clone().enumerate() {
        let weight = share * batch.weights[task].values.get(sample).unwrap_or(&1.0);
        let (logits, labels) = (logits.row(row), batch.labels[task].samples(sample..sample + 1));
        let total = if loss == Loss::Softmax { log_sum_exp(logits) } else { 0.0 };
        for (output, (&logit, &label)) in
            logits.iter().zip(labels).enumerate().filter(|(_, (_, label))| !label.is_nan())
        {
            let (value, slope) = match loss {
                Loss::Logistic => match negatives_kept {
                    Some(kept) => down_sampled_loss(logit, label, kept),
                    None => (logistic_loss(logit, label), sigmoid(logit) - label),
                },
                Loss::Softmax => {
                    (f64::from(label * (total - logit)), (logit - total).exp() - label)
                }
                Loss::Mse => {
                    let error = (logit - label) / scale;
                    (f64::from(error).powi(2), 2.0 * error / scale)
                }
                Loss::InBatchSoftmax => unreachable!("it spans the chunks"),
            };
            sum += f64::from(weight) * value;
            if let Some(d_logits) = &mut d_logits {
                d_logits.row_mut(row)[output] += loss_weight * weight * slope;
            }
        }
    }
    sum
}
