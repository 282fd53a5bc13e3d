//! A reader that skips repeated lists gives the rows that a plain one does.

use std::fs::{self, File};
use std::ops::Range;
use std::path::Path;

use arrow_array::types::Int64Type;
use arrow_array::{ArrayRef, ListArray, RecordBatch};
use arrow_schema::DataType;
use parquet::arrow::ArrowWriter;
use parquet::basic::Encoding;
use parquet::file::properties::{WriterProperties, WriterVersion};
use xdl_batch::Random;

use super::{Footer, ReadOptions};
use crate::error::Error;
use crate::files::ListedFile;

const ROWS: usize = 600;

fn below(random: &mut Random, end: usize) -> usize {
    random.bits() as usize % end
}

/// Most rows repeat the one before, and some differ from it in a single place.
fn lists(random: &mut Random, null_lists: bool, null_items: bool) -> ListArray {
    let different_ids = [1, 2, 40, 100_000][below(random, 4)];
    let longest = [3, 20, 150][below(random, 3)];
    let item = |random: &mut Random| {
        let id = below(random, different_ids) as i64;
        (!null_items || below(random, 9) > 0).then_some(id)
    };
    let mut rows = Vec::new();
    let mut row: Option<Vec<Option<i64>>> = Some(Vec::new());
    for _ in 0..ROWS {
        match (below(random, 24), &mut row) {
            (0, _) if null_lists => row = None,
            (1 | 2, _) => row = Some((0..below(random, longest)).map(|_| item(random)).collect()),
            (3, Some(items)) if !items.is_empty() => {
                let at = below(random, items.len());
                items[at] = item(random);
            }
            (4, Some(items)) => items.reverse(),
            _ => {}
        }
        rows.push(row.clone());
    }
    ListArray::from_iter_primitive::<Int64Type, _, _>(rows)
}

/// Writes a column of any type, nullability and encoding, and returns it.
fn write(path: &Path, random: &mut Random) -> ArrayRef {
    let null_lists = below(random, 2) == 0;
    let null_items = below(random, 2) == 0;
    let items = [DataType::Int64, DataType::Int32, DataType::Utf8, DataType::Float32];
    let item = items[below(random, items.len())].clone();
    let kind = DataType::new_list(item.clone(), null_items);
    let column = arrow_cast::cast(&lists(random, null_lists, null_items), &kind).unwrap();
    let rows =
        RecordBatch::try_from_iter_with_nullable([("x", column.clone(), null_lists)]).unwrap();

    let version = [WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0][below(random, 2)];
    let mut properties = WriterProperties::builder()
        .set_writer_version(version)
        .set_dictionary_enabled(below(random, 3) > 0)
        .set_dictionary_page_size_limit([200, 1 << 20][below(random, 2)])
        .set_write_batch_size(16)
        .set_data_page_row_count_limit([30, 1000][below(random, 2)])
        .set_max_row_group_row_count(Some([170, ROWS][below(random, 2)]));
    if below(random, 4) > 0 {
        properties = properties.set_encoding(Encoding::PLAIN);
    }
    let file = File::create(path).unwrap();
    let mut writer = ArrowWriter::try_new(file, rows.schema(), Some(properties.build())).unwrap();
    writer.write(&rows).unwrap();
    writer.close().unwrap();
    column
}

fn read(path: &Path, rows: Range<usize>, block_rows: usize) -> Result<Vec<ArrayRef>, Error> {
    let options = ReadOptions { block_rows, open_readers: 1, expects_repeats: true };
    let footer = Footer::open(&ListedFile::at(path.to_owned()))?;
    let mut reader =
        footer.read_with(&["x".into()], rows.start as u64..rows.end as u64, options)?;
    let mut blocks = Vec::new();
    while !reader.rows.is_empty() {
        blocks.extend_from_slice(reader.next(50)?.columns());
    }
    Ok(blocks)
}

#[test]
fn repeated_lists_read_as_they_were_written_from_any_row_on() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.parquet");
    let mut blocks_with_repeats = 0;
    let mut all_blocks = 0;
    for seed in 0..400 {
        let random = &mut Random::new(seed, "test");
        let written = write(&path, random);
        let mut first = below(random, 2) * below(random, ROWS);
        let block_rows = [7, 64, 1000][below(random, 3)];
        for block in read(&path, first..ROWS, block_rows).unwrap() {
            all_blocks += 1;
            blocks_with_repeats += usize::from(block.data_type() != written.data_type());
            let plain = arrow_cast::cast(&block, written.data_type()).unwrap();
            assert_eq!(&plain, &written.slice(first, block.len()), "seed {seed}, row {first}");
            first += block.len();
        }
        assert_eq!(first, ROWS);
    }
    assert!(blocks_with_repeats * 3 > all_blocks * 2, "{blocks_with_repeats} of {all_blocks}");
}

#[test]
fn a_damaged_page_of_repeated_lists_gives_rows_or_an_error_that_names_the_file() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.parquet");
    let mut errors = 0;
    for seed in 0..300 {
        let random = &mut Random::new(seed, "test");
        write(&path, random);
        let mut bytes = fs::read(&path).unwrap();
        let at = below(random, bytes.len().min(1200) / 3);
        bytes[at] = random.bits() as u8;
        fs::write(&path, bytes).unwrap();
        if let Err(error) = read(&path, 0..ROWS, 64) {
            assert!(error.to_string().contains("a.parquet"), "{error}");
            errors += 1;
        }
    }
    assert!(errors > 10, "{errors}");
}
