//! The backward cache, which makes one gradient of a step's several.
//!
//! Threads first find the distinct ids of each stripe of each table, and so where its sums belong.
//! Then they add up. Each sum goes in the order of the pushes, however the stripes are cut.

use std::ops::Range;
use std::sync::Arc;

use xdl_batch::{Deduplicator, Distinct};
use xdl_kernels::Pool;

use crate::Push;
use crate::stripes::{stripe_count, stripes};

const DENSE_FLOATS_AT_A_TIME: usize = 32 << 10;

/// Memory that is reused from step to step.
#[derive(Default)]
pub(crate) struct BackwardCache {
    average: Push,
    /// The stripes of all tables, in the tables' order.
    stripes: Vec<Stripe>,
}

/// The ids that the pushes have in some partitions of one table.
#[derive(Default)]
struct Stripe {
    table: usize,
    partitions: Range<usize>,
    deduplicator: Deduplicator,
    distinct: Distinct,
    /// For each push, where the stripe's ids lie among its own.
    spans: Vec<Range<usize>>,
    /// For each push, the places of those ids in `distinct`.
    slots: Vec<Vec<u32>>,
}

/// One stripe's part of the average.
struct StripeSum<'a> {
    stripe: &'a Stripe,
    dim: usize,
    ids: &'a mut [u64],
    gradients: &'a mut [f32],
    /// Empty unless the table's bounds count ids.
    counts: &'a mut [u32],
}

/// A part of the average that one thread works out.
enum SumWork<'a> {
    Stripe(StripeSum<'a>),
    Dense { first: usize, sums: &'a mut [f32] },
}

/// A push with its share of all samples.
struct Weighted<'a> {
    push: &'a Push,
    weight: f32,
}

fn weigh(pushes: &[Arc<Push>]) -> Vec<Weighted<'_>> {
    let samples: u64 = pushes.iter().map(|push| push.samples).sum();
    let share = |push: &Push| (push.samples as f64 / samples as f64) as f32;
    pushes.iter().map(|push| Weighted { push, weight: share(push) }).collect()
}

fn add_weighted(sums: &mut [f32], weight: f32, gradient: &[f32]) {
    for (sum, value) in sums.iter_mut().zip(gradient) {
        *sum += weight * value;
    }
}

/// A push's counts for a table, which are empty unless its bounds count ids.
fn counts_of(push: &Push, table: usize) -> &[u32] {
    push.counts.get(table).map_or(&[], Vec::as_slice)
}

fn take_front<'a, T>(rest: &mut &'a mut [T], len: usize) -> &'a mut [T] {
    rest.split_off_mut(..len).expect("sized for all stripes")
}

impl Stripe {
    fn merge_ids(&mut self, pushes: &[Arc<Push>]) {
        let mut lists = Vec::with_capacity(pushes.len());
        self.spans.clear();
        for push in pushes {
            let distinct = &push.unique.tables[self.table];
            let span = distinct.span(self.partitions.clone());
            lists.push(&distinct.ids[span.clone()]);
            self.spans.push(span);
        }
        self.deduplicator.merge(&lists, &mut self.distinct, &mut self.slots);
    }
}

impl StripeSum<'_> {
    fn fill(&mut self, pushes: &[Weighted]) {
        let Stripe { table, distinct, spans, slots, .. } = self.stripe;
        let dim = self.dim;
        self.ids.copy_from_slice(&distinct.ids);
        self.gradients.fill(0.0);
        self.counts.fill(0);
        for ((Weighted { push, weight }, span), slots) in pushes.iter().zip(spans).zip(slots) {
            let counts = counts_of(push, *table).get(span.clone()).unwrap_or_default();
            for (&count, &slot) in counts.iter().zip(slots) {
                self.counts[slot as usize] = self.counts[slot as usize].saturating_add(count);
            }
            let gradients = &push.gradients.tables[*table][span.start * dim..span.end * dim];
            for (gradient, &slot) in gradients.chunks_exact(dim.max(1)).zip(slots) {
                add_weighted(&mut self.gradients[slot as usize * dim..][..dim], *weight, gradient);
            }
        }
    }
}

impl BackwardCache {
    /// The average of `pushes` by sample count, with one gradient for each distinct id. All their
    /// ids are in `partitions`.
    pub fn average<'a>(
        &'a mut self,
        pool: &Pool,
        pushes: &'a [Arc<Push>],
        dims: &[usize],
        partitions: &Range<usize>,
    ) -> &'a Push {
        if let [only] = pushes {
            return only;
        }
        self.cut_stripes(pushes, dims.len(), partitions);
        pool.for_each(&mut self.stripes, |_, stripe| stripe.merge_ids(pushes));

        let mut work = self.lay_out_sums(pushes, dims);
        let weighted = weigh(pushes);
        pool.for_each(&mut work, |_, work| match work {
            SumWork::Stripe(sum) => sum.fill(&weighted),
            SumWork::Dense { first, sums } => {
                sums.fill(0.0);
                for Weighted { push, weight } in &weighted {
                    add_weighted(sums, *weight, &push.gradients.dense[*first..]);
                }
            }
        });
        &self.average
    }

    fn cut_stripes(&mut self, pushes: &[Arc<Push>], tables: usize, partitions: &Range<usize>) {
        let mut earlier = std::mem::take(&mut self.stripes).into_iter();
        for table in 0..tables {
            let ids = pushes.iter().map(|push| push.unique.tables[table].ids.len()).sum();
            for partitions in stripes(partitions, stripe_count(ids, partitions)) {
                let memory = earlier.next().unwrap_or_default();
                self.stripes.push(Stripe { table, partitions, ..memory });
            }
        }
    }

    /// Sizes the average, and divides it among the stripes and the dense weights' pieces.
    fn lay_out_sums(&mut self, pushes: &[Arc<Push>], dims: &[usize]) -> Vec<SumWork<'_>> {
        let Push { unique, gradients, counts, .. } = &mut self.average;
        let unique = Arc::make_mut(unique);
        unique.tables.resize_with(dims.len(), Distinct::default);
        gradients.tables.resize_with(dims.len(), Vec::new);
        gradients.dense.resize(pushes[0].gradients.dense.len(), 0.0);
        counts.resize_with(dims.len(), Vec::new);

        let mut work = Vec::with_capacity(self.stripes.len());
        let by_table = self.stripes.chunk_by(|one, next| one.table == next.table);
        let sums = unique.tables.iter_mut().zip(&mut gradients.tables).zip(counts);
        for (stripes, ((distinct, gradients), counts)) in by_table.zip(sums) {
            let table = stripes[0].table;
            let dim = dims[table];
            let is_counted = pushes.iter().any(|push| !counts_of(push, table).is_empty());
            let counts_per_id = usize::from(is_counted);
            let all_ids = stripes.iter().map(|stripe| stripe.distinct.ids.len()).sum();
            distinct.ids.resize(all_ids, 0);
            gradients.resize(all_ids * dim, 0.0);
            counts.resize(all_ids * counts_per_id, 0);

            let mut ids = &mut distinct.ids[..];
            let mut gradients = &mut gradients[..];
            let mut counts = &mut counts[..];
            for stripe in stripes {
                let len = stripe.distinct.ids.len();
                work.push(SumWork::Stripe(StripeSum {
                    stripe,
                    dim,
                    ids: take_front(&mut ids, len),
                    gradients: take_front(&mut gradients, len * dim),
                    counts: take_front(&mut counts, len * counts_per_id),
                }));
            }
        }
        for (index, sums) in gradients.dense.chunks_mut(DENSE_FLOATS_AT_A_TIME).enumerate() {
            work.push(SumWork::Dense { first: index * DENSE_FLOATS_AT_A_TIME, sums });
        }
        work
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use xdl_batch::{Random, Unique, id};
    use xdl_kernels::Isa;

    use super::*;

    const PARTITIONS: Range<usize> = 85..170;
    /// The second table is frozen, and the third counts its ids.
    const DIMS: [usize; 3] = [3, 0, 1];

    fn random_push(random: &mut Random, most_ids: u64) -> Arc<Push> {
        let mut push = Push { samples: 1 + random.bits() % 9, ..Push::default() };
        let mut unique = Unique::default();
        for (table, dim) in DIMS.into_iter().enumerate() {
            let drawn = (0..random.bits() % most_ids).map(|_| random.bits() % most_ids);
            let own: Vec<_> = drawn.filter(|&id| PARTITIONS.contains(&id::partition(id))).collect();
            let mut distinct = Distinct::default();
            Deduplicator::default().merge(&[&own], &mut distinct, &mut Vec::new());
            let ids = distinct.ids.len();
            push.gradients.tables.push((0..ids * dim).map(|_| random.uniform(1.0)).collect());
            let counted = if table == 2 { ids } else { 0 };
            push.counts.push((0..counted).map(|_| random.bits() as u32 % 5).collect());
            unique.tables.push(distinct);
        }
        Arc::new(Push { unique: Arc::new(unique), ..push })
    }

    /// One table's ids by partition and first appearance, with their gradients and counts.
    fn plain_average(pushes: &[Arc<Push>], table: usize) -> (Vec<u64>, Vec<f32>, Vec<u32>) {
        let dim = DIMS[table];
        let mut ids = Vec::new();
        let mut sums = BTreeMap::new();
        let mut counts = BTreeMap::new();
        for Weighted { push, weight } in weigh(pushes) {
            for (at, &id) in push.unique.tables[table].ids.iter().enumerate() {
                let sum = sums.entry(id).or_insert_with(|| {
                    ids.push(id);
                    vec![0.0; dim]
                });
                add_weighted(sum, weight, &push.gradients.tables[table][at * dim..]);
                if let Some(count) = push.counts[table].get(at) {
                    *counts.entry(id).or_default() += count;
                }
            }
        }
        ids.sort_by_key(|&id| id::partition(id));
        let gradients = ids.iter().flat_map(|id| sums[id].clone()).collect();
        let counts = ids.iter().filter_map(|id| counts.get(id).copied()).collect();
        (ids, gradients, counts)
    }

    #[test]
    fn stripes_give_the_bits_of_a_plain_average() {
        let pool = Pool::new(3, Isa::best()).unwrap();
        let mut random = Random::new(1, "test");
        let mut cache = BackwardCache::default();
        for most_ids in [1, 20_000, 30, 8_000] {
            let pushes: Vec<_> = (0..3).map(|_| random_push(&mut random, most_ids)).collect();
            let average = cache.average(&pool, &pushes, &DIMS, &PARTITIONS);
            for table in 0..DIMS.len() {
                let (ids, gradients, counts) = plain_average(&pushes, table);
                assert_eq!(average.unique.tables[table].ids, ids);
                assert_eq!(average.gradients.tables[table], gradients);
                assert_eq!(average.counts[table], counts);
            }
            assert_eq!(cache.stripes.len() > DIMS.len(), most_ids > 1_000);
        }
    }
}
