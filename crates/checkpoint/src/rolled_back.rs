//! What `xdl rollback` leaves in a run's folder.

use serde::{Deserialize, Serialize};

use crate::{Checked, Checkpoint, Error, Origin, Portion, RunFolder};

const LEFT_OUT: &str = "left_out.json";
/// A warm start that is back at its start has no manifest to name its origin.
const ORIGIN: &str = "origin.json";

#[derive(Default, Serialize, Deserialize)]
struct LeftOut {
    portions: Vec<Portion>,
}

impl Checkpoint {
    /// The run in whose `checkpoints` it lies, if it does.
    pub fn run(&self) -> Result<RunFolder, Error> {
        Ok(RunFolder::new(self.folder.parent()?.parent()?))
    }
}

impl RunFolder {
    /// The files and offsets that the run never learns.
    pub fn left_out(&self) -> Result<Vec<Portion>, Error> {
        Ok(self.root.read_json::<LeftOut>(LEFT_OUT)?.unwrap_or_default().portions)
    }

    pub fn leave_out(&self, more: &[Portion]) -> Result<(), Error> {
        let mut portions = self.left_out()?;
        let known = portions.len();
        for portion in more {
            if !portions.contains(portion) {
                portions.push(portion.clone());
            }
        }
        if portions.len() == known {
            return Ok(());
        }
        self.root.write_json(LEFT_OUT, &LeftOut { portions })
    }

    /// Makes the run stand for `origin` for as long as it has no checkpoint.
    pub fn stand_for(&self, origin: &Origin) -> Result<(), Error> {
        self.root.write_json(ORIGIN, origin)
    }

    /// The origin that a rollback has once taken the run back to.
    pub fn stand_in(&self) -> Result<Option<Origin>, Error> {
        self.root.read_json(ORIGIN)
    }
}
