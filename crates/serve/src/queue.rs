//! Requests that wait for a compute thread, and the batching of the small ones.
//!
//! Nothing waits for a batch to fill: a free thread takes what is there. A lone request is spread
//! over all idle threads, and under load each thread works on its own.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use bytes::Bytes;
use hyper::StatusCode;
use tokio::sync::oneshot;
use xdl_batch::Request;
use xdl_data::Encoder;

use crate::body::Held;
use crate::proto::{ModelInferRequest, ModelInferResponse};
use crate::refusal::Refusal;
use crate::server::{Served, State};
use crate::signature::Signature;
use crate::{instances, limits, tensors};

/// A request up to these sizes may share a batch.
const SMALL_BYTES: usize = 32 << 10;
const SMALL_ROWS: usize = 64;
const SMALL_IDS: usize = 8 << 10;
/// What one thread takes from the queue at a time.
const BATCH_REQUESTS: usize = 32;
const BATCH_BYTES: usize = 128 << 10;

pub(crate) enum Call {
    Predict(Bytes),
    /// With the length of its JSON.
    Infer(Bytes, Option<usize>),
    Grpc(ModelInferRequest),
}

pub(crate) enum Reply {
    /// With the length of its JSON, if more follows that.
    Http(Vec<u8>, Option<usize>),
    Grpc(ModelInferResponse),
}

/// What the answer to a call is to look like.
pub(crate) enum Wish {
    Predict,
    Infer(tensors::http::Wish),
    Grpc(tensors::grpc::Wish),
}

type Asker = oneshot::Sender<Result<Reply, Refusal>>;

struct Job {
    call: Call,
    /// The only version that may answer.
    version: Option<String>,
    bytes: usize,
    since: Instant,
    asker: Asker,
    /// The body counts for as long as it is here, even if its client has gone.
    held: Arc<Held>,
}

#[derive(Default)]
pub(crate) struct Queue(Mutex<Waiting>);

#[derive(Default)]
struct Waiting {
    jobs: VecDeque<Job>,
    /// The threads that are taking jobs, or have been told to.
    takers: usize,
}

impl Queue {
    fn lock(&self) -> MutexGuard<'_, Waiting> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn len(&self) -> usize {
        self.lock().jobs.len()
    }

    /// The oldest job and, if it is small, the small ones behind it. With none, the taker is done.
    fn take(&self) -> Vec<Job> {
        let mut waiting = self.lock();
        let mut bytes = 0;
        let small = waiting.jobs.iter().take(BATCH_REQUESTS).take_while(|job| {
            bytes += job.bytes;
            job.bytes <= SMALL_BYTES && bytes <= BATCH_BYTES
        });
        let count = small.count().max(1).min(waiting.jobs.len());
        waiting.takers -= usize::from(count == 0);
        waiting.jobs.drain(..count).collect()
    }
}

impl Call {
    pub fn decode(
        &self,
        signature: &Signature,
        encoder: &Encoder,
    ) -> Result<(Request, Wish), Refusal> {
        let (table, wish) = match self {
            Call::Predict(body) => (instances::decode(signature, body)?, Wish::Predict),
            Call::Infer(body, json_length) => {
                let (table, wish) = tensors::http::decode(signature, body, *json_length)?;
                (table, Wish::Infer(wish))
            }
            Call::Grpc(request) => {
                let (table, wish) = tensors::grpc::decode(signature, request)?;
                (table, Wish::Grpc(wish))
            }
        };
        // A null stands for a whole row of a dense feature's default.
        let numbers: usize = signature.inputs.iter().map(|input| input.width.unwrap_or(1)).sum();
        if table.rows * numbers > limits::SPREAD_IDS {
            return Err(too_much(table.rows));
        }
        let (rows, shared) = table.into_arrow();
        let request = encoder.request(&rows, shared.as_ref(), 0, limits::SPREAD_IDS)?;
        if request.spread_ids() > limits::SPREAD_IDS {
            return Err(too_much(request.batch.rows));
        }
        Ok((request, wish))
    }
}

fn too_much(rows: usize) -> Refusal {
    Refusal::bad(format!(
        "{rows} rows, each with what they share, pass the limit of {} values; send fewer at a time",
        limits::SPREAD_IDS
    ))
}

impl Wish {
    /// `scores` has each task's for these rows.
    pub fn answer(
        self,
        signature: &Signature,
        rows: usize,
        scores: &[&[f32]],
    ) -> Result<Reply, Refusal> {
        for ((name, width), scores) in signature.outputs.iter().zip(scores) {
            if let Some(at) = scores.iter().position(|score| !score.is_finite()) {
                let row = at / width;
                return Err(Refusal::bad(format!(
                    "the numbers of row {row} are so large that \"{name}\" overflows"
                )));
            }
        }
        Ok(match self {
            Wish::Predict => Reply::Http(instances::answer(signature, rows, scores), None),
            Wish::Infer(wish) => {
                let (body, json_length) = tensors::http::answer(signature, &wish, rows, scores);
                Reply::Http(body, json_length)
            }
            Wish::Grpc(wish) => Reply::Grpc(tensors::grpc::answer(signature, wish, rows, scores)),
        })
    }
}

/// Requests that are scored as one, each with its number of rows.
struct Merged(Request, Vec<(usize, Wish, Asker)>);

impl State {
    pub async fn ask(
        self: &Arc<State>,
        call: Call,
        version: Option<&str>,
        held: Arc<Held>,
    ) -> Result<Reply, Refusal> {
        let ((asker, answer), since, bytes) = (oneshot::channel(), Instant::now(), held.bytes());
        {
            let mut waiting = self.queue.lock();
            if waiting.jobs.len() >= limits::WAITING_REQUESTS {
                return Err(Refusal::overloaded("its queue is full"));
            } else if waiting
                .jobs
                .front()
                .is_some_and(|oldest| since - oldest.since > self.max_wait / 2)
            {
                return Err(Refusal::overloaded("requests are waiting too long"));
            }
            waiting.jobs.push_back(Job {
                call,
                version: version.map(String::from),
                bytes,
                since,
                asker,
                held: held.clone(),
            });
            if waiting.takers < self.threads {
                waiting.takers += 1;
                drop(waiting);
                let state = self.clone();
                self.pool.detach(move || state.work());
            }
        }
        let panicked = || {
            Refusal::new(
                StatusCode::INTERNAL_SERVER_ERROR,
                "scoring has failed; the server's log says where",
            )
        };
        answer.await.unwrap_or_else(|_| Err(panicked()))
    }

    fn work(&self) {
        while let jobs = self.queue.take()
            && !jobs.is_empty()
        {
            let served = self.served().expect("requests are let in only once a model is loaded");
            // After a panic, the askers hear of it as their channels close.
            drop(catch_unwind(AssertUnwindSafe(|| self.run(&served, jobs))));
        }
    }

    fn run(&self, served: &Served, jobs: Vec<Job>) {
        let (mut small, mut large, now): (Vec<Merged>, Vec<Merged>, _) =
            (Vec::new(), Vec::new(), Instant::now());
        for Job { call, version, since, asker, held, .. } in
            jobs.into_iter().filter(|job| !job.asker.is_closed())
        {
            self.metrics.queue_seconds.observe((now - since).as_secs_f64());
            let decoded = match served.check_version(version.as_deref()) {
                Ok(()) if now - since > self.max_wait => Err(Refusal::unavailable(format!(
                    "the server is overloaded: the request has waited for over {:?}; try again shortly",
                    self.max_wait
                ))),
                checked => checked
                    .and_then(|()| call.decode(&served.signature, served.predictor.encoder())),
            };
            drop((call, held));
            let (request, wish) = match decoded {
                Ok(decoded) => decoded,
                Err(refusal) => {
                    drop(asker.send(Err(refusal)));
                    continue;
                }
            };
            let member = (request.batch.rows, wish, asker);
            if !(1..=SMALL_ROWS).contains(&request.batch.rows) || request.spread_ids() > SMALL_IDS {
                large.push(Merged(request, vec![member]));
            } else if let Some(merged) = small.iter_mut().find(|merged| merged.0.is_like(&request))
            {
                merged.0.append(&request);
                merged.1.push(member);
            } else {
                small.push(Merged(request, vec![member]));
            }
        }
        small.into_iter().chain(large).for_each(|merged| self.score(served, merged));
    }

    fn score(&self, served: &Served, Merged(request, members): Merged) {
        self.metrics.batch_rows.observe(request.batch.rows as f64);
        self.metrics.batch_requests.observe(members.len() as f64);
        let (scored, mut first) = (served.predictor.score(&request), 0);
        scored.iter().for_each(|scored| self.metrics.count_ids(served, &scored.ids));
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
}
