//! Which of a checkpoint's files hold which partitions.

use std::ops::Range;

use xdl_batch::id;
use xdl_checkpoint::{Checked, Checkpoint, Part, PartKind};
use xdl_table::Table;

use crate::Error;

/// What a file holds at most, unless one partition alone is larger.
const PART_BYTES: usize = 4 << 20;

/// Some partitions of a table that are to be written as one file.
pub struct PlannedFile {
    pub partitions: Range<usize>,
    pub bytes: usize,
}

/// Splits a table's partitions into files, for a snapshot that is taken now.
pub fn plan_files(table: &Table, partitions: Range<usize>, is_full: bool) -> Vec<PlannedFile> {
    let mut files: Vec<PlannedFile> = Vec::new();
    for partition in partitions {
        let bytes = table.snapshot_bytes(partition, is_full);
        match files.last_mut() {
            Some(last) if last.bytes + bytes <= PART_BYTES => {
                last.partitions.end = partition + 1;
                last.bytes += bytes;
            }
            _ => files.push(PlannedFile { partitions: partition..partition + 1, bytes }),
        }
    }
    files
}

/// The files of a table's rows, or of the dense weights, in order, if they hold each partition once.
pub fn covering<'a>(files: &'a [Part], table: Option<&str>) -> Option<Vec<&'a Part>> {
    let is_wanted = |part: &&Part| part.table.as_deref() == table && part.kind == PartKind::Rows;
    let mut parts: Vec<&Part> = files.iter().filter(is_wanted).collect();
    parts.sort_by_key(|part| part.partitions.start);
    let follows = |end, part: &&Part| {
        (part.partitions.start == end && !part.partitions.is_empty()).then_some(part.partitions.end)
    };
    (parts.iter().try_fold(0, follows) == Some(id::PARTITIONS)).then_some(parts)
}

/// The error for a checkpoint that lacks some of a table or a tensor.
pub fn incomplete(checkpoint: &Checkpoint, what: &str) -> Error {
    let reason = format!("its files do not hold all of `{what}`");
    checkpoint.folder.damaged("manifest.json", reason).into()
}

/// The files that [`covering`] finds in a checkpoint, which is damaged if they leave a gap.
pub fn parts_of<'a>(
    checkpoint: &'a Checkpoint,
    table: Option<&str>,
) -> Result<Vec<&'a Part>, Error> {
    covering(&checkpoint.manifest.files, table)
        .ok_or_else(|| incomplete(checkpoint, table.unwrap_or("dense")))
}
