//! Hands requests to the compute threads, and is what those threads run.
//!
//! ```text
//! small requests   decoded, merged, and scored as one
//! a large one      scored in slices of rows, between which its thread serves others for as long again
//! ```
//!
//! So no request keeps a thread, and none needs more memory in the network than a slice does.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use axum::http::StatusCode;
use tokio::sync::oneshot;
use xdl_batch::Request;
use xdl_kernels::Pool;

use crate::decoded::DecodedRequest;
use crate::memory::{MemoryBudget, Reservation};
use crate::metrics::Metrics;
use crate::model::{CurrentModel, ModelVersion};
use crate::protocol::{RawRequest, Reply, ReplyFormat};
use crate::queue::{Content, Permit, Queue, QueuedRequest, ReplySender, SlicedRequest, Turn};
use crate::recommend::{CurrentRecommender, DecodedQueries};
use crate::refusal::Refusal;
use crate::work::Work;

pub(crate) struct RequestScheduler {
    pub queue: Queue,
    /// The number that the next request gets.
    pub next_number: AtomicU64,
    pub pool: Arc<Pool>,
    pub model: Arc<CurrentModel>,
    pub recommender: Arc<CurrentRecommender>,
    pub memory: MemoryBudget,
    pub metrics: Arc<Metrics>,
}

/// Small requests that are scored as one.
struct MergedRequests {
    request: Request,
    /// The requests that it is made of, in the order of their rows.
    parts: Vec<MergedPart>,
}

struct MergedPart {
    rows: usize,
    format: ReplyFormat,
    reply_to: ReplySender,
}

/// Takes a request out of the queue when its handler is dropped, as happens if the client goes.
struct WithdrawOnDrop<'a> {
    queue: &'a Queue,
    number: u64,
}

impl Drop for WithdrawOnDrop<'_> {
    fn drop(&mut self) {
        self.queue.withdraw(self.number);
    }
}

impl RequestScheduler {
    /// Queues a request, and waits for its reply. It is refused after the queue's `max_wait`, unless a
    /// thread has begun to score it by then.
    pub async fn score(
        self: &Arc<Self>,
        raw: RawRequest,
        version: Option<&str>,
        reservation: Arc<Reservation>,
    ) -> Result<Reply, Refusal> {
        let (sender, mut receiver) = oneshot::channel();
        let number = self.next_number.fetch_add(1, Ordering::Relaxed);
        let version = version.map(String::from);
        let request = QueuedRequest {
            content: Content::Raw { raw: Box::new(raw), version, reservation },
            number,
            arrived: Instant::now(),
            reply_to: ReplySender(sender),
        };
        if self.queue.push(request, true) {
            self.start_thread();
        }
        let _withdraw = WithdrawOnDrop { queue: &self.queue, number };

        let received = match tokio::time::timeout(self.queue.max_wait, &mut receiver).await {
            Ok(received) => received,
            Err(_) => match self.queue.withdraw(number) {
                Some(_) => return Err(self.queue.waited_too_long()),
                None => receiver.await,
            },
        };
        received.unwrap_or_else(|_| {
            let message = "scoring has failed; the server's log says where";
            Err(Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, message))
        })
    }

    fn start_thread(self: &Arc<Self>) {
        let scheduler = self.clone();
        self.pool.detach(move || scheduler.work());
    }

    /// Takes turns until none is left.
    fn work(self: &Arc<Self>) {
        let mut prefers_new_until = Instant::now();
        while let Some(turn) = self.queue.next_turn(Instant::now() < prefers_new_until) {
            let began = Instant::now();
            let is_slice = matches!(turn, Turn::Slice(_));
            // After a panic, the handlers hear of it as their channels close.
            drop(catch_unwind(AssertUnwindSafe(|| match turn {
                Turn::Small(requests) => self.score_small(requests),
                Turn::Large { request, slot, decoding } => {
                    self.begin_large(request, slot, decoding)
                }
                Turn::Slice(sliced) => self.score_slice(sliced),
            })));
            if is_slice {
                prefers_new_until = Instant::now() + began.elapsed();
            }
        }
    }

    fn current_model(&self) -> Arc<ModelVersion> {
        self.model.get().expect("requests are let in only once a model is loaded")
    }

    fn score_small(self: &Arc<Self>, requests: Vec<QueuedRequest>) {
        let model = self.current_model();
        let mut batches: Vec<MergedRequests> = Vec::new();
        let mut searches = Vec::new();
        let mut has_requeued = false;
        for QueuedRequest { content, number, arrived, reply_to } in requests {
            let waited = arrived.elapsed();
            let decoded = match self.decode(&model, content) {
                Ok(Work::Scores(decoded)) if decoded.is_small => {
                    self.metrics.queue_seconds.observe(waited.as_secs_f64());
                    merge(&mut batches, *decoded, reply_to);
                    continue;
                }
                Ok(Work::Recommendations(queries)) if queries.is_small() => {
                    self.metrics.queue_seconds.observe(waited.as_secs_f64());
                    searches.push((queries, reply_to));
                    continue;
                }
                Ok(decoded) => decoded,
                Err(refusal) => {
                    reply_to.send(Err(refusal));
                    continue;
                }
            };
            // A few bytes can ask for much work. Such a request waits again, with the large ones.
            match self.memory.reserve(decoded.bytes()) {
                Ok(reservation) => {
                    let content = Content::Decoded { decoded, reservation };
                    let request = QueuedRequest { content, number, arrived, reply_to };
                    // This thread will come to the first of them itself.
                    if self.queue.push(request, has_requeued) {
                        self.start_thread();
                    }
                    has_requeued = true;
                }
                Err(refusal) => reply_to.send(Err(refusal)),
            }
        }
        for merged in batches {
            self.score_merged(&model, merged);
        }
        self.pool.map(searches, |(mut queries, reply_to)| {
            if !reply_to.is_closed() {
                let answered = queries.answer_next_slice(&self.metrics);
                reply_to.send(answered.and_then(|()| queries.into_reply()));
            }
        });
    }

    fn score_merged(&self, model: &ModelVersion, merged: MergedRequests) {
        let MergedRequests { request, parts } = merged;
        self.metrics.batch_rows.observe(request.batch.rows as f64);
        self.metrics.batch_requests.observe(parts.len() as f64);
        let scored = match model.predictor.score(&request) {
            Ok(scored) => scored,
            Err(error) => {
                let refusal = Refusal::from(error);
                for part in parts {
                    part.reply_to.send(Err(refusal.clone()));
                }
                return;
            }
        };
        for (feature, counts) in model.features.iter().zip(&scored.ids) {
            feature.add(counts.all, counts.unseen);
        }
        let mut first = 0;
        for MergedPart { rows, format, reply_to } in parts {
            let own: Vec<_> =
                scored.scores.iter().map(|task| task.samples(first..first + rows)).collect();
            reply_to.send(format.reply(&model.signature, rows, &own));
            first += rows;
        }
    }

    fn begin_large(self: &Arc<Self>, request: QueuedRequest, slot: Permit, decoding: Permit) {
        let QueuedRequest { content, arrived, reply_to, .. } = request;
        self.metrics.queue_seconds.observe(arrived.elapsed().as_secs_f64());
        let decoded = self.decode(&self.current_model(), content);
        drop(decoding);
        if self.queue.claim_thread_for_large() {
            self.start_thread();
        }
        let decoded = match decoded {
            Ok(decoded) => decoded,
            Err(refusal) => return reply_to.send(Err(refusal)),
        };
        match self.memory.reserve(decoded.bytes()) {
            Ok(reservation) => {
                self.score_slice(SlicedRequest { decoded, reply_to, reservation, _slot: slot });
            }
            Err(refusal) => {
                drop(decoded);
                reply_to.send(Err(refusal));
            }
        }
    }

    fn score_slice(&self, mut sliced: SlicedRequest) {
        if sliced.reply_to.is_closed() {
            return;
        }
        let scored = sliced.decoded.do_next_slice(&self.metrics);
        if scored.is_ok() && sliced.decoded.has_slices_left() {
            return self.queue.push_sliced(sliced);
        }
        let SlicedRequest { decoded, reply_to, reservation, .. } = sliced;
        drop(reservation);
        reply_to.send(scored.and_then(|()| decoded.into_reply()));
    }

    /// Decodes a request, unless that has been done, and gives back the memory that it had reserved.
    fn decode(&self, model: &Arc<ModelVersion>, content: Content) -> Result<Work, Refusal> {
        match content {
            Content::Decoded { decoded, reservation: _reservation } => Ok(decoded),
            Content::Raw { raw, version, reservation: _reservation } => {
                if let RawRequest::Recommend(body) = &*raw {
                    let queries = DecodedQueries::new(self.recommender.get()?, body)?;
                    return Ok(Work::Recommendations(Box::new(queries)));
                }
                model.check_version(version.as_deref())?;
                Ok(Work::Scores(Box::new(DecodedRequest::new(model, &raw)?)))
            }
        }
    }
}

/// Appends a small request to a batch that it fits, or begins another batch with it.
fn merge(batches: &mut Vec<MergedRequests>, decoded: DecodedRequest, reply_to: ReplySender) {
    let DecodedRequest { request, format, .. } = decoded;
    let part = MergedPart { rows: request.batch.rows, format, reply_to };
    if let Some(merged) = batches.iter_mut().find(|merged| merged.request.is_like(&request)) {
        merged.request.append(&request);
        merged.parts.push(part);
    } else {
        batches.push(MergedRequests { request, parts: vec![part] });
    }
}
