//! The keys whose defaults differ between releases. A run keeps the values that it began with.

use std::path::Path;

use toml::Value;

use crate::data::CORRECTIONS;
use crate::section::{Kind, Result};
use crate::{Correction, Model};

const AVERAGE_STEPS: &[&str] = &["optimizer", "average_steps"];
const CALIBRATE: &[&str] = &["data", "calibrate"];
const CORRECTION: &[&str] = &["data", "negatives_kept", "correction"];

impl Model {
    /// Reads a model file that a run has stored. That spells out every default of its release, so a
    /// key that it lacks stands for something that the release did not do.
    pub fn parse_stored(text: &str, file: &Path) -> Result<Model> {
        let mut model = Model::parse(text, file, &[])?;
        model.default_to(0, false, Some(Correction::Weights));
        Ok(model)
    }

    /// Gives those of these keys that the file leaves out the values that they have in `stored`.
    pub fn keep_defaults_of(&mut self, stored: &Model) {
        let correction = stored.data.negatives_kept.as_ref().map(|kept| kept.correction);
        self.default_to(stored.optimizer.average_steps, stored.data.calibrate, correction);
        for at in 0..self.tasks.len() {
            let name = self.tasks[at].name.clone();
            let path = ["tasks", &name, "metrics"];
            let is_same = |other: &&crate::Task| {
                let own = &self.tasks[at];
                (&other.name, other.loss, &other.group_by) == (&name, own.loss, &own.group_by)
            };
            if let Some(task) = stored.tasks.iter().find(is_same)
                && !self.source.states(&path)
            {
                self.tasks[at].metrics.clone_from(&task.metrics);
                self.record(&path, stored.resolved["tasks"][&name]["metrics"].clone());
            }
        }
    }

    fn default_to(&mut self, average_steps: u64, calibrate: bool, correction: Option<Correction>) {
        if !self.source.states(AVERAGE_STEPS) {
            self.optimizer.average_steps = average_steps;
            self.record(AVERAGE_STEPS, (average_steps as i64).into());
        }
        if !self.source.states(CALIBRATE) {
            self.data.calibrate = calibrate;
            self.record(CALIBRATE, calibrate.into());
        }
        if let Some((kept, correction)) = self.data.negatives_kept.as_mut().zip(correction)
            && !self.source.states(CORRECTION)
        {
            kept.correction = correction;
            self.record(CORRECTION, CORRECTIONS.write(&correction));
        }
    }

    /// Replaces a default in the resolved file.
    fn record(&mut self, path: &[&str], value: Value) {
        let mut place = &mut self.resolved[path[0]];
        for name in &path[1..] {
            place = &mut place[name];
        }
        *place = value;
    }
}
