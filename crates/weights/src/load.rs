//! Reads some partitions of tables out of a checkpoint, however many servers wrote it.

use std::ops::Range;

use xdl_checkpoint::{Checkpoint, Part, PartKind, ReadAhead};
use xdl_kernels::Pool;
use xdl_table::{PartitionRange, Table};

use crate::{Error, RecordFormat, StoredAs, TableFile, parts_of, stored_precision};

/// A table to fill, and how the checkpoint holds it.
pub struct TableToLoad<'a> {
    pub table: &'a mut Table,
    pub format: RecordFormat,

    pub stored: StoredAs,
    /// Whether the ids that await admission are read too.
    pub keeps_pending: bool,
}

impl<'a> TableToLoad<'a> {
    /// A table that takes only the weights.
    pub fn for_scoring(
        table: &'a mut Table,
        spec: &xdl_spec::Table,
        checkpoint: &Checkpoint,
    ) -> TableToLoad<'a> {
        let precision = stored_precision(&checkpoint.manifest, spec);
        let stored = StoredAs { precision, with_state: false };
        TableToLoad {
            format: RecordFormat::of(&spec.name, table),
            table,
            stored,
            keeps_pending: false,
        }
    }
}

/// Some partitions of one table, with one checkpoint's files for them.
pub struct Piece<'a> {
    /// Its table's place among the targets.
    pub target: usize,
    pub range: PartitionRange<'a>,
    pub format: &'a RecordFormat,
    pub stored: StoredAs,
    keeps_pending: bool,
    checkpoint: &'a Checkpoint,
    /// Its file of rows, and that file's number in `read_ahead`.
    part: &'a Part,
    number: usize,
    read_ahead: &'a ReadAhead<'a>,
}

impl<'a> Piece<'a> {
    /// Its file of this kind, if the checkpoint has one.
    fn open(&self, kind: PartKind) -> Result<Option<TableFile<'a>>, Error> {
        let is_wanted = |part: &&Part| {
            part.kind == kind
                && part.partitions.start == self.part.partitions.start
                && part.table == self.part.table
        };
        let Some(part) = self.checkpoint.manifest.files.iter().find(is_wanted) else {
            return Ok(None);
        };
        let bytes = self.checkpoint.read(part)?;
        Ok(Some(TableFile::open(self.checkpoint, part, bytes, self.range.partitions())?))
    }

    pub fn open_rows(&self) -> Result<TableFile<'a>, Error> {
        let bytes = self.read_ahead.read(self.number)?;
        TableFile::open(self.checkpoint, self.part, bytes, self.range.partitions())
    }

    /// The ids that its files of these kinds name.
    pub fn ids(&self, kinds: &[PartKind]) -> Result<Vec<u64>, Error> {
        let mut ids = Vec::new();
        for &kind in kinds {
            if let Some(file) = self.open(kind)? {
                ids.extend(file.ids());
            }
        }
        Ok(ids)
    }

    fn load(mut self, will_grow: bool) -> Result<(), Error> {
        let format = self.format;
        let is_full = self.checkpoint.manifest.parent.is_none();
        let full = |_| Error::Full(format.name.clone());
        if !is_full {
            // An id that awaits admission again has lost its row.
            let gone = self.ids(if self.keeps_pending {
                &[PartKind::Removed]
            } else {
                &[PartKind::Removed, PartKind::Pending]
            })?;
            self.range.remove(&gone);
        }
        let pending = if self.keeps_pending { self.open(PartKind::Pending)? } else { None };
        let rows = self.open_rows()?;
        if is_full {
            let rowless = pending.as_ref().map_or(&[][..], TableFile::all_ids);
            self.range.expect(rows.all_ids(), rowless, will_grow).map_err(full)?;
        }
        if let Some(pending) = pending {
            pending.metadata(format, |ids, metadata| {
                self.range.set_rowless(ids, metadata).map_err(full)
            })?;
        }
        rows.rows(format, self.stored, |ids, records| {
            self.range.set_rows(ids, records).map(drop).map_err(full)
        })
    }
}

/// Calls `load` with every piece of the targets' `partitions`, on all threads.
pub fn each_piece(
    pool: &Pool,
    checkpoint: &Checkpoint,
    targets: &mut [TableToLoad],
    partitions: Range<usize>,
    load: impl Fn(Piece) -> Result<(), Error> + Sync,
) -> Result<(), Error> {
    let is_wanted = |part: &&Part| {
        part.partitions.start < partitions.end && partitions.start < part.partitions.end
    };
    let mut parts = Vec::new();
    for target in &*targets {
        let all = parts_of(checkpoint, Some(&target.format.name))?;
        parts.push(Vec::from_iter(all.into_iter().filter(is_wanted)));
    }
    let read_ahead = ReadAhead::new(checkpoint, parts.concat());

    let mut pieces = Vec::new();
    for (target, (to_load, parts)) in targets.iter_mut().zip(parts).enumerate() {
        let mut rest = to_load.table.partition_range(partitions.clone());
        rest.is_stored = true;
        for part in parts {
            pieces.push(Piece {
                target,
                range: rest.split_off(part.partitions.end),
                format: &to_load.format,
                stored: to_load.stored,
                keeps_pending: to_load.keeps_pending,
                checkpoint,
                part,
                number: pieces.len(),
                read_ahead: &read_ahead,
            });
        }
    }
    pool.map(pieces, load).into_iter().collect()
}

/// Fills tables that are still empty from a full checkpoint and any increments on it.
pub fn load_tables(
    pool: &Pool,
    chain: &[Checkpoint],
    targets: &mut [TableToLoad],
    partitions: Range<usize>,
    will_grow: bool,
) -> Result<(), Error> {
    for link in chain {
        each_piece(pool, link, targets, partitions.clone(), |piece| piece.load(will_grow))?;
    }
    Ok(())
}
