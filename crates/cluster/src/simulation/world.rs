//! A network and a clock that a seed controls. Messages are delayed, lost and repeated, and
//! processes are killed and frozen.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tonic::Status;
use xdl_protocol::Ending;
use xdl_rpc::proto::{self, heartbeat_request::Sender};
use xdl_rpc::{Answer, Call, Rpc};

use super::between::BetweenServers;
use super::events::{Caller, Due, Event, Wait};
use super::rules::Without;
use super::trial::Setup;
use super::witness::Witness;
use super::worker_thread::{Pause, Process, WorkerThread};
use crate::server::{Server, is_idle};

const CALL_TIMEOUT: Duration = Duration::from_secs(3);
const DEADLINE: Duration = Duration::from_secs(900);
/// Mostly long enough for the step's other pushes to come.
const HELD_PUSH_MILLIS: Range<u64> = 60..150;

fn refused() -> Status {
    Status::unavailable("connection refused")
}

struct Worker {
    thread: WorkerThread,
    /// The number of the wait that it is in.
    ticket: u64,
    /// The answers that have come so far, one for each of its calls.
    answers: Vec<Option<Result<Answer, Status>>>,
}

pub struct World {
    pub setup: Setup,
    /// The chance of each kind of trouble for a message.
    pub trouble: f64,
    pub without: Option<Without>,
    /// Whether no worker is ever given up.
    pub is_patient: bool,
    /// A server is `None` while it is not running.
    pub servers: Vec<Option<Arc<Server>>>,
    /// How each worker that came to the run's end saw it.
    pub endings: Vec<Result<Ending, String>>,
    /// Every event's time and number, folded together.
    pub trace: u64,
    pub witness: Witness,
    rng: fastrand::Rng,
    now: Duration,
    events: BTreeMap<Due, Event>,
    /// Numbers the events and the waits.
    counter: u64,
    between_servers: Arc<BetweenServers>,
    workers: Vec<Option<Worker>>,
    frozen_until: BTreeMap<Process, Duration>,
}

impl World {
    pub fn new(seed: u64, setup: Setup) -> World {
        let Setup { servers, workers, .. } = setup;
        let mut world = World {
            setup,
            trouble: 0.0,
            without: None,
            is_patient: false,
            servers: (0..servers).map(|_| None).collect(),
            endings: Vec::new(),
            trace: 0,
            witness: Witness::default(),
            rng: fastrand::Rng::with_seed(seed),
            now: Duration::ZERO,
            events: BTreeMap::new(),
            counter: 0,
            between_servers: Arc::new(BetweenServers::new(seed)),
            workers: (0..workers).map(|_| None).collect(),
            frozen_until: BTreeMap::new(),
        };
        for process in (0..servers).map(Process::Server).chain((0..workers).map(Process::Worker)) {
            let delay = world.millis(0..500);
            world.after(delay, Event::Start(process));
        }
        for worker in 0..workers {
            world.after(Duration::ZERO, Event::Heartbeat(worker));
        }
        world
    }

    /// Draws a time from a range of milliseconds.
    pub fn millis(&mut self, range: Range<u64>) -> Duration {
        Duration::from_millis(self.rng.u64(range))
    }

    fn after(&mut self, delay: Duration, event: Event) {
        self.counter += 1;
        self.events.insert(Due { time: self.now + delay, number: self.counter }, event);
    }

    /// With no `pause` the process never comes back.
    pub fn plan_kill(&mut self, process: Process, at: Duration, pause: Option<Duration>) {
        self.after(at, Event::Kill(process));
        if let Some(pause) = pause {
            self.after(at + pause, Event::Start(process));
        }
    }

    pub fn plan_freeze(&mut self, process: Process, at: Duration, length: Duration) {
        self.after(at, Event::Freeze(process, length));
    }

    pub fn plan_save_request(&mut self, at: Duration) {
        self.after(at, Event::RequestSave);
    }

    pub fn plan_move(&mut self, from: PathBuf, to: PathBuf, at: Duration) {
        self.after(at, Event::Move { from, to });
    }

    /// Returns whether every worker that is alive came to the run's end in time.
    pub fn run(&mut self) -> bool {
        self.between_servers.set_chance_of_loss(self.trouble);
        let starts_worker = |event: &Event| matches!(event, Event::Start(Process::Worker(_)));
        while self.workers.iter().any(Option::is_some) || self.events.values().any(starts_worker) {
            let (due, event) = self.events.pop_first().expect("the heartbeats never stop");
            self.now = due.time;
            let mark = due.time.as_millis() as u64 ^ (due.number << 32);
            self.trace = xdl_batch::id::of_pair(self.trace, mark);
            if self.now > DEADLINE {
                return false;
            }
            match event.needs().and_then(|process| self.frozen_until.get(&process)) {
                Some(&until) if until > self.now => self.after(until - self.now, event),
                _ => self.handle(event),
            }
        }
        true
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Start(Process::Server(index)) => self.start_server(index),
            Event::Start(Process::Worker(index)) => self.start_worker(index),
            Event::Kill(Process::Server(index)) => self.servers[index] = None,
            Event::Kill(Process::Worker(index)) => self.stop_worker(index),
            Event::Freeze(process, length) => {
                self.frozen_until.insert(process, self.now + length);
            }
            Event::Heartbeat(worker) => self.send_heartbeat(worker),
            Event::Move { from, to } => std::fs::rename(from, to).unwrap(),
            Event::Deliver { to, call, caller } => self.deliver(to, call, caller),
            Event::Resume { server, pull, caller } => {
                let answer = self.ask_server(server, pull.into());
                self.send_answer(
                    Some(caller),
                    answer.map(|answer| Answer::Push(proto::PullRequest::response(answer))),
                );
            }
            Event::RequestSave => {
                let sender = Some(Sender::Server(0));
                let request =
                    proto::HeartbeatRequest { sender, leaves: true, ..Default::default() };
                self.send(Process::Server(0), request.into(), None);
            }
            Event::Return { caller, answer } => self.return_answer(caller, answer),
            Event::Wake(wait) => self.wake(wait),
        }
    }

    fn start_server(&mut self, index: usize) {
        if self.servers[index].is_some() {
            return;
        }
        let mut coordinator = None;
        if index == 0 {
            let lease = if self.is_patient || self.without == Some(Without::Leases) {
                2 * DEADLINE
            } else {
                self.setup.job.model().train.lease
            };
            coordinator = self.setup.start_coordinator(lease, self.now);
            if coordinator.is_none() {
                return;
            }
        }
        let server = Arc::new(self.setup.server(index, coordinator, self.between_servers.clone()));
        self.between_servers.connect(&server);
        self.servers[index] = Some(server);
    }

    fn start_worker(&mut self, index: usize) {
        if self.workers[index].is_some() {
            return;
        }
        let thread = WorkerThread::start(&self.setup, index, self.now);
        self.workers[index] = Some(Worker { thread, ticket: 0, answers: Vec::new() });
        self.run_until_it_waits(index);
    }

    fn stop_worker(&mut self, index: usize) {
        if let Some(worker) = self.workers[index].take() {
            worker.thread.kill();
        }
    }

    fn send_heartbeat(&mut self, worker: usize) {
        if self.workers[worker].is_some() {
            let sender = Some(Sender::Worker(worker as u32));
            let heartbeat = proto::HeartbeatRequest { sender, ..Default::default() };
            self.send(Process::Server(0), heartbeat.into(), None);
        }
        self.after(self.setup.job.model().train.lease / 4, Event::Heartbeat(worker));
    }

    /// The worker, if it is still in this wait.
    fn waiting_in(&mut self, wait: Wait) -> Option<&mut Worker> {
        self.workers[wait.worker].as_mut().filter(|worker| worker.ticket == wait.ticket)
    }

    fn return_answer(&mut self, caller: Caller, answer: Result<Answer, Status>) {
        let Some(worker) = self.waiting_in(caller.wait) else { return };
        worker.answers[caller.slot].get_or_insert(answer);
        if worker.answers.iter().all(Option::is_some) {
            self.wake(caller.wait);
        }
    }

    fn wake(&mut self, wait: Wait) {
        let now = self.now;
        let Some(worker) = self.waiting_in(wait) else { return };
        let timed_out = || Err(Status::deadline_exceeded("no answer"));
        let answers = worker.answers.drain(..).map(|answer| answer.unwrap_or_else(timed_out));
        worker.thread.resume(now, answers.collect());
        self.run_until_it_waits(wait.worker);
    }

    fn run_until_it_waits(&mut self, index: usize) {
        self.counter += 1;
        let wait = Wait { worker: index, ticket: self.counter };
        let worker = self.workers[index].as_mut().unwrap();
        worker.ticket = wait.ticket;
        match worker.thread.next_pause() {
            Pause::Sleep(time) => self.after(time, Event::Wake(wait)),
            Pause::Calls(calls) => {
                worker.answers = vec![None; calls.len()];
                self.after(CALL_TIMEOUT, Event::Wake(wait));
                for (slot, (to, call)) in calls.into_iter().enumerate() {
                    self.send(to, call, Some(Caller { wait, slot }));
                }
            }
            Pause::Done(ending) => {
                self.endings.push(ending);
                self.stop_worker(index);
            }
        }
    }

    /// How long a message takes, or `None` if it is lost. Some take far longer than any timeout.
    fn latency(&mut self) -> Option<Duration> {
        let is_slow = self.rng.f64() < self.trouble;
        let is_lost = self.rng.f64() < self.trouble;
        if is_lost {
            return None;
        }
        Some(self.millis(if is_slow { 0..12_000 } else { 1..20 }))
    }

    fn send(&mut self, to: Process, mut call: Call, caller: Option<Caller>) {
        if let Some(latency) = self.latency() {
            self.after(latency, Event::Deliver { to, call: call.clone(), caller });
        } else if self.without == Some(Without::AllPushes)
            && matches!(call, Call::Push(_))
            && let Some(caller) = caller
        {
            let answer = Ok(Answer::Push(proto::PullResponse::default()));
            self.after(Duration::ZERO, Event::Return { caller, answer });
        }

        let is_repeated = self.rng.f64() < 2.0 * self.trouble;
        if is_repeated {
            match (&mut call, self.without) {
                (Call::Push(push), Some(Without::Deduplication)) => {
                    push.batch += self.counter << 20
                }
                (Call::Give(changes), Some(Without::Numbering)) => changes.sender += self.counter,
                _ => {}
            }
            let longest = [30, 1_000, 15_000][self.rng.usize(0..3)];
            let delay = self.millis(0..longest);
            self.after(delay, Event::Deliver { to, call, caller: None });
        }
    }

    fn ask_server(&mut self, index: usize, mut call: Call) -> Result<Answer, Status> {
        let server = self.servers[index].as_ref().ok_or_else(refused)?;
        if let Some(rule) = self.without {
            rule.tamper(server, &mut call);
        }
        self.witness.answer(server, call, self.now)
    }

    fn deliver(&mut self, to: Process, call: Call, caller: Option<Caller>) {
        let server = match to {
            Process::Server(index) => index,
            Process::Worker(index) => {
                assert!(matches!(call, Call::Give(_)), "a worker is only given changes");
                let worker = self.workers[index].as_ref().ok_or_else(refused);
                let answer = worker.and_then(|worker| worker.thread.peers.answer(call));
                return self.send_answer(caller, answer);
            }
        };
        let answer = self.ask_server(server, call.clone());
        if let Call::Push(proto::PushRequest { next: Some(pull), .. }) = call
            && matches!(&answer, Ok(Answer::Push(response)) if response.is_pending)
            && let Some(caller) = caller
        {
            let patience = self.millis(HELD_PUSH_MILLIS);
            return self.after(patience, Event::Resume { server, pull, caller });
        }
        self.send_answer(caller, answer);
    }

    fn send_answer(&mut self, caller: Option<Caller>, answer: Result<Answer, Status>) {
        let is_held_back = answer.as_ref().is_ok_and(is_idle);
        let long_poll = if is_held_back { self.millis(0..150) } else { Duration::ZERO };
        if let Some(latency) = self.latency()
            && let Some(caller) = caller
        {
            self.after(long_poll + latency, Event::Return { caller, answer });
        }
    }
}

impl Drop for World {
    fn drop(&mut self) {
        for worker in 0..self.workers.len() {
            self.stop_worker(worker);
        }
    }
}
