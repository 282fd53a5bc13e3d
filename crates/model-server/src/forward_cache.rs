//! The forward cache: between two updates, each distinct id is looked up once, whoever asks.
//!
//! It fills as pulls come, and waits for none of them.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use ahash::AHashMap;
use xdl_batch::Distinct;
use xdl_kernels::Pool;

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
pub(crate) struct ForwardCache(Vec<Mutex<TableCache>>);

/// The cached rows of one table.
#[derive(Default)]
struct TableCache {
    /// Each id's place in `rows`.
    places: AHashMap<u64, u32>,
    rows: Vec<f32>,
    /// The current pull's ids that were not here.
    missing: Vec<u64>,
    /// The place of each of the current pull's ids.
    wanted: Vec<u32>,
}

impl ForwardCache {
    pub fn new(tables: usize) -> ForwardCache {
        ForwardCache((0..tables).map(|_| Mutex::default()).collect())
    }

    pub fn clear(&mut self) {
        for cached in self.0.iter_mut().flat_map(Mutex::get_mut) {
            cached.places.clear();
            cached.rows.clear();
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
        let looked_up = pool.map(
            self.0.iter().zip(&parameters.tables).zip(ids.iter().zip(rows)),
            |((cached, table), (distinct, out))| {
                let TableCache { places, rows, missing, wanted } =
                    &mut *cached.lock().expect("a panic in another thread");
                let known = places.len();
                let dim = table.dim();
                missing.clear();
                wanted.clear();
                wanted.extend(distinct.ids.iter().map(|&id| {
                    *places.entry(id).or_insert_with(|| {
                        missing.push(id);
                        (known + missing.len() - 1) as u32
                    })
                }));
                rows.resize(places.len() * dim, 0.0);
                table.read(pool.isa(), missing, purpose.absent(), &mut rows[known * dim..]);
                out.clear();
                for &place in wanted.iter() {
                    out.extend_from_slice(&rows[place as usize * dim..][..dim]);
                }
                missing.len()
            },
        );
        parameters.read(pool, Pull { ids: &[], purpose, rows: &mut Vec::new(), dense });
        looked_up.into_iter().sum()
    }
}
