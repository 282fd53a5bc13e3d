//! A table's rows, as Parquet.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Int64Type};
use arrow_array::{
    Array, ArrayRef, FixedSizeListArray, Float16Array, Float32Array, Int8Array, Int64Array,
    RecordBatch,
};
use arrow_schema::{DataType, Field};
use bytes::Bytes;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::arrow::{ArrowWriter, ProjectionMask};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::schema::types::ColumnPath;
use xdl_batch::Precision;

/// With `int8` weights, what each row's are multiples of.
const SCALE: &str = "scale";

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

    /// The first column is rounded to `precision`.
    pub fn encode(self, precision: Precision) -> Vec<u8> {
        let ids = Int64Array::from_iter_values(self.ids.into_iter().map(u64::cast_signed));
        let mut arrays: Vec<(&str, ArrayRef)> = vec![("id", Arc::new(ids))];
        let mut scales = None;
        for (at, Column { name, width, values }) in self.columns.into_iter().enumerate() {
            let values: ArrayRef = match precision {
                Precision::F16 if at == 0 => Arc::new(Float16Array::from_iter_values(
                    values.into_iter().map(Precision::half),
                )),
                Precision::Int8 if at == 0 => {
                    let mut levels = vec![0; values.len()];
                    let rows = values.chunks(width).zip(levels.chunks_mut(width));
                    let each = rows.map(|(row, levels)| Precision::quantize(row, levels));
                    scales = Some(Arc::new(Float32Array::from_iter_values(each)) as ArrayRef);
                    Arc::new(Int8Array::from(levels))
                }
                _ => Arc::new(Float32Array::from(values)),
            };
            let item = Arc::new(Field::new("element", values.data_type().clone(), false));
            arrays
                .push((name, Arc::new(FixedSizeListArray::new(item, width as i32, values, None))));
        }
        arrays.extend(scales.map(|scales| (SCALE, scales)));
        let rows = RecordBatch::try_from_iter(arrays).expect("columns of one length");
        // Trained floats neither repeat nor compress.
        let plain = WriterProperties::builder()
            .set_dictionary_enabled(false)
            .set_statistics_enabled(EnabledStatistics::None);
        // Parquet stores a small integer in four bytes, and a dictionary's key in one.
        let levels = ColumnPath::from(["embedding", "list", "element"].map(String::from).to_vec());
        let plain = plain.set_column_dictionary_enabled(levels, precision == Precision::Int8);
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
            columns.iter().map(|(name, _)| *name).chain(["id", SCALE]),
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
                let missing = || format!("it has no `{name}` column of {width} numbers");
                let lists =
                    block.column_by_name(name).and_then(|lists| lists.as_fixed_size_list_opt());
                let numbers =
                    lists.map(|lists| lists.values()).filter(|all| all.len() == ids.len() * width);
                let numbers = numbers.ok_or_else(missing)?;
                let floats =
                    arrow_cast::cast(numbers, &DataType::Float32).map_err(|_| missing())?;
                let mut values = floats.as_primitive::<Float32Type>().values().to_vec();
                if *numbers.data_type() == DataType::Int8 {
                    let scales = block
                        .column_by_name(SCALE)
                        .and_then(|all| all.as_primitive_opt::<Float32Type>());
                    for (row, scale) in
                        values.chunks_mut(width).zip(scales.ok_or_else(missing)?.values())
                    {
                        row.iter_mut().for_each(|level| *level *= scale);
                    }
                }
                Ok(Column { name, width, values })
            };
            let columns = columns.iter().map(column).collect::<Result<_, String>>()?;
            Ok(TableRows {
                ids: ids.values().iter().map(|id| id.cast_unsigned()).collect(),
                columns,
            })
        }))
    }
}
