//! The one forward path.

use std::sync::Arc;

use xdl_backend::Backend;
use xdl_batch::{Batch, Deduplicator, Dense, Distinct, Unique};
use xdl_data::{Plan, ProgressCallback, Purpose};
use xdl_executor::Inputs;
use xdl_kernels::Pool;
use xdl_search::ItemVectors;
use xdl_spec::Model;

use crate::known_histories::KnownHistories;
use crate::ranking::Placer;
use crate::retrieval::{Forwarded, cold_rows};
use crate::{Error, IdCounts, Network, Predictions};

/// Takes each table's ids, and fills each table's rows and, if they are wanted, the dense weights.
/// An id that has no row must read as [`xdl_table::Absent::Marked`].
type ReadWeights<'a, E> =
    dyn Fn(&[Distinct], &mut Vec<Vec<f32>>, Option<&mut Vec<f32>>) -> Result<(), E> + 'a;

/// Scores rows with the weights that `read` gives it, which must not change meanwhile.
pub struct Scorer<'a, E> {
    pub network: &'a Network,
    pub pool: &'a Arc<Pool>,
    pub backend: Box<dyn Backend>,
    pub read: &'a ReadWeights<'a, E>,
    /// It is told how many rows have been scored.
    pub progress: ProgressCallback<'a>,
}

/// The weights of the last batch.
#[derive(Default)]
struct Pulled {
    rows: Vec<Vec<f32>>,
    has_dense: bool,
}

impl Network {
    /// `unseen` says for each table's distinct ids whether they have no row.
    pub(crate) fn forward(
        &self,
        backend: &mut dyn Backend,
        pool: &Pool,
        inputs: Inputs,
        unseen: &[Vec<bool>],
    ) -> Result<Forwarded, Error> {
        let known = KnownHistories::new(self, inputs, unseen);
        let read = known.as_ref().map_or(inputs, |known| known.in_place_of(inputs));
        Ok(Forwarded {
            logits: self.calibrated(backend.logits(pool, read)?),
            ids: count_ids(&self.model, inputs, unseen),
            are_cold: cold_rows(&self.model, inputs, unseen),
        })
    }
}

impl<'a, E: From<Error>> Scorer<'a, E> {
    fn forward(
        &mut self,
        batch: &Batch,
        unique: &Unique,
        pulled: &mut Pulled,
    ) -> Result<Forwarded, E> {
        let dense = (!pulled.has_dense).then(|| self.backend.weights_mut());
        (self.read)(&unique.tables, &mut pulled.rows, dense)?;
        pulled.has_dense = true;
        let unseen = take_marks(&self.network.model, &mut pulled.rows);
        let inputs = Inputs { batch, unique, rows: &pulled.rows, shared: None };
        Ok(self.network.forward(&mut *self.backend, self.pool, inputs, &unseen)?)
    }

    /// Calls `visit` with each batch of the plan, in order, and what the network gives for it.
    /// Returns the counts of each sparse feature.
    pub(crate) fn score(
        &mut self,
        plan: Arc<Plan>,
        purpose: Purpose,
        mut visit: impl FnMut(&Batch, Forwarded) -> Result<(), E>,
    ) -> Result<Vec<IdCounts>, E> {
        let model = &self.network.model;
        let all_rows = plan.rows();
        let mut feed = self.network.feed_in_order(self.pool, plan, purpose);
        let mut pulled = Pulled::default();
        let batches = feed.batches_per_epoch();
        let mut ids = vec![IdCounts::default(); model.sparse.len()];
        for number in 0..batches {
            let upcoming: Vec<u64> = (number + 1..batches).take(2).collect();
            let prepared = feed.get(number, &upcoming).map_err(Error::from)?;
            let forwarded = self.forward(&prepared.batch, &prepared.unique, &mut pulled)?;
            for (sum, &own) in ids.iter_mut().zip(&forwarded.ids) {
                sum.add(own);
            }
            visit(&prepared.batch, forwarded)?;
            let scored_rows = all_rows.min((number + 1) * model.data.batch_size as u64);
            (self.progress)(scored_rows, all_rows);
            feed.recycle(prepared);
        }
        Ok(ids)
    }

    /// `None` unless a metric ranks the catalogue.
    fn placer(&mut self) -> Result<Option<Placer<'a>>, E> {
        let network = self.network;
        let Some(task) = network.model.recommending().filter(|task| task.ranks_catalogue()) else {
            return Ok(None);
        };
        let catalogue = network.catalogue.get(&network.model).map_err(Error::Data)?;
        let encoder = network.encoder(Purpose::Score);
        let mut deduplicator = Deduplicator::default();
        let mut unique = Unique::default();
        let mut pulled = Pulled::default();
        let vectors = network.item_vectors(|batch| {
            encoder
                .find_distinct_ids(batch, 0, &mut deduplicator, &mut unique)
                .map_err(Error::Data)?;
            self.forward(batch, &unique, &mut pulled)
        })?;
        Ok(Some(Placer { task, catalogue, vectors: ItemVectors::new(self.pool, &vectors) }))
    }

    /// Scores all of the plan's rows, and keeps their logits, targets and places in the catalogue.
    pub fn predict(&mut self, plan: Arc<Plan>) -> Result<Predictions, E> {
        let placer = self.placer()?;
        let pool = self.pool;
        let tasks = &self.network.model.tasks;
        let mut predictions = Predictions::default();
        let ids = self.score(plan, Purpose::Evaluate, |batch, forwarded| {
            let placings = placer.as_ref().map(|placer| placer.placings(pool, batch, &forwarded));
            let mut own = Predictions::of(batch, forwarded.logits).with_placings(placings);
            for (task, logits) in tasks.iter().zip(&mut own.rows.dense) {
                if !task.measures_logits() {
                    *logits = Dense::default();
                }
            }
            predictions.add(&own);
            Ok(())
        })?;
        Ok(Predictions { ids, ..predictions })
    }
}

/// Makes the rows that are marked as absent zeros, and returns for each table which they were.
fn take_marks(model: &Model, rows: &mut [Vec<f32>]) -> Vec<Vec<bool>> {
    let take = |row: &mut [f32]| {
        let is_marked = row[0].is_nan();
        if is_marked {
            row[0] = 0.0;
        }
        is_marked
    };
    let tables = rows.iter_mut().zip(&model.tables);
    tables.map(|(rows, table)| rows.chunks_mut(table.dim).map(take).collect()).collect()
}

/// For each sparse feature: its ids, and those that are unseen, which is to say have no row.
fn count_ids(model: &Model, inputs: Inputs, unseen: &[Vec<bool>]) -> Vec<IdCounts> {
    let features = model.sparse.iter().zip(&inputs.batch.sparse).zip(&inputs.unique.slots);
    let counts = features.map(|((feature, sparse), slots)| {
        let given = || (0..slots.len()).filter(|&at| sparse.value(at) != 0.0);
        let is_unseen = |&at: &usize| unseen[feature.table][slots[at] as usize];
        IdCounts { all: given().count() as u64, unseen: given().filter(is_unseen).count() as u64 }
    });
    counts.collect()
}
