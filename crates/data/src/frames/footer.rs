//! The footer that a frame would have as a Parquet file.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow_schema::{FieldRef, Schema};
use parquet::arrow::ArrowSchemaConverter;
use parquet::errors::Result;
use parquet::file::metadata::{
    ColumnChunkMetaData, FileMetaData, ParquetMetaData, RowGroupMetaData,
};

use super::digest::Digest;
use crate::panics::quietly;

/// Whether a Parquet file could hold the column. The converter panics on some that it could not.
pub(super) fn fits_parquet(field: &FieldRef) -> bool {
    let convert = || ArrowSchemaConverter::new().convert(&Schema::new([field.clone()]));
    quietly(|| catch_unwind(AssertUnwindSafe(convert))).is_ok_and(|schema| schema.is_ok())
}

/// `group_rows` has each row group's number of rows, and `digests` is `[groups, columns]`.
pub(super) fn footer_of(
    schema: &Schema,
    group_rows: &[usize],
    digests: &[Digest],
) -> Result<ParquetMetaData> {
    let leaves = Arc::new(ArrowSchemaConverter::new().convert(schema)?);
    let mut groups = Vec::new();
    for (&rows, digests) in group_rows.iter().zip(digests.chunks(schema.fields().len())) {
        let mut group = RowGroupMetaData::builder(leaves.clone()).set_num_rows(rows as i64);
        for (at, leaf) in leaves.columns().iter().enumerate() {
            let digest = digests[leaves.get_column_root_idx(at)];
            let chunk = ColumnChunkMetaData::builder(leaf.clone())
                .set_num_values(digest.values as i64)
                .set_unencoded_byte_array_data_bytes(Some(digest.bytes as i64));
            group = group.add_column_metadata(chunk.build()?);
        }
        groups.push(group.build()?);
    }
    let rows = group_rows.iter().sum::<usize>() as i64;
    Ok(ParquetMetaData::new(FileMetaData::new(1, rows, None, None, leaves, None), groups))
}
