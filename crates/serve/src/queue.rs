//! Requests that wait for a compute thread, and whose turn is next.
//!
//! Nothing waits for a batch to fill: a free thread takes what is there. A lone request is spread
//! over all idle threads, and under load each thread works on its own. Small and large requests wait
//! apart, so that the large ones cannot hold the small ones up.
//!
//! The queue starts no thread. It counts those at work, and tells its caller when to start another.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use crate::limits;
use crate::memory::Reservation;
use crate::protocol::{RawRequest, Reply};
use crate::refusal::Refusal;
use crate::work::Work;

/// A body up to this size may hold a small request.
const SMALL_BYTES: usize = 32 << 10;
/// The most that one thread takes from the queue at a time.
const BATCH_REQUESTS: usize = 32;
const BATCH_BYTES: usize = 128 << 10;
/// How many large requests may be under way, for each thread.
const SLOTS_PER_THREAD: usize = 2;
/// Decoding takes up to 30 times a body's size, so the large bodies that are being decoded have at most
/// this many bytes together, however many threads there are. A larger one is decoded alone.
const DECODING_BYTES: usize = 8 << 20;

/// The way back to a request's handler. It closes when the client goes.
pub(crate) struct ReplySender(pub oneshot::Sender<Result<Reply, Refusal>>);

impl ReplySender {
    pub fn send(self, reply: Result<Reply, Refusal>) {
        // A client that has gone needs no reply.
        drop(self.0.send(reply));
    }

    pub fn is_closed(&self) -> bool {
        self.0.is_closed()
    }
}

pub(crate) struct QueuedRequest {
    pub content: Content,
    /// Requests are numbered in the order of their arrival.
    pub number: u64,
    pub arrived: Instant,
    pub reply_to: ReplySender,
}

/// A request's inputs. Their bytes count for as long as they are here, even if the client has gone.
pub(crate) enum Content {
    Raw {
        raw: Box<RawRequest>,
        /// The only version that may answer.
        version: Option<String>,
        reservation: Arc<Reservation>,
    },
    /// A request that has a small body, and has turned out to be large once it was decoded.
    Decoded { decoded: Work, reservation: Reservation },
}

impl QueuedRequest {
    /// The size of its body, if it may be a small request.
    fn small_bytes(&self) -> Option<usize> {
        match &self.content {
            Content::Raw { reservation, .. } if reservation.bytes() <= SMALL_BYTES => {
                Some(reservation.bytes())
            }
            _ => None,
        }
    }

    /// Its share of [`DECODING_BYTES`].
    fn decoding_bytes(&self) -> usize {
        match &self.content {
            Content::Raw { reservation, .. } => reservation.bytes().min(DECODING_BYTES),
            Content::Decoded { .. } => 0,
        }
    }
}

/// A large request whose scoring has begun.
pub(crate) struct SlicedRequest {
    pub decoded: Work,
    pub reply_to: ReplySender,
    pub reservation: Reservation,
    /// Its place among the large requests that are under way.
    pub _slot: Permit,
}

/// An amount that is taken out of a limited supply, until this is dropped.
pub(crate) struct Permit {
    taken: Arc<AtomicUsize>,
    amount: usize,
}

impl Permit {
    fn take(taken: &Arc<AtomicUsize>, amount: usize) -> Permit {
        taken.fetch_add(amount, Ordering::Relaxed);
        Permit { taken: taken.clone(), amount }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.taken.fetch_sub(self.amount, Ordering::Relaxed);
    }
}

/// What a compute thread is to do next.
pub(crate) enum Turn {
    /// Decode these requests, and score them together.
    Small(Vec<QueuedRequest>),
    /// Decode this request, and score its first slice.
    Large { request: QueuedRequest, slot: Permit, decoding: Permit },
    /// Score this request's next slice.
    Slice(SlicedRequest),
}

pub(crate) struct Queue {
    waiting: Mutex<Waiting>,
    threads: usize,
    /// How long a request may wait for a compute thread.
    pub max_wait: Duration,
    slots_taken: Arc<AtomicUsize>,
    decoding_bytes: Arc<AtomicUsize>,
}

#[derive(Default)]
struct Waiting {
    /// `small` and `large` are both in the order of arrival.
    small: VecDeque<QueuedRequest>,
    large: VecDeque<QueuedRequest>,
    sliced: VecDeque<SlicedRequest>,
    /// The threads that are taking turns, or have been told to.
    busy_threads: usize,
}

impl Waiting {
    fn len(&self) -> usize {
        self.small.len() + self.large.len()
    }

    /// Counts one more thread as busy, unless all `threads` are.
    fn claim_thread(&mut self, threads: usize) -> bool {
        let is_one_idle = self.busy_threads < threads;
        if is_one_idle {
            self.busy_threads += 1;
        }
        is_one_idle
    }
}

impl Queue {
    pub fn new(threads: usize, max_wait: Duration) -> Queue {
        Queue {
            waiting: Mutex::default(),
            threads,
            max_wait,
            slots_taken: Arc::default(),
            decoding_bytes: Arc::default(),
        }
    }

    fn lock(&self) -> MutexGuard<'_, Waiting> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// How many requests no thread has begun.
    pub fn len(&self) -> usize {
        self.lock().len()
    }

    /// Lets a request wait, or sends it a refusal. Returns whether the caller must start a thread,
    /// which it never must unless it `wants_thread`.
    #[must_use]
    pub fn push(&self, request: QueuedRequest, wants_thread: bool) -> bool {
        let mut waiting = self.lock();
        let is_full = waiting.len() >= limits::WAITING_REQUESTS;
        let line = match request.small_bytes() {
            Some(_) => &mut waiting.small,
            None => &mut waiting.large,
        };
        let has_waited_before = matches!(request.content, Content::Decoded { .. });
        let is_slow = line.front().is_some_and(|oldest| {
            request.arrived.duration_since(oldest.arrived) > self.max_wait / 2
        });
        let refusal = if has_waited_before && request.arrived.elapsed() >= self.max_wait {
            // Its handler may have tried to withdraw it while it was being decoded.
            self.waited_too_long()
        } else if is_full {
            Refusal::overloaded("its queue is full")
        } else if is_slow {
            Refusal::overloaded("requests are waiting too long")
        } else {
            let place = line.partition_point(|other| other.number < request.number);
            line.insert(place, request);
            return wants_thread && waiting.claim_thread(self.threads);
        };
        drop(waiting);
        drop(request.content);
        request.reply_to.send(Err(refusal));
        false
    }

    pub fn waited_too_long(&self) -> Refusal {
        Refusal::unavailable(format!(
            "the server is overloaded: the request has waited for over {:?}; try again shortly",
            self.max_wait
        ))
    }

    /// Returns whether the caller must start a thread for the large requests that wait. A thread
    /// that found no room to decode one has stopped looking, so this is asked whenever room is freed.
    #[must_use]
    pub fn claim_thread_for_large(&self) -> bool {
        let mut waiting = self.lock();
        !waiting.large.is_empty() && waiting.claim_thread(self.threads)
    }

    /// Gives a thread its next turn: a slice of a request that has begun, unless it `prefers_new`
    /// requests. After `None` the thread counts as idle, and must stop.
    pub fn next_turn(&self, prefers_new: bool) -> Option<Turn> {
        let mut waiting = self.lock();
        if !prefers_new && let Some(sliced) = waiting.sliced.pop_front() {
            return Some(Turn::Slice(sliced));
        }
        let turn = self
            .take_large(&mut waiting)
            .or_else(|| take_small(&mut waiting.small))
            .or_else(|| waiting.sliced.pop_front().map(Turn::Slice));
        if turn.is_none() {
            waiting.busy_threads -= 1;
        }
        turn
    }

    /// Takes the oldest request, if that is a large one and there is room to begin it.
    fn take_large(&self, waiting: &mut Waiting) -> Option<Turn> {
        let request = waiting.large.front()?;
        let bytes = request.decoding_bytes();
        let is_oldest = waiting.small.front().is_none_or(|small| request.number < small.number);
        let has_slot = self.slots_taken.load(Ordering::Relaxed) < SLOTS_PER_THREAD * self.threads;
        let can_decode = self.decoding_bytes.load(Ordering::Relaxed) + bytes <= DECODING_BYTES;
        if !(is_oldest && has_slot && can_decode) {
            return None;
        }
        Some(Turn::Large {
            request: waiting.large.pop_front()?,
            slot: Permit::take(&self.slots_taken, 1),
            decoding: Permit::take(&self.decoding_bytes, bytes),
        })
    }

    /// Puts a request back between two of its slices. The caller goes on taking turns.
    pub fn push_sliced(&self, sliced: SlicedRequest) {
        self.lock().sliced.push_back(sliced);
    }

    /// Takes a request out, if it is still waiting.
    pub fn withdraw(&self, number: u64) -> Option<QueuedRequest> {
        let Waiting { small, large, .. } = &mut *self.lock();
        for line in [small, large] {
            if let Ok(at) = line.binary_search_by_key(&number, |request| request.number) {
                return line.remove(at);
            }
        }
        None
    }
}

/// Takes as many of the oldest small requests as make a batch, without those whose client has gone.
fn take_small(small: &mut VecDeque<QueuedRequest>) -> Option<Turn> {
    let mut count = 0;
    let mut bytes = 0;
    for request in small.iter().take(BATCH_REQUESTS) {
        bytes += request.small_bytes().unwrap_or_default();
        if bytes > BATCH_BYTES {
            break;
        }
        count += 1;
    }
    if count == 0 {
        return None;
    }
    let batch = small.drain(..count).filter(|request| !request.reply_to.is_closed());
    Some(Turn::Small(batch.collect()))
}
