//! Which points a followed run's log keeps, since that run has no end.

use serde_json::Value;

/// So many of the newest points stay, and about so many of each kind from before them.
const KEPT_POINTS: usize = 2500;
/// A log is thinned again after this many new points.
pub(super) const THIN_EVERY_POINTS: usize = 2 * KEPT_POINTS;

#[derive(Default)]
pub(super) struct Thinning {
    /// How many of the points that are still to come are old.
    old_points: usize,
    first_step: u64,
    /// Of old points, the first of each kind in each stretch of this many steps stays.
    stretch_steps: u64,
    last_stretches: [Option<u64>; 3],
    was_held: bool,
}

impl Thinning {
    /// For a log whose points have these steps.
    pub fn new(steps: &[u64]) -> Thinning {
        if steps.len() <= 2 * KEPT_POINTS {
            return Thinning::default();
        }
        let old_points = steps.len() - KEPT_POINTS;
        let first_step = steps[0];
        let stretch_steps = steps[old_points].saturating_sub(first_step) / KEPT_POINTS as u64 + 1;
        // The stretches of one thinning then lie within those of the next.
        let stretch_steps = stretch_steps.next_power_of_two();
        Thinning { old_points, first_step, stretch_steps, ..Thinning::default() }
    }

    /// Takes each point of the log in turn. The beginning and the end of a hold always stay.
    pub fn keeps(&mut self, point: &Value) -> bool {
        if self.old_points == 0 {
            return true;
        }
        self.old_points -= 1;
        let is_held = point["held_back"].as_u64().map_or(self.was_held, |held| held == 1);
        let is_turn = std::mem::replace(&mut self.was_held, is_held) != is_held;
        let kind = ["gate", "eval"].iter().position(|key| point.get(key).is_some()).unwrap_or(2);
        let step = point["step"].as_u64().unwrap_or_default();
        let stretch = step.saturating_sub(self.first_step) / self.stretch_steps;
        self.last_stretches[kind].replace(stretch) != Some(stretch) || is_turn
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn step_of(point: &Value) -> u64 {
        point["step"].as_u64().unwrap()
    }

    #[test]
    fn a_long_log_keeps_its_newest_points_its_holds_and_an_even_past() {
        let held = 30_001..30_400;
        let mut log = Vec::new();
        for step in 1..=200_000 {
            log.push(json!({ "step": step, "loss": 0.5 }));
            if (held.start..=held.end).contains(&step) {
                let is_held = u8::from(held.contains(&step));
                log.push(json!({ "step": step, "held_back": is_held, "gate": {} }));
            }
            if step % THIN_EVERY_POINTS as u64 == 0 {
                let mut thinning = Thinning::new(&log.iter().map(step_of).collect::<Vec<_>>());
                log.retain(|point| thinning.keeps(point));
                assert!(log.len() <= 5100, "{} points at step {step}", log.len());
            }
        }
        let (verdicts, losses): (Vec<_>, Vec<_>) =
            log.iter().partition(|point| point.get("gate").is_some());
        assert_eq!(step_of(verdicts[0]), held.start);
        assert_eq!(step_of(verdicts[verdicts.len() - 1]), held.end);
        let steps: Vec<u64> = losses.into_iter().map(step_of).collect();
        assert_eq!(steps[0], 1);
        assert!(steps.ends_with(&(197_501..=200_000).collect::<Vec<_>>()));
        assert!(steps.windows(2).all(|pair| pair[1] - pair[0] <= 128));
    }
}
