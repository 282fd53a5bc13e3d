//! The life of one process of a cluster: server 0, another server, or a worker.

use std::net::{SocketAddr, ToSocketAddrs, UdpSocket};
use std::sync::atomic::Ordering;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use xdl_checkpoint::RunFolder;
use xdl_coordinator::Ending;
use xdl_kernels::Pool;
use xdl_spec::Model;
use xdl_worker::{
    Chief, Conductor, Error, Hook, Job, Opened, Session, Stats, claim_hash, close, wait_for_files,
};

use crate::layout::partitions_of;
use crate::peers::Mailbox;
use crate::proto::{self, heartbeat_request::Sender as Role};
use crate::remote::{Heard, Link, PROCESS, Remote, inside};
use crate::wire::control::read_ending;
use crate::{Answer, Call, Client, Listener, Security, Server, Sources, job_hash};

/// How long a server that must leave waits for a checkpoint: within Kubernetes' usual 30 s of grace.
const LAST_SAVE: Duration = Duration::from_secs(25);
/// How long server 0 stays after the end for processes that have not heard. They can read the folder.
const LINGER: Duration = Duration::from_secs(2);
/// How long a server 0 that could not start stays to say why, for other machines may be slow to
/// start their processes, or to learn its address.
const LINGER_FOR_MACHINES: Duration = Duration::from_secs(40);

/// What every process of a job is given alike, and this one's own means.
pub struct Cluster {
    pub model: Model,
    pub run: RunFolder,
    pub addresses: Vec<String>,
    pub workers: usize,
    pub security: Security,
    pub pool: Arc<Pool>,
    /// A port for health and metrics alone.
    pub metrics: Option<Listener>,
    pub wishes: Wishes,
    /// How long server 0 waits for another job to let go of the folder.
    pub lock_timeout: Duration,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Exit {
    /// It did not fail, or the result would be an error.
    Ended(Ending),
    /// The run goes on without this process.
    Left,
}

/// What may be asked of a process from outside.
#[derive(Clone, Copy, Debug)]
pub enum Wish {
    /// A worker returns its leases. A server first has a checkpoint saved.
    Leave,
    /// To server 0: save, and end the whole run.
    Interrupt,
}

enum Event {
    Wish(Wish),
    Done(Result<Ending, Error>),
}

/// The way by which other threads reach a process's main one.
pub struct Wishes(Sender<Event>, Receiver<Event>);

impl Default for Wishes {
    fn default() -> Wishes {
        let (sender, receiver) = channel();
        Wishes(sender, receiver)
    }
}

impl Wishes {
    pub fn sender(&self) -> impl Fn(Wish) + Send + Sync + use<> {
        let sender = self.0.clone();
        // Nobody listens once the process is on its way out.
        move |wish| drop(sender.send(Event::Wish(wish)))
    }

    /// Runs `work`, unless the process is asked to leave first. An interruption is kept for afterwards.
    fn unless_left<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        let (thread, mut kept) = (std::thread::spawn(work), None);
        while !thread.is_finished() {
            match self.1.recv_timeout(Duration::from_millis(2)) {
                Ok(Event::Wish(Wish::Leave)) => return None,
                event => kept = event.ok().or(kept),
            }
        }
        kept.into_iter().for_each(|event| self.0.send(event).expect("the receiver is held here"));
        Some(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    }

    /// Runs `work` on a thread of its own, until it is done or a wish comes.
    fn unless_wished(
        &self,
        work: impl FnOnce() -> Result<Ending, Error> + Send + 'static,
    ) -> Result<Exit, Error> {
        let sender = self.0.clone();
        std::thread::spawn(move || {
            let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
            sender.send(Event::Done(
                result.unwrap_or_else(|_| Err(Error::Other("this process has panicked".into()))),
            ))
        });
        match self.1.recv().expect("a sender is held here") {
            Event::Done(result) => exit(result?),
            Event::Wish(_) => Ok(Exit::Left),
        }
    }
}

fn exit(ending: Ending) -> Result<Exit, Error> {
    match ending {
        Ending::Failed(cause) => Err(Error::Other(cause)),
        other => Ok(Exit::Ended(other)),
    }
}

fn heartbeat(role: Role, leaves: bool, waits: bool) -> Call {
    Call::Heartbeat(proto::HeartbeatRequest {
        sender: Some(role),
        leaves,
        waits,
        process: *PROCESS,
    })
}

impl Link {
    /// Waits for the coordinator's answer to a heartbeat, and returns the run's ending if it has one.
    fn greet(&self, role: Role, waits: bool) -> Result<Option<Ending>, Error> {
        Ok(match self.coordinator(heartbeat(role, false, waits))? {
            Heard::Ended(ending) => Some(ending),
            Heard::Answer(answer) => {
                let answer = inside!(Heartbeat, answer);
                let is_news = self.generation.fetch_max(answer.generation, Ordering::Relaxed)
                    < answer.generation;
                if is_news && claim_hash(&self.run, answer.generation)? != answer.claim {
                    let help = "give every process the same --output, on storage that they share";
                    return Err(Error::Usage(format!(
                        "{} is not the folder that server 0 writes to\n  help: {help}",
                        self.run.root
                    )));
                }
                answer.ending.map(read_ending)
            }
        })
    }

    /// One heartbeat that nothing depends on, given up after `patience`.
    fn try_heartbeat(
        &self,
        role: Role,
        leaves: bool,
        patience: Duration,
    ) -> Option<proto::HeartbeatResponse> {
        let ((sender, receiver), transport) = (channel(), self.transport.clone());
        std::thread::spawn(move || {
            sender.send(transport.call(vec![(0, heartbeat(role, leaves, false))]).remove(0)).is_ok()
        });
        receiver.recv_timeout(patience).ok()?.ok().map(|answer| inside!(Heartbeat, answer))
    }
}

impl Cluster {
    fn job_hash(&self) -> String {
        job_hash(&self.model, self.addresses.len(), self.workers)
    }

    fn link(&self) -> Result<Arc<Link>, Error> {
        let client = Client::new(
            &self.addresses,
            &self.security,
            &self.job_hash(),
            [self.model.train.lease, self.model.train.peer_timeout],
        )?;
        Ok(Arc::new(Link::new(
            Arc::new(client),
            Arc::new(self.model.clone()),
            self.run.clone(),
            &self.addresses,
        )))
    }

    /// Server 0, which also hosts the coordinator.
    pub fn first_server(self, listener: Listener) -> Result<Exit, Error> {
        let (job_hash, transport) = (self.job_hash(), self.link()?.transport.clone());
        let Cluster { model, run, addresses, workers, pool, metrics, wishes, lock_timeout, .. } =
            self;
        let (servers, own) = (addresses.len(), (pool.clone(), run.clone()));
        let open = move || {
            let (pool, run) = own;
            wait_for_files(&model);
            let opened = Opened::with(
                Job::for_run(model, &pool, Some(run.root.clone()))?,
                run,
                Some(&addresses[0]),
                lock_timeout,
            )?;
            let (job, config) =
                (opened.job.clone(), opened.job.config(workers, opened.job.model().train.lease)?);
            if let Some(summary) = opened.finished.clone() {
                close(&job, &opened.run, summary, &pool)?;
            }
            opened
                .finished
                .is_none()
                .then(|| {
                    let supplies =
                        job.network.load_content(&pool, partitions_of(0, addresses.len()))?;
                    Conductor::new(opened, config, Duration::ZERO)
                        .map(|conductor| (job, conductor, supplies))
                })
                .transpose()
        };
        let Some(opened) = wishes.unless_left(open) else { return Ok(Exit::Left) };
        let (job, conductor, supplies) = match opened {
            Ok(Some(started)) => started,
            Ok(None) => return Ok(Exit::Ended(Ending::Finished)),
            Err(error) => {
                // The others would otherwise wait for this one until their deadline.
                let is_alone = listener.address().ip().is_loopback();
                let failure = listener.serve_failure(error.to_string())?;
                let since = Instant::now();
                let others = servers - 1 + workers;
                if !is_alone {
                    tracing::warn!("cannot start, and stays only to tell the others why: {error}");
                }
                while failure.told() < others
                    && since.elapsed() < if is_alone { LINGER } else { LINGER_FOR_MACHINES }
                    && wishes.1.recv_timeout(Duration::from_millis(20)).is_err()
                {}
                // For the last answer to leave.
                std::thread::sleep(Duration::from_millis(100));
                return Err(error);
            }
        };
        let (network, train) = (job.network.clone(), &job.model().train);
        let lease = train.lease;
        let server = Server::new(
            network,
            pool.clone(),
            run.clone(),
            [0, servers],
            workers,
            Some(conductor),
            (supplies, transport),
        );
        metrics.map(|metrics| metrics.serve_metrics(Sources::of_server(&server))).transpose()?;
        let (name, rows) = (&job.model().name, job.train.rows());
        tracing::info!(
            "listening on {} for {workers} worker(s), to train {name} on {rows} rows",
            listener.address()
        );
        let service = listener.serve_server(server, job_hash, train)?;
        let (mut ended, wake) = (service.ended.subscribe(), wishes.0.clone());
        crate::client::RUNTIME.spawn(async move {
            ended.changed().await.map(|()| wake.send(Event::Done(Ok(Ending::Finished))).is_ok())
        });

        let mut leaving: Option<(u64, Instant)> = None;
        let ending = loop {
            let event = wishes.1.recv_timeout(if leaving.is_some() {
                Duration::from_millis(20)
            } else {
                lease / 2
            });
            let mut conductor = service
                .server
                .conductor()
                .map_err(|status| Error::Other(status.message().into()))?;
            match event {
                Ok(Event::Wish(Wish::Interrupt)) => conductor.interrupt(),
                Ok(Event::Wish(Wish::Leave)) => {
                    conductor.save_soon();
                    leaving = Some((conductor.coordinator().progress().step, Instant::now()));
                }
                _ => {}
            }
            if let Some(ending) = conductor.look_around(service.began.elapsed()) {
                break ending;
            } else if leaving.is_some_and(|(step, since)| {
                conductor.saved_step() >= step || since.elapsed() > LAST_SAVE
            }) {
                conductor.unlock();
                return Ok(Exit::Left);
            }
            drop(conductor);
            service.announce();
        };
        service.announce();
        let since = Instant::now();
        loop {
            // Also gives the last answers time to leave.
            std::thread::sleep(Duration::from_millis(20));
            if service.server.has_told_all() || since.elapsed() > LINGER {
                break;
            }
        }
        let summary = service.server.conductor().ok().and_then(|own| own.summary().cloned());
        let closed = summary.map(|summary| close(&job, &run, summary, &pool));
        if let Ok(mut conductor) = service.server.conductor() {
            conductor.unlock();
        }
        closed.transpose()?;
        exit(ending)
    }

    pub fn other_server(self, index: usize, listener: Listener) -> Result<Exit, Error> {
        let (link, job_hash, role) = (self.link()?, self.job_hash(), Role::Server(index as u32));
        let Cluster { model, run, addresses, workers, pool, metrics, wishes, .. } = self;
        let own = link.clone();
        let exit = wishes.unless_wished(move || {
            if let Some(ending) = own.greet(role, false)? {
                return Ok(ending);
            }
            let train = model.train.clone();
            let network = Job::stored(model, &run)?.network;
            let supplies = match network.load_content(&pool, partitions_of(index, addresses.len()))
            {
                Ok(supplies) => supplies,
                // The workers hear of it here, and end the run.
                Err(error) => {
                    listener.serve_failure(error.to_string())?;
                    tracing::warn!("cannot start, and stays only to tell the others why: {error}");
                    while own.greet(role, true)?.is_none() {}
                    return Err(error);
                }
            };
            let server = Server::new(
                network,
                pool,
                run,
                [index, addresses.len()],
                workers,
                None,
                (supplies, own.transport.clone()),
            );
            metrics
                .map(|metrics| metrics.serve_metrics(Sources::of_server(&server)))
                .transpose()?;
            tracing::info!("listening on {}", listener.address());
            listener.serve_server(server, job_hash, &train)?;
            loop {
                if let Some(ending) = own.greet(role, true)? {
                    return Ok(ending);
                }
            }
        })?;
        if let Some(asked) =
            (exit == Exit::Left).then(|| link.try_heartbeat(role, true, LINGER)).flatten()
        {
            let since = Instant::now();
            let is_unsaved = |now: proto::HeartbeatResponse| {
                now.saved_step < asked.step.min(now.step) && now.ending.is_none()
            };
            while since.elapsed() < LAST_SAVE
                && link
                    .try_heartbeat(role, false, LAST_SAVE - since.elapsed().min(LAST_SAVE))
                    .is_some_and(is_unsaved)
            {
                std::thread::sleep(Duration::from_millis(20));
            }
        }
        Ok(exit)
    }

    /// Where a worker listens for its peers, and the address that they are told. Without `listen`
    /// it is a free port on the address by which this machine reaches server 0.
    fn peer_listener(
        first_server: &str,
        listen: Option<&str>,
        security: &Security,
    ) -> Result<(Listener, String), Error> {
        let routed = || {
            let server = first_server
                .to_socket_addrs()?
                .min_by_key(SocketAddr::is_ipv6)
                .ok_or(std::io::ErrorKind::NotFound)?;
            // Connecting a datagram socket picks a route, and sends nothing.
            let probe = UdpSocket::bind(if server.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" })?;
            probe.connect(server).and_then(|()| probe.local_addr())
        };
        let at = |port| {
            let failed = |error| {
                Error::Other(format!(
                    "cannot tell this worker's address: {error}\n  help: give it with --listen HOST:PORT"
                ))
            };
            routed().map(|own| SocketAddr::new(own.ip(), port).to_string()).map_err(failed)
        };
        let wanted = listen.map_or_else(|| at(0), |address| Ok(address.to_owned()))?;
        let listener = Listener::bind(&wanted, security)?;
        let (bound, (host, _)) =
            (listener.address(), wanted.rsplit_once(':').expect("it has been bound"));
        Ok((
            listener,
            if bound.ip().is_unspecified() {
                at(bound.port())?
            } else {
                format!("{host}:{}", bound.port())
            },
        ))
    }

    /// `hooks` run after the model file's own, while this worker is chief. `listen` is for Ako.
    pub fn worker(
        self,
        index: usize,
        listen: Option<String>,
        hooks: Vec<Box<dyn Hook>>,
    ) -> Result<Exit, Error> {
        // Heartbeats get a connection of their own, so that they never queue behind a push.
        let (link, pulse, role) = (self.link()?, self.link()?, Role::Worker(index as u32));
        let job_hash = self.job_hash();
        let Cluster { model, run, pool, metrics, wishes, addresses, security, workers, .. } = self;
        let stats = Arc::new(Stats::default());
        metrics
            .map(|metrics| {
                metrics
                    .serve_metrics(Sources { workers: Some(stats.clone()), ..Sources::default() })
            })
            .transpose()?;
        let own = link.clone();
        let exit = wishes.unless_wished(move || {
            if let Some(ending) = own.greet(role, false)? {
                return Ok(ending);
            }
            let every = model.train.lease / 4;
            std::thread::spawn(move || {
                loop {
                    pulse.transport.call(vec![(0, heartbeat(role, false, false))]);
                    std::thread::sleep(every);
                }
            });
            let job = Job::stored(model, &run)?;
            let mut mailbox = None;
            if job.model().train.mode.is_ako() {
                let (listener, address) =
                    Cluster::peer_listener(&addresses[0], listen.as_deref(), &security)?;
                tracing::info!("listening for the other workers on {address}");
                let own = mailbox.insert(Arc::new(Mailbox::new(
                    address,
                    job.network.graph.layout.trained_floats(),
                )));
                listener.serve_peers(
                    own.clone(),
                    job_hash,
                    Sources { workers: Some(stats.clone()), ..Sources::default() },
                )?;
            }
            let (remote, chief) = (
                Remote { link: own, network: job.network.clone(), mailbox },
                Mutex::new(Chief::new(&job, &run, hooks)),
            );
            Session::new([index, workers], (&job, &run), &pool, &remote, &chief, &stats)
                .run(&remote)
        });
        if !matches!(exit, Ok(Exit::Ended(_))) {
            link.has_left.store(true, Ordering::SeqCst);
            link.try_heartbeat(role, true, LINGER);
        }
        exit
    }
}
