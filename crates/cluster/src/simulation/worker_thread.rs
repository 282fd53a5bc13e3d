//! A real worker on a thread that runs only while the world waits for it.
//!
//! The worker hands control back at each call or sleep, and goes on when the world resumes it. So
//! only one thread ever runs, and a seed decides the order of everything.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use tonic::Status;
use xdl_protocol::Ending;
use xdl_rpc::{Answer, Call, Transport};

use super::trial::Setup;
use crate::client::ClusterClient;
use crate::modes::ako::RemotePeers;
use crate::remote_coordinator::RemoteCoordinator;
use crate::roles::worker::RemoteWorker;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Process {
    Server(usize),
    Worker(usize),
}

type Answers = Vec<Result<Answer, Status>>;

/// Why a worker has handed control back.
pub enum Pause {
    Calls(Vec<(Process, Call)>),
    Sleep(Duration),
    Done(Result<Ending, String>),
}

struct Resumption {
    now: Duration,
    answers: Answers,
}

/// The world's end of a worker.
pub struct WorkerThread {
    pauses: Receiver<Pause>,
    resumptions: Sender<Resumption>,
    thread: JoinHandle<()>,
    pub peers: Arc<RemotePeers>,
}

impl WorkerThread {
    /// The caller must go on with [`WorkerThread::next_pause`] at once.
    pub fn start(setup: &Setup, index: usize, now: Duration) -> WorkerThread {
        let (pause_sender, pauses) = channel();
        let (resumptions, resumption_receiver) = channel();
        let transport = Arc::new(PausingTransport {
            pauses: pause_sender.clone(),
            resumptions: Mutex::new(resumption_receiver),
            now: Mutex::new(now),
        });
        let network = &setup.job.network;
        let addresses = vec!["simulated".to_owned(); setup.servers];
        let client =
            Arc::new(ClusterClient::new(transport, &addresses, network.model.train.peer_timeout));
        // A worker's address is its index.
        let floats = network.graph.layout.trained_floats();
        let peers = Arc::new(RemotePeers::new(index.to_string(), floats, client.clone()));
        let worker = RemoteWorker {
            index,
            workers: setup.workers,
            job: setup.job.clone(),
            run: setup.run.clone(),
            pool: setup.pool.clone(),
            stats: Arc::default(),
            own_address: std::net::Ipv4Addr::LOCALHOST.into(),
            coordinator: Arc::new(RemoteCoordinator::new(
                client,
                network.model.clone(),
                setup.run.clone(),
            )),
            peers: Some(peers.clone()),
        };
        let thread = std::thread::spawn(move || {
            let train = std::panic::AssertUnwindSafe(|| worker.train(Vec::new()));
            let ending = match std::panic::catch_unwind(train) {
                Ok(ending) => ending.map_err(|error| error.to_string()),
                Err(_) => Err("the worker panicked".into()),
            };
            // The world reads nothing more from a worker that it has killed.
            let _ = pause_sender.send(Pause::Done(ending));
        });
        WorkerThread { pauses, resumptions, thread, peers }
    }

    /// Lets the worker run until it waits again.
    pub fn next_pause(&self) -> Pause {
        self.pauses.recv().unwrap()
    }

    /// The caller must go on with [`WorkerThread::next_pause`] at once.
    pub fn resume(&self, now: Duration, answers: Answers) {
        self.resumptions.send(Resumption { now, answers }).unwrap();
    }

    pub fn kill(self) {
        drop(self.resumptions);
        self.thread.join().unwrap();
    }
}

/// The worker's end: its network and its clock.
struct PausingTransport {
    pauses: Sender<Pause>,
    resumptions: Mutex<Receiver<Resumption>>,
    now: Mutex<Duration>,
}

impl PausingTransport {
    fn pause(&self, pause: Pause) -> Answers {
        self.pauses.send(pause).unwrap();
        let resumption = self.resumptions.lock().unwrap().recv();
        // A worker that has been killed is never resumed, and runs no more of its code.
        let Ok(Resumption { now, answers }) = resumption else {
            std::panic::resume_unwind(Box::new(()))
        };
        *self.now.lock().unwrap() = now;
        answers
    }
}

impl Transport for PausingTransport {
    fn call(&self, calls: Vec<(usize, Call)>) -> Answers {
        let to_server = |(to, call)| (Process::Server(to), call);
        self.pause(Pause::Calls(calls.into_iter().map(to_server).collect()))
    }

    fn call_peers(&self, calls: Vec<(String, Call)>) -> Answers {
        let to_worker = |(to, call): (String, Call)| (Process::Worker(to.parse().unwrap()), call);
        self.pause(Pause::Calls(calls.into_iter().map(to_worker).collect()))
    }

    fn now(&self) -> Duration {
        *self.now.lock().unwrap()
    }

    fn sleep(&self, time: Duration) {
        self.pause(Pause::Sleep(time));
    }
}
