//! Reads a shard's partitions out of a checkpoint, however many servers wrote it.

use std::collections::HashMap;
use std::ops::Range;

use xdl_batch::{Precision, id};
use xdl_checkpoint::{Checked, Checkpoint, Part, TableRows, Tensor};
use xdl_kernels::Pool;
use xdl_table::Share;

use crate::{DenseWeights, Error, Parameters};

/// The files of a table, or of the dense weights, in order, if they hold each partition once.
pub(crate) fn covering<'a>(files: &'a [Part], table: Option<&str>) -> Option<Vec<&'a Part>> {
    let mut parts: Vec<&Part> =
        files.iter().filter(|part| part.table.as_deref() == table).collect();
    parts.sort_by_key(|part| part.partitions.start);
    let follows = |end, part: &&Part| {
        (part.partitions.start == end && !part.partitions.is_empty()).then_some(part.partitions.end)
    };
    (parts.iter().try_fold(0, follows) == Some(id::PARTITIONS)).then_some(parts)
}

fn incomplete(checkpoint: &Checkpoint, what: &str) -> Error {
    let reason = format!("its files do not hold all of `{what}`");
    checkpoint.folder.damaged("manifest.json", reason).into()
}

pub(crate) fn parts_of<'a>(
    checkpoint: &'a Checkpoint,
    table: Option<&str>,
) -> Result<Vec<&'a Part>, Error> {
    covering(&checkpoint.manifest.files, table)
        .ok_or_else(|| incomplete(checkpoint, table.unwrap_or("dense")))
}

/// Fills each of `all` from the checkpoint's dense files.
pub(crate) fn load_dense<'a>(
    checkpoint: &Checkpoint,
    all: impl IntoIterator<Item = &'a mut DenseWeights>,
) -> Result<(), Error> {
    let mut pieces: HashMap<String, Vec<f32>> = HashMap::new();
    for part in parts_of(checkpoint, None)? {
        let tensors = Tensor::decode(&checkpoint.read(part)?)
            .map_err(|reason| checkpoint.folder.damaged(&part.path(), reason))?;
        pieces.extend(tensors.into_iter().map(|tensor| (tensor.name, tensor.values)));
    }
    all.into_iter()
        .try_for_each(|dense| dense.load(&mut pieces))
        .map_err(|name| incomplete(checkpoint, &name))
}

impl Parameters {
    /// Fills weights that are still the first ones. Columns that they have no room for stay unread.
    pub(crate) fn load(&mut self, pool: &Pool, checkpoint: &Checkpoint) -> Result<(), Error> {
        let mut all = vec![&mut self.dense];
        for (name, dense, counts) in
            self.towers.get_mut().expect("a panic in another thread").parts()
        {
            // The counts are summed over the servers, so one carries those of the past.
            *counts = checkpoint
                .manifest
                .server_towers
                .get(name)
                .copied()
                .filter(|_| self.partitions.start == 0)
                .unwrap_or_default();
            all.push(dense);
        }
        load_dense(checkpoint, all)?;
        let columns: Vec<_> = (0..self.tables.len()).map(|table| self.columns(table)).collect();
        let mut jobs = Vec::new();
        for ((table, spec), columns) in self.tables.iter_mut().zip(&self.model.tables).zip(&columns)
        {
            if spec.tower.is_some() && checkpoint.manifest.export.is_none() {
                continue;
            }
            let mut rest = table.share(self.partitions.clone());
            for part in parts_of(checkpoint, Some(&spec.name))? {
                let share = rest.split_off(part.partitions.end);
                jobs.extend(
                    (!share.partitions().is_empty()).then_some((&spec.name, columns, part, share)),
                );
            }
        }
        pool.map(jobs, |(name, columns, part, share)| {
            load_rows(checkpoint, name, columns, part, share)
        })
        .into_iter()
        .collect()
    }
}

pub(crate) fn load_rows(
    checkpoint: &Checkpoint,
    table: &str,
    columns: &[(&'static str, usize)],
    part: &Part,
    mut share: Share,
) -> Result<(), Error> {
    let damaged = |reason| checkpoint.folder.damaged(&part.path(), reason);
    let (own, precision): (Range<usize>, _) = (share.partitions(), share.precision());
    let bytes = checkpoint.read(part)?;
    // Without optimiser state a table is most likely never to grow. The file bounds what is claimed.
    if let Some(size) = checkpoint.manifest.tables.get(table).filter(|_| columns.len() == 1) {
        let room = bytes.len() / size_of::<u64>() / part.partitions.len();
        share.expect(room.min(size.rows as usize / id::PARTITIONS));
    }
    for block in TableRows::decode(bytes, columns).map_err(damaged)? {
        let block = block.map_err(damaged)?;
        let (rows, ids): (Vec<usize>, Vec<u64>) = block
            .ids
            .iter()
            .enumerate()
            .filter(|(_, id)| own.contains(&id::partition(**id)))
            .unzip();
        let restored = share.restore(&ids, |at, mut row, _| {
            for (index, column) in block.columns.iter().enumerate() {
                let precision = if index == 0 { precision } else { Precision::F32 };
                let words = row.split_off_mut(..precision.words(column.width));
                let values = &column.values[rows[at] * column.width..][..column.width];
                precision.pack(values, words.expect("a row holds its columns"));
            }
        });
        restored.map_err(|_| Error::Full(table.to_owned()))?;
    }
    Ok(())
}
