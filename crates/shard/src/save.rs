//! Writes a shard's files, a few partitions at a time, so that a table is never copied whole.

use std::ops::Range;

use xdl_batch::Precision;
use xdl_checkpoint::{Part, RunFolder, TableRows, TableSize, Tensor};
use xdl_kernels::Pool;
use xdl_tower::Parameter;

use crate::{Error, Parameters, Saved, dense_span};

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

    /// The names of a parameter's weights and of each kind of its state.
    pub(crate) fn tensor_names(&self, parameter: &Parameter) -> Vec<String> {
        let states = self
            .dense_states
            .iter()
            .filter(|_| parameter.range.start < self.graph.trained_floats());
        [parameter.name.clone()]
            .into_iter()
            .chain(states.map(|state| format!("{}:{}", parameter.name, state.name)))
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
        for (index, table) in self.tables.iter().enumerate() {
            let mut first = self.partitions.start;
            for end in first + 1..=self.partitions.end {
                if end == self.partitions.end
                    || table.rows_in(first..end + 1) * table.row_floats() * size_of::<f32>()
                        > PART_BYTES
                {
                    jobs.push((Some(index), first..end));
                    first = end;
                }
            }
        }
        let files = pool.map(jobs, |(table, partitions)| {
            let bytes = match table {
                None => Tensor::encode(&self.tensors()?),
                Some(table) => self.rows(table, partitions.clone())?.encode(Precision::F32),
            };
            let table = table.map(|table| self.model.tables[table].name.clone());
            let part =
                Part { table, partitions, generation, attempt, bytes: 0, xxh3: String::new() };
            Ok(part.write(&run.step_folder(step), bytes)?)
        });
        Ok(Saved {
            files: files.into_iter().collect::<Result<_, Error>>()?,
            tables: self.table_sizes(),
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

    fn rows(&self, index: usize, partitions: Range<usize>) -> Result<TableRows, Error> {
        let table = &self.tables[index];
        let mut rows = TableRows::empty(&self.columns(index), table.rows_in(partitions.clone()));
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
        let name = &self.model.tables[index].name;
        rows.columns
            .iter()
            .enumerate()
            .try_for_each(|(at, column)| check(name, &column.values, at == 0))?;
        Ok(rows)
    }

    /// A parameter that lies on several servers is stored as flat pieces, named `NAME[START]`.
    pub(crate) fn tensors(&self) -> Result<Vec<Tensor>, Error> {
        let (own, mut tensors) = (dense_span(&self.graph, self.partitions.clone()), Vec::new());
        for parameter in self.graph.parameters() {
            for (state, name) in self.tensor_names(parameter).into_iter().enumerate() {
                let values = self
                    .dense
                    .iter()
                    .map(|block| block.get(&parameter.range, state))
                    .collect::<Vec<_>>()
                    .concat();
                check(
                    &parameter.name,
                    &values,
                    state == 0 && parameter.range.start < self.graph.trained_floats(),
                )?;
                if values.len() == parameter.range.len() {
                    tensors.push(Tensor { name, shape: parameter.shape.clone(), values });
                } else if !values.is_empty() {
                    let name =
                        format!("{name}[{}]", own.start.saturating_sub(parameter.range.start));
                    tensors.push(Tensor { name, shape: vec![values.len()], values });
                }
            }
        }
        Ok(tensors)
    }
}

fn check(name: &str, values: &[f32], are_weights: bool) -> Result<(), Error> {
    let limit = if are_weights { LARGEST_WEIGHT } else { f32::MAX };
    let sound = values.iter().fold(true, |sound, value| sound & (value.abs() <= limit));
    sound.then_some(()).ok_or_else(|| Error::Diverged(name.to_owned()))
}
