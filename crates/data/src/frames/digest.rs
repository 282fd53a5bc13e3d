//! A hash of an array's values that does not depend on how they lie in memory.
//!
//! The same table may come in other chunks the next time, with other dictionaries, and with other
//! bytes behind its nulls. A run must still know it for the data that it began with.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BooleanArray, GenericListArray, OffsetSizeTrait};
use arrow_schema::{ArrowError, DataType};
use xxhash_rust::xxh3::Xxh3;

use super::types::plain_type;

/// What some rows of one column hold.
#[derive(Clone, Copy)]
pub(super) struct Digest {
    pub hash: u64,
    /// With each of a list counted.
    pub values: usize,
    pub bytes: usize,
}

#[derive(Default)]
struct Digester {
    hash: Xxh3,
    values: usize,
    bytes: usize,
}

pub(super) fn digest(array: &ArrayRef) -> Result<Digest, ArrowError> {
    let mut digester = Digester::default();
    digester.add(&arrow_cast::cast(array, &plain_type(array.data_type()))?)?;
    let Digester { hash, values, bytes } = digester;
    Ok(Digest { hash: hash.digest(), values, bytes })
}

impl Digester {
    fn add(&mut self, array: &ArrayRef) -> Result<(), ArrowError> {
        self.values = self.values.max(array.len());
        let Some(nulls) = array.nulls().filter(|nulls| nulls.null_count() > 0) else {
            return self.add_valid(array);
        };
        self.add_numbers(nulls.inner().bit_chunks().iter_padded());
        let is_valid = BooleanArray::new(nulls.inner().clone(), None);
        self.add_valid(&arrow_select::filter::filter(array, &is_valid)?)
    }

    fn add_valid(&mut self, array: &ArrayRef) -> Result<(), ArrowError> {
        match array.data_type() {
            DataType::Null => {}
            DataType::Boolean => {
                self.add_numbers(array.as_boolean().values().bit_chunks().iter_padded())
            }
            DataType::Struct(_) => {
                for field in array.as_struct().columns() {
                    self.add(field)?;
                }
            }
            DataType::List(_) => self.add_lists(array.as_list::<i32>())?,
            DataType::LargeList(_) => self.add_lists(array.as_list::<i64>())?,
            DataType::FixedSizeList(..) => self.add(array.as_fixed_size_list().values())?,
            DataType::Map(entries, _) => {
                let map = array.as_map();
                let pairs = std::sync::Arc::new(map.entries().clone());
                let lists =
                    GenericListArray::try_new(entries.clone(), map.offsets().clone(), pairs, None)?;
                self.add_lists(&lists)?
            }
            kind => match kind.primitive_width() {
                Some(width) => {
                    let data = array.to_data();
                    let values = &data.buffers()[0][data.offset() * width..];
                    self.add_bytes(&values[..data.len() * width])
                }
                None => self.add_strings(array)?,
            },
        }
        Ok(())
    }

    fn add_lists<O: OffsetSizeTrait>(
        &mut self,
        lists: &GenericListArray<O>,
    ) -> Result<(), ArrowError> {
        let offsets = lists.offsets();
        self.add_numbers(offsets.lengths().map(|length| length as u64));
        let first = offsets[0].as_usize();
        self.add(&lists.values().slice(first, offsets[lists.len()].as_usize() - first))
    }

    fn add_strings(&mut self, array: &ArrayRef) -> Result<(), ArrowError> {
        let strings = arrow_cast::cast(array, &DataType::LargeBinary)?;
        let strings = strings.as_binary::<i64>();
        let offsets = strings.offsets();
        self.add_numbers(offsets.lengths().map(|length| length as u64));
        self.add_bytes(&strings.value_data()[offsets[0] as usize..offsets[strings.len()] as usize]);
        Ok(())
    }

    fn add_numbers(&mut self, numbers: impl Iterator<Item = u64>) {
        self.hash.update(bytemuck::cast_slice(&numbers.collect::<Vec<_>>()));
    }

    fn add_bytes(&mut self, bytes: &[u8]) {
        self.hash.update(bytes);
        self.bytes += bytes.len();
    }
}
