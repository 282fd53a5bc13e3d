//! The forward cache: between two updates, each distinct id is looked up once, whoever asks.
//!
//! It fills as pulls come, and waits for none of them.

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use ahash::AHashMap;
use xdl_batch::Distinct;
use xdl_kernels::{Isa, Pool};
use xdl_table::{Absent, Table};

use crate::stripes::{stripe_count, stripes};
use crate::{Parameters, Pull};

/// The ids that a cache has received, and the distinct ones that it passed on to the tables.
#[derive(Default)]
pub struct CacheCounts {
    pub received: AtomicU64,
    pub distinct: AtomicU64,
}

impl CacheCounts {
    pub(crate) fn add(&self, received: usize, distinct: usize) {
        self.received.fetch_add(received as u64, Ordering::Relaxed);
        self.distinct.fetch_add(distinct as u64, Ordering::Relaxed);
    }
}

/// The ids of all tables together.
pub(crate) fn count_ids(tables: &[Distinct]) -> usize {
    tables.iter().map(|table| table.ids.len()).sum()
}

#[derive(Default)]
pub(crate) struct ForwardCache(Vec<TableCache>);

struct TableCache {
    stripes: Vec<Mutex<StripeCache>>,
    /// The most ids that a pull has asked for, by which the next step's stripes are counted.
    most_ids: AtomicUsize,
}

/// The cached rows of one stripe of a table.
#[derive(Default)]
struct StripeCache {
    /// Each id's place in `rows`.
    places: AHashMap<u64, u32>,
    rows: Vec<f32>,
    /// The current pull's ids that were not here.
    missing: Vec<u64>,
    /// The place of each of the current pull's ids.
    wanted: Vec<u32>,
}

/// A part of a pull that one thread reads.
struct StripeRead<'a> {
    cache: &'a Mutex<StripeCache>,
    table: &'a Table,
    ids: &'a [u64],
    out: &'a mut [f32],
}

impl StripeRead<'_> {
    /// Returns how many ids it had to look up.
    fn run(self, isa: Isa, absent: Absent) -> usize {
        let mut cache = self.cache.lock().expect("a panic in another thread");
        let StripeCache { places, rows, missing, wanted } = &mut *cache;
        let known = places.len();
        let dim = self.table.dim();
        missing.clear();
        wanted.clear();
        for &id in self.ids {
            let place = places.entry(id).or_insert_with(|| {
                missing.push(id);
                (known + missing.len() - 1) as u32
            });
            wanted.push(*place);
        }
        rows.resize(places.len() * dim, 0.0);
        self.table.read(isa, missing, absent, &mut rows[known * dim..]);
        for (&place, out) in wanted.iter().zip(self.out.chunks_exact_mut(dim)) {
            out.copy_from_slice(&rows[place as usize * dim..][..dim]);
        }
        missing.len()
    }
}

impl ForwardCache {
    pub fn new(tables: usize) -> ForwardCache {
        let table = |_| TableCache { stripes: vec![Mutex::default()], most_ids: 0.into() };
        ForwardCache((0..tables).map(table).collect())
    }

    /// Forgets all rows of a shard that holds `partitions`.
    pub fn clear(&mut self, partitions: &Range<usize>) {
        for table in &mut self.0 {
            let count = stripe_count(*table.most_ids.get_mut(), partitions);
            if count != table.stripes.len() {
                // The old stripes have room for more ids than each will get now.
                table.stripes = (0..count).map(|_| Mutex::default()).collect();
            }
            for stripe in table.stripes.iter_mut().flat_map(Mutex::get_mut) {
                stripe.places.clear();
                stripe.rows.clear();
            }
        }
    }

    /// Meets the pull, and returns how many ids it had to look up.
    pub fn read(
        &self,
        pool: &Pool,
        parameters: &Parameters,
        Pull { ids, purpose, rows, dense }: Pull,
    ) -> usize {
        rows.resize_with(self.0.len(), Vec::new);
        let mut work = Vec::new();
        let tables = self.0.iter().zip(&parameters.tables);
        for ((cached, table), (distinct, rows)) in tables.zip(ids.iter().zip(rows)) {
            cached.most_ids.fetch_max(distinct.ids.len(), Ordering::Relaxed);
            rows.resize(distinct.ids.len() * table.dim(), 0.0);
            let mut rest = &mut rows[..];
            let ranges = stripes(&parameters.partitions, cached.stripes.len());
            for (cache, partitions) in cached.stripes.iter().zip(ranges) {
                let ids = &distinct.ids[distinct.span(partitions)];
                let out = rest.split_off_mut(..ids.len() * table.dim()).expect("sized above");
                work.push(StripeRead { cache, table, ids, out });
            }
        }
        let looked_up = pool.map(work, |read| read.run(pool.isa(), purpose.absent()));
        parameters.read(pool, Pull { ids: &[], purpose, rows: &mut Vec::new(), dense });
        looked_up.into_iter().sum()
    }
}
