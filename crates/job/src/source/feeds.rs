//! Reads the batches of one plan of files, with a feed for each stretch that is being read.

use std::sync::Arc;

use xdl_data::{Encoder, Feed, Order, Plan, PreparedBatch};
use xdl_inference::Network;
use xdl_kernels::Pool;
use xdl_spec::Model;

use super::encoder::training_encoder;
use super::traits::TrainingData;
use crate::error::Error;

/// A feed holds up to two windows of rows, so it is dropped after this many batches of others.
const MOST_IDLE_BATCHES: usize = 4;

pub(super) fn order_of(model: &Model) -> Order {
    let shuffle_seed = model.data.shuffle.then_some(model.seed);
    Order { batch_size: model.data.batch_size, shuffle_seed }
}

/// The first batch of the job's plan.
pub(super) fn first_batch(data: &TrainingData, pool: &Arc<Pool>) -> Result<PreparedBatch, Error> {
    let order = order_of(&data.network.model);
    Feeds::new(&data.network, pool, data.train.clone(), order, 1)?.read(0, &[])
}

pub(super) struct Feeds {
    pool: Arc<Pool>,
    plan: Arc<Plan>,
    encoder: Arc<Encoder>,
    order: Order,
    epochs: u64,
    /// The most recently used comes first. Batches that are taken over from a lost worker lie far
    /// from this worker's own, and get a feed to themselves.
    open: Vec<OpenFeed>,
}

struct OpenFeed {
    feed: Feed,
    idle_batches: usize,
}

impl Feeds {
    /// No batch of epoch `epochs` or later will be asked for.
    pub fn new(
        network: &Network,
        pool: &Arc<Pool>,
        plan: Arc<Plan>,
        order: Order,
        epochs: u64,
    ) -> Result<Feeds, Error> {
        let encoder = training_encoder(network, pool, &plan)?;
        Ok(Feeds { pool: pool.clone(), plan, encoder, order, epochs, open: Vec::new() })
    }

    /// Batches are numbered through the plan's epochs.
    pub fn read(&mut self, number: u64, upcoming: &[u64]) -> Result<PreparedBatch, Error> {
        let feed = match self.open.iter().position(|open| open.feed.is_near(number)) {
            Some(at) => self.open.remove(at).feed,
            None => Feed::new(
                self.pool.clone(),
                self.plan.clone(),
                self.encoder.clone(),
                self.order,
                self.epochs,
            ),
        };
        for other in &mut self.open {
            other.idle_batches += 1;
        }
        self.open.retain(|other| other.idle_batches < MOST_IDLE_BATCHES);
        self.open.insert(0, OpenFeed { feed, idle_batches: 0 });
        Ok(self.open[0].feed.get(number, upcoming)?)
    }

    pub fn recycle(&mut self, batch: PreparedBatch) {
        if let Some(open) = self.open.first_mut() {
            open.feed.recycle(batch);
        }
    }
}
