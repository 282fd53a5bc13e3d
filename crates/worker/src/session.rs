//! The worker loop.
//!
//! ```text
//! batch -> distinct ids -> PULL -> dense tower forward, backward -> one gradient for each id -> PUSH
//! ```

use std::sync::{Arc, Mutex, MutexGuard};

use xdl_batch::id::PARTITIONS;
use xdl_checkpoint::RunFolder;
use xdl_coordinator::{
    Directive, Ending, Readings, Seat, StepRecord, Trained, Version, step_weight,
};
use xdl_data::Prepared;
use xdl_executor::{Executor, Inputs};
use xdl_graph::Layout;
use xdl_inference::{Scorer, Tally};
use xdl_kernels::Pool;
use xdl_model_server::{Absent, Pull, Push, Store, clip_scale, squared_norms};
use xdl_spec::Replicas;

use crate::ako::Ako;
use crate::batches::Reader;
use crate::replica::Replica;
use crate::{
    Chief, Coordination, Error, Failure, Job, Poll, Reply, Report, Stage, Stats, readings,
    unique_number,
};

pub struct Session<'a> {
    worker: usize,
    workers: usize,
    job: &'a Job,
    pool: &'a Arc<Pool>,
    store: &'a dyn Store,
    chief: &'a Mutex<Chief>,
    stats: &'a Stats,
    reader: Reader<'a>,
    features_by_table: Vec<Vec<usize>>,
    executor: Executor,
    rows: Vec<Vec<f32>>,
    /// The last batch, with its generation and number, and its gradient.
    /// The store lets go of them at the next pull, and then their
    /// memory is used again.
    last: Option<([u64; 2], Prepared)>,
    push: Arc<Push>,
    /// Where the servers do not train the dense weights.
    replica: Option<Replica>,
}

impl<'a> Session<'a> {
    /// For one of so many workers.
    pub fn new(
        [worker, workers]: [usize; 2],
        (job, run): (&'a Job, &'a RunFolder),
        pool: &'a Arc<Pool>,
        store: &'a dyn Store,
        chief: &'a Mutex<Chief>,
        stats: &'a Stats,
    ) -> Session<'a> {
        Session {
            worker,
            workers,
            job,
            pool,
            store,
            chief,
            stats,
            reader: Reader::new(job, run, pool, workers),
            features_by_table: job.model().features_by_table(),
            executor: job.network.executor(),
            rows: Vec::new(),
            last: None,
            push: Arc::default(),
            replica: None,
        }
    }

    fn chief(&self) -> MutexGuard<'a, Chief> {
        self.chief.lock().expect("a panic in another thread")
    }

    /// Works until the run ends. Its own failures go to the coordinator, and come back as the ending.
    pub fn run(&mut self, coordination: &dyn Coordination) -> Result<Ending, Error> {
        let seat = self.take_seat(coordination)?;
        let mut poll = Poll { worker: self.worker, seat: seat.clone(), ..Poll::default() };
        loop {
            let reply = self.stats.time(Stage::Wait, || coordination.poll(poll))?;
            if let Directive::End(ending) = reply.directive {
                reply.briefing.inspect(|_| self.chief().end(&ending));
                return Ok(ending);
            }
            let report =
                self.obey(coordination, &reply).unwrap_or_else(|error| self.report(&reply, error));
            let Version { generation, step, .. } = reply.version;
            let (term, seen) = reply.briefing.map_or((0, 0), |_| self.chief().standing(generation));
            poll = Poll {
                worker: self.worker,
                process: 0,
                generation,
                step,
                term,
                seen,
                report,
                seat: seat.clone(),
            };
        }
    }

    fn take_seat(&mut self, coordination: &dyn Coordination) -> Result<Option<Seat>, Error> {
        let Some(replicas) = self.job.model().train.mode.replicas() else { return Ok(None) };
        let (mut seat, mut ako) = (Seat { life: unique_number(), address: String::new() }, None);
        if let Replicas::Ako { partitions } = replicas {
            let inbox;
            (seat.address, inbox) = coordination.inbox(self.worker)?;
            ako = Some(Ako::new(self.worker, seat.life, inbox, partitions));
        }
        self.replica = Some(Replica::new(self.job, self.workers, ako));
        Ok(Some(seat))
    }

    fn obey(
        &mut self,
        coordination: &dyn Coordination,
        reply: &Reply,
    ) -> Result<Option<Report>, Error> {
        let (version, store) = (&reply.version, self.store);
        let saving = reply.briefing.as_ref().and_then(|briefing| briefing.saving);
        if let Some((save, is_awaited)) = saving
            && let Some(saved) = store.finish_save(version.generation, save, is_awaited)?
        {
            return Ok(Some(Report::Saved(save, saved)));
        }
        if let Some(report) = reply
            .briefing
            .as_ref()
            .map(|briefing| {
                self.chief().brief(reply, briefing, |record| self.readings(reply, record))
            })
            .transpose()?
            .flatten()
        {
            return Ok(Some(report));
        }
        if let Some(replica) = &mut self.replica {
            match (&reply.standing, &reply.directive) {
                (Some(standing), directive) => {
                    let (means, flat) =
                        ((&**self.pool, store, coordination), self.executor.weights_mut());
                    self.stats.time(Stage::Push, || {
                        replica.follow(means, (version, reply.total_steps), standing, flat)
                    })?;
                    if let (Directive::Flush, Some(ako)) = (directive, &mut replica.ako) {
                        return ako
                            .flush(coordination, standing)
                            .map(|()| Some(Report::Flushed(standing.round)));
                    } else if let Directive::Contribute { with_state } = *directive {
                        store
                            .contribute(version, replica.contribution(self.worker, with_state)?)?;
                        return Ok(Some(Report::Contributed(standing.round)));
                    }
                }
                // The coordinator has just given this worker up, and seats it again when it asks.
                (None, Directive::Train { .. }) => return Ok(None),
                (None, _) => {}
            }
        }
        Ok(Some(match &reply.directive {
            Directive::Exchange(round) => {
                self.stats.time(Stage::Push, || store.exchange(version, round))?;
                Report::Exchanged(round.steps.end)
            }
            Directive::Restore { step } => store
                .restore(version.generation, *step, reply.total_steps)
                .map(|()| Report::Restored)?,
            Directive::Train { batch, upcoming } => self.train(version, *batch, upcoming)?,
            Directive::Measure { batches } => {
                let max_norm = self.job.model().optimizer.clip_norm.unwrap_or(f64::INFINITY);
                Report::Measured { scale: clip_scale(max_norm, &store.measure(version, batches)?) }
            }
            Directive::Score { part } => {
                let scorer = Scorer {
                    network: &self.job.network,
                    pool: self.pool,
                    read: &|pull| persistently(store, version, pull),
                    progress: &|_, _| (),
                };
                let tally = self
                    .job
                    .eval_part(*part, reply.score_parts)
                    .map(|plan| scorer.tally(plan))
                    .transpose()?;
                Report::Scored { part: *part, tally: tally.unwrap_or_default() }
            }
            Directive::Review { .. } if saving.is_some_and(|(_, is_awaited)| is_awaited) => {
                return Ok(None);
            }
            Directive::Review { ending, must_save } => {
                return self.chief().review(store, reply, ending.clone(), *must_save);
            }
            Directive::Flush
            | Directive::Contribute { .. }
            | Directive::Wait
            | Directive::End(_) => return Ok(None),
        }))
    }

    fn readings(&self, reply: &Reply, record: &StepRecord) -> Option<Readings> {
        let (model, graph) = (self.job.model(), &self.job.network.graph);
        let dense =
            self.replica.as_ref().map_or(&self.push.gradients.dense, |replica| &replica.gradient);
        let trained = dense.get(..graph.layout.trained_floats()).unwrap_or_default();
        readings::is_log_point(model, record, reply.total_steps).then(|| {
            readings::take(model, (self.store, &reply.version), self.stats, &self.push, trained)
        })
    }

    fn train(&mut self, version: &Version, number: u64, upcoming: &[u64]) -> Result<Report, Error> {
        let (stats, network) = (self.stats, &self.job.network);
        let name = [version.generation, number];
        let prepared = match self.last.take_if(|(last, _)| *last == name) {
            Some((_, again)) => Some(again),
            None => stats
                .time(Stage::Read, || self.reader.read(version.generation, number, upcoming))?,
        };
        let Some(prepared) = prepared else { return Ok(Report::Drained(number)) };
        let done = self.last.replace((name, prepared));
        let (_, Prepared { batch, unique, ends_stream, .. }) =
            self.last.as_ref().expect("set above");
        let pull = Pull {
            ids: &unique.tables,
            absent: Absent::Initial,
            rows: &mut self.rows,
            dense: self.replica.is_none().then(|| self.executor.weights_mut()),
        };
        stats.time(Stage::Pull, || self.store.pull(version, pull))?;

        let push = Arc::make_mut(&mut self.push);
        (push.batch, push.samples, push.unique) = (number, batch.rows as u64, unique.clone());
        done.into_iter().for_each(|(_, prepared)| self.reader.recycle(prepared));
        self.replica
            .iter_mut()
            .for_each(|replica| push.gradients.dense = std::mem::take(&mut replica.gradient));
        let (losses, logits) = stats.time(Stage::Compute, || {
            let (graph, inputs) = (&network.graph, Inputs { batch, unique, rows: &self.rows });
            let (is_measured, mut logits) = (network.model.data.follow, None);
            if is_measured && graph.differs_in_training() {
                logits = Some(self.executor.logits(self.pool, inputs, None)?);
            }
            // Dropout goes on as if the run that this one began with had come to this batch.
            let draw =
                self.job.origin.as_ref().map_or(0, |origin| origin.next_batch).wrapping_add(number);
            let losses = self.executor.gradients(self.pool, inputs, draw, &mut push.gradients)?;
            Ok::<_, Error>((
                losses,
                logits.or_else(|| is_measured.then(|| self.executor.last_logits())),
            ))
        })?;
        push.counts.resize_with(self.features_by_table.len(), Vec::new);
        for (at, table) in network.model.tables.iter().enumerate() {
            if table.optimizer.is_none() {
                push.gradients.tables[at].clear();
            } else if table.bounds.count() {
                unique.count(batch, at, &self.features_by_table[at], &mut push.counts[at]);
            }
        }
        let weight = step_weight(batch.rows as u64, self.job.least_samples(1));
        damp_statistics(
            &network.graph.layout,
            self.executor.weights(),
            weight,
            &mut push.gradients.dense,
        );
        if network.model.train.mode.is_async() {
            let clip = |max_norm| {
                clip_scale(
                    max_norm,
                    &squared_norms(self.pool, &network.graph.layout, 0..PARTITIONS, push),
                )
            };
            push.apply_now = Some(weight * network.model.optimizer.clip_norm.map_or(1.0, clip));
        }
        if let Some(replica) = &mut self.replica {
            replica.gradient = std::mem::take(&mut push.gradients.dense);
            replica.pending = push.apply_now.map(|scale| (number, scale));
        }
        stats.time(Stage::Push, || self.store.push(version, self.push.clone()))?;
        stats.count(batch, unique);
        let trained = Trained {
            batch: number,
            samples: batch.rows as u64,
            losses,
            null_labels: batch.null_labels(),
            ends_stream: *ends_stream,
        };
        Ok(Report::Trained(trained, logits.map(|logits| Tally::of(batch, logits))))
    }

    /// What the coordinator should know of an error.
    fn report(&self, reply: &Reply, error: Error) -> Option<Report> {
        let mut message = error.to_string();
        let weights_are_sound = match &error {
            Error::Store(xdl_model_server::Error::Late | xdl_model_server::Error::Unreachable) => {
                return None;
            }
            Error::Store(xdl_model_server::Error::Lost(_)) => return Some(Report::Lost(message)),
            Error::Store(xdl_model_server::Error::Unsaved(_)) => {
                let (save, _) = reply.briefing.as_ref()?.saving?;
                return Some(Report::Unsaved(save, message));
            }
            _ if error.is_damage() => return Some(Report::Damaged(message)),
            Error::Executor(xdl_executor::Error::Diverged)
            | Error::Store(xdl_model_server::Error::Diverged(_)) => {
                let help = "lower `optimizer.dense.lr` or `optimizer.sparse.lr`, set `optimizer.clip_norm`, or give large dense features `transform = \"log1p\"`";
                message = format!(
                    "training diverged after step {}: {message}\n  help: {help}",
                    reply.version.step
                );
                false
            }
            Error::Store(xdl_model_server::Error::Shortage(_)) => true,
            Error::Store(_) | Error::Checkpoint(_) => false,
            _ => true,
        };
        let in_data = matches!(&error, Error::Data(error) if error.is_in_rows());
        let unread = match (&reply.directive, &error) {
            (
                Directive::Train { batch, .. },
                Error::Data(_)
                | Error::Executor(_)
                | Error::Store(xdl_model_server::Error::Shortage(_)),
            ) => Some(*batch),
            _ => None,
        };
        Some(Report::Failed(Failure { message, weights_are_sound, in_data, unread }))
    }
}

/// Running statistics are averaged, not descended on, so a short step's `weight` must be put into
/// what it has observed of them. That lies in its gradient, after the trained weights'.
fn damp_statistics(layout: &Layout, weights: &[f32], weight: f32, gradient: &mut [f32]) {
    if weight < 1.0 {
        for (observed, running) in gradient.iter_mut().zip(weights).skip(layout.trained_floats()) {
            *observed = running + weight * (*observed - running);
        }
    }
}

/// A part of an evaluation takes many pulls, and one lost message should not cost them all.
fn persistently(
    store: &dyn Store,
    version: &Version,
    Pull { ids, absent, rows, mut dense }: Pull,
) -> Result<(), xdl_model_server::Error> {
    const TRIES: usize = 10;
    let tries = (0..TRIES)
        .map(|_| store.pull(version, Pull { ids, absent, rows, dense: dense.as_deref_mut() }));
    let mut answered =
        tries.filter(|result| !matches!(result, Err(xdl_model_server::Error::Unreachable)));
    answered.next().unwrap_or(Err(xdl_model_server::Error::Unreachable))
}
