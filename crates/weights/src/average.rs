//! The dense weights that score: a moving average of those that train, so that they are not one
//! step's noise (Shamir and Zhang's polynomial-decay averaging, 2013, with a bound on its window).
//!
//! ```text
//! average += (weights - average) / window        window = (age - 48) / 4, from 1 to `average_steps`
//! ```
//!
//! It needs no last step, so it suits a run that never ends, and the next day's run goes on with it.

/// The window is at most this part of the weights' age, so it never holds their first, poor values.
const AGE_PARTS: u64 = 4;
/// The first steps all move the weights one way, and there is no noise to take out.
const PLAIN_STEPS: u64 = 48;

/// In a checkpoint, the averages have the parameters' own names, and the last step's weights this
/// after a colon.
pub(crate) const LAST: &str = "last";

/// How far the average moves towards weights that are `age` steps old and have taken `steps` since it
/// last moved.
pub(crate) fn rate(average_steps: u64, age: u64, steps: u64) -> f32 {
    let window = (age.saturating_sub(PLAIN_STEPS) / AGE_PARTS).clamp(1, average_steps.max(1));
    let kept = 1.0 - 1.0 / window as f64;
    (1.0 - kept.powf(steps as f64)) as f32
}

#[inline(always)]
pub(crate) fn follow(average: &mut [f32], weights: &[f32], rate: f32) {
    if rate == 1.0 {
        return average.copy_from_slice(weights);
    }
    for (average, weight) in average.iter_mut().zip(weights) {
        *average += rate * (weight - *average);
    }
}
