//! The parts of a run's data that users name: in the gate's reasons, and to `xdl rollback`.

use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Portion {
    /// The `fingerprint` is of the file's bytes, so that a mended file of the same name is another.
    File { path: PathBuf, fingerprint: String },
    /// Messages of one partition of a Kafka topic.
    Offsets { topic: String, partition: i32, offsets: Range<i64> },
}

impl Portion {
    /// Reads `TOPIC/PARTITION:FIRST-LAST`, as offsets are shown.
    pub fn parse_offsets(text: &str) -> Option<Portion> {
        let (topic, rest) = text.split_once('/')?;
        let (partition, offsets) = rest.split_once(':')?;
        let (first, last) = offsets.split_once('-')?;
        let offsets = first.parse().ok()?..last.parse::<i64>().ok()?.checked_add(1)?;
        let partition = partition.parse().ok()?;
        (!offsets.is_empty()).then(|| Portion::Offsets { topic: topic.into(), partition, offsets })
    }

    /// `None` unless it is a file.
    pub fn path(&self) -> Option<&Path> {
        match self {
            Portion::File { path, .. } => Some(path),
            Portion::Offsets { .. } => None,
        }
    }

    /// Whether it is a file of this name and these bytes, in whichever folder.
    pub fn is_file(&self, other: &Path, its_fingerprint: &str) -> bool {
        matches!(self, Portion::File { path, fingerprint }
            if fingerprint == its_fingerprint && path.file_name() == other.file_name())
    }

    /// Whether the two have any rows in common, or are offsets that touch.
    pub fn overlaps(&self, other: &Portion) -> bool {
        self.clone().absorb(other)
    }

    /// Takes `next` in if that is the same file, or offsets that touch these. Returns whether it did.
    pub fn absorb(&mut self, next: &Portion) -> bool {
        match (&mut *self, next) {
            (
                Portion::Offsets { topic, partition, offsets },
                Portion::Offsets { topic: next_topic, partition: next_partition, offsets: more },
            ) => {
                let touches = more.start <= offsets.end && offsets.start <= more.end;
                let continues = topic == next_topic && partition == next_partition && touches;
                if continues {
                    *offsets = offsets.start.min(more.start)..offsets.end.max(more.end);
                }
                continues
            }
            (own, next) => own == next,
        }
    }
}

impl fmt::Display for Portion {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Portion::File { path, .. } => write!(f, "{}", path.display()),
            Portion::Offsets { topic, partition, offsets } => {
                write!(f, "{topic}/{partition}:{}-{}", offsets.start, offsets.end - 1)
            }
        }
    }
}
