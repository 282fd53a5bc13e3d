//! One Parquet file as Arrow batches.

use std::cell::Cell;

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use arrow_array::{
    ArrayRef, BooleanArray, Int64Array, NullArray, RecordBatch, RecordBatchOptions, StringArray,
};
use arrow_schema::{DataType, Field, Schema};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader,
    ParquetRecordBatchReaderBuilder,
};
use parquet::file::metadata::RowGroupMetaData;

use xdl_storage::File;

use crate::Error;
use crate::files::partition_values;
use crate::source::Source;

/// A file is opened for each of its row groups, so a footer that lists many is parsed only once.
static LARGE_FOOTERS: Mutex<Vec<(FileState, ArrowReaderMetadata)>> = Mutex::new(Vec::new());
const LARGE_FOOTERS_BYTES: usize = 128 << 20;
const MANY_ROW_GROUPS: usize = 64;

/// Its path, size and version.
type FileState = (PathBuf, u64, String);

thread_local! {
    static DECODING: Cell<bool> = const { Cell::new(false) };
}

/// Whether a panic on this thread will come back as an error about a damaged file, so that a panic
/// hook can keep quiet about it.
pub fn is_decoding() -> bool {
    DECODING.get()
}

/// The decoder panics on some damaged input.
fn decode<T>(
    file: &File,
    work: impl FnOnce() -> Result<T, Box<dyn std::error::Error>>,
) -> Result<T, Error> {
    DECODING.set(true);
    let result = catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|_| Err("its pages do not decode".into()));
    DECODING.set(false);
    result.map_err(|error| {
        let help = format!(
            "if it is CSV or other text, run `xdl convert {} --output data.parquet`; if it is damaged or cut short, write or copy it again; if it is not data, name the data by a glob such as \"folder/*.parquet\"",
            shell_words::quote(&file.path.to_string_lossy())
        );
        let own = || Error::in_file(&file.path, format!("cannot be read as Parquet: {error}"), help);
        file.failure().map_or_else(own, |failure| failure.clone().into())
    })
}

/// A file whose footer has been read.
pub(crate) struct Footer {
    pub path: PathBuf,
    pub file: Arc<File>,
    metadata: ArrowReaderMetadata,
}

impl Footer {
    pub fn open(path: &Path) -> Result<Footer, Error> {
        let file = Arc::new(File::open(path)?);
        let metadata = decode(&file, || {
            let key = (path.to_owned(), file.bytes, file.version.clone());
            if let Some((_, known)) = LARGE_FOOTERS.lock()?.iter().find(|(other, _)| *other == key)
            {
                return Ok(known.clone());
            }
            let parquet = crate::metadata::read(&Source(file.clone()))?;
            let metadata =
                ArrowReaderMetadata::try_new(Arc::new(parquet), ArrowReaderOptions::new())?;
            if metadata.metadata().num_row_groups() >= MANY_ROW_GROUPS {
                let mut known = LARGE_FOOTERS.lock()?;
                known.insert(0, (key, metadata.clone()));
                let mut bytes = 0;
                known.retain(|(_, footer)| {
                    let fits = bytes < LARGE_FOOTERS_BYTES;
                    bytes += footer.metadata().memory_size();
                    fits
                });
            }
            Ok(metadata)
        })?;
        Ok(Footer { path: path.to_owned(), file, metadata })
    }

    pub fn rows(&self) -> u64 {
        self.metadata.metadata().file_metadata().num_rows() as u64
    }

    /// Each row group with its rows in the file.
    pub fn groups(&self) -> impl Iterator<Item = (Range<u64>, &RowGroupMetaData)> {
        self.metadata.metadata().row_groups().iter().scan(0, |next, group| {
            let first = std::mem::replace(next, *next + group.num_rows() as u64);
            Some((first..*next, group))
        })
    }

    /// The leaves that hold a column, or the field `a.b` of a struct.
    pub fn leaves(&self, column: &str) -> Vec<usize> {
        let holds = |parts: &[String]| {
            let mut rest = column;
            // The levels that lists and maps add lie between the names.
            for (depth, part) in parts.iter().enumerate() {
                match rest.strip_prefix(part.as_str()) {
                    Some("") => return true,
                    Some(inner) if inner.starts_with('.') => rest = &inner[1..],
                    _ if depth == 0 => return false,
                    _ => {}
                }
            }
            false
        };
        let leaves = self.metadata.parquet_schema().columns().iter().enumerate();
        leaves.filter(|(_, leaf)| holds(leaf.path().parts())).map(|(index, _)| index).collect()
    }

    /// The file's columns, the fields of its structs, and the keys of its folders.
    pub fn column_names(&self) -> Vec<String> {
        fn add(names: &mut Vec<String>, name: String, kind: &DataType) {
            match kind {
                DataType::Struct(fields) => fields.iter().for_each(|field| {
                    add(names, format!("{name}.{}", field.name()), field.data_type())
                }),
                DataType::List(item) | DataType::LargeList(item) => {
                    add(names, name, item.data_type())
                }
                _ => names.push(name),
            }
        }
        let mut names = Vec::new();
        self.metadata
            .schema()
            .fields()
            .iter()
            .for_each(|field| add(&mut names, field.name().clone(), field.data_type()));
        names.extend(partition_values(&self.path).map(|(key, _)| key));
        names
    }

    /// The file's columns and the keys of its folders.
    pub fn top_names(&self) -> Vec<String> {
        let own = self.metadata.schema().fields().iter().map(|field| field.name().clone());
        own.chain(partition_values(&self.path).map(|(key, _)| key)).collect()
    }

    pub fn has(&self, column: &str) -> bool {
        !self.leaves(column).is_empty()
            || partition_values(&self.path).any(|(key, _)| key == column)
    }

    /// Reads those of `columns` that the file has, decoding `block_rows` rows at a time.
    pub fn read(
        self,
        columns: &[String],
        rows: Range<u64>,
        block_rows: usize,
    ) -> Result<Reader, Error> {
        let overlaps = |group: &Range<u64>| group.start < rows.end && rows.start < group.end;
        let groups: Vec<_> =
            self.groups().enumerate().filter(|(_, (group, _))| overlaps(group)).collect();
        let skipped = groups.first().map_or(0, |(_, (group, _))| rows.start - group.start);
        let groups: Vec<_> = groups.into_iter().map(|(index, (_, group))| (index, group)).collect();
        let leaves: Vec<_> = columns.iter().flat_map(|column| self.leaves(column)).collect();
        let chunks = groups
            .iter()
            .flat_map(|(_, group)| leaves.iter().filter_map(|&leaf| group.columns().get(leaf)));
        let chunks = chunks.filter_map(|chunk| {
            let start =
                u64::try_from(chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset()))
                    .ok()?;
            Some(start..start.checked_add(chunk.compressed_size().try_into().ok()?)?)
        });
        self.file.expect(chunks, leaves.len());
        let groups = groups.into_iter().map(|(index, _)| index).collect();
        let mask = ProjectionMask::leaves(self.metadata.parquet_schema(), leaves);
        let from_folders = columns.iter().filter(|column| self.leaves(column).is_empty());
        let constants = from_folders
            .filter_map(|column| partition_values(&self.path).find(|(key, _)| key == column))
            .collect();

        let Footer { path, file, metadata } = self;
        let batches = decode(&file, || {
            let builder =
                ParquetRecordBatchReaderBuilder::new_with_metadata(Source(file.clone()), metadata);
            let builder =
                builder.with_projection(mask).with_row_groups(groups).with_batch_size(block_rows);
            Ok(if skipped > 0 { builder.with_offset(skipped as usize) } else { builder }.build()?)
        })?;
        Ok(Reader { path, file, batches, constants, leftover: None, rows })
    }
}

pub(crate) struct Reader {
    pub path: PathBuf,
    /// The rows that are still to come.
    pub rows: Range<u64>,
    file: Arc<File>,
    batches: ParquetRecordBatchReader,
    constants: Vec<(String, Option<String>)>,
    leftover: Option<RecordBatch>,
}

impl Reader {
    /// The next rows: at least one and at most `most`, if any are left.
    pub fn next(&mut self, most: u64) -> Result<RecordBatch, Error> {
        let batch = match self.leftover.take() {
            Some(batch) => batch,
            None if self.rows.is_empty() => {
                RecordBatch::new_empty(arrow_array::RecordBatchReader::schema(&self.batches))
            }
            None => decode(&self.file, || {
                Ok(self.batches.next().ok_or("it has fewer rows than its footer says")??)
            })?,
        };
        let rows = most.min(self.rows.end - self.rows.start).min(batch.num_rows() as u64) as usize;
        self.leftover =
            (rows < batch.num_rows()).then(|| batch.slice(rows, batch.num_rows() - rows));
        self.rows.start += rows as u64;
        let batch = batch.slice(0, rows);
        if self.constants.is_empty() {
            return Ok(batch);
        }
        let (mut fields, mut columns) =
            (batch.schema().fields().to_vec(), batch.columns().to_vec());
        for (key, value) in &self.constants {
            let column = constant(value.as_deref(), rows);
            fields.push(Field::new(key, column.data_type().clone(), true).into());
            columns.push(column);
        }
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        Ok(RecordBatch::try_new_with_options(Schema::new(fields).into(), columns, &options)
            .expect("columns of one length"))
    }
}

/// A folder's value, in the type that it had before it became part of a name.
fn constant(value: Option<&str>, rows: usize) -> ArrayRef {
    let Some(value) = value else { return Arc::new(NullArray::new(rows)) };
    match (
        value.parse::<i64>().ok().filter(|number| number.to_string() == value),
        value.parse::<bool>(),
    ) {
        (Some(number), _) => Arc::new(Int64Array::from_value(number, rows)),
        (_, Ok(flag)) => Arc::new(BooleanArray::from(vec![flag; rows])),
        _ => Arc::new(StringArray::from_iter_values(std::iter::repeat_n(value, rows))),
    }
}
