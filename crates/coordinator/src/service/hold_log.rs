//! What the log says of checkpoints that the gate holds back: all of the first, and a line of each later one.

use xdl_checkpoint::{Manifest, RunFolder};

#[derive(Default)]
pub(super) struct HoldLog {
    /// How many reasons the last checkpoint was held back for.
    reasons: usize,
}

impl HoldLog {
    /// `manifest` has just been published.
    pub fn note(&mut self, run: &RunFolder, manifest: &Manifest) {
        let step = manifest.step;
        let held = manifest.held_back();
        match held {
            Some(held) if held.reasons.len() > self.reasons => {
                tracing::error!("{}", held.notice(&run.root.to_string()));
            }
            Some(_) => tracing::info!("the gate holds back the checkpoint of step {step} too"),
            None if self.reasons > 0 => tracing::info!("the gate passes step {step} again"),
            None => {}
        }
        self.reasons = held.map_or(0, |held| held.reasons.len());
    }
}
