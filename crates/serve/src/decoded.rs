//! A decoded request: what it will cost, and how a large one is scored slice by slice.

use std::ops::Range;
use std::sync::Arc;

use xdl_batch::Request;

use crate::limits;
use crate::metrics::Metrics;
use crate::model::ModelVersion;
use crate::protocol::{RawRequest, Reply, ReplyFormat};
use crate::refusal::Refusal;

/// The work of one slice, in numbers that the layers put out.
const SLICE_WORK: usize = 1 << 23;
/// Each slice computes again what the rows share, so it is given this many times that work.
const SLICE_TO_SHARED: usize = 8;
/// The work of one slice, however much its rows share.
const LONGEST_SLICE_WORK: usize = 1 << 26;
/// A request up to these sizes may share a batch.
const SMALL_ROWS: usize = 64;
const SMALL_IDS: usize = 8 << 10;
const SMALL_WORK: usize = SLICE_WORK / 8;

/// A request in the terms of one version of the model, and its scores so far.
pub(crate) struct DecodedRequest {
    model: Arc<ModelVersion>,
    pub request: Request,
    pub format: ReplyFormat,
    /// Whether it may share a batch with other requests.
    pub is_small: bool,
    /// The slices of rows that are still to be scored, the next one last.
    slices: Vec<Range<usize>>,
    /// Each task's scores of the slices that are done.
    scores: Vec<Vec<f32>>,
}

impl DecodedRequest {
    pub fn new(model: &Arc<ModelVersion>, raw: &RawRequest) -> Result<DecodedRequest, Refusal> {
        let (request, format) = raw.decode(&model.signature, &model.encoder)?;
        let network = &model.predictor.network;
        let xdl_inference::RequestCost { shared, rows } =
            network.graph.costs(&request, &model.feature_dims);
        if rows.iter().any(|row| shared.floats + row.floats > limits::ROW_FLOATS) {
            return Err(Refusal::bad(format!(
                "one row needs more than the limit of {} numbers in the network; send shorter lists",
                limits::ROW_FLOATS
            )));
        }
        let work = shared.work + rows.iter().map(|row| row.work).sum::<usize>();
        let is_small = (1..=SMALL_ROWS).contains(&rows.len())
            && request.spread_ids() <= SMALL_IDS
            && work <= SMALL_WORK;
        let slice_work = (SLICE_TO_SHARED * shared.work).clamp(SLICE_WORK, LONGEST_SLICE_WORK);
        let mut slices = slice_rows(rows.iter().map(|row| row.work), slice_work);
        slices.reverse();
        let scores = vec![Vec::new(); model.signature.outputs.len()];
        Ok(DecodedRequest { model: model.clone(), request, format, is_small, slices, scores })
    }

    /// The memory that its inputs take, and that its scores will take.
    pub fn bytes(&self) -> usize {
        let batch = &self.request.batch;
        let sparse = batch.sparse.iter().map(|sparse| {
            size_of_val(&*sparse.ids)
                + size_of_val(&*sparse.values)
                + size_of_val(&*sparse.segments)
        });
        let dense = batch.dense.iter().map(|dense| size_of_val(&*dense.values));
        let scores = batch.rows * self.model.signature.score_width() * size_of::<f32>();
        sparse.chain(dense).sum::<usize>() + scores
    }

    pub fn has_slices_left(&self) -> bool {
        !self.slices.is_empty()
    }

    pub fn score_next_slice(&mut self, metrics: &Metrics) -> Result<(), Refusal> {
        let DecodedRequest { model, request, slices, scores, .. } = self;
        let rows = slices.pop().expect("a request has a slice until it is answered");
        metrics.batch_rows.observe(rows.len() as f64);
        metrics.batch_requests.observe(1.0);
        let scored = if rows.len() == request.batch.rows {
            model.predictor.score(request)?
        } else {
            model.predictor.score(&request.slice(rows.clone()))?
        };
        for (at, (feature, counts)) in model.features.iter().zip(&scored.ids).enumerate() {
            // Every slice looks the shared ids up, and only the first counts them.
            let is_shared = request.shared.as_ref().is_some_and(|shared| shared.sparse[at]);
            if rows.start == 0 || !is_shared {
                feature.add(counts.all, counts.unseen);
            }
        }
        for (all, more) in scores.iter_mut().zip(scored.scores) {
            all.extend(more.values);
        }
        Ok(())
    }

    /// Writes the reply, once every slice has been scored.
    pub fn into_reply(self) -> Result<Reply, Refusal> {
        let DecodedRequest { model, request, format, scores, .. } = self;
        let rows = request.batch.rows;
        // The inputs are freed first, since the reply may be large too.
        drop(request);
        let scores: Vec<_> = scores.iter().map(Vec::as_slice).collect();
        format.reply(&model.signature, rows, &scores)
    }
}

/// Divides rows into runs whose work stays within `most_work`, unless one row alone has more. With no
/// rows there is one empty slice.
fn slice_rows(work_by_row: impl Iterator<Item = usize>, most_work: usize) -> Vec<Range<usize>> {
    let mut slices = Vec::new();
    let mut slice = 0..0;
    let mut work = 0;
    for row_work in work_by_row {
        if !slice.is_empty() && work + row_work > most_work {
            slices.push(slice.clone());
            slice.start = slice.end;
            work = 0;
        }
        slice.end += 1;
        work += row_work;
    }
    slices.push(slice);
    slices
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slices_hold_each_row_once_within_their_work() {
        assert_eq!(slice_rows([4, 4, 4, 30, 1, 9].into_iter(), 10), [0..2, 2..3, 3..4, 4..6]);
        assert_eq!(slice_rows([].into_iter(), 10).len(), 1);
    }
}
