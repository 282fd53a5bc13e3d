//! The learning rate at each step.

use std::f64::consts::PI;

use xdl_spec::{Decay, Optimizer, Schedule};

/// The share of its rate below which a schedule is spent.
const LEAST_SHARE: f64 = 0.1;

/// Whether a new run can take a schedule up after `step` steps of it. A cosine ends with its run.
pub fn can_go_on(schedule: &Schedule, step: u64) -> bool {
    match schedule.decay {
        Decay::Constant => true,
        Decay::Exponential { rate, steps, .. } => {
            let since = step.saturating_sub(schedule.warmup_steps);
            rate.powf(since as f64 / steps as f64) >= LEAST_SHARE
        }
        Decay::Cosine { .. } => false,
    }
}

/// The rate of the update that follows `step` earlier ones, in a run of `total_steps`.
///
/// Warm-up rises in equal parts to the full rate, and the decay starts after it.
pub fn learning_rate(optimizer: &Optimizer, step: u64, total_steps: u64) -> f64 {
    let (lr, warmup) = (optimizer.lr, optimizer.schedule.warmup_steps);
    let Some(since) = step.checked_sub(warmup) else {
        return lr * (step + 1) as f64 / warmup as f64;
    };
    match optimizer.schedule.decay {
        Decay::Constant => lr,
        Decay::Exponential { rate, steps, staircase: true } => {
            lr * rate.powf((since / steps) as f64)
        }
        Decay::Exponential { rate, steps, staircase: false } => {
            lr * rate.powf(since as f64 / steps as f64)
        }
        Decay::Cosine { steps, min_lr } => {
            let steps = steps.unwrap_or(total_steps.saturating_sub(warmup)).max(1);
            min_lr
                + (lr - min_lr) * (1.0 + (PI * since.min(steps) as f64 / steps as f64).cos()) / 2.0
        }
    }
}

#[cfg(test)]
mod tests {
    use xdl_spec::Rule;

    use super::*;

    #[test]
    fn schedules_pass_through_their_landmarks() {
        let cases = [
            (Decay::Constant, [1.0, 1.0, 1.0, 1.0]),
            (
                Decay::Exponential { rate: 0.25, steps: 10, staircase: false },
                [1.0, 0.5, 0.25, 0.0625],
            ),
            (
                Decay::Exponential { rate: 0.25, steps: 10, staircase: true },
                [1.0, 1.0, 0.25, 0.0625],
            ),
            (Decay::Cosine { steps: None, min_lr: 0.0 }, [1.0, 0.5 + 0.125f64.sqrt(), 0.5, 0.0]),
            (Decay::Cosine { steps: Some(10), min_lr: 0.2 }, [1.0, 0.6, 0.2, 0.2]),
        ];
        for (decay, after_warmup) in cases {
            let optimizer = Optimizer {
                rule: Rule::Sgd,
                lr: 1.0,
                l2: 0.0,
                schedule: Schedule { warmup_steps: 4, decay },
            };
            for (step, want) in
                [0, 3, 4, 9, 14, 24].into_iter().zip([0.25, 1.0].into_iter().chain(after_warmup))
            {
                assert!(
                    (learning_rate(&optimizer, step, 24) - want).abs() < 1e-12,
                    "{decay:?} at {step}"
                );
            }
        }
    }
}
