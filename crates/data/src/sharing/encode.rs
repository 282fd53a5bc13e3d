//! Encodes Arrow rows, with a shared feature hashed and stored once for each group of them.

use std::ops::ControlFlow;

use ahash::AHashMap;
use arrow_array::{RecordBatch, UInt32Array};
use xdl_batch::{Batch, Shared};
use xdl_spec::{IdColumn, Model};

use super::block::{Feature, RequestBlock};
use super::choice::{Variation, choose, first_rows};
use super::equality::column_variation;
use super::runs::run_starts;
use crate::encoding::{BLOCK_IDS, Encoder};
use crate::error::Fault;
use crate::values::{Budget, Indexed, Rows, top_column};

fn columns_of(model: &Model, feature: Feature) -> Vec<&String> {
    match feature {
        Feature::Sparse(index) => {
            model.sparse[index].columns.iter().flat_map(IdColumn::names).collect()
        }
        Feature::Dense(index) => vec![&model.dense[index].column],
    }
}

impl Encoder {
    /// Hands `rows` to `visit` as [`Encoder::encode_parts`] does, with their requests.
    pub(crate) fn encode_requests(
        &self,
        rows: &RecordBatch,
        visit: &mut dyn FnMut(RequestBlock) -> ControlFlow<()>,
    ) -> Result<ControlFlow<()>, Fault> {
        let requests = self.request_ids(rows)?;
        if let Ok(joined) = self.join(rows, &Budget::new(BLOCK_IDS))
            && let indexed = Indexed::new(&joined)
            && let Some(shared) = self.find_shared(&indexed, &requests)
            && let Some(batch) = self.encode_shared(&indexed, &shared)
        {
            return Ok(visit(RequestBlock { batch, shared: Some(shared), requests }));
        }
        let mut rest = &requests[..];
        self.encode_parts(rows, &mut |batch| {
            let requests = rest.split_off(..batch.rows).expect("an id for each row").to_vec();
            visit(RequestBlock { batch, shared: None, requests })
        })
    }

    /// A feature changes wherever one of its columns does.
    fn find_shared(&self, rows: &Indexed, requests: &[u64]) -> Option<Shared> {
        let starts = run_starts(requests);
        let mut by_column = AHashMap::new();
        let mut are_all_read = true;
        let shared = choose(self, &starts, |feature| {
            let mut all = Variation::default();
            for column in columns_of(&self.model, feature) {
                let known = by_column.entry(column);
                match known.or_insert_with(|| column_variation(rows, column, &starts)) {
                    Some(own) => {
                        all.ids = all.ids.max(own.ids);
                        all.changes.extend(&own.changes);
                    }
                    None => are_all_read = false,
                }
            }
            all
        });
        shared.filter(|_| are_all_read)
    }

    /// `None` if anything is wrong with the rows, or they make too many ids. Encoding them one by
    /// one then names the row at fault, or takes fewer at a time.
    fn encode_shared(&self, rows: &Indexed, shared: &Shared) -> Option<Batch> {
        let firsts = self.first_of_each_group(rows, shared)?;
        let firsts = Indexed::new(&firsts);
        let from = |is_shared: bool| if is_shared { &firsts as &dyn Rows } else { rows };
        let sparse_from = |index: usize| from(shared.sparse[index]);
        let dense_from = |index: usize| from(shared.dense[index]);
        let budget = Budget::new(BLOCK_IDS);
        let mut batch = self.features(rows.num_rows(), sparse_from, dense_from, &budget).ok()?;
        batch.targets = self.targets(rows).ok()?;
        Some(batch)
    }

    /// Each group's first row, in the columns that the shared features read.
    fn first_of_each_group(&self, rows: &Indexed, shared: &Shared) -> Option<RecordBatch> {
        let sparse = (0..shared.sparse.len()).map(Feature::Sparse);
        let features = sparse.chain((0..shared.dense.len()).map(Feature::Dense));
        let mut columns: Vec<usize> = features
            .filter(|feature| feature.is_shared(Some(shared)))
            .flat_map(|feature| columns_of(&self.model, feature))
            .filter_map(|column| top_column(rows, column))
            .collect();
        columns.sort_unstable();
        columns.dedup();
        let read = rows.batch().project(&columns).ok()?;
        if columns.is_empty() {
            return Some(read.slice(0, shared.group_count()));
        }
        arrow_select::take::take_record_batch(&read, &UInt32Array::from(first_rows(shared))).ok()
    }
}
