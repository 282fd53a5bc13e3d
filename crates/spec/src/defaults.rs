//! The keys whose defaults differ between releases. A run keeps the values that it began with.

use std::path::Path;

use toml::Value;

use crate::error::Result;
use crate::kinds::Kind;
use crate::model::Model;
use crate::negatives::{CORRECTIONS, Correction};
use crate::tasks::Task;

const AVERAGE_STEPS: &[&str] = &["optimizer", "average_steps"];
const CALIBRATE: &[&str] = &["data", "calibrate"];
const CORRECTION: &[&str] = &["data", "negatives_kept", "correction"];

/// The values that those keys take where a file leaves them out.
struct Defaults {
    average_steps: u64,
    calibrate: bool,
    correction: Option<Correction>,
}

impl Model {
    /// Reads a model file that a run has stored. That spells out every default of its release, so a
    /// key that it lacks stands for something that the release did not do.
    pub fn parse_stored(text: &str, file: &Path) -> Result<Model> {
        let mut model = Model::parse(text, file, &[])?;
        model.default_to(Defaults {
            average_steps: 0,
            calibrate: false,
            correction: Some(Correction::Weights),
        });
        Ok(model)
    }

    /// Gives those of these keys that the file leaves out the values that they have in `stored`.
    pub fn keep_defaults_of(&mut self, stored: &Model) {
        self.default_to(Defaults {
            average_steps: stored.optimizer.average_steps,
            calibrate: stored.data.calibrate,
            correction: stored.data.negatives_kept.as_ref().map(|kept| kept.correction),
        });
        for index in 0..self.tasks.len() {
            let own = &self.tasks[index];
            let is_same = |other: &&Task| {
                other.name == own.name && other.loss == own.loss && other.group_by == own.group_by
            };
            let Some(task) = stored.tasks.iter().find(is_same) else { continue };
            let key = ["tasks", &task.name, "metrics"];
            if !self.file.states(&key) {
                self.tasks[index].metrics.clone_from(&task.metrics);
                self.record(&key, stored.resolved["tasks"][&task.name]["metrics"].clone());
            }
        }
    }

    fn default_to(&mut self, defaults: Defaults) {
        if !self.file.states(AVERAGE_STEPS) {
            self.optimizer.average_steps = defaults.average_steps;
            self.record(AVERAGE_STEPS, (defaults.average_steps as i64).into());
        }
        if !self.file.states(CALIBRATE) {
            self.data.calibrate = defaults.calibrate;
            self.record(CALIBRATE, defaults.calibrate.into());
        }
        if let Some(kept) = &mut self.data.negatives_kept
            && let Some(correction) = defaults.correction
            && !self.file.states(CORRECTION)
        {
            kept.correction = correction;
            self.record(CORRECTION, CORRECTIONS.write(&correction));
        }
    }

    /// Replaces a default in the resolved file.
    fn record(&mut self, key: &[&str], value: Value) {
        let mut place = &mut self.resolved[key[0]];
        for name in &key[1..] {
            place = &mut place[name];
        }
        *place = value;
    }
}
