//! Reads a checkpoint's files ahead of the threads that decode them, so that the disk and the cores
//! are busy at the same time.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use bytes::Bytes;
use xdl_storage::{Buffers, Pending};

use crate::{Checkpoint, Error, Part};

/// One file keeps the disk busy, and a second covers the gap between two.
const FILES_AHEAD: usize = 2;

type Read = Pending<Result<Option<Bytes>, xdl_storage::Error>>;

/// Some files of a checkpoint, which will be asked for roughly in their order.
pub struct ReadAhead<'a> {
    checkpoint: &'a Checkpoint,
    parts: Vec<&'a Part>,
    reads: Mutex<Reads>,
    buffers: Buffers,
}

#[derive(Default)]
struct Reads {
    /// No file before this one is read ahead any more.
    next: usize,
    /// The reads that have begun and that nobody has asked for yet, by their file's number.
    unclaimed: BTreeMap<usize, Read>,
}

impl<'a> ReadAhead<'a> {
    pub fn new(checkpoint: &'a Checkpoint, parts: Vec<&'a Part>) -> ReadAhead<'a> {
        ReadAhead { checkpoint, parts, reads: Mutex::default(), buffers: Buffers::default() }
    }

    /// What [`Checkpoint::read`] gives for the file of this number.
    pub fn read(&self, number: usize) -> Result<Bytes, Error> {
        let part = self.parts[number];
        let found = match self.claim(number) {
            Some(read) => read.wait()?,
            None => self.checkpoint.folder.read_with(&part.path(), &self.buffers)?,
        };
        self.checkpoint.check(part, found)
    }

    /// Takes a file's read if it has begun, and begins those of the files after it.
    fn claim(&self, number: usize) -> Option<Read> {
        let mut reads = self.reads.lock().unwrap_or_else(PoisonError::into_inner);
        let end = self.parts.len().min(number + 1 + FILES_AHEAD);
        for later in reads.next.max(number + 1)..end {
            let folder = self.checkpoint.folder.clone();
            let name = self.parts[later].path();
            let buffers = self.buffers.clone();
            let read = Pending::spawn(move || folder.read_with(&name, &buffers));
            reads.unclaimed.insert(later, read);
        }
        reads.next = reads.next.max(end);
        reads.unclaimed.remove(&number)
    }
}
