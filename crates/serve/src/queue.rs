//! Requests that wait for a compute thread, and whose turn is next.
//!
//! Nothing waits for a batch to fill: a free thread takes what is there. A lone request is spread
//! over all idle threads, and under load each thread works on its own. Small and large requests wait
//! apart, so that the large ones cannot hold the small ones up.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use hyper::StatusCode;
use tokio::sync::oneshot;

use crate::body::Held;
use crate::call::{Call, Reply};
use crate::limits;
use crate::refusal::Refusal;
use crate::scoring::{Begun, Decoded};
use crate::server::State;

/// A body up to this size may hold a small request.
const SMALL_BYTES: usize = 32 << 10;
/// What one thread takes from the queue at a time.
const BATCH_REQUESTS: usize = 32;
const BATCH_BYTES: usize = 128 << 10;
/// The large requests that take turns, for each thread.
const SLOTS: usize = 2;
/// Decoding takes up to 30 times a body's size, so the large bodies that are being decoded have at most
/// this many bytes together, however many threads there are. A larger one is decoded alone.
const DECODING_BYTES: usize = 8 << 20;

pub(crate) type Asker = oneshot::Sender<Result<Reply, Refusal>>;

pub(crate) struct Job {
    pub content: Content,
    /// Counts up in the order of arrival.
    pub number: u64,
    pub since: Instant,
    pub asker: Asker,
}

/// Its bytes count for as long as it is here, even if its client has gone.
pub(crate) enum Content {
    Call {
        call: Box<Call>,
        /// The only version that may answer.
        version: Option<String>,
        held: Arc<Held>,
    },
    /// One that has a small body, and has turned out to be large.
    Decoded(Box<Decoded>, Held),
}

impl Job {
    /// The size of its body, if it may be a small request.
    fn small_bytes(&self) -> Option<usize> {
        match &self.content {
            Content::Call { held, .. } => Some(held.bytes()).filter(|&bytes| bytes <= SMALL_BYTES),
            Content::Decoded(..) => None,
        }
    }

    /// Its share of [`DECODING_BYTES`].
    fn decoding_bytes(&self) -> usize {
        match &self.content {
            Content::Call { held, .. } => held.bytes().min(DECODING_BYTES),
            Content::Decoded(..) => 0,
        }
    }
}

/// A place among the large requests that have begun. It is free again when it is dropped.
pub(crate) type Slot = Arc<()>;

/// The right to decode a large body, until it is dropped.
pub(crate) struct Decoding(Arc<AtomicUsize>, usize);

impl Drop for Decoding {
    fn drop(&mut self) {
        self.0.fetch_sub(self.1, Ordering::Relaxed);
    }
}

/// Takes a job out of the queue if its client goes.
struct Asking<'a>(&'a Queue, u64);

impl Drop for Asking<'_> {
    fn drop(&mut self) {
        self.0.withdraw(self.1);
    }
}

pub(crate) enum Turn {
    Small(Vec<Job>),
    Large(Job, Slot, Decoding),
    Slice(Begun),
}

pub(crate) struct Queue {
    waiting: Mutex<Waiting>,
    threads: usize,
    slots: Slot,
    decoding_bytes: Arc<AtomicUsize>,
}

#[derive(Default)]
struct Waiting {
    /// Both are in the order of their numbers.
    small: VecDeque<Job>,
    large: VecDeque<Job>,
    begun: VecDeque<Begun>,
    /// The threads that are taking turns, or have been told to.
    takers: usize,
}

impl Queue {
    pub fn new(threads: usize) -> Queue {
        Queue {
            waiting: Mutex::default(),
            threads,
            slots: Slot::default(),
            decoding_bytes: Arc::default(),
        }
    }

    fn lock(&self) -> MutexGuard<'_, Waiting> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn len(&self) -> usize {
        let waiting = self.lock();
        waiting.small.len() + waiting.large.len()
    }

    /// A request that has begun comes first, unless it is the `others_turn`. With none, the taker is done.
    pub fn take(&self, others_turn: bool) -> Option<Turn> {
        let mut waiting = self.lock();
        if !others_turn && let Some(begun) = waiting.begun.pop_front() {
            return Some(Turn::Slice(begun));
        }
        let turn = self.oldest(&mut waiting).or_else(|| waiting.begun.pop_front().map(Turn::Slice));
        waiting.takers -= usize::from(turn.is_none());
        turn
    }

    /// The oldest job that can begin and, if it is small, the small ones behind it.
    fn oldest(&self, Waiting { small, large, .. }: &mut Waiting) -> Option<Turn> {
        let has_slot = Arc::strong_count(&self.slots) <= SLOTS * self.threads;
        let is_oldest = |job: &Job| small.front().is_none_or(|other| job.number < other.number);
        let decoding = self.decoding_bytes.load(Ordering::Relaxed);
        let fits = |job: &Job| decoding + job.decoding_bytes() <= DECODING_BYTES;
        if let Some(job) = large.pop_front_if(|job| has_slot && is_oldest(job) && fits(job)) {
            let bytes = job.decoding_bytes();
            self.decoding_bytes.fetch_add(bytes, Ordering::Relaxed);
            let decoding = Decoding(self.decoding_bytes.clone(), bytes);
            return Some(Turn::Large(job, self.slots.clone(), decoding));
        }
        let mut bytes = 0;
        let batch = small.iter().take(BATCH_REQUESTS).take_while(|job| {
            bytes += job.small_bytes().unwrap_or_default();
            bytes <= BATCH_BYTES
        });
        let count = batch.count();
        (count > 0).then(|| {
            Turn::Small(small.drain(..count).filter(|job| !job.asker.is_closed()).collect())
        })
    }

    /// Puts a request back between two of its slices. The caller goes on taking turns.
    pub fn resume(&self, begun: Begun) {
        self.lock().begun.push_back(begun);
    }

    /// Takes a job out, if it is still waiting.
    fn withdraw(&self, number: u64) -> Option<Job> {
        let Waiting { small, large, .. } = &mut *self.lock();
        [small, large].into_iter().find_map(|jobs| {
            let at = jobs.binary_search_by_key(&number, |job| job.number).ok()?;
            jobs.remove(at)
        })
    }
}

impl State {
    /// Answers within `max_wait`, unless a thread has begun to score the request by then.
    pub async fn ask(
        self: &Arc<State>,
        call: Call,
        version: Option<&str>,
        held: Arc<Held>,
    ) -> Result<Reply, Refusal> {
        let (asker, mut answer) = oneshot::channel();
        let number = self.requests.fetch_add(1, Ordering::Relaxed);
        let content = Content::Call { call: call.into(), version: version.map(String::from), held };
        self.enqueue(Job { content, number, since: Instant::now(), asker }, true);
        let _asking = Asking(&self.queue, number);

        let answered = match tokio::time::timeout(self.max_wait, &mut answer).await {
            Ok(answered) => answered,
            Err(_) if self.queue.withdraw(number).is_some() => return Err(self.waited_too_long()),
            Err(_) => answer.await,
        };
        answered.unwrap_or_else(|_| {
            let message = "scoring has failed; the server's log says where";
            Err(Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, message))
        })
    }

    fn waited_too_long(&self) -> Refusal {
        Refusal::unavailable(format!(
            "the server is overloaded: the request has waited for over {:?}; try again shortly",
            self.max_wait
        ))
    }

    /// Lets a job wait, or refuses it. A taker that will come to it itself need not `wake` another.
    pub fn enqueue(self: &Arc<State>, job: Job, wake: bool) {
        let mut waiting = self.queue.lock();
        let is_full = waiting.small.len() + waiting.large.len() >= limits::WAITING_REQUESTS;
        let jobs = match job.small_bytes() {
            Some(_) => &mut waiting.small,
            None => &mut waiting.large,
        };
        let was_waiting = matches!(job.content, Content::Decoded(..));
        let is_slow = |oldest: &Job| job.since.duration_since(oldest.since) > self.max_wait / 2;
        let refusal = if was_waiting && job.since.elapsed() >= self.max_wait {
            // Its asker may have looked for it while it was being decoded.
            Some(self.waited_too_long())
        } else if is_full {
            Some(Refusal::overloaded("its queue is full"))
        } else if jobs.front().is_some_and(is_slow) {
            Some(Refusal::overloaded("requests are waiting too long"))
        } else {
            None
        };
        if let Some(refusal) = refusal {
            drop(waiting);
            drop(job.content);
            return drop(job.asker.send(Err(refusal)));
        }
        jobs.insert(jobs.partition_point(|other| other.number < job.number), job);
        if wake {
            self.add_taker(waiting);
        }
    }

    /// A thread that has found no job that could begin has stopped looking. Now there may be one.
    pub fn wake_for_large(self: &Arc<State>) {
        let waiting = self.queue.lock();
        if !waiting.large.is_empty() {
            self.add_taker(waiting);
        }
    }

    fn add_taker(self: &Arc<State>, mut waiting: MutexGuard<Waiting>) {
        if waiting.takers < self.queue.threads {
            waiting.takers += 1;
            drop(waiting);
            let state = self.clone();
            self.pool.detach(move || state.work());
        }
    }
}
