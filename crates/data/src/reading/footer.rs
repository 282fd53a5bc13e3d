//! A data file whose footer has been read: its columns, and where its rows lie.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use arrow_array::{ArrayRef, BooleanArray, Int64Array, NullArray, StringArray};
use arrow_schema::Field;
use parquet::basic::Type;
use parquet::file::metadata::{FileMetaData, ParquetMetaData, RowGroupMetaData};
use xdl_batch::id::padded_integer;
use xdl_storage::File;

use super::input::ParquetInput;
use super::metadata::parse_footer;
use super::schema::FileSchema;
use crate::error::Error;
use crate::files::{DeltaFile, ListedFile, Stamp};
use crate::frames::{Frame, is_frame};
use crate::panics::quietly;
use crate::values::padded_field;

/// A file is opened for each of its row groups, so a footer that lists many is parsed only once.
static LARGE_FOOTERS: Mutex<Vec<ParsedFooter>> = Mutex::new(Vec::new());
const LARGE_FOOTERS_BYTES: usize = 128 << 20;
const MANY_ROW_GROUPS: usize = 64;

#[derive(PartialEq)]
struct FileState {
    path: PathBuf,
    bytes: u64,
    version: String,
}

struct ParsedFooter {
    file: FileState,
    metadata: Arc<ParquetMetaData>,
}

type Failure = Box<dyn std::error::Error>;

/// Runs the Parquet decoder, which panics on some damaged input, and names the file in any error.
pub(crate) fn run_decoder<T>(
    file: &File,
    work: impl FnOnce() -> Result<T, Failure>,
) -> Result<T, Error> {
    let result = quietly(|| catch_unwind(AssertUnwindSafe(work)))
        .unwrap_or_else(|_| Err("its pages do not decode".into()));
    result.map_err(|error| {
        let help = format!(
            "if it is CSV or other text, run `xdl convert {} --output data.parquet`; if it is damaged or cut short, write or copy it again; if it is not data, name the data by a glob such as \"folder/*.parquet\"",
            shell_words::quote(&file.path.to_string_lossy())
        );
        let own = || Error::in_file(&file.path, format!("cannot be read as Parquet: {error}"), help);
        file.failure().map_or_else(own, |failure| failure.clone().into())
    })
}

fn read_metadata(file: &Arc<File>) -> Result<Arc<ParquetMetaData>, Failure> {
    let state =
        FileState { path: file.path.clone(), bytes: file.bytes, version: file.version.clone() };
    if let Some(known) = LARGE_FOOTERS.lock()?.iter().find(|known| known.file == state) {
        return Ok(known.metadata.clone());
    }
    let metadata = Arc::new(parse_footer(&ParquetInput { file: file.clone() })?);
    if metadata.num_row_groups() >= MANY_ROW_GROUPS {
        let mut known = LARGE_FOOTERS.lock()?;
        known.insert(0, ParsedFooter { file: state, metadata: metadata.clone() });
        let mut bytes = 0;
        known.retain(|footer| {
            let fits = bytes < LARGE_FOOTERS_BYTES;
            bytes += footer.metadata.memory_size();
            fits
        });
    }
    Ok(metadata)
}

/// Where the rows themselves are.
pub(crate) enum Contents {
    File(Arc<File>),
    Frame(Arc<Frame>),
}

/// Rows are numbered without those that a Delta table has deleted.
pub(crate) struct Footer {
    pub path: PathBuf,
    pub contents: Contents,
    pub metadata: Arc<ParquetMetaData>,
    /// The file's schema and row count. In a Delta table, columns have the table's names.
    pub described: FileMetaData,
    pub schema: FileSchema,
    pub delta: Option<DeltaFile>,
    /// The deleted rows in rising order, numbered as they are stored.
    pub deleted: Vec<u64>,
    partition: Vec<(String, Option<String>)>,
}

impl Footer {
    pub fn open(listed: &ListedFile) -> Result<Footer, Error> {
        if is_frame(&listed.path) {
            return Footer::of_frame(listed);
        }
        let file = Arc::new(File::open(&listed.path)?);
        if let Some(stamp) = &listed.planned {
            stamp.confirm(&file)?;
        }
        let metadata = run_decoder(&file, || read_metadata(&file))?;
        let mut described = metadata.file_metadata().clone();
        let mut deleted = Vec::new();
        if let Some(DeltaFile { table, entry, .. }) = &listed.delta {
            let renamed = Arc::new(table.logical_schema(described.schema_descr())?);
            let rows = described.num_rows();
            described = FileMetaData::new(described.version(), rows, None, None, renamed, None);
            deleted = table.deleted_rows(entry)?;
            if deleted.last().is_some_and(|&last| last >= rows as u64) {
                let message = "has fewer rows than its table's deletion vector names";
                return Err(Error::in_file(&listed.path, message, "restore the table from a copy"));
            }
        }
        Ok(Footer {
            schema: run_decoder(&file, || Ok(FileSchema::new(&described)?))?,
            path: listed.path.clone(),
            delta: listed.delta.clone(),
            partition: listed.partition(),
            contents: Contents::File(file),
            metadata,
            described,
            deleted,
        })
    }

    fn of_frame(listed: &ListedFile) -> Result<Footer, Error> {
        let frame = Frame::at(&listed.path)?;
        let described = frame.footer.file_metadata().clone();
        let unreadable = |error| Error::in_file(&listed.path, error, "select fewer columns");
        Ok(Footer {
            path: listed.path.clone(),
            schema: FileSchema::new(&described).map_err(unreadable)?,
            metadata: frame.footer.clone(),
            contents: Contents::Frame(frame),
            described,
            delta: None,
            deleted: Vec::new(),
            partition: Vec::new(),
        })
    }

    /// With `is_thorough`, a local file is read to its end.
    pub fn stamp(&self, is_thorough: bool) -> Result<Stamp, Error> {
        match &self.contents {
            Contents::File(file) => Stamp::of(file, is_thorough),
            Contents::Frame(frame) => Ok(Stamp::of_frame(frame)),
        }
    }

    pub fn rows(&self) -> u64 {
        self.described.num_rows() as u64 - self.deleted.len() as u64
    }

    /// Each row group, with its rows as they are stored.
    pub fn stored_groups(&self) -> impl Iterator<Item = (Range<u64>, &RowGroupMetaData)> {
        self.metadata.row_groups().iter().scan(0, |next, group| {
            let first = std::mem::replace(next, *next + group.num_rows() as u64);
            Some((first..*next, group))
        })
    }

    /// Each row group with its rows.
    pub fn groups(&self) -> impl Iterator<Item = (Range<u64>, &RowGroupMetaData)> {
        let live = |stored: u64| stored - self.deleted.partition_point(|&row| row < stored) as u64;
        self.stored_groups().map(move |(rows, group)| (live(rows.start)..live(rows.end), group))
    }

    /// The leaves that hold a column, or the field `a.b` of a struct.
    pub fn leaves(&self, column: &str) -> Range<usize> {
        self.schema.leaves(column)
    }

    /// Whether a column has repeated values, or strings that might spell some.
    pub fn may_hold_lists(&self, column: &str) -> bool {
        let leaves = self.described.schema_descr().columns().get(self.leaves(column));
        let mut leaves = leaves.into_iter().flatten();
        leaves.any(|leaf| leaf.max_rep_level() > 0 || leaf.physical_type() == Type::BYTE_ARRAY)
    }

    /// The file's columns, the fields of its structs, and the keys of its folders.
    pub fn column_names(&self) -> Vec<String> {
        let mut names = self.schema.names();
        names.retain(|name| !name.contains('\0'));
        names.extend(self.partition.iter().map(|(key, _)| key.clone()));
        names
    }

    /// The file's columns and the keys of its folders.
    pub fn top_names(&self) -> Vec<String> {
        if let Some(delta) = &self.delta {
            return delta.table.column_names();
        }
        let own = self.schema.fields.iter().map(|field| field.name());
        own.chain(self.partition.iter().map(|(key, _)| key)).cloned().collect()
    }

    /// A column that a Delta table has gained since the file was written is there, and null.
    pub fn has(&self, column: &str) -> bool {
        match &self.delta {
            Some(delta) => delta.table.has(column),
            None => {
                !self.leaves(column).is_empty()
                    || self.partition.iter().any(|(key, _)| key == column)
            }
        }
    }

    /// A column that the file has and does not store, with its one value in each of `rows`.
    pub fn constant(&self, column: &str, rows: usize) -> Result<(Field, ArrayRef), Error> {
        let in_folder = self.partition.iter().find(|(key, _)| key == column);
        let values: ArrayRef = match (&self.delta, in_folder) {
            (Some(DeltaFile { table, entry, .. }), _) => {
                let values = table.partition_column(entry, column, rows)?;
                values.unwrap_or_else(|| Arc::new(NullArray::new(rows)))
            }
            (None, Some((_, Some(text)))) => {
                if let Some(number) = padded_integer(text) {
                    let values = Arc::new(Int64Array::from_value(number, rows));
                    return Ok((padded_field(column, text), values));
                }
                folder_value(text, rows)
            }
            (None, _) => Arc::new(NullArray::new(rows)),
        };
        Ok((Field::new(column, values.data_type().clone(), true), values))
    }
}

/// A folder's value, in the type that it had before it became part of a name.
fn folder_value(text: &str, rows: usize) -> ArrayRef {
    if let Some(number) = text.parse::<i64>().ok().filter(|number| number.to_string() == text) {
        Arc::new(Int64Array::from_value(number, rows))
    } else if let Ok(flag) = text.parse::<bool>() {
        Arc::new(BooleanArray::from(vec![flag; rows]))
    } else {
        Arc::new(StringArray::from_iter_values(std::iter::repeat_n(text, rows)))
    }
}
