//! One file's rows in order, for whoever treats them as requests.

use arrow_array::RecordBatch;

use super::footer::Footer;
use super::reader::Reader;
use crate::error::Error;
use crate::files::ListedFile;

const BLOCK_ROWS: usize = 2048;

pub struct FileRows {
    pub rows: u64,
    /// All that the file has, read or not.
    pub column_names: Vec<String>,
    reader: Reader,
}

impl FileRows {
    /// It reads those of the `columns` that the file has.
    pub fn open(file: &ListedFile, columns: &[String]) -> Result<FileRows, Error> {
        let footer = Footer::open(file)?;
        let rows = footer.rows();
        let column_names = footer.column_names();
        Ok(FileRows { rows, column_names, reader: footer.read(columns, 0..rows, BLOCK_ROWS)? })
    }

    /// The next rows: at least one and at most `most`, until there are none.
    pub fn next(&mut self, most: usize) -> Result<Option<RecordBatch>, Error> {
        if self.reader.rows.is_empty() {
            return Ok(None);
        }
        self.reader.next(most as u64).map(Some)
    }
}
