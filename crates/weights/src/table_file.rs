//! Reads one of a table's files.

use std::ops::Range;

use bytes::Bytes;
use xdl_batch::id;
use xdl_checkpoint::{Checked, Checkpoint, Column, Part, RowFile};
use xdl_table::Records;

use crate::{Error, RecordFormat, StoredAs};

/// One of a table's files, of which only the ids in `partitions` count.
pub struct TableFile<'a> {
    checkpoint: &'a Checkpoint,
    part: &'a Part,
    file: RowFile,
    partitions: Range<usize>,
}

impl<'a> TableFile<'a> {
    pub(crate) fn open(
        checkpoint: &'a Checkpoint,
        part: &'a Part,
        bytes: Bytes,
        partitions: Range<usize>,
    ) -> Result<TableFile<'a>, Error> {
        let file =
            RowFile::open(bytes).map_err(|why| checkpoint.folder.damaged(&part.path(), why))?;
        Ok(TableFile { checkpoint, part, file, partitions })
    }

    fn owns(&self, id: u64) -> bool {
        self.partitions.contains(&id::partition(id))
    }

    /// Those of other partitions too.
    pub(crate) fn all_ids(&self) -> &[u64] {
        &self.file.ids
    }

    pub fn ids(&self) -> Vec<u64> {
        self.file.ids.iter().copied().filter(|&id| self.owns(id)).collect()
    }

    fn read(
        &self,
        columns: &[Column],
        blank: &[f32],
        mut visit: impl FnMut(&[u64], &[f32]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let read = self.file.read(columns, blank, |ids, records| {
            if ids.iter().all(|&id| self.owns(id)) {
                return visit(ids, records);
            }
            let mut own = Records::default();
            for (at, &id) in ids.iter().enumerate().filter(|(_, id)| self.owns(**id)) {
                own.ids.push(id);
                own.words.extend_from_slice(&records[at * blank.len()..][..blank.len()]);
            }
            visit(&own.ids, &own.words)
        });
        read.map_err(|why| self.checkpoint.folder.damaged(&self.part.path(), why))?
    }

    /// Visits its rows as records of `format`.
    pub fn rows(
        &self,
        format: &RecordFormat,
        stored: StoredAs,
        mut visit: impl FnMut(&[u64], &[f32]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let all = RecordFormat { precision: stored.precision, ..format.clone() }.columns();
        let mut columns = all.weights;
        if stored.with_state {
            columns.extend(all.state);
        }
        columns.extend(all.metadata.into_iter().filter(|column| self.file.has(column)));
        let blank =
            [&vec![0.0; stored.precision.words(format.dim)], &format.blank_rest[..]].concat();
        let mut converted = Vec::new();
        let adopts = !stored.with_state && format.adopter.is_some();
        self.read(&columns, &blank, |ids, records| {
            if stored.precision == format.precision && !adopts {
                return visit(ids, records);
            }
            format.convert(stored.precision, records, format.blank_rest.len(), &mut converted);
            if adopts {
                format.adopt(&mut converted);
            }
            visit(ids, &converted)
        })
    }

    /// Visits its ids with their row metadata.
    pub(crate) fn metadata(
        &self,
        format: &RecordFormat,
        visit: impl FnMut(&[u64], &[f32]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.read(
            &format.metadata_columns(0).collect::<Vec<_>>(),
            &vec![0.0; format.metadata_words],
            visit,
        )
    }
}
