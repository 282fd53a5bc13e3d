//! A file that grows at its end. An object store cannot append, so there it is rewritten at times.
//!
//! What cannot be written for a cause that may pass waits in memory for the next write.

use std::fs::File;
use std::io::Write;
use std::time::{Duration, Instant};

use crate::{Error, Folder};

const REWRITE_EVERY: Duration = Duration::from_secs(10);

pub struct Log {
    folder: Folder,
    name: String,
    target: Target,
}

enum Target {
    File { file: File, unwritten: Vec<u8> },
    Object { bytes: Vec<u8>, stored: usize, stored_at: Instant },
}

impl Log {
    /// Replaces the file with `bytes`. On a disk, whoever still has the old one open then writes to
    /// no effect.
    pub fn create(folder: &Folder, name: &str, bytes: Vec<u8>) -> Result<Log, Error> {
        folder.write(name, bytes.clone())?;
        let target = if folder.is_local() {
            let file = File::options().append(true).open(folder.path(name));
            let file = file.map_err(|error| folder.failed("write", name, &error))?;
            Target::File { file, unwritten: Vec::new() }
        } else {
            Target::Object { stored: bytes.len(), bytes, stored_at: Instant::now() }
        };
        Ok(Log { folder: folder.clone(), name: name.to_owned(), target })
    }

    pub fn append(&mut self, more: &[u8]) -> Result<(), Error> {
        match &mut self.target {
            Target::File { unwritten, .. } => {
                unwritten.extend_from_slice(more);
                self.flush()
            }
            Target::Object { bytes, stored_at, .. } => {
                bytes.extend_from_slice(more);
                if stored_at.elapsed() < REWRITE_EVERY { Ok(()) } else { self.flush() }
            }
        }
    }

    pub fn flush(&mut self) -> Result<(), Error> {
        match self.store() {
            Err(error) if error.is_transient() => Ok(()),
            written => written,
        }
    }

    /// Like [`Log::flush`], but it fails unless all has been written.
    pub fn store(&mut self) -> Result<(), Error> {
        match &mut self.target {
            Target::File { file, unwritten } => {
                while !unwritten.is_empty() {
                    let written = file.write(unwritten);
                    let count =
                        written.map_err(|error| self.folder.failed("write", &self.name, &error))?;
                    unwritten.drain(..count);
                }
            }
            Target::Object { bytes, stored, stored_at } if *stored < bytes.len() => {
                let written = self.folder.write(&self.name, bytes.clone());
                *stored_at = Instant::now();
                written?;
                *stored = bytes.len();
            }
            Target::Object { .. } => {}
        }
        Ok(())
    }
}
