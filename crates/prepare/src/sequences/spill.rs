//! Blocks of rows that wait on disk for a later pass.

use std::fs::File;
use std::io::{BufReader, BufWriter, Seek};
use std::path::Path;

use arrow_array::RecordBatch;
use arrow_ipc::reader::StreamReader;
use arrow_ipc::writer::StreamWriter;
use arrow_schema::{ArrowError, Schema};

use crate::Error;

pub(super) type SpillReader = StreamReader<BufReader<File>>;

/// Blocks in a file that has no name, and so is gone when the process is.
pub(super) struct Spill(StreamWriter<BufWriter<File>>);

impl Spill {
    pub fn new(folder: &Path, schema: &Schema) -> Result<Spill, Error> {
        let file = tempfile::tempfile_in(folder).map_err(|error| {
            Error::Input(format!("cannot write in {}: {error}", folder.display()))
        })?;
        Ok(Spill(StreamWriter::try_new_buffered(file, schema)?))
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
