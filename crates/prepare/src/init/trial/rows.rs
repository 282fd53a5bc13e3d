//! The trial's rows, as training will read them.

use std::sync::Arc;

use xdl_batch::Batch;
use xdl_data::{
    Encoder, Feed, Order, Plan, Purpose, TrainingRows, list_files, prepare_joins, without_files,
};
use xdl_kernels::Pool;
use xdl_spec::Model;

use crate::Error;

const MOST_ROWS: u64 = 1 << 18;
const MOST_IDS: u64 = 1 << 23;
/// The validation rows are at most this part of the training rows' bound.
const VALID_PARTS: u64 = 4;
/// Logs are sorted, so rows are taken in this many stretches from all over.
const STRETCHES: u64 = 16;
const BATCH_ROWS: usize = 256;

/// Adds about `most` of the plan's rows to `batch`.
fn read(
    pool: &Arc<Pool>,
    plan: &Plan,
    encoder: &Arc<Encoder>,
    most: u64,
    batch: &mut Batch,
) -> Result<(), Error> {
    let all = plan.rows();
    let stretches = if all <= most { 1 } else { STRETCHES };
    for stretch in 0..stretches {
        let first = all / stretches * stretch;
        let part = Arc::new(plan.slice(first..all.min(first + most / stretches)));
        let order = Order { batch_size: BATCH_ROWS, shuffle_seed: None };
        let mut feed = Feed::new(pool.clone(), part, encoder.clone(), order, 1);
        for number in 0..feed.batches_per_epoch() {
            let prepared = feed.get(number, &[])?;
            batch.append(&prepared.batch, 0..prepared.batch.rows);
            feed.recycle(prepared);
        }
    }
    Ok(())
}

/// Some of the model's training rows and then some of its evaluation rows, and how many the first are.
/// A row has about `row_ids` ids.
pub(super) fn sample(
    pool: &Arc<Pool>,
    model: &Model,
    row_ids: u64,
) -> Result<(Batch, usize), Error> {
    let train = list_files(&model.data.train)?;
    let valid = list_files(&model.data.eval)?;
    let test = list_files(&model.data.test)?;
    let train = without_files(&train, &[&valid[..], &test].concat());
    let valid = without_files(&valid, &test);
    let mut joined = model.clone();
    let joins = prepare_joins(&mut joined, TrainingRows::Files(&train))?;
    let encoder = Encoder::new(Arc::new(joined), Purpose::Train, &[], vec![1]);
    let encoder = Arc::new(encoder.with_joins(joins));
    let mut train = Plan::new(pool, &train, &encoder)?;
    let [train, valid] = match model.data.holdout {
        Some(share) => {
            train.detect_sorting(pool, &encoder);
            train.hold_out(share, model.data.holdout_parts)
        }
        None => [train, Plan::new(pool, &valid, &encoder)?],
    };
    let most = (MOST_IDS / row_ids.max(1)).clamp(STRETCHES * VALID_PARTS, MOST_ROWS);
    let mut batch = Batch::default();
    read(pool, &train, &encoder, most, &mut batch)?;
    let train_rows = batch.rows;
    read(pool, &valid, &encoder, most / VALID_PARTS, &mut batch)?;
    Ok((batch, train_rows))
}
