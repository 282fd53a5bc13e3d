//! The thread that builds the index while exact search answers, and then keeps measuring its recall.
//!
//! The first measure is on made-up queries. Each later one is on queries that were really asked,
//! and can only make the search broader, or give the index up.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use xdl_kernels::{Isa, Pool};

use crate::exact::ItemVectors;
use crate::graph::{Graph, RECALL_TOP};
use crate::tuning::{Tuned, Tuner};

/// How many queries recall is measured on.
pub const SAMPLE_QUERIES: usize = 200;
/// After a measure, the thread rests for this many times as long as that took.
const REST_FACTOR: u32 = 100;

pub struct IndexSettings {
    /// Queries like those that will be asked.
    pub samples: Vec<Vec<f32>>,
    /// Whether the index is used even where exact search costs less.
    pub is_forced: bool,
}

/// How queries are answered just now.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Method {
    Exact,
    /// Exactly, until the index is ready.
    Building,
    /// `recall` is the measured share of the exact best [`RECALL_TOP`] items that it finds.
    Index {
        recall: f64,
    },
}

impl Method {
    pub fn recall(self) -> f64 {
        if let Method::Index { recall } = self { recall } else { 1.0 }
    }
}

#[derive(Clone, Default)]
pub(crate) enum State {
    #[default]
    Building,
    Ready(Arc<Graph>, Tuned),
    GivenUp,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    /// Distinct queries that have come since the last measure.
    asked: Mutex<Vec<Vec<f32>>>,
    is_abandoned: AtomicBool,
}

/// Dropping it stops the thread.
pub(crate) struct Background {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Background {
    /// `pool` will search. The index is built on half as many threads of its own.
    pub fn start(pool: &Pool, items: Arc<ItemVectors>, settings: IndexSettings) -> Background {
        let shared = Arc::new(Shared::default());
        let work = Work {
            shared: shared.clone(),
            items,
            settings,
            searchers: pool.threads(),
            isa: pool.isa(),
        };
        let thread = thread::Builder::new().name("xdl-index".into()).spawn(move || {
            if let Err(why) = work.run() {
                work.shared.give_up(&why);
            }
        });
        let thread = thread.inspect_err(|error| shared.give_up(&error.to_string())).ok();
        Background { shared, thread }
    }

    pub fn state(&self) -> State {
        lock(&self.shared.state).clone()
    }

    pub fn method(&self) -> Method {
        match self.state() {
            State::Building => Method::Building,
            State::Ready(_, tuned) => Method::Index { recall: tuned.recall },
            State::GivenUp => Method::Exact,
        }
    }

    /// Keeps a query for the next measure, if that still needs some.
    pub fn note(&self, vector: &[f32]) {
        let mut asked = lock(&self.shared.asked);
        if asked.len() == SAMPLE_QUERIES || asked.iter().any(|known| known == vector) {
            return;
        }
        asked.push(vector.to_vec());
        if asked.len() == SAMPLE_QUERIES
            && let Some(thread) = &self.thread
        {
            thread.thread().unpark();
        }
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        self.shared.is_abandoned.store(true, Ordering::Relaxed);
        if let Some(thread) = self.thread.take() {
            thread.thread().unpark();
            // A panic has been logged where it happened.
            drop(thread.join());
        }
    }
}

impl Shared {
    fn is_abandoned(&self) -> bool {
        self.is_abandoned.load(Ordering::Relaxed)
    }

    fn give_up(&self, why: &str) {
        *lock(&self.state) = State::GivenUp;
        if !self.is_abandoned() {
            tracing::info!("search is exact, and the index is not used: {why}");
        }
    }

    /// Waits for enough queries, and for at least `rest`. `None` if the index is abandoned.
    fn next_samples(&self, rest: Duration) -> Option<Vec<Vec<f32>>> {
        let began = Instant::now();
        while !self.is_abandoned() {
            if let Some(left) = rest.checked_sub(began.elapsed()) {
                thread::park_timeout(left);
            } else if lock(&self.asked).len() == SAMPLE_QUERIES {
                return Some(std::mem::take(&mut lock(&self.asked)));
            } else {
                thread::park();
            }
        }
        None
    }
}

struct Work {
    shared: Arc<Shared>,
    items: Arc<ItemVectors>,
    settings: IndexSettings,
    searchers: usize,
    isa: Isa,
}

impl Work {
    fn pool(&self, threads: usize) -> Result<Pool, String> {
        Pool::new(threads, self.isa).map_err(|error| format!("cannot start threads: {error}"))
    }

    fn run(&self) -> Result<(), String> {
        let Work { shared, items, settings, .. } = self;
        let began = Instant::now();
        let threads = (self.searchers / 2).max(1);
        tracing::info!(
            "building the index of {} items on {threads} thread(s); search is exact meanwhile",
            items.len()
        );
        let is_abandoned = &shared.is_abandoned;
        let graph = Graph::build(&self.pool(threads)?, items, self.searchers, is_abandoned)?;
        let graph = Arc::new(graph);
        let pool = &self.pool(1)?;
        let tuner =
            Tuner { pool, items, graph: &graph, is_forced: settings.is_forced, is_abandoned };
        let mut tuned = tuner.tune(&settings.samples, RECALL_TOP)?;
        *lock(&shared.state) = State::Ready(graph.clone(), tuned);
        tracing::info!(
            "the index is in use after {:.1} s: its recall of the exact top {RECALL_TOP} is {:.3}, at a search width of {}",
            began.elapsed().as_secs_f64(),
            tuned.recall,
            tuned.breadth.usual
        );

        let mut rest = Duration::ZERO;
        while let Some(samples) = shared.next_samples(rest) {
            let began = Instant::now();
            let before = tuned.breadth.usual;
            tuned = tuner.tune(&samples, before)?;
            *lock(&shared.state) = State::Ready(graph.clone(), tuned);
            if rest.is_zero() || tuned.breadth.usual > before {
                tracing::info!(
                    "on recent requests the index's recall is {:.3}, at a search width of {}",
                    tuned.recall,
                    tuned.breadth.usual
                );
            }
            rest = began.elapsed() * REST_FACTOR;
        }
        Ok(())
    }
}
