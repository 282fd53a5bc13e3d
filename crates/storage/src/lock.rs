//! The right to write to a folder, which ends with the process that holds it.
//!
//! On a disk it is a file lock. In an object store, or on a volume without locks, the holder
//! rewrites a small file every so often, and a newcomer watches whether that has stopped. That only
//! spares users a mistake: it is generations that keep a job which has lost the folder from doing harm.

use std::fs::{File, TryLockError};
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use bytes::Bytes;
use rustix::io::Errno;

use crate::{Error, Folder, nonce};

const NAME: &str = ".lock";
const BEAT: Duration = Duration::from_secs(2);
/// A holder that has been silent for this long is taken to be dead.
const SILENCE: Duration = Duration::from_secs(5);

pub struct Lock(LockKind);

enum LockKind {
    File(File),
    /// The heartbeat is taken out when the lock is dropped.
    Object(Option<Heartbeat>),
}

/// The thread that rewrites the lock's file.
struct Heartbeat {
    /// The thread stops when this is dropped.
    stop: Sender<()>,
    thread: JoinHandle<()>,
}

impl Drop for Lock {
    fn drop(&mut self) {
        if let LockKind::File(file) = &self.0 {
            // Closing is not enough while a child that is being started holds a copy.
            let _ = file.unlock();
        } else if let LockKind::Object(heartbeat) = &mut self.0
            && let Some(Heartbeat { stop, thread }) = heartbeat.take()
        {
            drop(stop);
            // A store that is down must not keep the process from ending.
            let began = Instant::now();
            while !thread.is_finished() && began.elapsed() < BEAT {
                std::thread::sleep(Duration::from_millis(2));
            }
        }
    }
}

fn has_no_locks(error: &std::io::Error) -> bool {
    let lacks = [Errno::NOLCK, Errno::NOSYS, Errno::NOTSUP, Errno::OPNOTSUPP];
    Errno::from_io_error(error).is_some_and(|errno| lacks.contains(&errno))
}

impl Folder {
    /// `None` while another process holds it. One that gives the same `address` as this one cannot
    /// be alive, so its lock is taken over at once.
    pub fn lock(&self, address: Option<&str>) -> Result<Option<Lock>, Error> {
        if self.is_local() {
            let file = File::options().create(true).append(true).open(self.path(NAME));
            let file = file.map_err(|error| self.failed("write", NAME, &error))?;
            match file.try_lock() {
                Ok(()) => return Ok(Some(Lock(LockKind::File(file)))),
                Err(TryLockError::WouldBlock) => return Ok(None),
                Err(TryLockError::Error(error)) if has_no_locks(&error) => {}
                Err(TryLockError::Error(error)) => return Err(self.failed("lock", NAME, &error)),
            }
        }

        let holder = format!("{}\n", address.map_or_else(nonce, String::from));
        let own = holder.clone() + &nonce();
        if !self.write_new(NAME, own.clone())? {
            let is_rival =
                |found: &Bytes| !found.is_empty() && !found.starts_with(holder.as_bytes());
            if let Some(first) = self.read(NAME)?.filter(is_rival) {
                tracing::info!(
                    "{self} is locked; watching for {SILENCE:?} whether its job is alive"
                );
                // Time in which the store does not answer is no silence of the holder's.
                for _ in 0..SILENCE.div_duration_f32(BEAT / 8) as u32 {
                    std::thread::sleep(BEAT / 8);
                    match self.read(NAME)? {
                        None => break,
                        Some(now) if now != first => return Ok(None),
                        Some(_) => {}
                    }
                }
            }
            self.write(NAME, own.clone())?;
        }
        let (stop, stopped) = channel();
        let folder = self.clone();
        let thread = std::thread::spawn(move || {
            // A store that fails will also fail the job's own writes, which say so.
            while stopped.recv_timeout(BEAT) == Err(RecvTimeoutError::Timeout) {
                let _ = folder.write(NAME, own.clone() + &nonce());
            }
            if let Ok(Some(found)) = folder.read(NAME)
                && found.starts_with(own.as_bytes())
            {
                let _ = folder.remove(NAME);
            }
        });
        Ok(Some(Lock(LockKind::Object(Some(Heartbeat { stop, thread })))))
    }
}
