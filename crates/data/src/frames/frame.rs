//! A frame's rows, and the path that they go by.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use arrow_array::{Array, ArrayRef, RecordBatch, RecordBatchOptions};
use arrow_schema::{ArrowError, Field, Schema, SchemaRef};
use parquet::file::metadata::ParquetMetaData;
use xdl_kernels::Pool;
use xdl_storage::is_url;
use xxhash_rust::xxh3::Xxh3;

use super::digest::{Digest, digest};
use super::footer::{fits_parquet, footer_of};
use super::types::read_type;
use crate::error::Error;

const SCHEME: &str = "frame://";
/// Row groups are what an epoch permutes. They are cut anew, so that the order of the batches does
/// not depend on the chunks that the rows came in.
const GROUP_ROWS: usize = 1 << 16;

/// The frames that have been made, by their paths. Equal frames have the same.
static FRAMES: Mutex<BTreeMap<String, Weak<Frame>>> = Mutex::new(BTreeMap::new());

/// Its path can be read for as long as it lives.
pub struct Frame {
    /// `frame://NAME-HASH`.
    pub path: String,
    pub(crate) fingerprint: String,
    pub(crate) bytes: u64,
    pub(crate) footer: Arc<ParquetMetaData>,
    /// The types that the columns are read in.
    schema: SchemaRef,
    /// Each row group's columns. They share their memory with the batches that they came in, unless
    /// they span several of those.
    groups: Vec<Vec<ArrayRef>>,
    /// Of each row group's columns in turn, as they came.
    digests: Vec<Digest>,
}

pub(crate) fn is_frame(path: &Path) -> bool {
    path.to_str().is_some_and(|path| path.starts_with(SCHEME))
}

/// Whether reading the path takes round trips to an object store.
pub(crate) fn is_remote(path: &Path) -> bool {
    is_url(path) && !is_frame(path)
}

type Failure = Box<dyn std::error::Error>;

impl Frame {
    /// `name` says in messages which frame is meant. The batches have this `schema`.
    pub fn new(
        pool: &Pool,
        name: &str,
        schema: &Schema,
        batches: &[RecordBatch],
    ) -> Result<Arc<Frame>, Error> {
        let frame = Frame::cut(pool, name, schema, batches).map_err(|cause| {
            let help = "select the columns that the model reads";
            Error::new(format!("the frame `{name}` cannot be read: {cause}"), help)
        })?;
        let mut frames = FRAMES.lock().unwrap_or_else(PoisonError::into_inner);
        frames.retain(|_, frame| frame.strong_count() > 0);
        if let Some(equal) = frames.get(&frame.path).and_then(Weak::upgrade)
            && !equal.is_edited()
        {
            return Ok(equal);
        }
        let frame = Arc::new(frame);
        frames.insert(frame.path.clone(), Arc::downgrade(&frame));
        Ok(frame)
    }

    /// Makes the paths of the frames that have been edited in place unreadable.
    pub fn forget_edited() {
        let mut frames = FRAMES.lock().unwrap_or_else(PoisonError::into_inner);
        frames.retain(|_, frame| frame.upgrade().is_some_and(|frame| !frame.is_edited()));
    }

    /// pandas and NumPy let their user write to the memory that a frame shares with them.
    fn is_edited(&self) -> bool {
        let mut columns = self.groups.iter().flatten().zip(&self.digests);
        !columns.all(|(column, first)| digest(column).is_ok_and(|now| now.hash == first.hash))
    }

    fn cut(
        pool: &Pool,
        name: &str,
        schema: &Schema,
        batches: &[RecordBatch],
    ) -> Result<Frame, Failure> {
        let mut fields = Vec::new();
        let mut kept = Vec::new();
        for (at, field) in schema.fields().iter().enumerate() {
            let kind = read_type(field.data_type(), batches.iter().map(|batch| batch.column(at)));
            let field = Arc::new(Field::clone(field).with_data_type(kind).with_nullable(true));
            if fits_parquet(&field) {
                fields.push(field);
                kept.push(at);
            } else {
                let kind = field.data_type();
                tracing::warn!(
                    "the column \"{}\" is left out, since it holds {kind}",
                    field.name()
                );
            }
        }
        if fields.is_empty() {
            return Err("it has no columns".into());
        }
        let schema = Arc::new(Schema::new(fields));

        let pieces = pieces_of_groups(batches);
        let cells = pieces
            .iter()
            .flat_map(|group| kept.iter().zip(schema.fields()).map(move |own| (group, own)));
        let cut = pool.map(cells.collect::<Vec<_>>(), |(pieces, (&at, field))| {
            let column = joined(pieces, at, field)?;
            Ok::<_, ArrowError>((digest(&column)?, column))
        });
        let (digests, columns): (Vec<Digest>, Vec<ArrayRef>) =
            cut.into_iter().collect::<Result<_, _>>()?;
        let groups: Vec<_> = columns.chunks(kept.len()).map(<[_]>::to_vec).collect();
        let group_rows: Vec<_> = groups.iter().map(|columns| columns[0].len()).collect();

        let footer = footer_of(&schema, &group_rows, &digests)?;
        let fingerprint = fingerprint(&schema, &footer, &digests);
        Ok(Frame {
            path: format!("{SCHEME}{name}-{fingerprint}"),
            fingerprint,
            bytes: digests.iter().map(|digest| digest.bytes as u64).sum(),
            footer: Arc::new(footer),
            schema,
            groups,
            digests,
        })
    }

    pub(crate) fn at(path: &Path) -> Result<Arc<Frame>, Error> {
        let frames = FRAMES.lock().unwrap_or_else(PoisonError::into_inner);
        let frame = path.to_str().and_then(|path| frames.get(path)?.upgrade());
        let help = "pass the frame to `xdl.train` again, or name Parquet files in its place";
        frame.ok_or_else(|| {
            Error::in_file(
                path,
                "was a data frame, and is not in this process, or has been edited since",
                help,
            )
        })
    }

    /// At most `most` rows of these columns from row `first` on, as far as its row group reaches.
    pub(crate) fn rows(
        &self,
        columns: &[usize],
        first: u64,
        most: usize,
    ) -> Result<RecordBatch, ArrowError> {
        let schema = Arc::new(self.schema.project(columns)?);
        let group = self.groups.get(first as usize / GROUP_ROWS).filter(|_| most > 0);
        let Some(group) = group else { return Ok(RecordBatch::new_empty(schema)) };
        let offset = first as usize % GROUP_ROWS;
        let rows = most.min(group[0].len() - offset);
        let mut read = Vec::new();
        for (&at, field) in columns.iter().zip(schema.fields()) {
            read.push(as_field(group[at].slice(offset, rows), field)?);
        }
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        RecordBatch::try_new_with_options(schema, read, &options)
    }
}

/// For each row group, its slices of the batches.
fn pieces_of_groups(batches: &[RecordBatch]) -> Vec<Vec<RecordBatch>> {
    let mut groups: Vec<Vec<RecordBatch>> = Vec::new();
    let mut rows = 0;
    for batch in batches {
        let mut offset = 0;
        while offset < batch.num_rows() {
            let length = (GROUP_ROWS - rows % GROUP_ROWS).min(batch.num_rows() - offset);
            groups.resize_with(rows / GROUP_ROWS + 1, Vec::new);
            groups[rows / GROUP_ROWS].push(batch.slice(offset, length));
            offset += length;
            rows += length;
        }
    }
    groups
}

/// One column of a row group.
fn joined(pieces: &[RecordBatch], column: usize, field: &Field) -> Result<ArrayRef, ArrowError> {
    if let [whole] = pieces {
        return Ok(whole.column(column).clone());
    }
    let pieces = pieces.iter().map(|piece| as_field(piece.column(column).clone(), field));
    let pieces = pieces.collect::<Result<Vec<_>, _>>()?;
    arrow_select::concat::concat(&pieces.iter().map(AsRef::as_ref).collect::<Vec<_>>())
}

fn as_field(values: ArrayRef, field: &Field) -> Result<ArrayRef, ArrowError> {
    if values.data_type() == field.data_type() {
        return Ok(values);
    }
    arrow_cast::cast(&values, field.data_type())
}

/// Types count as Parquet has them, so pandas and polars agree on a frame.
fn fingerprint(schema: &Schema, footer: &ParquetMetaData, digests: &[Digest]) -> String {
    let mut hash = Xxh3::new();
    let file = footer.file_metadata();
    for leaf in file.schema_descr().columns() {
        let kind = format!(
            "{} {:?} {}",
            leaf.physical_type(),
            leaf.logical_type_ref(),
            leaf.max_rep_level()
        );
        hash.update(kind.as_bytes());
    }
    for field in schema.fields() {
        let mark = field.extension_type_name();
        hash.update(format!("{:?} {mark:?}", field.name()).as_bytes());
    }
    hash.update(&file.num_rows().to_le_bytes());
    for digest in digests {
        hash.update(&digest.hash.to_le_bytes());
    }
    format!("{:016x}", hash.digest())
}
