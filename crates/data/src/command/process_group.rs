//! A program's processes, which must not outlive this one: a quiet reader never finds its pipe closed.

use std::process::{Child, ExitStatus};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustix::process::{Pid, Signal, kill_process_group};

static RUNNING: Mutex<Vec<Pid>> = Mutex::new(Vec::new());

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn kill(group: Pid) {
    // Its processes may have ended already.
    let _ = kill_process_group(group, Signal::KILL);
}

/// For a process that is about to exit while other threads still hold readers.
pub fn kill_readers() {
    for &group in lock(&RUNNING).iter() {
        kill(group);
    }
}

/// A process, and all that it has started. Dropping any copy ends them.
#[derive(Clone)]
pub(crate) struct ProcessGroup(Arc<Mutex<Option<Child>>>);

impl ProcessGroup {
    /// `leader` has been started in a group of its own.
    pub fn new(leader: Child) -> ProcessGroup {
        lock(&RUNNING).push(Pid::from_child(&leader));
        ProcessGroup(Arc::new(Mutex::new(Some(leader))))
    }

    pub fn status(&self) -> Option<ExitStatus> {
        match lock(&self.0).as_mut() {
            Some(child) => child.try_wait().ok()?,
            None => Some(ExitStatus::default()),
        }
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        if let Some(mut child) = lock(&self.0).take() {
            let group = Pid::from_child(&child);
            kill(group);
            lock(&RUNNING).retain(|&other| other != group);
            let _ = child.wait();
        }
    }
}
