//! Writes a shard's files, a few partitions at a time, so that a table is never copied whole.

use std::ops::Range;

use xdl_batch::Precision;
use xdl_checkpoint::{Part, RunFolder, TableRows, TableSize, Tensor};
use xdl_kernels::Pool;
use xdl_table::Table;

use crate::{Error, Parameters, Saved};

const PART_BYTES: usize = 8 << 20;
/// Weights past this are on their way to overflow, and are no checkpoint to come back to.
const LARGEST_WEIGHT: f32 = 1e9;

impl Parameters {
    /// The columns of a table's files.
    pub(crate) fn columns(&self, table: usize) -> Vec<(&'static str, usize)> {
        let dim = self.tables[table].dim();
        [("embedding", dim)]
            .into_iter()
            .chain(self.sparse_states.iter().map(|state| (state.name, state.width(dim))))
            .collect()
    }

    pub(crate) fn save(
        &self,
        pool: &Pool,
        run: &RunFolder,
        step: u64,
        [generation, attempt]: [u64; 2],
    ) -> Result<Saved, Error> {
        let mut jobs = vec![(None, self.partitions.clone())];
        for (index, table) in self
            .tables
            .iter()
            .enumerate()
            .filter(|(index, _)| self.model.tables[*index].tower.is_none())
        {
            jobs.extend(
                parts(table, self.partitions.clone())
                    .into_iter()
                    .map(|partitions| (Some(index), partitions)),
            );
        }
        // Every server has the same towers, and the first saves them.
        let (mut of_towers, mut towers) = (Vec::new(), Vec::new());
        for (_, dense, counts) in self.towers().parts() {
            of_towers.extend(if self.partitions.start == 0 {
                dense.tensors()?
            } else {
                Vec::new()
            });
            towers.push(*counts);
        }
        let files = pool.map(jobs, |(table, partitions)| {
            let bytes = match table {
                None => Tensor::encode(&[self.dense.tensors()?, of_towers.clone()].concat()),
                Some(table) => rows(
                    &self.model.tables[table].name,
                    &self.tables[table],
                    &self.columns(table),
                    partitions.clone(),
                )?
                .encode(Precision::F32),
            };
            let table = table.map(|table| self.model.tables[table].name.clone());
            let part =
                Part { table, partitions, generation, attempt, bytes: 0, xxh3: String::new() };
            Ok(part.write(&run.step_folder(step), bytes)?)
        });
        Ok(Saved {
            files: files.into_iter().collect::<Result<_, Error>>()?,
            tables: self.table_sizes(),
            towers,
        })
    }

    pub fn table_sizes(&self) -> Vec<TableSize> {
        self.tables
            .iter()
            .map(|table| TableSize {
                rows: table.rows_in(self.partitions.clone()) as u64,
                bytes: table.bytes() as u64,
            })
            .collect()
    }
}

/// Cuts a table's partitions into the runs that each make a file.
pub(crate) fn parts(table: &Table, partitions: Range<usize>) -> Vec<Range<usize>> {
    let (mut parts, mut first) = (Vec::new(), partitions.start);
    for end in first + 1..=partitions.end {
        if end == partitions.end
            || table.rows_in(first..end + 1) * table.row_floats() * size_of::<f32>() > PART_BYTES
        {
            parts.push(first..end);
            first = end;
        }
    }
    parts
}

pub(crate) fn rows(
    name: &str,
    table: &Table,
    columns: &[(&'static str, usize)],
    partitions: Range<usize>,
) -> Result<TableRows, Error> {
    let mut rows = TableRows::empty(columns, table.rows_in(partitions.clone()));
    for partition in partitions {
        table.scan(partition, |id, mut row| {
            rows.ids.push(id);
            for column in &mut rows.columns {
                column.values.extend_from_slice(
                    row.split_off(..column.width).expect("a row holds its columns"),
                );
            }
        });
    }
    rows.columns
        .iter()
        .enumerate()
        .try_for_each(|(at, column)| check(name, &column.values, at == 0))?;
    Ok(rows)
}

pub(crate) fn check(name: &str, values: &[f32], are_weights: bool) -> Result<(), Error> {
    let limit = if are_weights { LARGEST_WEIGHT } else { f32::MAX };
    let sound = values.iter().fold(true, |sound, value| sound & (value.abs() <= limit));
    sound.then_some(()).ok_or_else(|| Error::Diverged(name.to_owned()))
}
