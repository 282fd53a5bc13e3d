//! Encoded rows in memory, in which one column at a time can be shuffled.
//!
//! A feature that reads only the shuffled columns is reordered as it is. A cross that reads others too
//! is made again from its parts, which are encoded beside the model's own features.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use ahash::AHashMap;
use xdl_batch::{Batch, Sparse};
use xdl_kernels::Pool;
use xdl_spec::{Model, limits};

use crate::batching::{Feed, Order};
use crate::encoding::{Encoder, FEWER_IDS, cross_pair, too_many_ids};
use crate::error::Error;
use crate::planning::Plan;
use crate::values::Budget;

/// The ids and numbers that a sample may hold.
const MOST_VALUES: usize = 1 << 26;
/// Rows are taken in stretches of up to this many, so that some of one user stay together.
const STRETCH_ROWS: u64 = 32;
const FEWEST_STRETCHES: u64 = 256;

/// Columns that mean something only together: a list and its weights, or histories that line up.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ColumnGroup {
    /// In the model's order, with weights last.
    pub columns: Vec<String>,
    /// The indices of the model's features that read them.
    pub sparse: Vec<usize>,
    pub dense: Vec<usize>,
}

fn columns_of(feature: &xdl_spec::Sparse) -> impl Iterator<Item = &String> {
    let weights = feature.columns.iter().filter_map(|column| column.weight_column.as_ref());
    feature.columns.iter().map(|column| &column.name).chain(weights)
}

impl Encoder {
    /// The groups of columns that are shuffled together. Every column that a feature reads is in one.
    pub fn column_groups(&self) -> Vec<ColumnGroup> {
        let Model { sparse, dense, .. } = &*self.model;
        let of_dense = dense.iter().map(|feature| &feature.column);
        let mut names = Vec::new();
        let mut places = AHashMap::new();
        for name in sparse.iter().flat_map(columns_of).chain(of_dense) {
            if !places.contains_key(name) {
                places.insert(name, names.len());
                names.push(name);
            }
        }

        // Each column's group, as the place of its first column.
        let mut firsts: Vec<_> = (0..names.len()).collect();
        let mut join = |together: Vec<&String>| {
            let joined: BTreeSet<_> = together.iter().map(|name| firsts[places[name]]).collect();
            for first in firsts.iter_mut().filter(|first| joined.contains(first)) {
                *first = *joined.first().expect("it has this one");
            }
        };
        for column in sparse.iter().flat_map(|feature| &feature.columns) {
            if let Some(weights) = &column.weight_column {
                join(vec![&column.name, weights]);
            }
        }
        for group in &self.paired {
            join(group.iter().flat_map(|&feature| columns_of(&sparse[feature])).collect());
        }

        let mut groups = vec![ColumnGroup::default(); names.len()];
        for (name, &first) in names.iter().zip(&firsts) {
            groups[first].columns.push((*name).clone());
        }
        for (index, feature) in sparse.iter().enumerate() {
            let own: BTreeSet<_> = columns_of(feature).map(|name| firsts[places[name]]).collect();
            for first in own {
                groups[first].sparse.push(index);
            }
        }
        for (index, feature) in dense.iter().enumerate() {
            groups[firsts[places[&feature.column]]].dense.push(index);
        }
        groups.retain(|group| !group.columns.is_empty());
        groups
    }
}

/// Rows from all over a plan.
pub struct Sample {
    model: Arc<Model>,
    /// After the model's sparse features, it has one for each column of each cross.
    rows: Batch,
    /// For each of the model's sparse features, those parts.
    parts: Vec<Range<usize>>,
}

fn values_in(rows: &Batch) -> usize {
    rows.ids(0..rows.rows) + rows.dense.iter().map(|dense| dense.values.len()).sum::<usize>()
}

/// The first stretch of rows, the third, and so on.
fn every_other(rows: &Batch, stretch: usize) -> Batch {
    let mut half = Batch::default();
    for first in (0..rows.rows).step_by(2 * stretch) {
        half.append(rows, first..rows.rows.min(first + stretch));
    }
    half
}

impl Sample {
    /// Reads the whole plan, and keeps evenly spread stretches: `most_rows` rows, or fewer if they are
    /// very long.
    pub fn read(
        pool: &Arc<Pool>,
        plan: Arc<Plan>,
        encoder: &Encoder,
        most_rows: u64,
    ) -> Result<Sample, Error> {
        let mut with_parts = Model::clone(&encoder.model);
        let mut parts = Vec::new();
        for feature in &encoder.model.sparse {
            let first = with_parts.sparse.len();
            if feature.columns.len() > 1 {
                for column in &feature.columns {
                    let columns = vec![column.clone()];
                    with_parts.sparse.push(xdl_spec::Sparse { columns, ..feature.clone() });
                }
            }
            parts.push(first..with_parts.sparse.len());
        }
        let batch_size = with_parts.data.batch_size;
        let widths = encoder.label_widths.clone();
        let with_parts =
            Encoder::new(Arc::new(with_parts), encoder.purpose, &encoder.paired, widths)
                .with_joins(encoder.joins.clone());

        let stretch = (most_rows / FEWEST_STRETCHES).clamp(1, STRETCH_ROWS);
        let stretches = u128::from(plan.rows().div_ceil(stretch));
        let wanted =
            if plan.rows() <= most_rows { stretches } else { u128::from(most_rows / stretch) };
        // How many of the stretches before this one are wanted.
        let before = |number: u64| (u128::from(number) * wanted / stretches) as u64;

        let order = Order { batch_size, shuffle_seed: None };
        let mut feed = Feed::new(pool.clone(), plan, Arc::new(with_parts), order, 1);
        let batches = feed.batches_per_epoch();
        let mut rows = Batch::default();
        let mut first = 0;
        // Only one wanted stretch in this many is kept.
        let mut thinning = 1;
        for number in 0..batches {
            let prepared = feed.get(number, &Vec::from_iter((number + 1..batches).take(2)))?;
            let end = first + prepared.batch.rows as u64;
            for own in first / stretch..end.div_ceil(stretch) {
                if before(own + 1) > before(own) && before(own) % thinning == 0 {
                    let start = (own * stretch).max(first) - first;
                    let stop = ((own + 1) * stretch).min(end) - first;
                    rows.append(&prepared.batch, start as usize..stop as usize);
                }
            }
            while values_in(&rows) > MOST_VALUES && rows.rows as u64 > stretch {
                rows = every_other(&rows, stretch as usize);
                thinning *= 2;
            }
            first = end;
            feed.recycle(prepared);
        }
        Ok(Sample { model: encoder.model.clone(), rows, parts })
    }

    pub fn rows(&self) -> usize {
        self.rows.rows
    }

    /// Hands the rows to `visit` a batch at a time, in order. In the columns of `group`, row `r` has the
    /// values of row `order[r]`, which is a permutation. Targets stay where they are.
    pub fn visit<E: From<Error>>(
        &mut self,
        group: &ColumnGroup,
        order: &[u32],
        mut visit: impl FnMut(&Batch) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut sparse = Vec::new();
        let mut crosses = Vec::new();
        for &index in &group.sparse {
            let columns = &self.model.sparse[index].columns;
            let is_shuffled = |column: &xdl_spec::IdColumn| group.columns.contains(&column.name);
            if columns.iter().all(is_shuffled) {
                sparse.push(index);
            } else {
                crosses.push(index);
                let parts = self.parts[index].clone().zip(columns);
                sparse
                    .extend(parts.filter(|(_, column)| is_shuffled(column)).map(|(part, _)| part));
            }
        }
        let mut others = Batch {
            rows: self.rows.rows,
            sparse: sparse.iter().map(|&index| self.rows.sparse[index].clone()).collect(),
            dense: group.dense.iter().map(|&index| self.rows.dense[index].clone()).collect(),
            ..Batch::default()
        };
        others.reorder(order);
        let mut exchange = |rows: &mut Batch| {
            for (&index, other) in sparse.iter().zip(&mut others.sparse) {
                std::mem::swap(&mut rows.sparse[index], other);
            }
            for (&index, other) in group.dense.iter().zip(&mut others.dense) {
                std::mem::swap(&mut rows.dense[index], other);
            }
        };
        exchange(&mut self.rows);
        let batch_size = self.model.data.batch_size;
        let visited = (0..self.rows.rows).step_by(batch_size).try_for_each(|first| {
            visit(&self.batch(first..self.rows.rows.min(first + batch_size), &crosses)?)
        });
        exchange(&mut self.rows);
        visited
    }

    /// The model's features for some rows, with `crosses` made from their parts.
    fn batch(&self, rows: Range<usize>, crosses: &[usize]) -> Result<Batch, Error> {
        let mut batch = Batch::default();
        batch.append(&self.rows, rows);
        let budget = Budget::new(limits::BATCH_IDS);
        for &index in crosses {
            let max_length = self.model.sparse[index].max_length;
            let cross = |crossed: Sparse, part| cross_pair(&crossed, part, max_length, &budget);
            let parts = &batch.sparse[self.parts[index].clone()];
            let crossed = parts[1..].iter().try_fold(parts[0].clone(), cross);
            batch.sparse[index] = crossed.map_err(|_| Error::new(too_many_ids(), FEWER_IDS))?;
        }
        batch.sparse.truncate(self.model.sparse.len());
        Ok(batch)
    }
}
