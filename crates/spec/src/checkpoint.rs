//! `[checkpoint]`: when a run is saved.

use crate::error::Result;
use crate::keys::{Defaulted, Optional, keys};
use crate::kinds::{Count, POSITIVE, POSITIVE_COUNT};
use crate::limits;
use crate::section::Section;

#[derive(Clone, Debug, PartialEq)]
pub struct Checkpoint {
    pub every_steps: Option<u64>,
    pub every_seconds: Option<f64>,
    pub keep: usize,
    /// One checkpoint in this many is full, and the others are increments.
    pub full_every: u64,
}

keys! {
    /// The keys of `[checkpoint]`.
    struct CheckpointKeys {
        /// In steps
        every_steps: Optional<usize> = POSITIVE_COUNT;
        /// In seconds of training
        every_seconds: Defaulted<f64> = POSITIVE, default 120.0;
        /// The newest this many
        keep: Defaulted<usize> = POSITIVE_COUNT, default 3;
        /// Those between are increments
        full_every: Defaulted<usize> = Count(1..=limits::FULL_EVERY), default 1;
    }
}

pub(crate) fn read_checkpoint(section: &mut Section<CheckpointKeys>) -> Result<Checkpoint> {
    let every_steps = section.get(CheckpointKeys::every_steps())?.map(|steps| steps as u64);
    let every_seconds = if every_steps.is_some() {
        section.get(CheckpointKeys::every_seconds().optional())?
    } else {
        Some(section.get(CheckpointKeys::every_seconds())?)
    };
    let keep = section.get(CheckpointKeys::keep())?;
    let full_every = section.get(CheckpointKeys::full_every())? as u64;
    Ok(Checkpoint { every_steps, every_seconds, keep, full_every })
}
