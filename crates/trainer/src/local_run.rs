//! A run in one process: one model server with every partition, the coordinator, and the workers.

use std::net::Ipv4Addr;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use xdl_batch::id::PARTITIONS;
use xdl_checkpoint::RunFolder;
use xdl_chief::{Chief, Hook};
use xdl_coordinator::{Config, CoordinatorClient, CoordinatorService, Peer, Poll, Reply};
use xdl_job::{Error, Job, LockedRun, Summary, close_run};
use xdl_kernels::Pool;
use xdl_model_server::{Shard, ShardConfig};
use xdl_protocol::Ending;
use xdl_worker::{AkoPeers, Connections, Inbox, PartialChanges, Stats, WorkerContext, run_worker};

/// A file that arrives wakes nobody, so an idle worker polls again this often.
const IDLE_POLL_INTERVAL: Duration = Duration::from_millis(100);

pub struct LocalRun {
    pub coordinator: Arc<CoordinatorService>,
    pub shard: Arc<Shard>,
    pub stats: Arc<Stats>,
    job: Job,
    run: RunFolder,
    pool: Arc<Pool>,
    workers: usize,
    began: Instant,
    news: News,
}

impl LocalRun {
    pub fn new(locked: LockedRun, pool: Arc<Pool>, workers: usize) -> Result<LocalRun, Error> {
        let job = locked.job.clone();
        let run = locked.run.clone();
        let side_inputs = job.network.load_side_inputs(&pool, 0..PARTITIONS)?;
        // A thread is never lost alone, so no lease need run out.
        let config = Config::new(&job, workers, Duration::MAX);
        let coordinator = CoordinatorService::start(locked, config, Duration::ZERO)?;
        let shard = Shard::new(ShardConfig {
            model: job.network.model.clone(),
            graph: job.network.graph.server_side(),
            pool: pool.clone(),
            run: run.clone(),
            partitions: 0..PARTITIONS,
            workers,
            overlaps: false,
            side_inputs,
        });
        Ok(LocalRun {
            coordinator: Arc::new(coordinator),
            shard: Arc::new(shard),
            stats: Arc::default(),
            job,
            run,
            pool,
            workers,
            began: Instant::now(),
            news: News::default(),
        })
    }

    /// From any thread: makes [`LocalRun::train`] save and return.
    pub fn interrupt(&self) {
        self.coordinator.interrupt();
        self.news.announce();
    }

    /// Trains until the run finishes or is interrupted, and gives its folder up. `hooks` run after
    /// the model file's own.
    pub fn train(&self, hooks: Vec<Box<dyn Hook>>) -> Result<Summary, Error> {
        let summary = self.run_workers(hooks).and_then(|ending| self.close(ending));
        self.coordinator.unlock();
        summary
    }

    fn run_workers(&self, hooks: Vec<Box<dyn Hook>>) -> Result<Ending, Error> {
        let chief = Mutex::new(Chief::new(&self.job, &self.run, hooks));
        let floats = self.job.network.graph.layout.trained_floats();
        let inboxes: Vec<_> = (0..self.workers).map(|_| Inbox::new(floats)).collect();
        let work = |index| {
            let _guard = AbortOnPanic(self);
            let connections = Connections {
                coordinator: self,
                store: &*self.shard,
                replicas: &*self.shard,
                server_towers: &*self.shard,
                peers: Some(&LocalPeers { worker: index, inboxes: &inboxes }),
                own_address: Ipv4Addr::LOCALHOST.into(),
            };
            let ended = run_worker(WorkerContext {
                index,
                workers: self.workers,
                job: &self.job,
                run: &self.run,
                pool: &self.pool,
                chief: &chief,
                stats: &self.stats,
                connections,
            });
            // A worker that cannot start has no way to report that.
            ended.inspect_err(|error| self.abort(error.to_string()))
        };
        std::thread::scope(|scope| {
            for index in 1..self.workers {
                scope.spawn(move || work(index));
            }
            work(0)
        })
    }

    fn abort(&self, cause: String) {
        self.coordinator.abort(cause);
        self.news.announce();
    }

    fn close(&self, ending: Ending) -> Result<Summary, Error> {
        if let Ending::Failed(message) = ending {
            return Err(Error::Other(message));
        }
        let summary = self.coordinator.summary().expect("it is written before the end is told");
        close_run(&self.job, &self.run, summary, &self.pool)
    }
}

impl CoordinatorClient for LocalRun {
    fn poll(&self, mut poll: Poll) -> Result<Reply, Error> {
        loop {
            let mut announced = self.news.count();
            let before = self.coordinator.status().revision;
            let report = poll.report.take();
            let has_report = report.is_some();
            let reply =
                self.coordinator.poll(Poll { report, ..poll.clone() }, self.began.elapsed());
            if has_report || self.coordinator.status().revision != before {
                self.news.announce();
                announced += 1;
            }
            if !reply.is_idle() {
                return Ok(reply);
            }
            self.news.wait_for_more_than(announced);
        }
    }
}

/// Wakes idle workers when there may be something for them to do.
#[derive(Default)]
struct News {
    count: Mutex<u64>,
    changed: Condvar,
}

impl News {
    fn lock(&self) -> MutexGuard<'_, u64> {
        self.count.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn count(&self) -> u64 {
        *self.lock()
    }

    fn announce(&self) {
        *self.lock() += 1;
        self.changed.notify_all();
    }

    fn wait_for_more_than(&self, known: u64) {
        drop(
            self.changed
                .wait_timeout_while(self.lock(), IDLE_POLL_INTERVAL, |count| *count <= known),
        );
    }
}

/// Ends the run for the other workers if one panics.
struct AbortOnPanic<'a>(&'a LocalRun);

impl Drop for AbortOnPanic<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.0.abort("a worker panicked".into());
        }
    }
}

struct LocalPeers<'a> {
    worker: usize,
    inboxes: &'a [Inbox],
}

impl AkoPeers for LocalPeers<'_> {
    fn address(&self) -> String {
        String::new()
    }

    fn inbox(&self) -> &Inbox {
        &self.inboxes[self.worker]
    }

    fn send(&self, peers: &[&Peer], changes: &PartialChanges) -> Result<Vec<usize>, Error> {
        for peer in peers {
            self.inboxes[peer.worker].receive(changes);
        }
        Ok(Vec::new())
    }
}
