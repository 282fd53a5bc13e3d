//! An external merge sort of records of one size.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use bytemuck::Pod;

use super::spill::{scratch_error, scratch_file};
use crate::Error;

/// A run is read in pieces of at least this many records, however many runs there are.
const FEWEST_RECORDS: usize = 16;

pub(super) struct Sorter<T> {
    folder: PathBuf,
    file: File,
    /// The sorted runs in the file, counted in records.
    runs: Vec<Range<usize>>,
    waiting: Vec<T>,
    /// How many records fit in its memory.
    capacity: usize,
}

impl<T: Pod + Ord> Sorter<T> {
    pub fn new(folder: &Path, memory_bytes: u64) -> Result<Sorter<T>, Error> {
        Ok(Sorter {
            folder: folder.to_owned(),
            file: scratch_file(folder)?,
            runs: Vec::new(),
            waiting: Vec::new(),
            capacity: (memory_bytes as usize / size_of::<T>()).max(FEWEST_RECORDS),
        })
    }

    pub fn push(&mut self, record: T) -> Result<(), Error> {
        self.waiting.push(record);
        if self.waiting.len() == self.capacity {
            self.write_run()?;
        }
        Ok(())
    }

    fn write_run(&mut self) -> Result<(), Error> {
        self.waiting.sort_unstable();
        let written = self.file.write_all(bytemuck::cast_slice(&self.waiting));
        written.map_err(|error| scratch_error(&self.folder, &error))?;
        let start = self.runs.last().map_or(0, |run| run.end);
        self.runs.push(start..start + self.waiting.len());
        self.waiting.clear();
        Ok(())
    }

    pub fn sorted(mut self) -> Result<Sorted<T>, Error> {
        self.write_run()?;
        drop(self.waiting);
        let piece = (self.capacity / self.runs.len()).clamp(FEWEST_RECORDS, 1 << 12);
        let runs = self.runs.into_iter().map(|unread| Run { unread, read: Vec::new() }).collect();
        let mut sorted =
            Sorted { folder: self.folder, file: self.file, runs, piece, heads: BinaryHeap::new() };
        for run in 0..sorted.runs.len() {
            sorted.advance(run)?;
        }
        Ok(sorted)
    }
}

struct Run<T> {
    unread: Range<usize>,
    /// Its next records, with the least one last.
    read: Vec<T>,
}

pub(super) struct Sorted<T> {
    folder: PathBuf,
    file: File,
    runs: Vec<Run<T>>,
    /// How many records of a run are read at a time.
    piece: usize,
    /// The least record of each run that has any left, with the run's number.
    heads: BinaryHeap<Reverse<(T, usize)>>,
}

impl<T: Pod + Ord> Sorted<T> {
    /// Takes the least record, if it is `wanted`.
    pub fn next_if(&mut self, wanted: impl Fn(&T) -> bool) -> Result<Option<T>, Error> {
        let Some(&Reverse((record, run))) = self.heads.peek() else { return Ok(None) };
        if !wanted(&record) {
            return Ok(None);
        }
        self.heads.pop();
        self.advance(run)?;
        Ok(Some(record))
    }

    pub fn next(&mut self) -> Result<Option<T>, Error> {
        self.next_if(|_| true)
    }

    /// Moves a run's next record among the heads.
    fn advance(&mut self, number: usize) -> Result<(), Error> {
        let run = &mut self.runs[number];
        if run.read.is_empty() {
            run.read.resize(self.piece.min(run.unread.len()), T::zeroed());
            let offset = (run.unread.start * size_of::<T>()) as u64;
            let read = self.file.read_exact_at(bytemuck::cast_slice_mut(&mut run.read), offset);
            read.map_err(|error| scratch_error(&self.folder, &error))?;
            run.unread.start += run.read.len();
            run.read.reverse();
        }
        if let Some(record) = run.read.pop() {
            self.heads.push(Reverse((record, number)));
        }
        Ok(())
    }
}
