//! What can happen in the world, and in which order.

use std::path::PathBuf;
use std::time::Duration;

use tonic::Status;
use xdl_rpc::{Answer, Call, proto};

use super::worker_thread::Process;

/// One wait of one worker. An event for a wait that is over is ignored.
#[derive(Clone, Copy)]
pub struct Wait {
    pub worker: usize,
    pub ticket: u64,
}

/// Where an answer is awaited.
#[derive(Clone, Copy)]
pub struct Caller {
    pub wait: Wait,
    /// Which of that wait's calls it is.
    pub slot: usize,
}

pub enum Event {
    Start(Process),
    Kill(Process),
    Freeze(Process, Duration),
    /// It is time for this worker's heartbeat.
    Heartbeat(usize),
    /// A data file arrives.
    Move {
        from: PathBuf,
        to: PathBuf,
    },
    /// A call arrives. With no `caller`, nobody awaits its answer.
    Deliver {
        to: Process,
        call: Call,
        caller: Option<Caller>,
    },
    /// A server that has held back its answer to a push looks at the push's pull again.
    Resume {
        server: usize,
        pull: proto::PullRequest,
        caller: Caller,
    },
    /// A server that is told to stop asks for a checkpoint.
    RequestSave,
    /// An answer arrives.
    Return {
        caller: Caller,
        answer: Result<Answer, Status>,
    },
    /// A worker's sleep or its calls' timeout is over.
    Wake(Wait),
}

impl Event {
    /// The process that must not be frozen for this event to happen.
    pub fn needs(&self) -> Option<Process> {
        match self {
            Event::Deliver { to, .. } => Some(*to),
            Event::Resume { server, .. } => Some(Process::Server(*server)),
            Event::Heartbeat(worker) => Some(Process::Worker(*worker)),
            Event::Return { caller: Caller { wait, .. }, .. } | Event::Wake(wait) => {
                Some(Process::Worker(wait.worker))
            }
            _ => None,
        }
    }
}

/// An event's place in the queue. Events of the same time happen in the order of their planning.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Due {
    pub time: Duration,
    pub number: u64,
}
