//! The logistic loss.

use xdl_batch::Batch;
use xdl_kernels::Matrix;

use crate::chunk::Chunk;

pub fn sigmoid(logit: f32) -> f32 {
    1.0 / (1.0 + (-logit).exp())
}

/// The cross entropy, in a form that overflows for no logit.
pub fn logistic_loss(logit: f32, label: f32) -> f64 {
    f64::from(logit.max(0.0) - logit * label) + f64::from((-logit.abs()).exp().ln_1p())
}

/// Returns a chunk's share of a task's mean loss, and adds its gradient times `loss_weight`.
///
/// The mean is over all of the batch's rows and outputs, whatever their weights and labels.
pub(crate) fn logistic(
    batch: &Batch,
    chunk: &Chunk,
    task: usize,
    loss_weight: f32,
    logits: &Matrix,
    mut d_logits: Option<&mut Matrix>,
) -> f64 {
    let share = 1.0 / (batch.rows * logits.cols()) as f32;
    let mut loss = 0.0;
    for (row, sample) in chunk.samples.clone().enumerate() {
        let weight = share * batch.weights[task].values.get(sample).unwrap_or(&1.0);
        let outputs =
            logits.row(row).iter().zip(batch.labels[task].samples(sample..sample + 1)).enumerate();
        for (output, (&logit, &label)) in outputs.filter(|(_, (_, label))| !label.is_nan()) {
            loss += f64::from(weight) * logistic_loss(logit, label);
            if let Some(d_logits) = &mut d_logits {
                d_logits.row_mut(row)[output] += loss_weight * weight * (sigmoid(logit) - label);
            }
        }
    }
    loss
}
