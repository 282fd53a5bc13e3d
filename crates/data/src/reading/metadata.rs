//! A Parquet footer, with the liberties that some writers take put right, as pyarrow allows them.

use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{
    FileMetaData, FooterTail, ParquetMetaData, ParquetMetaDataOptions, ParquetMetaDataReader,
    ParquetStatisticsPolicy, RowGroupMetaData,
};
use parquet::file::reader::ChunkReader;

use super::input::ParquetInput;

/// Most footers are within this of the file's end, and then take one request.
const TAIL_BYTES: u64 = 64 << 10;

pub(crate) fn parse_footer(input: &ParquetInput) -> Result<ParquetMetaData> {
    let file_bytes = input.file.bytes;
    input.file.expect(Some(file_bytes.saturating_sub(TAIL_BYTES)..file_bytes), 1, 1);
    let too_short = || ParquetError::EOF("the file is shorter than its footer".into());
    let end = file_bytes.checked_sub(8).ok_or_else(too_short)?;
    let length = FooterTail::try_from(&input.get_bytes(end, 8)?[..])?.metadata_length();
    let start = end.checked_sub(length as u64).ok_or_else(too_short)?;
    let mut bytes = Vec::from(input.get_bytes(start, length)?);
    // Where the walk gives up, the decoder will say what is wrong.
    Thrift { bytes: &mut bytes, at: 0, path: Vec::new() }.value(STRUCT);
    let without_statistics = ParquetMetaDataOptions::new()
        .with_column_stats_policy(ParquetStatisticsPolicy::SkipAll)
        .with_encoding_stats_policy(ParquetStatisticsPolicy::SkipAll);
    let metadata =
        ParquetMetaDataReader::decode_metadata_with_options(&bytes, Some(&without_statistics))?;

    // Some writers leave the file's own count at 0. The row groups' counts are the ones that hold.
    let add = |sum: i64, group: &RowGroupMetaData| {
        if group.num_rows() < 0 { None } else { sum.checked_add(group.num_rows()) }
    };
    let rows = metadata.row_groups().iter().try_fold(0, add);
    let rows = rows.ok_or_else(|| ParquetError::General("a row count is out of range".into()))?;
    let stated = metadata.file_metadata();
    let pairs = stated.key_value_metadata().cloned();
    let schema = stated.schema_descr_ptr();
    let file = FileMetaData::new(stated.version(), rows, None, pairs, schema, None);

    // Some say "no dictionary" with an offset of 0.
    let mut groups = metadata.into_builder().take_row_groups();
    for column in groups.iter_mut().flat_map(RowGroupMetaData::columns_mut) {
        if column.dictionary_page_offset() == Some(0) {
            *column = column.clone().into_builder().set_dictionary_page_offset(None).build()?;
        }
    }
    Ok(ParquetMetaData::new(file, groups))
}

const LIST: u8 = 9;
const STRUCT: u8 = 12;

/// Walks Thrift's compact encoding to renumber one field. Dremio wrote a list of its own under the
/// number that the format later gave to a bloom filter's length, and the decoder would misread it.
struct Thrift<'a> {
    bytes: &'a mut [u8],
    at: usize,
    /// The field numbers that lead here.
    path: Vec<u64>,
}

impl Thrift<'_> {
    fn byte(&mut self) -> Option<u8> {
        self.at += 1;
        self.bytes.get(self.at - 1).copied()
    }

    fn varint(&mut self) -> Option<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(value);
            }
        }
        None
    }

    fn skip(&mut self, bytes: u64) -> Option<()> {
        self.at =
            self.at.checked_add(bytes.try_into().ok()?).filter(|&at| at <= self.bytes.len())?;
        Some(())
    }

    fn value(&mut self, kind: u8) -> Option<()> {
        /// Row groups, columns, a column's metadata, its bloom filter's length.
        const TAKEN: [u64; 4] = [4, 1, 3, 15];
        match kind {
            _ if self.path.len() > 16 => None,
            1..=3 => self.skip(1),
            4..=6 => self.varint().map(drop),
            7 => self.skip(8),
            8 => self.varint().and_then(|length| self.skip(length)),
            LIST => {
                let header = self.byte().filter(|header| header & 0x0f != LIST)?;
                let length =
                    if header >> 4 == 15 { self.varint()? } else { u64::from(header >> 4) };
                (0..length).try_for_each(|_| self.value(header & 0x0f))
            }
            STRUCT => {
                self.path.push(0);
                while let header @ 1.. = self.byte()? {
                    let step = u64::from(header >> 4);
                    let kind = header & 0x0f;
                    let field =
                        if step == 0 { self.varint()? >> 1 } else { self.path.last()? + step };
                    *self.path.last_mut()? = field;
                    if self.path == TAKEN && kind == LIST && step != 0 {
                        self.bytes[self.at - 1] |= 0xf0;
                    }
                    // A field's header holds a boolean itself.
                    if kind > 2 {
                        self.value(kind)?;
                    }
                }
                self.path.pop().map(drop)
            }
            _ => None,
        }
    }
}
