//! One Parquet file, or one frame, as Arrow batches.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::{RecordBatch, RecordBatchOptions};
use arrow_schema::Schema;

use super::decoder::{PageDecoder, ReadOptions};
use super::footer::{Contents, Footer};
use crate::error::Error;
use crate::frames::Frame;

pub(crate) struct Reader {
    pub footer: Footer,
    /// The rows that are still to come.
    pub rows: Range<u64>,
    /// The columns that the file has and does not store.
    constants: Vec<String>,
    blocks: Blocks,
    /// Rows that have been decoded and not yet asked for.
    leftover: Option<RecordBatch>,
}

/// Where the blocks of rows come from.
enum Blocks {
    Pages(Box<PageDecoder>),
    Slices { frame: Arc<Frame>, columns: Vec<usize>, block_rows: usize },
}

impl Footer {
    /// Reads those of `columns` that the file has, decoding `block_rows` rows at a time.
    pub fn read(
        self,
        columns: &[String],
        rows: Range<u64>,
        block_rows: usize,
    ) -> Result<Reader, Error> {
        let options = ReadOptions { block_rows, open_readers: 1, expects_repeats: false };
        self.read_with(columns, rows, options)
    }

    /// Reads those of `columns` that the file has.
    pub fn read_with(
        self,
        columns: &[String],
        rows: Range<u64>,
        options: ReadOptions,
    ) -> Result<Reader, Error> {
        let is_constant = |column: &&String| self.leaves(column).is_empty() && self.has(column);
        let constants = columns.iter().filter(is_constant).cloned().collect();
        let leaves = columns.iter().flat_map(|column| self.leaves(column));
        let blocks = match &self.contents {
            Contents::File(file) => {
                let mut decoder = PageDecoder::new(file.clone(), leaves.collect(), options);
                decoder.start(&self, &rows)?;
                Blocks::Pages(Box::new(decoder))
            }
            Contents::Frame(frame) => {
                let schema = self.described.schema_descr();
                let columns: BTreeSet<_> =
                    leaves.map(|leaf| schema.get_column_root_idx(leaf)).collect();
                let columns = columns.into_iter().collect();
                Blocks::Slices { frame: frame.clone(), columns, block_rows: options.block_rows }
            }
        };
        Ok(Reader { footer: self, rows, constants, blocks, leftover: None })
    }
}

impl Reader {
    fn next_block(&mut self) -> Result<RecordBatch, Error> {
        let Reader { footer, rows, blocks, .. } = self;
        match blocks {
            Blocks::Pages(decoder) => decoder.next_block(footer, rows),
            Blocks::Slices { frame, columns, block_rows } => {
                let most = (rows.end - rows.start).min(*block_rows as u64) as usize;
                let unreadable =
                    |error| Error::in_file(&footer.path, error, "select fewer columns");
                frame.rows(columns, rows.start, most).map_err(unreadable)
            }
        }
    }

    /// The next rows: at least one and at most `most`, if any are left.
    pub fn next(&mut self, most: u64) -> Result<RecordBatch, Error> {
        let block = match self.leftover.take() {
            Some(block) => block,
            None => self.next_block()?,
        };
        let rows = most.min(self.rows.end - self.rows.start).min(block.num_rows() as u64) as usize;
        if rows < block.num_rows() {
            self.leftover = Some(block.slice(rows, block.num_rows() - rows));
        }
        self.rows.start += rows as u64;
        let block = block.slice(0, rows);
        if self.constants.is_empty() {
            return Ok(block);
        }
        let mut fields = block.schema().fields().to_vec();
        let mut columns = block.columns().to_vec();
        for name in &self.constants {
            let (field, values) = self.footer.constant(name, rows)?;
            fields.push(field.into());
            columns.push(values);
        }
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        Ok(RecordBatch::try_new_with_options(Schema::new(fields).into(), columns, &options)
            .expect("columns of one length"))
    }
}
