//! From logits to the scores that users get, and the functions that losses and metrics share.

use xdl_batch::Dense;
use xdl_spec::Loss;

use crate::math::dot;

/// The pool's threads flush denormals and others do not, and a score must not show which computed it.
fn flushed(probability: f32) -> f32 {
    if probability < f32::MIN_POSITIVE { 0.0 } else { probability }
}

pub fn sigmoid(logit: f32) -> f32 {
    flushed(1.0 / (1.0 + (-logit).exp()))
}

/// The binary cross entropy, in a form that overflows for no logit.
pub fn logistic_loss(logit: f32, label: f32) -> f64 {
    f64::from(logit.max(0.0) - logit * label) + f64::from((-logit.abs()).exp().ln_1p())
}

/// `ln(sum of e^x)`, in a form that overflows for no `x`.
pub fn log_sum_exp(logits: &[f32]) -> f32 {
    let most = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    most + logits.iter().map(|logit| (logit - most).exp()).sum::<f32>().ln()
}

/// Turns a task's logits into its scores, in place.
pub fn to_scores(loss: Loss, logits: &mut Dense) {
    let width = logits.width;
    match loss {
        Loss::Logistic => {
            for x in &mut logits.values {
                *x = sigmoid(*x);
            }
        }
        Loss::Softmax => {
            for row in logits.values.chunks_mut(width) {
                let total = log_sum_exp(row);
                for x in row {
                    *x = flushed((*x - total).exp());
                }
            }
        }
        Loss::Mse => {}
        Loss::InBatchSoftmax | Loss::NextItem => {
            let pairs = logits.values.chunks(width).map(|pair| pair.split_at(width / 2));
            let values = pairs.map(|(query, candidate)| dot(query, candidate)).collect();
            *logits = Dense { width: 1, values };
        }
    }
}
