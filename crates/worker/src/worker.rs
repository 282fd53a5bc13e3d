//! The worker's loop: report what was done, learn what to do, and do it.

use std::sync::MutexGuard;

use xdl_backend::{DeviceReplica, Placement, new_device_replica};
use xdl_chief::{Chief, Term, collect_save};
use xdl_coordinator::{ChiefState, Directive, Poll, Reply, Report};
use xdl_gate::Meter;
use xdl_job::{Error, Job};
use xdl_model_server::clip_scale;
use xdl_protocol::Ending;
use xdl_spec::{Mode, Replicas};

use crate::batches::WorkerBatches;
use crate::context::{Connections, WorkerContext};
use crate::dense_sync::{Ako, AllReduce, Asynchronous, DenseSync, LocalSgd, Replica, Synchronous};
use crate::dense_tower::{DenseTower, ForwardBackward, TrainingPass};
use crate::evaluation::score_part;
use crate::failure::report_of;
use crate::pipeline::Pipeline;
use crate::progressive::{Metered, ScoreThenTrain};
use crate::push::PushBuilder;
use crate::readings::{is_log_point, take_readings};
use crate::stats::Stage;
use crate::step::Step;

/// Works until the run ends. A step's failures go to the coordinator, and come back as the ending.
pub fn run_worker(context: WorkerContext) -> Result<Ending, Error> {
    let mut job = context.job.clone();
    loop {
        job.load_side_tables()?;
        match work(WorkerContext { job: &job, ..context })? {
            Outcome::Ended(ending) => return Ok(ending),
            Outcome::NewSideTables(newer) => job = *newer,
        }
    }
}

enum Outcome {
    Ended(Ending),
    /// A generation has begun with other side tables. The worker joins it anew, with this job.
    NewSideTables(Box<Job>),
}

fn work(context: WorkerContext) -> Result<Outcome, Error> {
    let mut worker = Worker { pipeline: Pipeline::new(new_step(context)?), context };
    let coordinator = context.connections.coordinator;
    let member = worker.pipeline.step.dense_sync.member();
    let first_poll = Poll { worker: context.index, member, ..Poll::default() };
    let mut reply = context.stats.time(Stage::Wait, || coordinator.poll(first_poll))?;
    let mut generation = 0;
    loop {
        if let Directive::End(ending) = reply.directive {
            if reply.chief.is_some() {
                worker.chief().end(&ending);
            }
            return Ok(Outcome::Ended(ending));
        }
        if reply.version.generation != generation {
            generation = reply.version.generation;
            if let Some(newer) = context.job.with_newer_side_tables(context.run)? {
                return Ok(Outcome::NewSideTables(Box::new(newer)));
            }
        }
        worker.pipeline.ticket = reply.lookahead.ticket.take();
        let report = worker.handle(&reply).unwrap_or_else(|error| report_of(error, &reply));
        let mut poll = worker.next_poll(&reply, report);
        reply = worker.pipeline.compute_during(|pushed| {
            if let Err(error) = pushed {
                poll.report = report_of(error, &reply);
            }
            coordinator.poll(poll)
        })?;
    }
}

/// Here alone a back end, a mode and a pass are chosen.
fn new_step(context: WorkerContext) -> Result<Step, Error> {
    let WorkerContext { job, run, pool, workers, stats, connections, .. } = context;
    let backend;
    let dense_sync: Box<dyn DenseSync>;
    if job.model().train.uses_all_reduce() {
        let placement = Placement { worker: context.index, threads: pool.threads() };
        let DeviceReplica { backend: on_device, weights } =
            new_device_replica(job.model(), &job.network.graph, placement)?;
        backend = on_device;
        dense_sync = Box::new(AllReduce::new(context, weights));
    } else {
        backend = job.network.backend(pool, context.index)?;
        dense_sync = sync_on_host(context);
    }
    Ok(Step {
        batches: WorkerBatches::new(job.reader(run, pool, workers), job.epoch_shape(workers)),
        store: connections.store,
        tower: DenseTower::new(job, pool, backend, training_pass(job)),
        dense_sync,
        push_builder: PushBuilder::new(job),
        stats,
        rows: Vec::new(),
    })
}

fn training_pass(job: &Job) -> Box<dyn TrainingPass> {
    let pass: Box<dyn TrainingPass> = if job.source.is_online() {
        Box::new(ScoreThenTrain::new(&job.network.graph))
    } else {
        Box::new(ForwardBackward)
    };
    if !job.is_gated() {
        return pass;
    }
    Box::new(Metered { pass, meter: Meter::new(job.network.model.clone()) })
}

/// The mode's way to keep dense weights in step that lie in this process's memory.
fn sync_on_host(context: WorkerContext<'_>) -> Box<dyn DenseSync + '_> {
    let WorkerContext { job, pool, workers, connections, .. } = context;
    let replica = || Replica::new(job, pool, connections.replicas, context.index, workers);
    match job.model().train.mode {
        Mode::Sync { .. } => Box::new(Synchronous),
        Mode::Async { replicas: None, .. } => Box::new(Asynchronous::new(job, pool)),
        Mode::Async { replicas: Some(Replicas::LocalSgd { .. }), .. } => {
            Box::new(LocalSgd::new(replica()))
        }
        Mode::Async { replicas: Some(Replicas::Ako { partitions }), .. } => {
            let peers = connections.peers.expect("under Ako a worker is given its peers");
            Box::new(Ako::new(replica(), peers, partitions))
        }
    }
}

struct Worker<'a> {
    context: WorkerContext<'a>,
    pipeline: Pipeline<'a>,
}

impl<'a> Worker<'a> {
    fn chief(&self) -> MutexGuard<'a, Chief> {
        self.context.chief.lock().expect("a panic in another thread")
    }

    fn next_poll(&self, reply: &Reply, report: Option<Report>) -> Poll {
        let version = &reply.version;
        let term = match reply.chief {
            Some(_) => self.chief().term_in(version.generation),
            None => Term::default(),
        };
        Poll {
            worker: self.context.index,
            process: 0,
            generation: version.generation,
            step: version.step,
            term: term.number,
            seen_step: term.seen_step,
            report,
            member: self.pipeline.step.dense_sync.member(),
            head_start: self.pipeline.head_start(),
            unused_ticket: self.pipeline.ticket.as_ref().map(|ticket| ticket.number),
        }
    }

    /// If something comes before the reply's directive, the coordinator gives that again.
    fn handle(&mut self, reply: &Reply) -> Result<Option<Report>, Error> {
        // Other workers may be waiting for this one's part, so it comes before the hooks.
        let Step { dense_sync, tower, stats, .. } = &mut self.pipeline.step;
        stats.time(Stage::Push, || dense_sync.catch_up(reply, tower.weights_mut()))?;
        if let Some(state) = &reply.chief
            && let Some(report) = self.act_as_chief(reply, state)?
        {
            return Ok(Some(report));
        }
        self.follow_directive(reply)
    }

    fn act_as_chief(&self, reply: &Reply, state: &ChiefState) -> Result<Option<Report>, Error> {
        let store = self.context.connections.store;
        if let Some(saved) = collect_save(store, &reply.version, state)? {
            return Ok(Some(saved));
        }
        self.chief().show_steps(reply, state, |record| {
            let is_due = is_log_point(&self.context, record, reply.total_steps);
            is_due.then(|| take_readings(&self.context, &self.pipeline, &reply.version))
        })
    }

    fn follow_directive(&mut self, reply: &Reply) -> Result<Option<Report>, Error> {
        let Connections { store, server_towers, .. } = self.context.connections;
        let version = &reply.version;
        let report = match &reply.directive {
            Directive::Train { .. } if !self.pipeline.step.dense_sync.may_train(reply) => {
                return Ok(None);
            }
            Directive::Train { batch, .. } if !self.pipeline.step.wait_for(version, *batch) => {
                Report::StreamQuiet(*batch)
            }
            Directive::Train { batch, upcoming } => self.pipeline.train(reply, *batch, upcoming)?,
            Directive::Await(batch) => {
                let has_come = self.pipeline.step.wait_for(version, *batch);
                return Ok(has_come.then_some(Report::StreamReady(*batch)));
            }
            Directive::Restore { step } => {
                store.restore(version.generation, *step, reply.total_steps)?;
                Report::Restored
            }
            Directive::Measure { batches } => {
                let max_norm =
                    self.context.job.model().optimizer.clip_norm.unwrap_or(f64::INFINITY);
                let unpushed = self.pipeline.step.dense_sync.unpushed_squared_norm(batches)?;
                let mut squared_norms = store.measure(version, batches)?;
                squared_norms.push(unpushed);
                Report::Measured { scale: clip_scale(max_norm, &squared_norms) }
            }
            Directive::Score { part } => {
                let predictions = score_part(&self.context, version, *part, reply.score_parts)?;
                Report::Scored { part: *part, predictions }
            }
            Directive::UpdateTowers(update) => {
                self.context
                    .stats
                    .time(Stage::Push, || server_towers.update_towers(version, update))?;
                Report::TowersUpdated { end_step: update.steps.end }
            }
            Directive::Flush | Directive::Contribute { .. } => {
                return self.pipeline.step.dense_sync.merge(reply);
            }
            Directive::HookPhase { ending, must_save } => {
                let state = reply.chief.as_ref().expect("a hook phase is the chief's");
                return self.chief().hook_phase(store, version, state, ending.clone(), *must_save);
            }
            Directive::Wait | Directive::End(_) => return Ok(None),
        };
        Ok(Some(report))
    }
}
