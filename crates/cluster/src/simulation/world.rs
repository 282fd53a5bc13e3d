//! A network and a clock that a seed controls.
//!
//! Each worker is a real session on a thread, but only one thread ever runs: a worker hands control
//! back at each call or sleep, and goes on when its answers are due.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use tonic::Status;
use xdl_checkpoint::RunFolder;
use xdl_coordinator::Ending;
use xdl_kernels::Pool;
use xdl_worker::{Chief, Conductor, Job, Opened, Session, Stats};

use super::between::Between;
use crate::layout::partitions_of;
use crate::peers::Mailbox;
use crate::proto::{self, heartbeat_request::Sender as Role};
use crate::remote::{Link, Remote};
use crate::{Answer, Call, Server, Transport};

const CALL_TIMEOUT: Duration = Duration::from_secs(3);
const DEADLINE: Duration = Duration::from_secs(900);

/// A rule of the protocol that the world defeats, to show that the checks would notice.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Without {
    /// A server applies a batch once.
    Deduplication,
    /// A lease runs out.
    Leases,
    /// A batch is reported only when every server has its gradient.
    AllPushes,
    /// A worker takes each message of a peer once.
    Numbering,
}

type Answers = Vec<Result<Answer, Status>>;

enum Yield {
    Calls(Vec<(Process, Call)>),
    Sleep(Duration),
    Done(Result<Ending, String>),
}

struct Wire {
    yields: Sender<Yield>,
    resumes: Mutex<(Receiver<(Duration, Answers)>, Duration)>,
}

impl Wire {
    fn pause(&self, why: Yield) -> Answers {
        let (resumes, now) = &mut *self.resumes.lock().unwrap();
        self.yields.send(why).unwrap();
        // A worker that has been killed is never resumed, and runs no more of its code.
        let (then, answers) =
            resumes.recv().unwrap_or_else(|_| std::panic::resume_unwind(Box::new(())));
        *now = then;
        answers
    }
}

impl Transport for Wire {
    fn call(&self, calls: Vec<(usize, Call)>) -> Answers {
        self.pause(Yield::Calls(
            calls.into_iter().map(|(to, call)| (Process::Server(to), call)).collect(),
        ))
    }

    /// A worker's address is its index.
    fn call_peers(&self, calls: Vec<(String, Call)>) -> Answers {
        let to_worker = |(to, call): (String, Call)| (Process::Worker(to.parse().unwrap()), call);
        self.pause(Yield::Calls(calls.into_iter().map(to_worker).collect()))
    }

    fn now(&self) -> Duration {
        self.resumes.lock().unwrap().1
    }

    fn sleep(&self, time: Duration) {
        self.pause(Yield::Sleep(time));
    }
}

struct Worker {
    yields: Receiver<Yield>,
    resumes: Sender<(Duration, Answers)>,
    thread: JoinHandle<()>,
    mailbox: Arc<Mailbox>,
    /// Names what it waits for, and holds the answers so far.
    ticket: u64,
    answers: Vec<Option<Result<Answer, Status>>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Process {
    Server(usize),
    Worker(usize),
}

enum Event {
    Start(Process),
    Kill(Process),
    Freeze(Process, Duration),
    Pulse(usize),
    /// A file arrives.
    Move(PathBuf, PathBuf),
    /// The asker is a worker, its ticket, and which of its calls this is.
    Deliver {
        to: Process,
        call: Call,
        asker: Option<(usize, u64, usize)>,
    },
    Return {
        worker: usize,
        ticket: u64,
        slot: usize,
        answer: Result<Answer, Status>,
    },
    Wake {
        worker: usize,
        ticket: u64,
    },
}

pub struct World {
    pub rng: fastrand::Rng,
    job: Job,
    run: RunFolder,
    pool: Arc<Pool>,
    /// The chance of each kind of trouble for a message.
    pub trouble: f64,
    pub without: Option<Without>,
    /// Whether no worker is ever given up.
    pub is_patient: bool,
    now: Duration,
    events: BTreeMap<(Duration, u64), Event>,
    counter: u64,
    pub servers: Vec<Option<Arc<Server>>>,
    between: Arc<Between>,
    workers: Vec<Option<Worker>>,
    frozen: BTreeMap<Process, Duration>,
    pub endings: Vec<Result<Ending, String>>,
    /// Every event's time and number, folded together.
    pub trace: u64,
}

impl World {
    pub fn new(
        seed: u64,
        job: Job,
        run: RunFolder,
        pool: Arc<Pool>,
        servers: usize,
        workers: usize,
    ) -> World {
        let mut world = World {
            rng: fastrand::Rng::with_seed(seed),
            servers: (0..servers).map(|_| None).collect(),
            workers: (0..workers).map(|_| None).collect(),
            job,
            run,
            pool,
            trouble: 0.0,
            without: None,
            is_patient: false,
            between: Arc::new(Between::new(seed)),
            now: Duration::ZERO,
            events: BTreeMap::new(),
            counter: 0,
            frozen: BTreeMap::new(),
            endings: Vec::new(),
            trace: 0,
        };
        for process in (0..servers).map(Process::Server).chain((0..workers).map(Process::Worker)) {
            let delay = world.millis(0..500);
            world.after(delay, Event::Start(process));
        }
        (0..workers).for_each(|worker| world.after(Duration::ZERO, Event::Pulse(worker)));
        world
    }

    pub fn millis(&mut self, range: std::ops::Range<u64>) -> Duration {
        Duration::from_millis(self.rng.u64(range))
    }

    fn after(&mut self, delay: Duration, event: Event) {
        self.counter += 1;
        self.events.insert((self.now + delay, self.counter), event);
    }

    /// With no `pause` it never comes back.
    pub fn plan_kill(&mut self, process: Process, at: Duration, pause: Option<Duration>) {
        self.after(at, Event::Kill(process));
        pause.into_iter().for_each(|pause| self.after(at + pause, Event::Start(process)));
    }

    pub fn plan_freeze(&mut self, process: Process, at: Duration, length: Duration) {
        self.after(at, Event::Freeze(process, length));
    }

    pub fn plan_move(&mut self, from: PathBuf, to: PathBuf, at: Duration) {
        self.after(at, Event::Move(from, to));
    }

    /// Returns whether every worker that is alive came to the run's end in time.
    pub fn run(&mut self) -> bool {
        self.between.luck.lock().unwrap().1 = self.trouble;
        let is_planned = |event: &Event| matches!(event, Event::Start(Process::Worker(_)));
        while self.workers.iter().any(Option::is_some) || self.events.values().any(is_planned) {
            let ((time, number), event) = self.events.pop_first().expect("the pulses never stop");
            (self.now, self.trace) =
                (time, xdl_batch::id::of_pair(self.trace, time.as_millis() as u64 ^ number << 32));
            if self.now > DEADLINE {
                return false;
            }
            let process = match &event {
                Event::Deliver { to, .. } => Some(*to),
                Event::Pulse(worker)
                | Event::Return { worker, .. }
                | Event::Wake { worker, .. } => Some(Process::Worker(*worker)),
                _ => None,
            };
            match process
                .and_then(|process| self.frozen.get(&process))
                .filter(|until| **until > self.now)
            {
                Some(&until) => self.after(until - self.now, event),
                None => self.handle(event),
            }
        }
        true
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Start(Process::Server(index)) if self.servers[index].is_none() => {
                self.start_server(index)
            }
            Event::Start(Process::Worker(index)) if self.workers[index].is_none() => {
                self.start_worker(index)
            }
            Event::Start(_) => {}
            Event::Move(from, to) => std::fs::rename(from, to).unwrap(),
            Event::Kill(Process::Server(index)) => self.servers[index] = None,
            Event::Kill(Process::Worker(index)) => self.stop_worker(index),
            Event::Freeze(process, length) => _ = self.frozen.insert(process, self.now + length),
            Event::Pulse(worker) => {
                if self.workers[worker].is_some() {
                    self.send(
                        Process::Server(0),
                        Call::Heartbeat(proto::HeartbeatRequest {
                            sender: Some(Role::Worker(worker as u32)),
                            ..Default::default()
                        }),
                        None,
                    );
                }
                self.after(self.job.model().train.lease / 4, Event::Pulse(worker));
            }
            Event::Deliver { to, call, asker } => self.deliver(to, call, asker),
            Event::Return { worker, ticket, slot, answer } => {
                let Some(waiting) =
                    self.workers[worker].as_mut().filter(|waiting| waiting.ticket == ticket)
                else {
                    return;
                };
                waiting.answers[slot].get_or_insert(answer);
                if waiting.answers.iter().all(Option::is_some) {
                    self.handle(Event::Wake { worker, ticket });
                }
            }
            Event::Wake { worker, ticket } => {
                let Some(waiting) =
                    self.workers[worker].as_mut().filter(|waiting| waiting.ticket == ticket)
                else {
                    return;
                };
                let answers = waiting.answers.drain(..).map(|answer| {
                    answer.unwrap_or_else(|| Err(Status::deadline_exceeded("no answer")))
                });
                waiting.resumes.send((self.now, answers.collect())).unwrap();
                self.follow(worker);
            }
        }
    }

    fn start_server(&mut self, index: usize) {
        let (servers, workers) = (self.servers.len(), self.workers.len());
        let mut conductor = None;
        if index == 0 {
            let opened = Opened::new(self.job.clone(), self.run.clone()).unwrap();
            if opened.finished.is_some() {
                return;
            }
            let lease = if self.is_patient || self.without == Some(Without::Leases) {
                2 * DEADLINE
            } else {
                self.job.model().train.lease
            };
            conductor = Some(
                Conductor::new(opened, self.job.config(workers, lease).unwrap(), self.now).unwrap(),
            );
        }
        let network = self.job.network.clone();
        let towers = network.load_content(&self.pool, partitions_of(index, servers)).unwrap();
        let (pool, run, means) =
            (self.pool.clone(), self.run.clone(), (towers, self.between.clone() as _));
        let server =
            Arc::new(Server::new(network, pool, run, [index, servers], workers, conductor, means));
        self.between.servers.lock().unwrap().insert(index, Arc::downgrade(&server));
        self.servers[index] = Some(server);
    }

    fn start_worker(&mut self, index: usize) {
        let ((yielder, yields), (resumes, resumed)) = (channel(), channel());
        let wire =
            Arc::new(Wire { yields: yielder.clone(), resumes: Mutex::new((resumed, self.now)) });
        let (job, run, pool, addresses) = (
            self.job.clone(),
            self.run.clone(),
            self.pool.clone(),
            vec!["simulated".to_owned(); self.servers.len()],
        );
        let mailbox =
            Arc::new(Mailbox::new(index.to_string(), job.network.graph.layout.trained_floats()));
        let own = Some(mailbox.clone());
        let workers = self.workers.len();
        let thread = std::thread::spawn(move || {
            let chief = Mutex::new(Chief::new(&job, &run, Vec::new()));
            let remote = Remote {
                link: Arc::new(Link::new(wire, job.network.model.clone(), run, &addresses)),
                network: job.network.clone(),
                mailbox: own,
            };
            let ending = Session::new(
                [index, workers],
                (&job, &remote.link.run),
                &pool,
                &remote,
                &chief,
                &Stats::default(),
            )
            .run(&remote);
            yielder.send(Yield::Done(ending.map_err(|error| error.to_string()))).unwrap();
        });
        self.workers[index] =
            Some(Worker { yields, resumes, thread, mailbox, ticket: 0, answers: Vec::new() });
        self.follow(index);
    }

    fn stop_worker(&mut self, index: usize) {
        if let Some(Worker { resumes, thread, .. }) = self.workers[index].take() {
            drop(resumes);
            let _ = thread.join();
        }
    }

    /// Lets a worker run until it waits again.
    fn follow(&mut self, worker: usize) {
        self.counter += 1;
        let (ticket, running) = (self.counter, self.workers[worker].as_mut().unwrap());
        running.ticket = ticket;
        match running
            .yields
            .recv()
            .unwrap_or_else(|_| Yield::Done(Err("the worker panicked".into())))
        {
            Yield::Sleep(time) => self.after(time, Event::Wake { worker, ticket }),
            Yield::Calls(calls) => {
                running.answers = vec![None; calls.len()];
                self.after(CALL_TIMEOUT, Event::Wake { worker, ticket });
                calls.into_iter().enumerate().for_each(|(slot, (to, call))| {
                    self.send(to, call, Some((worker, ticket, slot)))
                });
            }
            Yield::Done(ending) => {
                self.endings.push(ending);
                self.stop_worker(worker);
            }
        }
    }

    /// How long a message takes, unless it is lost. Some take far longer than any timeout.
    fn latency(&mut self) -> Option<Duration> {
        let range = if self.rng.f64() < self.trouble { 0..12_000 } else { 1..20 };
        (self.rng.f64() >= self.trouble).then(|| self.millis(range))
    }

    fn send(&mut self, to: Process, mut call: Call, asker: Option<(usize, u64, usize)>) {
        match (self.latency(), &call, asker) {
            (Some(latency), ..) => {
                self.after(latency, Event::Deliver { to, call: call.clone(), asker })
            }
            (None, Call::Push(_), Some((worker, ticket, slot)))
                if self.without == Some(Without::AllPushes) =>
            {
                self.after(
                    Duration::ZERO,
                    Event::Return {
                        worker,
                        ticket,
                        slot,
                        answer: Ok(Answer::Push(proto::Empty {})),
                    },
                );
            }
            _ => {}
        }
        if self.rng.f64() < 2.0 * self.trouble {
            match (&mut call, self.without) {
                (Call::Push(push), Some(Without::Deduplication)) => {
                    push.batch += self.counter << 20
                }
                (Call::Give(changes), Some(Without::Numbering)) => changes.sender += self.counter,
                _ => {}
            }
            let longest = [30, 1_000, 15_000][self.rng.usize(0..3)];
            let delay = self.millis(0..longest);
            self.after(delay, Event::Deliver { to, call, asker: None });
        }
    }

    fn deliver(&mut self, to: Process, call: Call, asker: Option<(usize, u64, usize)>) {
        let answer = match (to, call) {
            (Process::Server(index), call) => {
                self.servers[index].as_ref().map(|server| server.answer(call, self.now))
            }
            (Process::Worker(index), Call::Give(changes)) => {
                self.workers[index].as_ref().map(|worker| worker.mailbox.receive(changes))
            }
            _ => unreachable!("a worker is only given changes"),
        };
        let answer = answer.unwrap_or(Err(Status::unavailable("connection refused")));
        let held = if answer.as_ref().is_ok_and(Answer::is_idle) {
            self.millis(0..150)
        } else {
            Duration::ZERO
        };
        if let Some(((worker, ticket, slot), latency)) = asker.zip(self.latency()) {
            self.after(held + latency, Event::Return { worker, ticket, slot, answer });
        }
    }
}

impl Drop for World {
    fn drop(&mut self) {
        (0..self.workers.len()).for_each(|worker| self.stop_worker(worker));
    }
}
