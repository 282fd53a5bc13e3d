//! The one thread pool: loops that the caller waits for, and tasks that fill the gaps between them.
//!
//! A step is a few short parallel loops, so an idle thread spins briefly before it sleeps. A thread
//! takes a background task only when no loop has an item left, and a loop never waits for a thread
//! that is busy with one. Denormals are flushed in all work, on whichever thread it runs.

use std::any::Any;
use std::cell::Cell;
use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle, Thread};
use std::time::{Duration, Instant};

use crossbeam::channel::{Receiver, bounded};

use crate::denormals::FlushDenormals;
use crate::{Isa, tally};

/// Longer than the serial gaps within a step, and about the cost of a few wake-ups.
const SPIN: Duration = Duration::from_micros(200);

thread_local! {
    static IN_LOOPS: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

/// Threads, and the instruction set that their kernels use.
pub struct Pool {
    shared: Arc<Shared>,
    helpers: Vec<JoinHandle<()>>,
    isa: Isa,
}

#[derive(Default)]
struct Shared {
    queues: Mutex<Queues>,
    /// Counts additions to the queues, so that a spinning thread needs no lock to see one.
    additions: AtomicUsize,
    wake: Condvar,
}

#[derive(Default)]
struct Queues {
    loops: Vec<Arc<Loop>>,
    tasks: VecDeque<Arc<Pending>>,
    sleepers: usize,
    closed: bool,
}

/// A task that the first thread to take it runs.
type Pending = Mutex<Option<Box<dyn FnOnce() + Send>>>;

struct Loop {
    /// Borrowed from the caller of [`Pool::run`], which returns only when `unfinished` is zero.
    body: *const (dyn Fn(usize) + Sync),
    len: usize,
    next: AtomicUsize,
    unfinished: AtomicUsize,
    multiply_adds: AtomicUsize,
    caller: Thread,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

// SAFETY: `body` points to a `Sync` closure, and is followed only while its owner waits.
unsafe impl Send for Loop {}
// SAFETY: as above.
unsafe impl Sync for Loop {}

/// No code panics while it holds one of this module's locks.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Pool {
    /// The calling thread counts as one of the `threads`.
    pub fn new(threads: usize, isa: Isa) -> std::io::Result<Pool> {
        let mut pool = Pool { shared: Arc::default(), helpers: Vec::new(), isa };
        for index in 1..threads {
            let shared = pool.shared.clone();
            let helper = thread::Builder::new().name(format!("xdl-{index}"));
            pool.helpers.push(helper.spawn(move || shared.serve())?);
        }
        Ok(pool)
    }

    pub fn threads(&self) -> usize {
        self.helpers.len() + 1
    }

    pub fn isa(&self) -> Isa {
        self.isa
    }

    /// Calls `body` once for each item, and returns when all calls have. Earlier items start first.
    pub fn for_each<T: Send>(&self, items: &mut [T], body: impl Fn(usize, &mut T) + Sync) {
        struct Items<T>(*mut T);
        // SAFETY: each item goes to one thread only, and items may be sent.
        unsafe impl<T: Send> Sync for Items<T> {}

        let start = &Items(items.as_mut_ptr());
        self.run(items.len(), &move |index| {
            // SAFETY: `run` gives out each index below the length once, while `items` is borrowed.
            body(index, unsafe { &mut *start.0.add(index) })
        });
    }

    /// Like [`Pool::for_each`], with the results in the items' order.
    pub fn map<T: Send, R: Send>(
        &self,
        items: impl IntoIterator<Item = T>,
        body: impl Fn(T) -> R + Sync,
    ) -> Vec<R> {
        let mut slots: Vec<_> = items.into_iter().map(|item| (Some(item), None)).collect();
        self.for_each(&mut slots, |_, (item, result)| *result = item.take().map(&body));
        slots.into_iter().filter_map(|(_, result)| result).collect()
    }

    /// How long this thread has spent in loops that several threads could share.
    pub fn time_in_loops() -> Duration {
        IN_LOOPS.get()
    }

    fn run(&self, len: usize, body: &(dyn Fn(usize) + Sync)) {
        let (before, began) = (IN_LOOPS.get(), Instant::now());
        self.share(len, body);
        if len > 1 {
            IN_LOOPS.set(before + began.elapsed());
        }
    }

    fn share(&self, len: usize, body: &(dyn Fn(usize) + Sync)) {
        let _flush = FlushDenormals::new();
        if len <= 1 || self.helpers.is_empty() {
            return (0..len).for_each(body);
        }
        // SAFETY: only the lifetime changes. This function does not return, even by a panic, until
        // every call of `body` has ended, and no call starts once all indices are given out.
        let body: &'static (dyn Fn(usize) + Sync) = unsafe { std::mem::transmute(body) };
        let job = Arc::new(Loop {
            body,
            len,
            next: AtomicUsize::new(0),
            unfinished: AtomicUsize::new(len),
            multiply_adds: AtomicUsize::new(0),
            caller: thread::current(),
            panic: Mutex::new(None),
        });
        self.shared.add(|queues| queues.loops.push(job.clone()));
        job.work();
        lock(&self.shared.queues).loops.retain(|other| !Arc::ptr_eq(other, &job));
        let finished = || job.unfinished.load(Ordering::Acquire) == 0;
        while !spin_until(finished) {
            thread::park();
        }
        tally::add(job.multiply_adds.load(Ordering::Relaxed));
        if let Some(panic) = lock(&job.panic).take() {
            resume_unwind(panic);
        }
    }

    /// Queues `work` for an idle thread. Dropping the task cancels it, unless it has begun.
    pub fn spawn<R: Send + 'static>(&self, work: impl FnOnce() -> R + Send + 'static) -> Task<R> {
        let (sender, result) = bounded(1);
        let pending: Arc<Pending> = Arc::new(Mutex::new(Some(Box::new(move || {
            // Nobody listens if the task was dropped meanwhile.
            let _ = sender.send(catch_unwind(AssertUnwindSafe(work)));
        }))));
        if !self.helpers.is_empty() {
            self.shared.add(|queues| queues.tasks.push_back(pending.clone()));
        }
        Task { pending, result, shared: self.shared.clone() }
    }

    /// Queues `work` that nobody waits for. It needs a pool of two threads or more.
    pub fn detach(&self, work: impl FnOnce() + Send + 'static) {
        assert!(!self.helpers.is_empty(), "no thread would run it");
        let guarded = move || drop(catch_unwind(AssertUnwindSafe(work)));
        let pending: Arc<Pending> = Arc::new(Mutex::new(Some(Box::new(guarded))));
        self.shared.add(|queues| queues.tasks.push_back(pending));
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.shared.add(|queues| queues.closed = true);
        // Detached work may hold the last reference, and a thread cannot wait for itself.
        let own = thread::current().id();
        for helper in self.helpers.drain(..).filter(|helper| helper.thread().id() != own) {
            // Panics are caught where the work runs, so a helper has none to report.
            let _ = helper.join();
        }
    }
}

/// Work that runs in the background.
pub struct Task<R> {
    pending: Arc<Pending>,
    result: Receiver<thread::Result<R>>,
    shared: Arc<Shared>,
}

impl<R> Task<R> {
    /// Runs the task here if no thread has begun it, and other tasks while one is at it.
    pub fn wait(self) -> R {
        run_task(&self.pending);
        while !spin_until(|| !self.result.is_empty()) {
            let Some(other) = lock(&self.shared.queues).tasks.pop_front() else { break };
            run_task(&other);
        }
        let result = self.result.recv().expect("a task that has begun sends its result");
        result.unwrap_or_else(|panic| resume_unwind(panic))
    }
}

impl<R> Drop for Task<R> {
    fn drop(&mut self) {
        let cancelled = lock(&self.pending).take();
        drop(cancelled);
        lock(&self.shared.queues).tasks.retain(|other| !Arc::ptr_eq(other, &self.pending));
    }
}

fn run_task(pending: &Pending) {
    let work = lock(pending).take();
    if let Some(work) = work {
        let _flush = FlushDenormals::new();
        work();
    }
}

/// Whether `done` came true within [`SPIN`]. Yielding lets any other runnable thread go first.
fn spin_until(done: impl Fn() -> bool) -> bool {
    let start = Instant::now();
    loop {
        for _ in 0..64 {
            if done() {
                return true;
            }
            std::hint::spin_loop();
        }
        if start.elapsed() > SPIN {
            return false;
        }
        thread::yield_now();
    }
}

impl Shared {
    fn add(&self, change: impl FnOnce(&mut Queues)) {
        let mut queues = lock(&self.queues);
        change(&mut queues);
        self.additions.fetch_add(1, Ordering::Release);
        if queues.sleepers > 0 {
            self.wake.notify_all();
        }
    }

    fn serve(&self) {
        let _flush = FlushDenormals::new();
        loop {
            let mut queues = lock(&self.queues);
            let seen = self.additions.load(Ordering::Acquire);
            let unchanged = || self.additions.load(Ordering::Acquire) == seen;
            let open = queues.loops.iter().find(|job| job.next.load(Ordering::Relaxed) < job.len);
            if let Some(job) = open.cloned() {
                drop(queues);
                job.work();
            } else if queues.closed {
                return;
            } else if let Some(task) = queues.tasks.pop_front() {
                drop(queues);
                run_task(&task);
            } else {
                drop(queues);
                if !spin_until(|| !unchanged()) {
                    let mut queues = lock(&self.queues);
                    queues.sleepers += 1;
                    let woken = self.wake.wait_while(queues, |_| unchanged());
                    woken.unwrap_or_else(PoisonError::into_inner).sleepers -= 1;
                }
            }
        }
    }
}

impl Loop {
    fn work(&self) {
        loop {
            let index = self.next.fetch_add(1, Ordering::Relaxed);
            if index >= self.len {
                return;
            }
            // SAFETY: this index is unfinished, so the owner of `body` is still waiting.
            let body = unsafe { &*self.body };
            let multiply_adds = tally::apart(|| {
                if let Err(panic) = catch_unwind(AssertUnwindSafe(|| body(index))) {
                    *lock(&self.panic) = Some(panic);
                }
            });
            self.multiply_adds.fetch_add(multiply_adds, Ordering::Relaxed);
            if self.unfinished.fetch_sub(1, Ordering::Release) == 1 {
                self.caller.unpark();
            }
        }
    }
}
