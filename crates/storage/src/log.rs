//! A file that grows at its end. An object store cannot append, so there it is rewritten at times.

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
    File(File),
    Object { bytes: Vec<u8>, stored: usize, stored_at: Instant },
}

impl Log {
    /// Replaces the file with `bytes`. On a disk, whoever still has the old one open then writes to
    /// no effect.
    pub fn create(folder: &Folder, name: &str, bytes: Vec<u8>) -> Result<Log, Error> {
        folder.write(name, bytes.clone())?;
        let target = if folder.is_local() {
            let file = File::options().append(true).open(folder.path(name));
            Target::File(file.map_err(|error| folder.failed("write", name, &error))?)
        } else {
            Target::Object { stored: bytes.len(), bytes, stored_at: Instant::now() }
        };
        Ok(Log { folder: folder.clone(), name: name.to_owned(), target })
    }

    pub fn append(&mut self, more: &[u8]) -> Result<(), Error> {
        match &mut self.target {
            Target::File(file) => file
                .write_all(more)
                .map_err(|error| self.folder.failed("write", &self.name, &error)),
            Target::Object { bytes, stored_at, .. } => {
                bytes.extend_from_slice(more);
                if stored_at.elapsed() < REWRITE_EVERY { Ok(()) } else { self.flush() }
            }
        }
    }

    pub fn flush(&mut self) -> Result<(), Error> {
        if let Target::Object { bytes, stored, stored_at } = &mut self.target
            && *stored < bytes.len()
        {
            self.folder.write(&self.name, bytes.clone())?;
            (*stored, *stored_at) = (bytes.len(), Instant::now());
        }
        Ok(())
    }
}
