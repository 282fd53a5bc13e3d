//! A run in one process: the store and the coordinator are called directly.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use xdl_batch::id::PARTITIONS;
use xdl_checkpoint::RunFolder;
use xdl_coordinator::{Directive, Ending};
use xdl_inference::Network;
use xdl_kernels::Pool;
use xdl_model_server::Shard;

use crate::{
    Changes, Chief, Conductor, Coordination, Error, Hook, Inbox, Job, Opened, Poll, Reply, Session,
    Stats, Summary,
};

/// A file that arrives wakes nobody, so an idle worker asks again this often.
const LOOK_AGAIN: Duration = Duration::from_millis(100);

pub struct LocalRun {
    job: Job,
    run: RunFolder,
    pool: Arc<Pool>,
    workers: usize,
    began: Instant,
    changed: Condvar,
    pub conductor: Arc<Mutex<Conductor>>,
    pub shard: Arc<Shard>,
    pub stats: Arc<Stats>,
    inboxes: Vec<Arc<Inbox>>,
}

impl LocalRun {
    pub fn new(opened: Opened, pool: Arc<Pool>, workers: usize) -> Result<LocalRun, Error> {
        let (job, run) = (opened.job.clone(), opened.run.clone());
        let supplies = job.network.load_content(&pool, 0..PARTITIONS)?;
        // A thread is never lost alone, so no lease need run out.
        let conductor =
            Conductor::new(opened, job.config(workers, Duration::MAX)?, Duration::ZERO)?;
        let Network { model, graph, .. } = job.network.clone();
        Ok(LocalRun {
            inboxes: (0..workers)
                .map(|_| Arc::new(Inbox::new(graph.layout.trained_floats())))
                .collect(),
            shard: Arc::new(Shard::new(
                model,
                graph.server_side(),
                pool.clone(),
                run.clone(),
                0..PARTITIONS,
                workers,
                supplies,
            )),
            conductor: Arc::new(Mutex::new(conductor)),
            stats: Arc::default(),
            began: Instant::now(),
            changed: Condvar::new(),
            job,
            run,
            pool,
            workers,
        })
    }

    fn conductor(&self) -> MutexGuard<'_, Conductor> {
        self.conductor.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// From any thread: makes [`LocalRun::train`] save and return.
    pub fn interrupt(&self) {
        self.conductor().interrupt();
        self.changed.notify_all();
    }

    /// Trains until the run finishes or is interrupted. `hooks` run after the model file's own.
    pub fn train(&self, hooks: Vec<Box<dyn Hook>>) -> Result<Summary, Error> {
        /// Ends the run for the other workers if this one panics.
        struct Unwinding<'a>(&'a LocalRun);
        impl Drop for Unwinding<'_> {
            fn drop(&mut self) {
                self.0.conductor().abort("a worker panicked".into());
                self.0.changed.notify_all();
            }
        }

        let chief = Mutex::new(Chief::new(&self.job, &self.run, hooks));
        let work = |worker| {
            let _unwinding = Unwinding(self);
            Session::new(
                [worker, self.workers],
                (&self.job, &self.run),
                &self.pool,
                &*self.shard,
                &chief,
                &self.stats,
            )
            .run(self)
        };
        let ending = std::thread::scope(|scope| {
            (1..self.workers).for_each(|worker| drop(scope.spawn(move || work(worker))));
            work(0)
        });
        match ending? {
            Ending::Failed(message) => Err(Error::Other(message)),
            _ => {
                let summary = self.conductor().summary().cloned();
                let summary = summary.expect("written before the end was told");
                crate::close(&self.job, &self.run, summary, &self.pool)
            }
        }
    }
}

impl Coordination for LocalRun {
    fn poll(&self, mut poll: Poll) -> Result<Reply, Error> {
        let (mut conductor, report) = (self.conductor(), poll.report.take());
        let mut reply = conductor.poll(Poll { report, ..poll.clone() }, self.began.elapsed());
        self.changed.notify_all();
        while reply.is_idle() {
            conductor = self
                .changed
                .wait_timeout(conductor, LOOK_AGAIN)
                .unwrap_or_else(PoisonError::into_inner)
                .0;
            let before = conductor.coordinator().revision();
            reply = conductor.poll(poll.clone(), self.began.elapsed());
            if conductor.coordinator().revision() != before {
                self.changed.notify_all();
            }
        }
        Ok(reply)
    }

    fn inbox(&self, worker: usize) -> Result<(String, Arc<Inbox>), Error> {
        Ok((String::new(), self.inboxes[worker].clone()))
    }

    fn give(
        &self,
        peers: &[&(usize, String)],
        changes: &Arc<Changes>,
    ) -> Result<Vec<usize>, Error> {
        peers.iter().for_each(|(peer, _)| self.inboxes[*peer].receive(changes));
        Ok(Vec::new())
    }
}

impl Reply {
    /// Whether it gives the worker nothing to do, even as chief.
    pub fn is_idle(&self) -> bool {
        let has_news = self.briefing.as_ref().is_some_and(|briefing| {
            briefing.hooks.is_some()
                || !briefing.records.is_empty()
                || briefing.saving.is_some_and(|(_, is_awaited)| is_awaited)
        });
        self.directive == Directive::Wait && !has_news
    }
}
