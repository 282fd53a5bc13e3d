//! The pages of some row groups, watched for lists that would not fit in memory once decoded.
//!
//! A few bytes can stand for a list of any length, and the decoder allocates for a whole block of
//! rows before anything can look at them. Only the repetition levels show where a row ends.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parquet::arrow::arrow_reader::RowGroups;
use parquet::basic::Encoding;
use parquet::column::page::{Page, PageIterator, PageMetadata, PageReader};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{ParquetMetaData, RowGroupMetaData};
use parquet::file::serialized_reader::SerializedPageReader;
use xdl_spec::limits::STORED_LIST_LENGTH;

use super::bits::run_header;
use super::input::ParquetInput;
use super::repeats::RepeatedLists;

#[derive(Clone)]
pub(super) struct WatchedRowGroups {
    pub input: Arc<ParquetInput>,
    pub metadata: Arc<ParquetMetaData>,
    pub groups: Arc<[usize]>,
    pub block_rows: usize,
    /// Set when reading has failed because a block holds too many values of one column.
    pub is_too_long: Arc<AtomicBool>,
    /// The columns whose repeated rows are not decoded.
    pub repeated: Vec<Arc<RepeatedLists>>,
}

impl WatchedRowGroups {
    fn pages(&self, group: usize, leaf: usize) -> Result<Box<dyn PageReader>> {
        let pages = self.watched_pages(group, leaf)?;
        let Some(column) = self.repeated.iter().find(|column| column.leaf == leaf) else {
            return Ok(pages);
        };
        let before = &self.metadata.row_groups()[..group];
        let first_row = before.iter().map(|group| group.num_rows() as u64).sum();
        Ok(column.clone().pages(pages, first_row))
    }

    fn watched_pages(&self, group: usize, leaf: usize) -> Result<Box<dyn PageReader>> {
        let group = self.metadata.row_group(group);
        let chunk = group.column(leaf);
        let pages =
            SerializedPageReader::new(self.input.clone(), chunk, group.num_rows() as usize, None)?;
        let deepest = chunk.column_descr().max_rep_level();
        if deepest == 0 || chunk.num_values() <= STORED_LIST_LENGTH as i64 {
            return Ok(Box::new(pages));
        }
        let level_bits = (i16::BITS - deepest.leading_zeros()) as usize;
        let block = BlockCounter { most_rows: self.block_rows, level_bits, rows: 0, values: 0 };
        Ok(Box::new(WatchedPages { pages, block, is_too_long: self.is_too_long.clone() }))
    }
}

impl RowGroups for WatchedRowGroups {
    fn num_rows(&self) -> usize {
        self.row_groups().map(|group| group.num_rows() as usize).sum()
    }

    fn column_chunks(&self, leaf: usize) -> Result<Box<dyn PageIterator>> {
        Ok(Box::new(Chunks { row_groups: self.clone(), leaf, next: 0 }))
    }

    fn row_groups(&self) -> Box<dyn Iterator<Item = &RowGroupMetaData> + '_> {
        Box::new(self.groups.iter().map(|&group| self.metadata.row_group(group)))
    }

    fn metadata(&self) -> &ParquetMetaData {
        &self.metadata
    }
}

struct Chunks {
    row_groups: WatchedRowGroups,
    leaf: usize,
    next: usize,
}

impl Iterator for Chunks {
    type Item = Result<Box<dyn PageReader>>;

    fn next(&mut self) -> Option<Self::Item> {
        let group = *self.row_groups.groups.get(self.next)?;
        self.next += 1;
        Some(self.row_groups.pages(group, self.leaf))
    }
}

impl PageIterator for Chunks {}

/// Counts the values of so many rows at a time.
struct BlockCounter {
    most_rows: usize,
    level_bits: usize,
    rows: usize,
    values: usize,
}

impl BlockCounter {
    /// Takes `count` values of one level, and returns whether their block is within the limit.
    fn add(&mut self, count: usize, begin_rows: bool) -> bool {
        self.values = self.values.saturating_add(count);
        if begin_rows {
            self.rows = self.rows.saturating_add(count);
            if self.rows > self.most_rows {
                self.rows = 1;
                self.values = 1;
            }
        }
        self.values <= STORED_LIST_LENGTH
    }

    /// Takes levels in Parquet's mix of repeated and bit-packed runs. `None` if they are damaged,
    /// which the decoder will report.
    fn add_levels(&mut self, mut bytes: &[u8]) -> Option<bool> {
        while !bytes.is_empty() {
            let header = run_header(&mut bytes)?;
            let fits = if header & 1 == 0 {
                let level = bytes.split_off(..self.level_bits.div_ceil(8))?;
                self.add(header >> 1, level.iter().all(|byte| *byte == 0))
            } else {
                let packed = bytes.split_off(..bytes.len().min((header >> 1) * self.level_bits))?;
                let bits = self.level_bits;
                let is_clear = |bit: usize| packed[bit / 8] >> (bit % 8) & 1 == 0;
                (0..packed.len() * 8 / bits)
                    .all(|at| self.add(1, (at * bits..(at + 1) * bits).all(is_clear)))
            };
            if !fits {
                return Some(false);
            }
        }
        Some(true)
    }
}

fn repetition_levels(page: &Page) -> Option<&[u8]> {
    match page {
        Page::DataPage { buf, rep_level_encoding: Encoding::RLE, .. } => {
            let (length, rest) = buf.split_first_chunk()?;
            rest.get(..u32::from_le_bytes(*length) as usize)
        }
        Page::DataPageV2 { buf, rep_levels_byte_len, .. } => {
            buf.get(..*rep_levels_byte_len as usize)
        }
        _ => None,
    }
}

struct WatchedPages {
    pages: SerializedPageReader<ParquetInput>,
    block: BlockCounter,
    is_too_long: Arc<AtomicBool>,
}

impl PageReader for WatchedPages {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        let page = self.pages.get_next_page()?;
        let levels = page.as_ref().and_then(repetition_levels);
        if levels.and_then(|levels| self.block.add_levels(levels)) == Some(false) {
            self.is_too_long.store(true, Ordering::Relaxed);
            return Err(ParquetError::General("its lists are too long".into()));
        }
        Ok(page)
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        self.pages.peek_next_page()
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.pages.skip_next_page()
    }

    fn at_record_boundary(&mut self) -> Result<bool> {
        self.pages.at_record_boundary()
    }
}

impl Iterator for WatchedPages {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}
