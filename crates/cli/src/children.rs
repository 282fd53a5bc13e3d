//! `--servers`: a cluster of child processes, which are restarted if they are killed.
//!
//! Each child's stdout is a socket to the parent. The child exits when it closes, however the
//! parent ends, and the parent learns of the child's end in the same way. A server's stdin is its
//! listener, which the parent keeps open, so that no other program takes the port during a restart.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::net::TcpListener;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Sender, channel};
use std::time::{Duration, Instant};

use crate::signals::{Signals, exit_now};

/// A child that dies this often, each time within a minute of its start, is not started again.
const MOST_QUICK_DEATHS: u32 = 20;
/// Once server 0 has ended, or another child has failed, the others have this long to follow.
const LAST_WORDS: Duration = Duration::from_secs(5);

pub struct Children {
    /// The words that start this program, unless it is an executable of its own.
    pub launcher: Vec<OsString>,
    /// For every child.
    pub arguments: Vec<OsString>,
    pub servers: usize,
    pub workers: usize,
}

struct ChildProcess {
    child: Child,
    line: UnixStream,
    started: Instant,
}

impl Drop for ChildProcess {
    fn drop(&mut self) {
        // It has usually ended already.
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

enum Event {
    Ended(usize),
    Interrupt,
}

impl Children {
    /// Runs the cluster, and returns the exit code that stands for it.
    pub fn run(&self, signals: &Signals) -> io::Result<i32> {
        let listeners = (0..self.servers)
            .map(|_| TcpListener::bind("127.0.0.1:0"))
            .collect::<io::Result<Vec<_>>>()?;
        let addresses = listeners
            .iter()
            .map(|listener| Ok(listener.local_addr()?.to_string()))
            .collect::<io::Result<Vec<_>>>()?;
        // Other users of this machine can reach its loopback too.
        let token = match crate::secrets::token().map_err(io::Error::other)? {
            Some(token) => token,
            None => (0..2)
                .map(|_| getrandom::u64().map(|bits| format!("{bits:016x}")))
                .collect::<Result<String, _>>()
                .map_err(|error| io::Error::other(error.to_string()))?,
        };
        let (events, inbox) = channel();
        let mut launcher = self.launcher.clone();
        if launcher.is_empty() {
            launcher.push(std::env::current_exe()?.into());
        }
        let start = |at: usize, events: Sender<Event>| {
            let (job, index) = self.role(at);
            let (line, theirs) = UnixStream::pair()?;
            let listener = listeners.get(at).map(TcpListener::try_clone).transpose()?;
            let child = Command::new(&launcher[0])
                .args(&launcher[1..])
                .args(&self.arguments)
                .args([
                    "--supervised",
                    "--job-name",
                    job,
                    "--task-index",
                    &index.to_string(),
                    "--ps-hosts",
                    &addresses.join(","),
                ])
                .env("XDL_TOKEN", &token)
                .stdin(listener.map_or(Stdio::null(), |listener| OwnedFd::from(listener).into()))
                .stdout(OwnedFd::from(theirs))
                // Ctrl-C is for the parent alone.
                .process_group(0)
                .spawn()?;
            let mut watched = line.try_clone()?;
            std::thread::spawn(move || {
                let _ = io::copy(&mut watched, &mut io::sink());
                events.send(Event::Ended(at))
            });
            Ok::<_, io::Error>(ChildProcess { child, line, started: Instant::now() })
        };

        let interrupts = events.clone();
        signals.on_first(move || {
            tracing::info!("stopping after a checkpoint; Ctrl-C again quits at once");
            let _ = interrupts.send(Event::Interrupt);
        });
        let mut children = (0..self.servers + self.workers)
            .map(|at| start(at, events.clone()))
            .collect::<io::Result<Vec<_>>>()?;
        let mut quick_deaths = vec![0; children.len()];
        let mut codes = vec![None; children.len()];
        while codes.contains(&None) {
            let has_begun_to_end =
                codes[0].is_some() || codes.iter().flatten().any(|&code| code != 0);
            let Ok(event) =
                inbox.recv_timeout(if has_begun_to_end { LAST_WORDS } else { Duration::MAX })
            else {
                break;
            };
            if let Event::Ended(at) = event {
                let status = children[at].child.wait()?;
                let (job, index) = self.role(at);
                quick_deaths[at] = if children[at].started.elapsed() < Duration::from_secs(60) {
                    quick_deaths[at] + 1
                } else {
                    0
                };
                let was_stopped = status.code().is_none_or(|code| code > 128);
                if !was_stopped || codes[0].is_some() || quick_deaths[at] == MOST_QUICK_DEATHS {
                    if was_stopped {
                        tracing::error!("{job} {index} has ended ({status})");
                    }
                    codes[at] = Some(if was_stopped { 1 } else { status.code().unwrap_or(1) });
                    continue;
                }
                tracing::warn!("{job} {index} has ended ({status}); starting it again");
                children[at] = start(at, events.clone())?;
            }
            if signals.exit_code().is_some() {
                // If server 0 has just died, its successor is told.
                let _ = children[0].line.write_all(b"!");
            }
        }
        Ok(codes.into_iter().flatten().max().unwrap_or(1))
    }

    fn role(&self, at: usize) -> (&'static str, usize) {
        at.checked_sub(self.servers).map_or(("server", at), |worker| ("worker", worker))
    }
}

/// In a child: exits when the parent has gone, and calls `interrupt` when it asks for that.
pub fn follow_parent(interrupt: impl Fn() + Send + 'static) -> io::Result<()> {
    let mut line = UnixStream::from(io::stdout().as_fd().try_clone_to_owned()?);
    std::thread::spawn(move || {
        while line.read_exact(&mut [0]).is_ok() {
            interrupt();
        }
        exit_now(1)
    });
    Ok(())
}

/// In a child that is a server.
pub fn inherited_listener() -> io::Result<TcpListener> {
    Ok(io::stdin().as_fd().try_clone_to_owned()?.into())
}
