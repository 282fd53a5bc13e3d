//! Ids and floats as the little-endian bytes of a message.

use std::ops::Range;

use bytemuck::Pod;
use bytes::Bytes;
use xdl_batch::{Distinct, id};
use xdl_spec::Table;

use crate::limits::MESSAGE_BYTES;
use crate::status::{Invalid, require};

pub fn copy_to_bytes<T: Pod>(values: &[T]) -> Bytes {
    Bytes::copy_from_slice(bytemuck::cast_slice(values))
}

/// Hands the values over with no copy.
pub fn into_bytes(values: Vec<f32>) -> Bytes {
    struct Floats(Vec<f32>);
    impl AsRef<[u8]> for Floats {
        fn as_ref(&self) -> &[u8] {
            bytemuck::cast_slice(&self.0)
        }
    }
    Bytes::from_owner(Floats(values))
}

pub fn read_values<T: Pod>(bytes: &[u8]) -> Result<Vec<T>, Invalid> {
    require(bytes.len().is_multiple_of(size_of::<T>()), "a tensor ends in the middle of a value")?;
    Ok(bytemuck::pod_collect_to_vec(bytes))
}

/// The bytes must hold exactly as many floats as `out`.
pub fn read_into(out: &mut [f32], bytes: &[u8]) -> Result<(), Invalid> {
    require(bytes.len() == size_of_val(out), "a tensor has the wrong length")?;
    bytemuck::cast_slice_mut(out).copy_from_slice(bytes);
    Ok(())
}

/// Reads each table's ids. They must all lie in `partitions`, and come by rising partition.
pub fn read_ids(
    tables: &[Table],
    partitions: &Range<usize>,
    ids: &[Bytes],
) -> Result<Vec<Distinct>, Invalid> {
    require(ids.len() == tables.len(), "it has ids for another number of tables")?;
    // An id takes 8 bytes, and each float of its row takes 4.
    let row_bytes = ids.iter().zip(tables).map(|(bytes, table)| bytes.len() / 2 * table.dim);
    require(row_bytes.sum::<usize>() <= MESSAGE_BYTES, "its rows would not fit in a message")?;
    ids.iter().map(|bytes| read_table_ids(partitions, bytes)).collect()
}

fn read_table_ids(partitions: &Range<usize>, bytes: &[u8]) -> Result<Distinct, Invalid> {
    let ids: Vec<u64> = read_values(bytes)?;
    let last_partition = ids
        .iter()
        .map(|&id| id::partition(id))
        .try_fold(partitions.start, |last, next| (next >= last).then_some(next));
    require(
        last_partition.is_some_and(|last| last < partitions.end),
        "its ids are out of order, or belong to another server; is --ps-hosts the same everywhere?",
    )?;
    Ok(Distinct { ids })
}
