//! How the workers of an all-reduce find each other: through small files in the run's folder.
//!
//! They all share that folder already, so there is no port to choose, and whoever cannot write to
//! the run cannot join it.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use xdl_checkpoint::{RunFolder, SUMMARY};

const FOLDER: &str = "rendezvous";
const POLL_INTERVAL: Duration = Duration::from_millis(25);
/// Between two looks at whether the generation still lasts.
const POLLS_BETWEEN_CHECKS: u32 = 20;

/// One worker's place in the group of one generation.
#[derive(Clone)]
pub struct Rendezvous {
    pub run: RunFolder,
    pub generation: u64,
    pub rank: usize,
    pub workers: usize,
    /// The address at which the others reach this worker.
    pub host: IpAddr,
    /// How long it waits for another worker.
    pub timeout: Duration,
}

type Failure = Box<dyn std::error::Error>;

impl Rendezvous {
    fn file(&self, key: &str) -> String {
        format!("{FOLDER}/{}-{key}", self.generation)
    }

    /// `key` is a plain word.
    pub fn set(&self, key: &str, value: &str) -> Result<(), Failure> {
        Ok(self.run.root.write(&self.file(key), value.to_owned())?)
    }

    /// Waits until some worker has set the key.
    pub fn get(&self, key: &str) -> Result<String, Failure> {
        let began = Instant::now();
        while began.elapsed() < self.timeout {
            for _ in 0..POLLS_BETWEEN_CHECKS {
                if let Some(value) = self.run.root.read(&self.file(key))? {
                    return Ok(String::from_utf8(value.into())?);
                }
                std::thread::sleep(POLL_INTERVAL);
            }
            if self.is_outdated()? || self.run.root.read(SUMMARY)?.is_some() {
                return Err("the run has gone on without this group".into());
            }
        }
        Err(format!("another worker has not come for {:?}", self.timeout).into())
    }

    /// Whether another generation has begun.
    pub fn is_outdated(&self) -> Result<bool, Failure> {
        Ok(self.run.generation()? != self.generation)
    }

    /// Removes the files of this and all earlier generations, once every worker has read them.
    pub fn clear(&self) -> Result<(), Failure> {
        let is_later = |name: &str| {
            let generation = name.split('-').next().and_then(|number| number.parse().ok());
            generation.is_some_and(|generation: u64| generation > self.generation)
        };
        Ok(self.run.root.inner(FOLDER).sweep(is_later)?)
    }
}
