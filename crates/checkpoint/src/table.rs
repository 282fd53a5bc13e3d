//! A table's rows, as Parquet.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Int64Type};
use arrow_array::{Array, ArrayRef, FixedSizeListArray, Float32Array, Int64Array, RecordBatch};
use arrow_schema::{DataType, Field};
use bytes::Bytes;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::arrow::{ArrowWriter, ProjectionMask};
use parquet::file::properties::{EnabledStatistics, WriterProperties};

/// `width` floats for each row: the embedding, or one kind of optimiser state.
#[derive(Clone, Debug, PartialEq)]
pub struct Column {
    pub name: &'static str,
    pub width: usize,
    pub values: Vec<f32>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TableRows {
    pub ids: Vec<u64>,
    pub columns: Vec<Column>,
}

impl TableRows {
    /// No rows yet, in columns of these names and widths.
    pub fn empty(columns: &[(&'static str, usize)], capacity: usize) -> TableRows {
        let column = |&(name, width): &(&'static str, usize)| Column {
            name,
            width,
            values: Vec::with_capacity(capacity * width),
        };
        TableRows {
            ids: Vec::with_capacity(capacity),
            columns: columns.iter().map(column).collect(),
        }
    }

    pub fn encode(self) -> Vec<u8> {
        let ids: ArrayRef =
            Arc::new(Int64Array::from_iter_values(self.ids.into_iter().map(u64::cast_signed)));
        let lists = self.columns.into_iter().map(|Column { name, width, values }| {
            let item = Arc::new(Field::new("element", DataType::Float32, false));
            (
                name,
                Arc::new(FixedSizeListArray::new(
                    item,
                    width as i32,
                    Arc::new(Float32Array::from(values)),
                    None,
                )) as ArrayRef,
            )
        });
        let rows = RecordBatch::try_from_iter([("id", ids)].into_iter().chain(lists))
            .expect("columns of one length");
        // Trained floats neither repeat nor compress.
        let plain = WriterProperties::builder()
            .set_dictionary_enabled(false)
            .set_statistics_enabled(EnabledStatistics::None);
        let bytes = Vec::with_capacity(rows.get_array_memory_size() * 9 / 8 + 4096);
        let written = ArrowWriter::try_new(bytes, rows.schema(), Some(plain.build())).and_then(
            |mut writer| {
                writer.write(&rows)?;
                writer.into_inner()
            },
        );
        written.expect("plain columns, written to memory")
    }

    /// Decodes `id` and these columns only, and hands the rows over a block at a time.
    pub fn decode(
        bytes: Bytes,
        columns: &[(&'static str, usize)],
    ) -> Result<impl Iterator<Item = Result<TableRows, String>>, String> {
        let builder =
            ParquetRecordBatchReaderBuilder::try_new(bytes).map_err(|error| error.to_string())?;
        let mask = ProjectionMask::columns(
            builder.parquet_schema(),
            columns.iter().map(|(name, _)| *name).chain(["id"]),
        );
        let blocks = builder
            .with_projection(mask)
            .with_batch_size(4096)
            .build()
            .map_err(|error| error.to_string())?;
        Ok(blocks.map(|block| {
            let block = block.map_err(|error| error.to_string())?;
            let ids = block
                .column_by_name("id")
                .and_then(|ids| ids.as_primitive_opt::<Int64Type>())
                .ok_or("it has no `id` column of int64")?;
            let column = |&(name, width): &(&'static str, usize)| {
                let floats = block.column_by_name(name).and_then(|lists| {
                    lists.as_fixed_size_list_opt()?.values().as_primitive_opt::<Float32Type>()
                });
                let floats = floats
                    .filter(|floats| floats.len() == ids.len() * width)
                    .ok_or(format!("it has no `{name}` column of {width} floats"))?;
                Ok(Column { name, width, values: floats.values().to_vec() })
            };
            let columns = columns.iter().map(column).collect::<Result<_, String>>()?;
            Ok(TableRows {
                ids: ids.values().iter().map(|id| id.cast_unsigned()).collect(),
                columns,
            })
        }))
    }
}
