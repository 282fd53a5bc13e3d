//! The metrics that rank the whole catalogue, less what each user has seen.
//!
//! Whoever scores a row also ranks it, on all of its threads. The metrics are then sums over the rows'
//! [`Placing`]s, so they hold for any slice of the rows.

use std::collections::{BTreeMap, HashSet};

use xdl_batch::{Batch, Sparse};
use xdl_data::Catalogue;
use xdl_kernels::Pool;
use xdl_search::{ItemVectors, Query};
use xdl_spec::{Metric, Recommending, Task};

use crate::Predictions;
use crate::popularity::{most_popular, popularity_rank};
use crate::retrieval::{Forwarded, Queries};

/// The rank of an item that could not be recommended: it is not in the catalogue, or has been seen.
const NO_RANK: u64 = u64::MAX;

/// Where one row's item stands. It travels as a list of numbers, in the order of these fields.
pub(crate) struct Placing<'a> {
    /// How many items the model puts before it.
    pub rank: u64,
    /// How many are more popular.
    popularity_rank: u64,
    pub catalogue_items: u64,
    /// The places of the best items, as many as the deepest `coverage@K` needs.
    pub best: &'a [u64],
}

impl<'a> Placing<'a> {
    fn write(&self, placings: &mut Sparse) {
        placings.ids.extend([self.rank, self.popularity_rank, self.catalogue_items]);
        placings.ids.extend_from_slice(self.best);
    }

    /// `None` for a row that has no item.
    fn read(placings: &'a Sparse, row: usize) -> Option<Placing<'a>> {
        let (&[rank, popularity_rank, catalogue_items], best) =
            placings.ids[placings.span(row..row + 1)].split_first_chunk()?;
        Some(Placing { rank, popularity_rank, catalogue_items, best })
    }
}

/// Places the rows' items against one set of item vectors.
pub(crate) struct Placer<'a> {
    pub task: Recommending<'a>,
    pub catalogue: &'a Catalogue,
    pub vectors: ItemVectors,
}

impl Placer<'_> {
    /// Each row's [`Placing`]. A user of whom nothing is known gets the popular items.
    pub fn placings(&self, pool: &Pool, batch: &Batch, forwarded: &Forwarded) -> Sparse {
        let Placer { task, catalogue, .. } = *self;
        let truth = batch.targets[task.index].candidates();
        let seen = truth.seen.as_ref().expect("an evaluation reads it");
        let users = Queries::new(task, catalogue, forwarded, seen);
        let query = |row: usize| Query {
            vector: users.vectors.samples(row..row + 1),
            excluded: if task.candidate.keep_seen { &[] } else { &users.seen[row] },
            allowed: None,
            target: truth.ids.first_id(row).and_then(|id| catalogue.place_of(id)),
        };
        let queries: Vec<_> = (0..batch.rows).map(query).collect();
        let depth = |metric: &Metric| if let Metric::Coverage(k) = *metric { k } else { 0 };
        let depth = task.task.metrics.iter().map(depth).max().unwrap_or(0);
        let answers = self.vectors.search(pool, &queries, depth);

        let items = catalogue.ids().len();
        let mut placings = Sparse::default();
        for (row, (query, answer)) in queries.iter().zip(answers).enumerate() {
            let popularity_rank = popularity_rank(query);
            let mut rank = answer.rank;
            let mut best = answer.items;
            if users.are_cold[row] {
                rank = popularity_rank;
                best = most_popular(query, items, depth);
            }
            let best: Vec<_> = best.into_iter().map(u64::from).collect();
            if truth.ids.first_id(row).is_some() {
                let [rank, popularity_rank] =
                    [rank, popularity_rank].map(|own| own.map_or(NO_RANK, u64::from));
                Placing { rank, popularity_rank, catalogue_items: items as u64, best: &best }
                    .write(&mut placings);
            }
            placings.end_sample();
        }
        placings
    }
}

/// What a row adds to a metric if so many items come before its own.
pub(crate) fn gain(metric: Metric, rank: u64) -> f64 {
    match metric {
        Metric::Ndcg(k) if rank < k as u64 => (rank as f64 + 2.0).log2().recip(),
        Metric::HitRate(k) if rank < k as u64 => 1.0,
        Metric::Mrr if rank != NO_RANK => (rank as f64 + 1.0).recip(),
        _ => 0.0,
    }
}

impl Predictions {
    /// A row's placing and its weight in a task, if it has an item and weighs anything.
    pub(crate) fn placed(&self, task: usize, row: usize) -> Option<(Placing<'_>, f64)> {
        let placing = Placing::read(self.placings()?, row)?;
        let weight = f64::from(self.rows.targets[task].weight(row));
        (weight > 0.0).then_some((placing, weight))
    }

    /// The task's metrics of the catalogue, with popularity's beside them. One that is undefined is
    /// not finite.
    pub(crate) fn catalogue_metrics(&self, index: usize, task: &Task) -> BTreeMap<String, f64> {
        let rows = || (0..self.rows()).filter_map(|row| self.placed(index, row));
        let mean = |value: &dyn Fn(Placing) -> f64| {
            let sum: f64 = rows().map(|(placing, weight)| weight * value(placing)).sum();
            sum / rows().map(|(_, weight)| weight).sum::<f64>()
        };
        let mut values = BTreeMap::new();
        for &metric in task.metrics.iter().filter(|metric| metric.ranks_catalogue()) {
            let name = metric.name();
            if let Metric::Coverage(k) = metric {
                let shown: HashSet<_> =
                    rows().flat_map(|(own, _)| own.best.iter().take(k)).collect();
                let items = rows().next().map_or(0, |(own, _)| own.catalogue_items);
                values.insert(name, shown.len() as f64 / items as f64);
            } else {
                let of_popularity = mean(&|own| gain(metric, own.popularity_rank));
                values.insert(format!("popularity_{name}"), of_popularity);
                values.insert(name, mean(&|own| gain(metric, own.rank)));
            }
        }
        values
    }
}
