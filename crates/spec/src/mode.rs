//! `train.mode` and its settings: how several workers cooperate.

use crate::data::Data;
use crate::error::Result;
use crate::keys::{Defaulted, Includes, Optional, keys};
use crate::kinds::{ANY_COUNT, Count, Flag, POSITIVE_COUNT};
use crate::limits;
use crate::mode_names::{DEFAULT_MODE, MODE_NAMES, MODE_SETTINGS, ModeName, ModeSetting};
use crate::model_file::ModelFile;
use crate::section::Section;
use crate::towers::ServerTower;

/// The defaults of the optional settings depend on the number of workers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Sync {
        replicas_to_aggregate: Option<usize>,
    },
    /// Each batch is a step, which the tables take as it arrives.
    Async {
        max_staleness: Option<u64>,
        replicas: Option<Replicas>,
        /// Whether a worker of a cluster computes its next batch while its push travels.
        overlaps: bool,
    },
}

/// How workers that each train their own dense weights keep them close.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Replicas {
    LocalSgd { merge_every: u64 },
    Ako { partitions: usize },
}

impl Mode {
    pub fn is_async(self) -> bool {
        matches!(self, Mode::Async { .. })
    }

    /// This is `None` where the servers train the dense weights.
    pub fn replicas(self) -> Option<Replicas> {
        if let Mode::Async { replicas, .. } = self { replicas } else { None }
    }

    pub fn overlaps(self) -> bool {
        matches!(self, Mode::Async { overlaps: true, .. })
    }

    pub fn is_ako(self) -> bool {
        matches!(self.replicas(), Some(Replicas::Ako { .. }))
    }
}

keys! {
    /// The keys of `[train]` that choose the mode and set it up.
    struct ModeKeys {
        /// How several workers cooperate
        mode: Defaulted<ModeName> = MODE_NAMES, default DEFAULT_MODE;
        /// sync: the batches that make a step
        replicas_to_aggregate: Optional<usize> = Count(1..=limits::WORKERS);
        /// All but sync
        max_staleness: Optional<usize> = ANY_COUNT;
        /// local_sgd only
        merge_every: Defaulted<usize> = POSITIVE_COUNT, default 8;
        /// ako only
        ako_partitions: Defaulted<usize> = Count(1..=1024), default 4;
        /// async only: compute the next batch while a push travels
        overlap: Optional<bool> = Flag;
    }
}

pub(crate) fn read_mode(section: &mut Section<impl Includes<ModeKeys>>) -> Result<Mode> {
    let name = section.get(ModeKeys::mode())?;
    for ModeSetting { key, modes } in MODE_SETTINGS {
        if section.has(key) && !modes.contains(&name) {
            let words: Vec<_> = modes.iter().map(|mode| MODE_NAMES.word_for(mode)).collect();
            let message = format!("applies to `mode = \"{}\"` only", words.join("\"` or `\""));
            return Err(section.error(key, message).help("remove it, or change `mode`"));
        }
    }
    let replicas = match name {
        ModeName::Sync => {
            let replicas_to_aggregate = section.get(ModeKeys::replicas_to_aggregate())?;
            return Ok(Mode::Sync { replicas_to_aggregate });
        }
        ModeName::Async => None,
        ModeName::LocalSgd => {
            Some(Replicas::LocalSgd { merge_every: section.get(ModeKeys::merge_every())? as u64 })
        }
        ModeName::Ako => {
            Some(Replicas::Ako { partitions: section.get(ModeKeys::ako_partitions())? })
        }
    };
    let max_staleness = section.get(ModeKeys::max_staleness())?.map(|steps| steps as u64);
    let overlaps = section.get(ModeKeys::overlap())?.unwrap_or(false);
    Ok(Mode::Async { max_staleness, replicas, overlaps })
}

/// Refuses `overlap` where a worker cannot know its next batches, or their weights, beforehand.
pub(crate) fn check_overlap(
    file: &ModelFile,
    mode: Mode,
    data: &Data,
    towers: &[ServerTower],
) -> Result<()> {
    let obstacle = if !mode.overlaps() {
        return Ok(());
    } else if data.command.is_some() {
        "rows from a command"
    } else if !data.shuffle {
        "`data.shuffle = false`"
    } else if towers.iter().any(|tower| !tower.frozen) {
        "a server tower that is trained"
    } else {
        return Ok(());
    };
    Err(file.error("train.overlap", format!("cannot be used with {obstacle}")).help("remove it"))
}
