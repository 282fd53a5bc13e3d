//! A cluster that a test starts one process at a time.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::Command;
use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::mpsc::{Receiver, channel};

use crate::harness::*;

/// Long enough for a test to act while it runs, with an evaluation at the end only.
pub const LONG: &str = "--set train.max_steps=900 --set train.eval_every_steps=900 --set train.log_every_steps=1 --set train.lease_seconds=1";

pub struct Members<'a> {
    pub project: &'a Project,
    pub hosts: Vec<String>,
    pub flags: String,
}

/// A free port below those that the system hands out by itself, so that it stays free.
fn free_address() -> String {
    static NEXT: AtomicU16 = AtomicU16::new(0);
    let address = || {
        format!(
            "127.0.0.1:{}",
            10_000 + (std::process::id() % 100) as u16 * 200 + NEXT.fetch_add(1, Ordering::Relaxed)
        )
    };
    std::iter::repeat_with(address).find(|address| TcpListener::bind(address).is_ok()).unwrap()
}

impl<'a> Members<'a> {
    /// They train into the folder `run`.
    pub fn new(project: &'a Project, servers: usize, flags: &str) -> Members<'a> {
        Members {
            project,
            hosts: (0..servers).map(|_| free_address()).collect(),
            flags: flags.to_owned(),
        }
    }

    pub fn command(&self, job: &str, index: usize) -> Command {
        let role =
            format!("--job-name {job} --task-index {index} --ps-hosts {}", self.hosts.join(","));
        self.project.command(&format!(
            "xdl-train --model model.toml --output run --threads 1 {role} {}",
            self.flags
        ))
    }

    pub fn server(&self, index: usize) -> Running {
        Running::start(self.command("server", index))
    }

    pub fn worker(&self, index: usize) -> Running {
        Running::start(self.command("worker", index))
    }

    /// The same cluster, as seen through a relay before its last server. The relay passes on half
    /// of the `nth` large message, which is a push, and of each later one. Then it says so and stalls.
    pub fn through_relay(&self, nth: usize) -> (Members<'a>, Receiver<()>) {
        let (listener, (stalled, heard)) = (TcpListener::bind("127.0.0.1:0").unwrap(), channel());
        let mut hosts = self.hosts.clone();
        let target = std::mem::replace(
            hosts.last_mut().unwrap(),
            listener.local_addr().unwrap().to_string(),
        );
        std::thread::spawn(move || {
            let mut large = 0;
            for mut from in listener.incoming().flatten() {
                let Ok(mut to) = TcpStream::connect(&target) else { continue };
                let (mut back, mut answers) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                [&from, &to].iter().for_each(|stream| stream.set_nodelay(true).unwrap());
                std::thread::spawn(move || std::io::copy(&mut answers, &mut back));
                let mut bytes = vec![0; 1 << 20];
                while let Ok(count @ 1..) = from.read(&mut bytes) {
                    large += usize::from(count > 4000);
                    let is_cut = count > 4000 && large >= nth;
                    let _ = to.write_all(&bytes[..if is_cut { count / 2 } else { count }]);
                    if is_cut {
                        let _ = stalled.send(());
                        let _ = std::io::copy(&mut from, &mut std::io::sink());
                    }
                }
                let _ = to.shutdown(Shutdown::Both);
            }
        });
        (Members { project: self.project, hosts, flags: self.flags.clone() }, heard)
    }
}

impl Project {
    /// The last step in the log of the folder `run`.
    pub fn step(&self) -> usize {
        std::fs::read(self.path("run/metrics.jsonl"))
            .map_or(0, |log| log.iter().filter(|&&byte| byte == b'\n').count())
    }

    #[track_caller]
    pub fn wait_for_step(&self, step: usize) {
        assert!(comes_true(|| self.step() >= step), "step {step} does not come");
    }

    /// Checks the folder `run` against an undisturbed run in one process.
    #[track_caller]
    pub fn assert_undisturbed(&self, flags: &str) {
        self.train("calm", flags).succeeds();
        assert!(self.weights("run") == self.weights("calm"), "the weights differ");
        for key in ["samples", "steps", "eval"] {
            assert_eq!(self.summary("run")[key], self.summary("calm")[key]);
        }
    }
}

#[track_caller]
pub fn all_succeed(processes: impl IntoIterator<Item = Running>) -> String {
    processes.into_iter().map(|process| process.wait().succeeds().stderr).collect()
}
