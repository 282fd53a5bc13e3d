//! Decodes a Parquet file's pages into blocks of Arrow rows.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow_array::{RecordBatch, RecordBatchReader};
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, RowSelection, RowSelector};
use parquet::arrow::{ProjectionMask, parquet_to_arrow_field_levels};
use parquet::file::metadata::ColumnChunkMetaData;
use xdl_spec::limits::STORED_LIST_LENGTH;
use xdl_storage::File;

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

pub(super) struct PageDecoder {
    file: Arc<File>,
    /// The Parquet leaf columns that are decoded.
    leaves: Vec<usize>,
    options: ReadOptions,
    repeated: Vec<Arc<RepeatedLists>>,
    decoder: Option<ParquetRecordBatchReader>,
    is_too_long: Arc<AtomicBool>,
}

fn byte_range(chunk: &ColumnChunkMetaData) -> Option<Range<u64>> {
    let start = chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset());
    let start = u64::try_from(start).ok()?;
    Some(start..start.checked_add(chunk.compressed_size().try_into().ok()?)?)
}

impl Footer {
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

impl PageDecoder {
    /// It must be started.
    pub fn new(file: Arc<File>, leaves: Vec<usize>, options: ReadOptions) -> PageDecoder {
        let is_too_long = Arc::default();
        PageDecoder { file, leaves, options, repeated: Vec::new(), decoder: None, is_too_long }
    }

    /// Sets the decoder to the first of `rows`.
    pub fn start(&mut self, footer: &Footer, rows: &Range<u64>) -> Result<(), Error> {
        if self.options.expects_repeats {
            self.repeated = RepeatedLists::among(footer, &self.leaves, rows.start);
        }
        let PageDecoder { file, leaves, .. } = &*self;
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
        file.expect(chunks, leaves.len(), self.options.open_readers);

        let pages = WatchedRowGroups {
            input: Arc::new(ParquetInput { file: file.clone() }),
            metadata: footer.metadata.clone(),
            groups: groups.into(),
            block_rows: self.options.block_rows,
            is_too_long: self.is_too_long.clone(),
            repeated: self.repeated.clone(),
        };
        let decoder = run_decoder(file, || {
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
    fn decode(&mut self, footer: &Footer, rows: &Range<u64>) -> Result<RecordBatch, Error> {
        loop {
            let decoder = self.decoder.as_mut().expect("it has been started");
            if rows.is_empty() {
                return Ok(RecordBatch::new_empty(decoder.schema()));
            }
            let block = run_decoder(&self.file, || {
                Ok(decoder.next().ok_or("it has fewer rows than its footer says")??)
            });
            if self.file.was_written() {
                return Err(changed_since_planning(&footer.path));
            } else if !self.is_too_long.swap(false, Ordering::Relaxed) {
                return block;
            } else if self.options.block_rows == 1 {
                let message = format!(
                    "has a list of more than the limit of {STORED_LIST_LENGTH} values, from row {} on",
                    rows.start
                );
                return Err(Error::in_file(&footer.path, message, "write its last ones only"));
            }
            self.options.block_rows = self.options.block_rows.div_ceil(8);
            self.start(footer, rows)?;
        }
    }

    /// The first block of the `rows` that are left, in its table's types and with its repeated lists.
    pub fn next_block(&mut self, footer: &Footer, rows: &Range<u64>) -> Result<RecordBatch, Error> {
        let mut block = self.decode(footer, rows)?;
        if let Some(delta) = &footer.delta {
            block = delta.table.widen(block)?;
        }
        for column in &self.repeated {
            block = run_decoder(&self.file, || Ok(column.restore(block, rows.start)?))?;
        }
        Ok(block)
    }
}
