//! A layer of changes to a table: the rows that have changed, and the ids that have lost theirs.

use xdl_batch::id::PARTITIONS;
use xdl_checkpoint::PartKind;
use xdl_table::{Full, Records, Table};
use xdl_weights::{Error, Piece};

/// Readers wait while a slice is applied, so it is small.
const SLICE_IDS: usize = 1024;

/// One partition of an upper layer.
#[derive(Default)]
pub(crate) struct LayerChanges {
    rows: Records,
    gone: Vec<u64>,
}

impl LayerChanges {
    pub fn of(table: &Table, partition: usize) -> LayerChanges {
        let mut changes = LayerChanges::default();
        table.scan(partition, |id, row| match row {
            Some(row) => {
                changes.rows.ids.push(id);
                changes.rows.words.extend_from_slice(row);
            }
            None => changes.gone.push(id),
        });
        changes
    }

    pub fn slices(&self) -> usize {
        (self.rows.ids.len() + self.gone.len()).div_ceil(SLICE_IDS)
    }

    /// A slice takes every so many ids, since neighbours would crowd one stretch of the index.
    pub fn apply(&self, slice: usize, table: &mut Table, is_lowest: bool) -> Result<(), Full> {
        let rows = self.rows.ids.iter().zip(self.rows.words.chunks(table.record_words()));
        let mut own = Records::default();
        for (&id, row) in rows.skip(slice).step_by(self.slices()) {
            own.ids.push(id);
            own.words.extend_from_slice(row);
        }
        let mut range = table.partition_range(0..PARTITIONS);
        let gone: Vec<_> = self.gone.iter().copied().skip(slice).step_by(self.slices()).collect();
        if is_lowest {
            range.remove(&gone);
        } else {
            // An upper layer must go on hiding the rows below it.
            range.set_rowless(&gone, &[])?;
        }
        range.set_rows(&own.ids, &own.words)?;
        Ok(())
    }
}

/// Loads an increment into an upper layer.
pub(crate) fn load_changes(mut piece: Piece) -> Result<(), Error> {
    let format = piece.format;
    let full = |_| Error::Full(format.name.clone());
    let gone = piece.ids(&[PartKind::Removed, PartKind::Pending])?;
    piece.range.set_rowless(&gone, &[]).map_err(full)?;
    piece.open_rows()?.rows(format, piece.stored, |ids, records| {
        piece.range.set_rows(ids, records).map_err(full)?;
        Ok(())
    })
}
