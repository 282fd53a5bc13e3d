//! The log's Parquet files: checkpoints and their sidecars, a batch of actions at a time.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Int32Type, Int64Type};
use arrow_array::{Array, StructArray};
use arrow_schema::DataType;
use bytes::Bytes;
use delta_kernel::schema::{DataType as Declared, SchemaRef, StructField, StructType};
use delta_kernel::{
    EngineData, FileDataReadResultIterator, FileMeta, KernelResult, KernelResultIteratorStatic,
    ParquetFooter, ParquetHandler, PredicateRef,
};
use parquet::DecodeResult;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::ArrowReaderOptions;
use parquet::arrow::push_decoder::{ParquetPushDecoder, ParquetPushDecoderBuilder};
use parquet::file::metadata::{PageIndexPolicy, ParquetMetaData, ParquetMetaDataPushDecoder};
use serde_json::Value;
use url::Url;
use xdl_storage::File;

use super::{Engine, Rows, commit, not_needed, storage};
use crate::Error;

const BATCH_ROWS: usize = 2048;

type Decoded<T> = Result<T, Box<dyn std::error::Error>>;

/// The decoder panics on some damaged input.
fn decode<T>(file: &File, work: impl FnOnce() -> Decoded<T>) -> Result<T, Error> {
    let result = catch_unwind(AssertUnwindSafe(work));
    let result = result.unwrap_or_else(|_| Err("its pages do not decode".into()));
    result.map_err(|error| match file.failure() {
        Some(failure) => failure.clone().into(),
        None => Error::damaged(&file.path, error),
    })
}

fn fetch(file: &File, ranges: &[Range<u64>]) -> Decoded<Vec<Bytes>> {
    if ranges.iter().any(|range| range.start > range.end || range.end > file.bytes) {
        return Err("it is cut short".into());
    }
    file.expect(ranges.iter().cloned(), 1, 1);
    ranges.iter().map(|range| Ok(file.read(range.clone())?)).collect()
}

fn open(path: &Path) -> Result<(File, ParquetMetaData), Error> {
    let file = storage::open(path)?.ok_or_else(|| Error::missing(path))?;
    let footer = decode(&file, || {
        let decoder = ParquetMetaDataPushDecoder::try_new(file.bytes)?;
        let mut decoder = decoder.with_page_index_policy(PageIndexPolicy::Skip);
        loop {
            match decoder.try_decode()? {
                DecodeResult::NeedsData(ranges) => {
                    let bytes = fetch(&file, &ranges)?;
                    decoder.push_ranges(ranges, bytes)?;
                }
                DecodeResult::Data(footer) => return Ok(footer),
                DecodeResult::Finished => return Err("it has no footer".into()),
            }
        }
    })?;
    Ok((file, footer))
}

/// Whether the kernel asks for the leaf at this path. Most of a checkpoint is statistics, which it
/// does not.
fn is_wanted(schema: &StructType, path: &[String]) -> bool {
    let Some((name, rest)) = path.split_first() else { return false };
    match schema.field(name).map(StructField::data_type) {
        Some(Declared::Struct(inner)) => is_wanted(inner, rest),
        leaf => leaf.is_some(),
    }
}

fn value(array: &dyn Array, row: usize) -> Decoded<Value> {
    if array.is_null(row) {
        return Ok(Value::Null);
    }
    Ok(match array.data_type() {
        DataType::Null => Value::Null,
        DataType::Boolean => array.as_boolean().value(row).into(),
        DataType::Int32 => array.as_primitive::<Int32Type>().value(row).into(),
        DataType::Int64 => array.as_primitive::<Int64Type>().value(row).into(),
        DataType::Utf8 => array.as_string::<i32>().value(row).into(),
        DataType::Binary => str::from_utf8(array.as_binary::<i32>().value(row))?.into(),
        DataType::List(_) => {
            let items = array.as_list::<i32>().value(row);
            (0..items.len()).map(|item| value(&items, item)).collect::<Decoded<_>>()?
        }
        DataType::Map(..) => {
            let pairs = array.as_map().value(row);
            let pair = |index| match value(pairs.column(0), index)? {
                Value::String(key) => Ok((key, value(pairs.column(1), index)?)),
                _ => Err("a map's key is not text".into()),
            };
            (0..pairs.len()).map(pair).collect::<Decoded<_>>()?
        }
        DataType::Struct(fields) => {
            let members = fields.iter().zip(array.as_struct().columns());
            let members = members.map(|(field, column)| Ok((field.name(), value(column, row)?)));
            members.collect::<Decoded<_>>()?
        }
        other => return Err(format!("an action has a field of the type {other}").into()),
    })
}

struct Checkpoint {
    file: File,
    decoder: ParquetPushDecoder,
}

impl Checkpoint {
    fn open(path: &Path, schema: &StructType) -> Result<Checkpoint, Error> {
        let (file, footer) = open(path)?;
        let decoder = decode(&file, || {
            let stored = footer.file_metadata().schema_descr();
            let is_read = |&leaf: &usize| is_wanted(schema, stored.column(leaf).path().parts());
            let mask = ProjectionMask::leaves(stored, (0..stored.num_columns()).filter(is_read));
            let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
            let builder =
                ParquetPushDecoderBuilder::try_new_decoder_with_options(Arc::new(footer), options)?;
            Ok(builder.with_projection(mask).with_batch_size(BATCH_ROWS).build()?)
        })?;
        Ok(Checkpoint { file, decoder })
    }

    fn next_batch(&mut self) -> Result<Option<Rows>, Error> {
        let Checkpoint { file, decoder } = self;
        decode(file, || {
            let batch = loop {
                match decoder.try_decode()? {
                    DecodeResult::NeedsData(ranges) => {
                        let bytes = fetch(file, &ranges)?;
                        decoder.push_ranges(ranges, bytes)?;
                    }
                    DecodeResult::Data(batch) => break StructArray::from(batch),
                    DecodeResult::Finished => return Ok(None),
                }
            };
            let mut values = Vec::with_capacity(batch.len());
            for row in 0..batch.len() {
                let action = value(&batch, row)?;
                commit::check(&action)?;
                values.push(action);
            }
            Ok(Some(Rows { path: file.path.clone(), values }))
        })
    }
}

impl Engine {
    fn read_checkpoint(&self, url: &Url, schema: &StructType) -> FileDataReadResultIterator {
        match self.path(url).and_then(|path| Checkpoint::open(&path, schema)) {
            Ok(mut checkpoint) => {
                let batches = std::iter::from_fn(move || checkpoint.next_batch().transpose());
                Box::new(batches.map(|rows| Ok(Box::new(rows?) as Box<dyn EngineData>)))
            }
            Err(error) => Box::new(std::iter::once(Err(error.into()))),
        }
    }
}

impl ParquetHandler for Engine {
    fn read_parquet_files(
        &self,
        files: &[FileMeta],
        schema: SchemaRef,
        _hint: Option<PredicateRef>,
    ) -> KernelResult<FileDataReadResultIterator> {
        let engine = self.clone();
        let urls: Vec<Url> = files.iter().map(|file| file.location.clone()).collect();
        Ok(Box::new(urls.into_iter().flat_map(move |url| engine.read_checkpoint(&url, &schema))))
    }

    /// Only the kinds of action are given. The kernel looks further only for statistics.
    fn read_parquet_footer(&self, file: &FileMeta) -> KernelResult<ParquetFooter> {
        let (_, footer) = open(&self.path(&file.location)?)?;
        let mut kinds = Vec::new();
        for kind in footer.file_metadata().schema().get_fields() {
            kinds.push(StructField::nullable(kind.name(), StructType::try_new([])?));
        }
        Ok(ParquetFooter { schema: Arc::new(StructType::try_new(kinds)?) })
    }

    fn write_parquet_file(
        &self,
        _: Url,
        _: KernelResultIteratorStatic<Box<dyn EngineData>>,
    ) -> KernelResult<u64> {
        not_needed("a write")
    }
}
