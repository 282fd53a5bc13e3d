//! Where the coordinator stores a round's plan for the workers.

use serde::Serialize;
use serde::de::DeserializeOwned;
use xdl_checkpoint::{Checked, RunFolder};

use crate::error::Error;

const ROUNDS: &str = "rounds";

#[derive(Clone, Copy, PartialEq)]
pub(super) struct RoundName {
    pub generation: u64,
    pub epoch: u64,
}

impl RoundName {
    fn path(self) -> String {
        format!("{ROUNDS}/g{}-{}.json", self.generation, self.epoch)
    }

    /// `None` if the run has moved on.
    pub fn read<T: DeserializeOwned>(self, run: &RunFolder) -> Result<Option<T>, Error> {
        Ok(run.root.read_json(&self.path())?)
    }

    /// Stores the round in place of the earlier ones.
    pub fn write(self, run: &RunFolder, round: &impl Serialize) -> Result<(), Error> {
        let path = self.path();
        run.root.write_json(&path, round)?;
        let generation_of = |file: &str| file[1..].split('-').next()?.parse::<u64>().ok();
        let is_kept =
            |file: &str| path.ends_with(file) || generation_of(file) > Some(self.generation);
        Ok(run.root.inner(ROUNDS).sweep(is_kept)?)
    }
}
