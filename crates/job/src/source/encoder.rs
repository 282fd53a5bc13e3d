//! The encoder of training rows.

use std::sync::Arc;

use xdl_data::{Encoder, Feed, Frequencies, Order, Plan, Purpose};
use xdl_inference::Network;
use xdl_kernels::Pool;
use xdl_spec::{Loss, Model};

use crate::error::Error;

/// An encoder that has counted each retrieval task's candidates in the plan's first rows, as an
/// epoch shuffles them.
pub(super) fn training_encoder(
    network: &Network,
    pool: &Arc<Pool>,
    plan: &Arc<Plan>,
) -> Result<Arc<Encoder>, Error> {
    const BATCH_ROWS: usize = 4096;
    const BATCHES: u64 = 1024;
    let mut encoder = Arc::into_inner(network.encoder(Purpose::Train)).expect("just made");
    for task in &network.model.tasks {
        let mut counted = Frequencies::default();
        if task.loss == Loss::InBatchSoftmax && plan.rows() > 0 {
            let mut model = Model::clone(&network.model);
            model.sparse.clear();
            model.dense.clear();
            model.tables.clear();
            model.data.negatives_kept = None;
            model.tasks = vec![task.clone()];
            let order = Order { batch_size: BATCH_ROWS, shuffle_seed: Some(model.seed) };
            let ids = Encoder::new(Arc::new(model), Purpose::Train, &[], vec![1]);
            let mut feed = Feed::new(pool.clone(), plan.clone(), Arc::new(ids), order, 1);
            for number in 0..feed.batches_per_epoch().min(BATCHES) {
                let prepared = feed.get(number, &[])?;
                counted.add(&prepared.batch.targets[0].candidates().ids.ids);
            }
        }
        encoder.frequencies.push(counted);
    }
    Ok(Arc::new(encoder))
}
