//! Runs the step's stages in an order that waits for the network as seldom as the coordinator allows.
//!
//! ```text
//! plain        compute 1   PUSH 1   POLL   PULL 2   compute 2
//!
//! ahead        compute 1   PUSH 1, PULL 2   compute 2
//!                                           POLL
//!
//! overlapped   compute 1   compute 2
//!                          PUSH 1, PULL 3   POLL
//! ```
//!
//! What is done for batch 2 before the poll's reply is a head start. It changes nothing outside this
//! worker, so if the reply does not keep it, it is dropped and the plain order takes over.

use std::rc::Rc;
use std::sync::Arc;
use std::thread;

use xdl_coordinator::{HeadStart, Lookahead, Reply, Report, Ticket};
use xdl_data::PreparedBatch;
use xdl_job::Error;
use xdl_model_server::Push;
use xdl_protocol::Version;

use crate::prefetch::{DeferredPush, Prefetch};
use crate::stats::Stage;
use crate::step::Step;

pub(crate) struct Pipeline<'a> {
    pub step: Step<'a>,
    /// The last batch's gradient. The store lets go of it at the next pull, and then its memory is used again.
    pub push: Arc<Push>,
    /// The head start's gradient, which is computed while the last one is sent or measured.
    next_push: Arc<Push>,
    /// The last reply's ticket, until a push carries its mandate.
    pub ticket: Option<Ticket>,
    ahead: Option<BatchAhead>,
    prefetch: Prefetch,
}

/// The batch of a head start. The step holds its weights.
struct BatchAhead {
    start: HeadStart,
    batch: Rc<PreparedBatch>,
    computed: Option<Result<Report, Error>>,
}

/// A batch that has been read before the coordinator has given it out.
struct LaterBatch {
    number: u64,
    batch: Rc<PreparedBatch>,
}

impl<'a> Pipeline<'a> {
    pub fn new(step: Step<'a>) -> Pipeline<'a> {
        Pipeline {
            step,
            push: Arc::default(),
            next_push: Arc::default(),
            ticket: None,
            ahead: None,
            prefetch: Prefetch::default(),
        }
    }

    pub fn head_start(&self) -> Option<HeadStart> {
        self.ahead.as_ref().map(|ahead| ahead.start)
    }

    /// Trains on batch `number`, which `reply` gives. `upcoming` batches are prepared ahead. The
    /// report holds only once [`Pipeline::compute_during`] has seen the push through.
    pub fn train(&mut self, reply: &Reply, number: u64, upcoming: &[u64]) -> Result<Report, Error> {
        let Reply { version, lookahead, .. } = reply;
        let ahead = self.ahead.take().filter(|_| lookahead.keeps_head_start);
        // Weights that were pulled behind a dropped head start would be too old in their turn.
        let prefetched = self.prefetch.start.take().filter(|_| ahead.is_some());
        let Some(batch) = self.step.read(version, number, upcoming)? else {
            return Ok(Report::StreamEnded(number));
        };
        if ahead.is_none() {
            self.step.pull(version, &batch)?;
        }
        let report = match ahead.and_then(|ahead| ahead.computed) {
            Some(computed) => {
                self.swap_pushes();
                computed?
            }
            None => self.step.compute(number, &batch, &mut self.push)?,
        };

        let Lookahead { next_batch, batch_after_next, .. } = *lookahead;
        let next = self.read_later(version, next_batch, upcoming);
        let after_next = self.read_later(version, batch_after_next, upcoming);
        Arc::make_mut(&mut self.push).mandate = self.ticket.take().map(|ticket| ticket.mandate);
        match (next, after_next) {
            (None, _) => self.step.push(version, &self.push)?,
            (Some(next), None) => self.push_and_pull(version, next)?,
            (Some(next), Some(after_next)) => {
                self.load_weights(version, next, prefetched)?;
                self.defer_push(version, after_next);
            }
        }
        self.step.stats.count(&batch);
        Ok(report)
    }

    /// Sends a push that was deferred, and calls `poll` with its outcome. Meanwhile it computes the
    /// head start's batch, unless that batch's dense weights depend on the reply.
    pub fn compute_during<T: Send>(
        &mut self,
        poll: impl FnOnce(Result<(), Error>) -> T + Send,
    ) -> T {
        let Pipeline { step, next_push, ahead, prefetch, .. } = self;
        let Step { store, stats, .. } = *step;
        let exchange = || poll(prefetch.exchange(store));
        let is_due =
            |ahead: &&mut BatchAhead| ahead.computed.is_none() && step.pulls_dense_weights();
        let Some(ahead) = ahead.as_mut().filter(is_due) else {
            return stats.time(Stage::Wait, exchange);
        };
        thread::scope(|scope| {
            let exchange = scope.spawn(exchange);
            ahead.computed = Some(step.compute(ahead.start.batch, &ahead.batch, next_push));
            let outcome = stats.time(Stage::Wait, || exchange.join());
            outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    fn swap_pushes(&mut self) {
        std::mem::swap(&mut self.push, &mut self.next_push);
        // The old batch's memory can be used again only once nothing else holds its ids.
        Arc::make_mut(&mut self.next_push).unique = Arc::default();
    }

    /// `None` also if the batch has a fault, which is reported when its turn comes.
    fn read_later(
        &mut self,
        version: &Version,
        number: Option<u64>,
        upcoming: &[u64],
    ) -> Option<LaterBatch> {
        let number = number?;
        let after_it = &upcoming[upcoming.partition_point(|&other| other <= number)..];
        let batch = self.step.read(version, number, after_it).ok()??;
        Some(LaterBatch { number, batch })
    }

    fn push_and_pull(&mut self, version: &Version, next: LaterBatch) -> Result<(), Error> {
        if let Some(step) = self.step.push_and_pull(version, &self.push, &next.batch)? {
            self.begin_head_start(version, step, next);
        }
        Ok(())
    }

    /// Gives the step the weights for `next`: those that the last push has brought, or else new ones.
    fn load_weights(
        &mut self,
        version: &Version,
        next: LaterBatch,
        prefetched: Option<HeadStart>,
    ) -> Result<(), Error> {
        if let Some(start) = prefetched.filter(|start| start.batch == next.number) {
            self.step.swap_weights(&mut self.prefetch.rows, &mut self.prefetch.dense);
            self.begin_head_start(version, start.step, next);
        } else {
            self.step.pull(version, &next.batch)?;
            self.begin_head_start(version, version.step, next);
        }
        Ok(())
    }

    fn begin_head_start(&mut self, version: &Version, step: u64, next: LaterBatch) {
        let start = HeadStart { batch: next.number, generation: version.generation, step };
        self.ahead = Some(BatchAhead { start, batch: next.batch, computed: None });
    }

    fn defer_push(&mut self, version: &Version, pulled: LaterBatch) {
        self.prefetch.deferred = Some(DeferredPush {
            version: version.clone(),
            push: self.push.clone(),
            pulled_batch: pulled.number,
            pulled_ids: pulled.batch.unique.clone(),
        });
    }
}
