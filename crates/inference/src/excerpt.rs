//! Of a checkpoint's tables, only the rows that some files ask for. With it, one process can score
//! a model that took a cluster to hold.

use std::sync::Arc;

use ahash::{AHashMap, AHashSet};
use xdl_batch::id::{self, PARTITIONS};
use xdl_batch::{Deduplicator, Distinct, Unique};
use xdl_checkpoint::Checkpoint;
use xdl_data::{Joins, ListedFile, Purpose};
use xdl_kernels::Pool;
use xdl_spec::Model;

use crate::{Error, Found, LoadOptions, Lookup, Network, Predictor, ServingTables, Tables};

/// The ids of each table, and how many passes over the checkpoint their rows are gathered in.
struct Wanted {
    ids: Vec<AHashSet<u64>>,
    passes: usize,
}

struct Excerpt(Vec<Rows>);

struct Rows {
    dim: usize,
    /// Where each id's row starts.
    starts: AHashMap<u64, usize>,
    weights: Vec<f32>,
}

impl Tables for Wanted {
    fn hold(
        &self,
        pool: &Pool,
        model: &Model,
        checkpoint: &Checkpoint,
    ) -> Result<Arc<dyn Lookup>, xdl_weights::Error> {
        let empty = |table: &xdl_spec::Table| Rows {
            dim: table.dim,
            starts: AHashMap::new(),
            weights: Vec::new(),
        };
        let mut tables: Vec<Rows> = model.tables.iter().map(empty).collect();
        let each = PARTITIONS.div_ceil(self.passes);
        for first in (0..PARTITIONS).step_by(each) {
            let partitions = first..PARTITIONS.min(first + each);
            let within = |all: &AHashSet<u64>| {
                let own = all.iter().filter(|&&id| partitions.contains(&id::partition(id)));
                Distinct { ids: own.copied().collect() }
            };
            let ids: Vec<Distinct> = self.ids.iter().map(within).collect();
            let mut found = Found::default();
            ServingTables::new(partitions)
                .hold(pool, model, checkpoint)?
                .read(pool, &ids, &mut found)?;
            for (at, table) in tables.iter_mut().enumerate() {
                let rows = ids[at].ids.iter().zip(found.rows[at].chunks(table.dim));
                for ((&id, row), _) in rows.zip(&found.unseen[at]).filter(|(_, unseen)| !**unseen) {
                    table.starts.insert(id, table.weights.len());
                    table.weights.extend_from_slice(row);
                }
            }
        }
        Ok(Arc::new(Excerpt(tables)))
    }
}

impl Lookup for Excerpt {
    fn read(
        &self,
        _: &Pool,
        ids: &[Distinct],
        found: &mut Found,
    ) -> Result<(), xdl_weights::Error> {
        found.rows.resize_with(ids.len(), Vec::new);
        found.unseen.resize_with(ids.len(), Vec::new);
        for (at, table) in self.0.iter().enumerate() {
            let rows = &mut found.rows[at];
            let unseen = &mut found.unseen[at];
            rows.clear();
            unseen.clear();
            for id in &ids[at].ids {
                let start = table.starts.get(id);
                unseen.push(start.is_none());
                match start {
                    Some(&start) => rows.extend_from_slice(&table.weights[start..][..table.dim]),
                    None => rows.resize(rows.len() + table.dim, 0.0),
                }
            }
        }
        Ok(())
    }
}

impl Predictor {
    /// A predictor that can evaluate these files and no others. Beside their rows, it holds about
    /// `most_bytes` of the tables at a time. It is for the run that has trained the checkpoint, and
    /// so has imported its code already, and has its side tables in `joins`.
    pub fn for_files(
        checkpoint: Checkpoint,
        joins: &Arc<Joins>,
        files: &[ListedFile],
        most_bytes: u64,
        pool: &Arc<Pool>,
    ) -> Result<Predictor, Error> {
        let options = &LoadOptions { allows_code: true, ..LoadOptions::default() };
        let load = |tables: &dyn Tables| {
            let mut predictor =
                Predictor::new(tables, checkpoint.clone(), options, pool, pool.clone())?;
            predictor.network.joins = joins.clone();
            Ok(predictor)
        };
        let bytes: u64 = checkpoint.manifest.tables.values().map(|size| size.bytes).sum();
        if bytes <= most_bytes {
            return load(&ServingTables::new(0..PARTITIONS));
        }
        let network = Network { joins: joins.clone(), ..Network::for_scoring(&checkpoint, None)? };
        let plan = network.plan(pool, files, Purpose::Evaluate).map_err(Error::Data)?;
        let mut feed = network.feed_in_order(pool, Arc::new(plan), Purpose::Evaluate);
        let mut ids = vec![AHashSet::new(); network.model.tables.len()];
        let mut want = |unique: &Unique| {
            for (all, own) in ids.iter_mut().zip(&unique.tables) {
                all.extend(&own.ids);
            }
        };
        for number in 0..feed.batches_per_epoch() {
            let prepared = feed.get(number, &[])?;
            want(&prepared.unique);
            feed.recycle(prepared);
        }
        if network.model.recommending().is_some_and(|task| task.ranks_catalogue()) {
            let encoder = network.encoder(Purpose::Score);
            let mut deduplicator = Deduplicator::default();
            let mut unique = Unique::default();
            network.visit_items(|batch| {
                encoder.find_distinct_ids(batch, 0, &mut deduplicator, &mut unique)?;
                want(&unique);
                Ok::<_, Error>(())
            })?;
        }
        let wanted = Wanted { ids, passes: bytes.div_ceil(most_bytes) as usize };
        load(&wanted)
    }
}
