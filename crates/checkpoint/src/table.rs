//! Records by id, as Parquet.
//!
//! The pages are plain and uncompressed, since trained floats neither repeat nor compress, and every
//! list has one length. So a page is a fixed pattern of levels and then the numbers as they lie in
//! memory, and is copied in and out here; the library's general encoder would take most of a save.

use std::sync::Arc;

use arrow_schema::{DataType, Field, Schema};
use bytes::{Buf, Bytes};
use parquet::arrow::{ARROW_SCHEMA_META_KEY, ArrowSchemaConverter, encode_arrow_schema};
use parquet::basic::Encoding;
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::errors::ParquetError;
use parquet::file::metadata::*;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;
use xdl_kernels::prefetch;

const PAGE_BYTES: usize = 256 << 10;
/// Records are written out of their order in memory, so each is asked for this many before its turn.
const ROWS_AHEAD: usize = 16;
const ID: Column = Column { name: "id", number: Number::I64, length: None, offset: 0 };

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    F32,
    F16,
    /// Parquet stores a small integer in four bytes, so these are one-byte keys of a dictionary.
    I8,
    U32,
    I64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Column {
    pub name: &'static str,
    pub number: Number,
    /// The length of each list, if the column holds lists.
    pub length: Option<usize>,
    /// Its first byte in a record.
    pub offset: usize,
}

/// Records of equal size, as they lie in memory.
#[derive(Clone, Copy)]
struct Records<'a> {
    bytes: &'a [u8],
    stride: usize,
}

impl Column {
    fn numbers(&self) -> usize {
        self.length.unwrap_or(1)
    }

    fn bytes(&self) -> usize {
        self.numbers() * self.kind().primitive_width().expect("a number")
    }

    fn kind(&self) -> DataType {
        match self.number {
            Number::F32 => DataType::Float32,
            Number::F16 => DataType::Float16,
            Number::I8 => DataType::Int8,
            Number::U32 => DataType::UInt32,
            Number::I64 => DataType::Int64,
        }
    }

    fn field(&self) -> Field {
        let list = |length| {
            DataType::FixedSizeList(Field::new("element", self.kind(), false).into(), length as i32)
        };
        Field::new(self.name, self.length.map_or(self.kind(), list), false)
    }

    /// What the numbers of `rows` take at a page's end. Keys come in whole groups of eight.
    fn page_bytes(&self, rows: usize) -> usize {
        (rows * self.bytes()).next_multiple_of(if self.number == Number::I8 { 8 } else { 1 })
    }

    /// All that comes before a page's numbers, in the format's hybrid of runs and packed bits.
    fn page_start(&self, rows: usize) -> Vec<u8> {
        let header = |count: usize, is_packed: bool| {
            let mut rest = count << 1 | usize::from(is_packed);
            let mut bytes = Vec::new();
            while rest > 127 {
                bytes.push(rest as u8 | 128);
                rest >>= 7;
            }
            [bytes, vec![rest as u8]].concat()
        };
        let numbers = rows * self.numbers();
        let mut start = Vec::new();
        if let Some(length) = self.length {
            // A number's repetition level is 0 where it begins a row, and its definition level is 1.
            let byte = |at: usize| {
                (0..8).map(|bit| u8::from(!(at * 8 + bit).is_multiple_of(length)) << bit).sum()
            };
            let pattern: Vec<u8> = (0..length).map(byte).collect();
            let mut repeats = header(numbers.div_ceil(8), true);
            repeats.extend(pattern.iter().cycle().take(numbers.div_ceil(8)));
            for levels in [repeats, [header(numbers, false), vec![1]].concat()] {
                start.extend((levels.len() as u32).to_le_bytes());
                start.extend(levels);
            }
        }
        if self.number == Number::I8 {
            start.extend([vec![8], header(numbers.div_ceil(8), true)].concat());
        }
        start
    }

    /// Writes its part of each record, in `order`.
    fn write(
        &self,
        file: &mut TrackedWrite<&mut Vec<u8>>,
        leaf: ColumnDescPtr,
        records: Records,
        order: &[u32],
    ) -> Result<ColumnChunkMetaData, ParquetError> {
        let first = file.bytes_written() as i64;
        let is_keyed = self.number == Number::I8;
        let bytes = self.bytes();
        let mut write = |page: Page| {
            let size = page.buffer().len();
            SerializedPageWriter::new(file)
                .write_page(CompressedPage::new(page, size))
                .map(|written| written.bytes_written as i64)
        };
        let mut dictionary = 0;
        if is_keyed {
            let buf = (0..=u8::MAX).flat_map(|key| i32::from(key as i8).to_le_bytes()).collect();
            dictionary = write(Page::DictionaryPage {
                buf,
                num_values: 256,
                encoding: Encoding::PLAIN,
                is_sorted: false,
            })?;
        }
        let encoding = if is_keyed { Encoding::RLE_DICTIONARY } else { Encoding::PLAIN };
        let mut size = dictionary;
        let each = PAGE_BYTES.div_ceil(bytes);
        let whole_start = self.page_start(each.min(order.len()));
        for rows in order.chunks(each) {
            let mut page =
                if rows.len() == each { whole_start.clone() } else { self.page_start(rows.len()) };
            let end = page.len() + self.page_bytes(rows.len());
            page.reserve(end);
            let part =
                |row: u32| &records.bytes[row as usize * records.stride + self.offset..][..bytes];
            for (at, &row) in rows.iter().enumerate() {
                if let Some(&ahead) = rows.get(at + ROWS_AHEAD) {
                    prefetch(&part(ahead)[0]);
                    prefetch(&part(ahead)[bytes - 1]);
                }
                page.extend_from_slice(part(row));
            }
            page.resize(end, 0);
            size += write(Page::DataPage {
                buf: page.into(),
                num_values: (rows.len() * self.numbers()) as u32,
                encoding,
                def_level_encoding: Encoding::RLE,
                rep_level_encoding: Encoding::RLE,
                statistics: None,
            })?;
        }
        ColumnChunkMetaData::builder(leaf)
            .set_encodings(vec![Encoding::PLAIN, Encoding::RLE, encoding])
            .set_num_values((order.len() * self.numbers()) as i64)
            .set_dictionary_page_offset(is_keyed.then_some(first))
            .set_data_page_offset(first + dictionary)
            .set_total_compressed_size(size)
            .set_total_uncompressed_size(size)
            .build()
    }
}

/// A file of `id` and these columns. `records` has one for each id, and `order` is that of the rows.
pub fn encode_rows(ids: &[u64], records: &[f32], order: &[u32], columns: &[Column]) -> Vec<u8> {
    let stride = size_of_val(records) / ids.len().max(1);
    let mut bytes = Vec::with_capacity(order.len() * (stride + 8) * 17 / 16 + 8192);
    let written = (|| {
        let schema = Schema::new([ID].iter().chain(columns).map(Column::field).collect::<Vec<_>>());
        let leaves = Arc::new(ArrowSchemaConverter::new().convert(&schema)?);
        let mut file = TrackedWrite::new(&mut bytes);
        let mut groups = Vec::new();
        std::io::Write::write_all(&mut file, b"PAR1")?;
        if !order.is_empty() {
            let ids = Records { bytes: bytemuck::cast_slice(ids), stride: 8 };
            let records = Records { bytes: bytemuck::cast_slice(records), stride };
            let mut chunks = vec![ID.write(&mut file, leaves.column(0), ids, order)?];
            for (column, leaf) in columns.iter().zip(&leaves.columns()[1..]) {
                chunks.push(column.write(&mut file, leaf.clone(), records, order)?);
            }
            let group = RowGroupMetaData::builder(leaves.clone()).set_num_rows(order.len() as i64);
            groups.push(
                group
                    .set_total_byte_size(file.bytes_written() as i64 - 4)
                    .set_column_metadata(chunks)
                    .build()?,
            );
        }
        let arrow = KeyValue::new(ARROW_SCHEMA_META_KEY.into(), encode_arrow_schema(&schema));
        let about = FileMetaData::new(1, order.len() as i64, None, Some(vec![arrow]), leaves, None);
        ParquetMetaDataWriter::new_with_tracked(file, &ParquetMetaData::new(about, groups)).finish()
    })();
    written.map(|()| bytes).expect("plain columns, written to memory")
}

/// A file that [`encode_rows`] wrote, open for reading. Its errors say what is wrong with it.
pub struct RowFile {
    file: SerializedFileReader<Bytes>,
    pub ids: Vec<u64>,
}

impl RowFile {
    pub fn open(bytes: Bytes) -> Result<RowFile, String> {
        let file = SerializedFileReader::new(bytes).map_err(|error| error.to_string())?;
        let mut opened = RowFile { file, ids: Vec::new() };
        for page in opened.pages(&ID)? {
            opened.ids.extend(page.as_chunks().0.iter().copied().map(u64::from_le_bytes));
        }
        Ok(opened)
    }

    fn leaf(&self, column: &Column) -> Option<usize> {
        let leaves = self.file.metadata().file_metadata().schema_descr().columns();
        leaves.iter().position(|leaf| leaf.path().parts()[0] == column.name)
    }

    pub fn has(&self, column: &Column) -> bool {
        self.leaf(column).is_some()
    }

    /// The numbers of each of a column's pages, which are whole rows.
    fn pages(&self, column: &Column) -> Result<Vec<Bytes>, String> {
        let wrong =
            || format!("it has no plain `{}` column of {} numbers", column.name, column.numbers());
        let leaf = self.leaf(column).ok_or_else(wrong)?;
        let mut pages = Vec::new();
        for group in 0..self.file.num_row_groups() {
            let all =
                self.file.get_row_group(group).and_then(|group| group.get_column_page_reader(leaf));
            for page in all.map_err(|error| error.to_string())? {
                let page = page.map_err(|error| error.to_string())?;
                if page.is_data_page() {
                    let rows = page.num_values() as usize / column.numbers();
                    let start = page.buffer().len().checked_sub(column.page_bytes(rows));
                    let is_plain =
                        (page.encoding() == Encoding::PLAIN) != (column.number == Number::I8);
                    if !is_plain {
                        return Err(wrong());
                    }
                    let start = start.ok_or_else(wrong)?;
                    pages.push(page.buffer().slice(start..start + rows * column.bytes()));
                }
            }
        }
        let rows = pages.iter().map(Bytes::len).sum::<usize>() / column.bytes();
        let is_whole = i64::try_from(rows) == Ok(self.file.metadata().file_metadata().num_rows());
        if is_whole { Ok(pages) } else { Err(wrong()) }
    }

    /// Gives `visit` the ids and their records a block at a time. What `columns` do not fill is as in `blank`.
    pub fn read<E>(
        &self,
        columns: &[Column],
        blank: &[f32],
        mut visit: impl FnMut(&[u64], &[f32]) -> Result<(), E>,
    ) -> Result<Result<(), E>, String> {
        let pages = columns.iter().map(|column| Ok(self.pages(column)?.into_iter()));
        let mut pages = pages.collect::<Result<Vec<_>, String>>()?;
        let stride = size_of_val(blank);
        let mut current = vec![Bytes::new(); columns.len()];
        let each = (PAGE_BYTES / 4).div_ceil(stride.max(16)).min(self.ids.len()).max(1);
        let mut records = blank.repeat(each);
        Ok(self.ids.chunks(each).try_for_each(|ids| {
            let out: &mut [u8] = bytemuck::cast_slice_mut(&mut records);
            for ((column, pages), page) in columns.iter().zip(&mut pages).zip(&mut current) {
                let bytes = column.bytes();
                for row in 0..ids.len() {
                    while page.is_empty() {
                        *page = pages.next().expect("as many rows as there are ids");
                    }
                    out[row * stride + column.offset..][..bytes].copy_from_slice(&page[..bytes]);
                    page.advance(bytes);
                }
            }
            visit(ids, &records[..ids.len() * blank.len()])
        }))
    }
}

#[cfg(test)]
mod tests {
    use arrow_array::Array;
    use parquet::arrow::arrow_reader::ParquetRecordBatchReader;

    use super::*;

    #[test]
    fn the_librarys_own_reader_and_ours_find_each_number_where_it_was() {
        for (rows, length) in [(0, 3), (1, 1), (9, 7), (20_000, 16), (70, 4096usize)] {
            for number in [Number::F32, Number::F16, Number::I8] {
                let list = Column { name: "embedding", number, length: Some(length), offset: 4 };
                let columns =
                    [list, Column { name: "count", number: Number::U32, length: None, offset: 0 }];
                let words = 1 + list.bytes().div_ceil(4);
                let mut random = xdl_batch::Random::new(1, "test");
                let records: Vec<_> = (0..rows * words).map(|_| random.uniform(9.0)).collect();
                let (ids, order): (Vec<_>, Vec<_>) =
                    (0..rows).map(|row| (random.bits(), (rows - 1 - row) as u32)).unzip();
                let bytes = Bytes::from(encode_rows(&ids, &records, &order, &columns));
                let part = |records: &[f32], column: &Column| -> Vec<Vec<u8>> {
                    let own = |record| {
                        bytemuck::cast_slice::<f32, u8>(record)[column.offset..][..column.bytes()]
                            .to_vec()
                    };
                    records.chunks(words).map(own).collect()
                };
                let file = RowFile::open(bytes.clone()).unwrap();
                let mut ours = Vec::new();
                let read = file.read(&columns, &vec![0.0; words], |_, records| {
                    ours.extend_from_slice(records);
                    Ok::<_, ()>(())
                });
                assert!(read == Ok(Ok(())) && file.ids.iter().eq(ids.iter().rev()));
                let theirs = ParquetRecordBatchReader::try_new(bytes, 1 << 20)
                    .unwrap()
                    .next()
                    .transpose()
                    .unwrap();
                for column in &columns {
                    let want: Vec<_> = part(&records, column).into_iter().rev().collect();
                    assert_eq!(part(&ours, column), want);
                    let data = theirs.as_ref().map(|all| all[column.name].to_data());
                    let numbers = data.map(|data| {
                        data.child_data().first().unwrap_or(&data).buffers()[0].to_vec()
                    });
                    assert_eq!(numbers.unwrap_or_default(), want.concat());
                }
            }
        }
    }
}
