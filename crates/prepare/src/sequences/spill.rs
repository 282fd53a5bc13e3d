//! Blocks of rows that wait on disk for a later pass.

use std::fs::File;
use std::io::{BufReader, BufWriter, Seek};
use std::path::Path;

use arrow_array::{RecordBatch, UInt32Array};
use arrow_ipc::reader::{FileReader, StreamReader};
use arrow_ipc::writer::{FileWriter, StreamWriter};
use arrow_schema::{ArrowError, Schema};
use arrow_select::concat::concat_batches;
use arrow_select::take::take_record_batch;
use xdl_batch::id;

use crate::Error;

pub(super) type SpillReader = StreamReader<BufReader<File>>;

/// A file that has no name, and so is gone when the process is.
pub(super) fn scratch_file(folder: &Path) -> Result<File, Error> {
    tempfile::tempfile_in(folder).map_err(|error| scratch_error(folder, &error))
}

pub(super) fn scratch_error(folder: &Path, error: &std::io::Error) -> Error {
    Error::Input(format!("cannot write in {}: {error}", folder.display()))
}

/// For each bucket, its rows of a block. Those with no user have no history, and may go anywhere.
pub(super) fn parted(users: &[Option<u64>], buckets: usize) -> Vec<Vec<u32>> {
    let mut parts = vec![Vec::new(); buckets];
    for (row, user) in users.iter().enumerate() {
        parts[user.map_or(row, |user| id::hash(user) as usize) % buckets].push(row as u32);
    }
    parts
}

/// Blocks that are read back in their order.
pub(super) struct Spill(StreamWriter<BufWriter<File>>);

impl Spill {
    pub fn new(folder: &Path, schema: &Schema) -> Result<Spill, Error> {
        Ok(Spill(StreamWriter::try_new_buffered(scratch_file(folder)?, schema)?))
    }

    pub fn write(&mut self, block: &RecordBatch) -> Result<(), ArrowError> {
        self.0.write(block)
    }

    /// Ends the writing, and reads the blocks from the first on.
    pub fn read(mut self) -> Result<SpillReader, ArrowError> {
        self.0.finish()?;
        let mut file = self.0.into_inner()?.into_inner().map_err(|error| error.into_error())?;
        file.rewind()?;
        StreamReader::try_new_buffered(file, None)
    }
}

/// Rows that are read back one part at a time. All parts share a file.
pub(super) struct PartedSpill {
    writer: FileWriter<BufWriter<File>>,
    /// For each part, the numbers of its pieces in the file.
    pieces: Vec<Vec<usize>>,
    written: usize,
}

pub(super) struct PartedReader {
    reader: FileReader<BufReader<File>>,
    pieces: Vec<Vec<usize>>,
}

impl PartedSpill {
    pub fn new(folder: &Path, schema: &Schema, parts: usize) -> Result<PartedSpill, Error> {
        let writer = FileWriter::try_new_buffered(scratch_file(folder)?, schema)?;
        Ok(PartedSpill { writer, pieces: vec![Vec::new(); parts], written: 0 })
    }

    /// `parts` has each part's rows of `block`.
    pub fn write(&mut self, block: &RecordBatch, parts: Vec<Vec<u32>>) -> Result<(), ArrowError> {
        for (pieces, rows) in self.pieces.iter_mut().zip(parts) {
            if !rows.is_empty() {
                self.writer.write(&take_record_batch(block, &UInt32Array::from(rows))?)?;
                pieces.push(self.written);
                self.written += 1;
            }
        }
        Ok(())
    }

    pub fn read(self) -> Result<PartedReader, ArrowError> {
        let file = self.writer.into_inner()?.into_inner().map_err(|error| error.into_error())?;
        Ok(PartedReader { reader: FileReader::try_new_buffered(file, None)?, pieces: self.pieces })
    }
}

impl PartedReader {
    pub fn pieces(&mut self, part: usize) -> impl Iterator<Item = Result<RecordBatch, ArrowError>> {
        self.pieces[part].iter().map(|&piece| {
            self.reader.set_index(piece)?;
            self.reader.next().expect("the piece has been written")
        })
    }

    pub fn whole(&mut self, part: usize) -> Result<RecordBatch, ArrowError> {
        let pieces = self.pieces(part).collect::<Result<Vec<_>, _>>()?;
        concat_batches(&self.reader.schema(), &pieces)
    }
}
