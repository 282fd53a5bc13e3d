//! What a compute thread does with the queue's jobs.
//!
//! ```text
//! small requests   decoded, merged, and scored as one
//! a large one      scored in slices of rows, between which its thread serves others for as long again
//! ```
//!
//! So no request keeps a thread, and none needs more memory in the network than a slice does.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Instant;

use xdl_batch::Request;

use crate::body::Held;
use crate::call::{Call, Wish};
use crate::limits;
use crate::queue::{Asker, Content, Decoding, Job, Slot, Turn};
use crate::refusal::Refusal;
use crate::server::{Served, State};

/// The work of one slice, in numbers that the layers put out.
const SLICE_WORK: usize = 1 << 23;
/// Each slice computes again what the rows share, so it has several times that work, up to this.
const LONGEST_SLICE_WORK: usize = 1 << 26;
const SLICE_TO_SHARED: usize = 8;
/// A request up to these sizes may share a batch.
const SMALL_ROWS: usize = 64;
const SMALL_IDS: usize = 8 << 10;
const SMALL_WORK: usize = SLICE_WORK / 8;

/// A request in the terms of one version of the model, and its scores so far.
pub(crate) struct Decoded {
    served: Arc<Served>,
    request: Request,
    wish: Wish,
    is_small: bool,
    /// Those that are still to be scored, the next one last.
    slices: Vec<Range<usize>>,
    /// By task.
    scores: Vec<Vec<f32>>,
}

/// A large request whose scoring has begun.
pub(crate) struct Begun {
    decoded: Box<Decoded>,
    asker: Asker,
    held: Held,
    _slot: Slot,
}

/// Requests that are scored as one, each with its number of rows.
struct Merged(Request, Vec<(usize, Wish, Asker)>);

impl Decoded {
    fn new(served: &Arc<Served>, call: &Call) -> Result<Decoded, Refusal> {
        let (request, wish) = call.decode(&served.signature, served.predictor.encoder())?;
        let network = &served.predictor.network;
        let xdl_inference::RequestCost { shared, rows } =
            network.graph.costs(&request, &served.feature_dims);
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
        let mut slices = cut(rows.iter().map(|row| row.work), slice_work);
        slices.reverse();
        let scores = vec![Vec::new(); served.signature.outputs.len()];
        Ok(Decoded { served: served.clone(), request, wish, is_small, slices, scores })
    }

    /// Those of the request and of its scores.
    fn bytes(&self) -> usize {
        let batch = &self.request.batch;
        let sparse = batch.sparse.iter().map(|sparse| {
            size_of_val(&*sparse.ids)
                + size_of_val(&*sparse.values)
                + size_of_val(&*sparse.segments)
        });
        let dense = batch.dense.iter().map(|dense| size_of_val(&*dense.values));
        let scores = batch.rows * self.served.signature.score_width() * size_of::<f32>();
        sparse.chain(dense).sum::<usize>() + scores
    }
}

/// Consecutive rows whose work stays within `most`, unless one row alone has more. With no rows there
/// is one empty slice.
fn cut(rows: impl Iterator<Item = usize>, most: usize) -> Vec<Range<usize>> {
    let mut slices = Vec::new();
    let mut slice = 0..0;
    let mut work = 0;
    for row in rows {
        if !slice.is_empty() && work + row > most {
            slices.push(slice.clone());
            slice.start = slice.end;
            work = 0;
        }
        slice.end += 1;
        work += row;
    }
    slices.push(slice);
    slices
}

impl State {
    /// Takes turns until none is left.
    pub fn work(self: &Arc<State>) {
        let mut others_until = Instant::now();
        while let Some(turn) = self.queue.take(Instant::now() < others_until) {
            let began = Instant::now();
            let is_slice = matches!(turn, Turn::Slice(_));
            // After a panic, the askers hear of it as their channels close.
            drop(catch_unwind(AssertUnwindSafe(|| match turn {
                Turn::Small(jobs) => self.score_small(jobs),
                Turn::Large(job, slot, decoding) => self.begin(job, slot, decoding),
                Turn::Slice(begun) => self.score_slice(begun),
            })));
            if is_slice {
                others_until = Instant::now() + began.elapsed();
            }
        }
    }

    fn decode(&self, served: &Arc<Served>, content: Content) -> Result<Box<Decoded>, Refusal> {
        match content {
            Content::Decoded(decoded, _held) => Ok(decoded),
            Content::Call { call, version, held: _held } => {
                served.check_version(version.as_deref())?;
                Decoded::new(served, &call).map(Box::new)
            }
        }
    }

    fn score_small(self: &Arc<State>, jobs: Vec<Job>) {
        let served = self.served().expect("requests are let in only once a model is loaded");
        let mut batches: Vec<Merged> = Vec::new();
        let mut large = 0;
        for Job { content, number, since, asker } in jobs {
            let waited = since.elapsed();
            let decoded = match self.decode(&served, content) {
                Ok(decoded) => decoded,
                Err(refusal) => {
                    drop(asker.send(Err(refusal)));
                    continue;
                }
            };
            // A few bytes can ask for much work.
            if !decoded.is_small {
                match self.hold(decoded.bytes()) {
                    Ok(held) => {
                        let content = Content::Decoded(decoded, held);
                        self.enqueue(Job { content, number, since, asker }, large > 0);
                        large += 1;
                    }
                    Err(refusal) => drop(asker.send(Err(refusal))),
                }
                continue;
            }
            self.metrics.queue_seconds.observe(waited.as_secs_f64());
            let Decoded { request, wish, .. } = *decoded;
            let member = (request.batch.rows, wish, asker);
            if let Some(merged) = batches.iter_mut().find(|merged| merged.0.is_like(&request)) {
                merged.0.append(&request);
                merged.1.push(member);
            } else {
                batches.push(Merged(request, vec![member]));
            }
        }
        for merged in batches {
            self.score_merged(&served, merged);
        }
    }

    fn score_merged(&self, served: &Served, Merged(request, members): Merged) {
        self.metrics.batch_rows.observe(request.batch.rows as f64);
        self.metrics.batch_requests.observe(members.len() as f64);
        let scored = served.predictor.score(&request);
        if let Ok(scored) = &scored {
            self.metrics.count_ids(served, &scored.ids);
        }
        let mut first = 0;
        for (rows, wish, asker) in members {
            let reply = scored.as_ref().map_err(|error| error.clone().into()).and_then(|scored| {
                let own: Vec<_> =
                    scored.scores.iter().map(|task| task.samples(first..first + rows)).collect();
                wish.answer(&served.signature, rows, &own)
            });
            first += rows;
            // The client may have gone.
            drop(asker.send(reply));
        }
    }

    fn begin(
        self: &Arc<State>,
        Job { content, since, asker, .. }: Job,
        slot: Slot,
        decoding: Decoding,
    ) {
        self.metrics.queue_seconds.observe(since.elapsed().as_secs_f64());
        let served = self.served().expect("requests are let in only once a model is loaded");
        let decoded = self.decode(&served, content);
        drop((served, decoding));
        self.wake_for_large();
        match decoded.and_then(|decoded| Ok((self.hold(decoded.bytes())?, decoded))) {
            Ok((held, decoded)) => self.score_slice(Begun { decoded, asker, held, _slot: slot }),
            Err(refusal) => drop(asker.send(Err(refusal))),
        }
    }

    fn score_slice(&self, mut begun: Begun) {
        if begun.asker.is_closed() {
            return;
        }
        let scored = self.score_next(&mut begun.decoded);
        if scored.is_ok() && !begun.decoded.slices.is_empty() {
            return self.queue.resume(begun);
        }
        let Begun { decoded, asker, held, .. } = begun;
        let Decoded { served, request, wish, scores, .. } = *decoded;
        let rows = request.batch.rows;
        drop((request, held));
        let scores: Vec<_> = scores.iter().map(Vec::as_slice).collect();
        drop(asker.send(scored.and_then(|()| wish.answer(&served.signature, rows, &scores))));
    }

    fn score_next(&self, decoded: &mut Decoded) -> Result<(), Refusal> {
        let Decoded { served, request, slices, scores, .. } = decoded;
        let rows = slices.pop().expect("a request has a slice until it is answered");
        self.metrics.batch_rows.observe(rows.len() as f64);
        self.metrics.batch_requests.observe(1.0);
        let mut scored = if rows.len() == request.batch.rows {
            served.predictor.score(request)?
        } else {
            served.predictor.score(&request.slice(rows.clone()))?
        };
        // The first slice has counted the shared ids.
        if let Some(shared) = request.shared.as_ref().filter(|_| rows.start > 0) {
            for (counts, _) in scored.ids.iter_mut().zip(&shared.sparse).filter(|(_, is)| **is) {
                *counts = [0; 2];
            }
        }
        self.metrics.count_ids(served, &scored.ids);
        for (all, more) in scores.iter_mut().zip(scored.scores) {
            all.extend(more.values);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slices_hold_each_row_once_within_their_work() {
        assert_eq!(cut([4, 4, 4, 30, 1, 9].into_iter(), 10), [0..2, 2..3, 3..4, 4..6]);
        assert_eq!(cut([].into_iter(), 10).len(), 1);
    }
}
