//! One Parquet file as Arrow batches.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow_array::{RecordBatch, RecordBatchOptions, RecordBatchReader};
use arrow_schema::Schema;
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, RowSelection, RowSelector};
use parquet::arrow::{ProjectionMask, parquet_to_arrow_field_levels};
use parquet::file::metadata::ColumnChunkMetaData;
use xdl_spec::limits::STORED_LIST_LENGTH;

use super::footer::{Footer, run_decoder};
use super::input::ParquetInput;
use super::pages::WatchedRowGroups;
use super::repeats::RepeatedLists;
use crate::error::Error;
use crate::files::changed_since_planning;

#[derive(Clone, Copy)]
pub(crate) struct ReadOptions {
    /// How many rows are decoded at a time.
    pub block_rows: usize,
    /// How many readers share the memory for fetching ahead.
    pub open_readers: u64,
    /// Whether lists are likely to repeat from row to row. Those that do come as dictionaries.
    pub expects_repeats: bool,
}

pub(crate) struct Reader {
    pub footer: Footer,
    /// The rows that are still to come.
    pub rows: Range<u64>,
    /// The Parquet leaf columns that are decoded.
    leaves: Vec<usize>,
    /// The columns that the file has and does not store.
    constants: Vec<String>,
    options: ReadOptions,
    repeated: Vec<Arc<RepeatedLists>>,
    decoder: Option<ParquetRecordBatchReader>,
    is_too_long: Arc<AtomicBool>,
    /// Rows that have been decoded and not yet asked for.
    leftover: Option<RecordBatch>,
}

fn byte_range(chunk: &ColumnChunkMetaData) -> Option<Range<u64>> {
    let start = chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset());
    let start = u64::try_from(start).ok()?;
    Some(start..start.checked_add(chunk.compressed_size().try_into().ok()?)?)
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
        let mut reader = Reader {
            leaves: columns.iter().flat_map(|column| self.leaves(column)).collect(),
            constants: columns.iter().filter(is_constant).cloned().collect(),
            footer: self,
            rows,
            options,
            repeated: Vec::new(),
            decoder: None,
            is_too_long: Arc::default(),
            leftover: None,
        };
        reader.start()?;
        Ok(reader)
    }

    /// Within the stored rows `stored`: passes over `skipped` rows, and over each deleted one.
    fn selection(&self, stored: Range<u64>, mut skipped: u64) -> Option<RowSelection> {
        let first = self.deleted.partition_point(|&row| row < stored.start);
        let end = self.deleted.partition_point(|&row| row < stored.end);
        if first == end && skipped == 0 {
            return None;
        }
        let mut selectors = Vec::new();
        let mut next = stored.start;
        for &gap in self.deleted[first..end].iter().chain([&stored.end]) {
            let passed = skipped.min(gap - next);
            skipped -= passed;
            selectors.push(RowSelector::skip(passed as usize));
            selectors.push(RowSelector::select((gap - next - passed) as usize));
            selectors.push(RowSelector::skip(usize::from(gap < stored.end)));
            next = gap + 1;
        }
        Some(selectors.into())
    }
}

impl Reader {
    /// Sets the decoder to the next row.
    fn start(&mut self) -> Result<(), Error> {
        if self.options.expects_repeats {
            self.repeated = RepeatedLists::among(&self.footer, &self.leaves, self.rows.start);
        }
        let Reader { footer, rows, leaves, .. } = &*self;
        let mut groups = Vec::new();
        let mut stored = 0..0;
        let mut skipped = 0;
        for (index, ((live, _), (own, _))) in
            footer.groups().zip(footer.stored_groups()).enumerate()
        {
            if rows.is_empty() || live.end <= rows.start || rows.end <= live.start {
                continue;
            }
            if groups.is_empty() {
                stored.start = own.start;
                skipped = rows.start - live.start;
            }
            stored.end = own.end;
            groups.push(index);
        }
        let chunks = groups.iter().flat_map(|&group| {
            let chunks = footer.metadata.row_group(group).columns();
            leaves.iter().filter_map(|&leaf| byte_range(chunks.get(leaf)?))
        });
        footer.file.expect(chunks, leaves.len(), self.options.open_readers);

        let pages = WatchedRowGroups {
            input: Arc::new(ParquetInput { file: footer.file.clone() }),
            metadata: footer.metadata.clone(),
            groups: groups.into(),
            block_rows: self.options.block_rows,
            is_too_long: self.is_too_long.clone(),
            repeated: self.repeated.clone(),
        };
        let decoder = run_decoder(&footer.file, || {
            let schema = footer.described.schema_descr();
            let mask = ProjectionMask::leaves(schema, leaves.iter().copied());
            let levels = parquet_to_arrow_field_levels(schema, mask, Some(&footer.schema.fields))?;
            let selection = footer.selection(stored, skipped);
            let block_rows = self.options.block_rows.min((rows.end - rows.start).max(1) as usize);
            Ok(ParquetRecordBatchReader::try_new_with_row_groups(
                &levels, &pages, block_rows, selection,
            )?)
        })?;
        self.decoder = Some(decoder);
        Ok(())
    }

    /// Takes fewer rows at a time once their lists have turned out to be long.
    fn next_block(&mut self) -> Result<RecordBatch, Error> {
        loop {
            let decoder = self.decoder.as_mut().expect("it has been started");
            if self.rows.is_empty() {
                return Ok(RecordBatch::new_empty(decoder.schema()));
            }
            let block = run_decoder(&self.footer.file, || {
                Ok(decoder.next().ok_or("it has fewer rows than its footer says")??)
            });
            if self.footer.file.was_written() {
                return Err(changed_since_planning(&self.footer.path));
            } else if !self.is_too_long.swap(false, Ordering::Relaxed) {
                return block;
            } else if self.options.block_rows == 1 {
                let message = format!(
                    "has a list of more than the limit of {STORED_LIST_LENGTH} values, from row {} on",
                    self.rows.start
                );
                return Err(Error::in_file(&self.footer.path, message, "write its last ones only"));
            }
            self.options.block_rows = self.options.block_rows.div_ceil(8);
            self.start()?;
        }
    }

    /// The next block in its table's types, and with its repeated lists.
    fn next_whole_block(&mut self) -> Result<RecordBatch, Error> {
        let mut block = self.next_block()?;
        if let Some(delta) = &self.footer.delta {
            block = delta.table.widen(block)?;
        }
        for column in &self.repeated {
            block = run_decoder(&self.footer.file, || Ok(column.restore(block, self.rows.start)?))?;
        }
        Ok(block)
    }

    /// The next rows: at least one and at most `most`, if any are left.
    pub fn next(&mut self, most: u64) -> Result<RecordBatch, Error> {
        let block = match self.leftover.take() {
            Some(block) => block,
            None => self.next_whole_block()?,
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
