//! A side table in memory: it finds the rows of keys, and gathers their values.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, DictionaryArray, Int32Array, UInt32Array};
use arrow_buffer::OffsetBuffer;
use arrow_schema::{ArrowError, DataType, FieldRef};
use arrow_select::interleave::interleave;
use arrow_select::take::take;
use xdl_batch::id::Spelling;

use super::as_of::AsOf;
use super::index::{KeyIndex, NO_ROW};
use super::keys::Keys;
use super::source::BLOCK_ROWS;
use super::usage::{Usage, list_of};
use crate::error::Fault;
use crate::values::{Budget, Time, cast};

/// A gathered string counts as one value for each so many bytes.
const VALUE_BYTES: usize = 8;

pub(super) struct SideTable {
    pub rows: usize,
    pub index: KeyIndex,
    /// The spelling in which each of the key's columns was indexed.
    pub key_spellings: Vec<Spelling>,
    /// The time from which each row holds, if rows have one.
    pub valid_from: Option<Vec<Time>>,
    /// The time from which each row holds no more. It is empty if rows have none.
    pub valid_to: Vec<Time>,
    pub as_of: Option<AsOf>,
    /// In the order of their names.
    pub columns: Vec<TableColumn>,
}

pub(super) struct TableColumn {
    /// As its files have it.
    pub field: FieldRef,
    pub usage: Usage,
    /// Whether `blocks` are in the usage's common form.
    pub is_converted: bool,
    /// Its values in blocks of [`BLOCK_ROWS`] rows, or all in one.
    pub blocks: Vec<ArrayRef>,
    /// One row, with what an absent key gets.
    pub absent: ArrayRef,
}

impl SideTable {
    /// The row of each key, or [`NO_ROW`]. `times` has the time of each row that the keys are from.
    pub fn find(&self, keys: &Keys, times: &[Option<Time>]) -> Vec<u32> {
        let mut found = match &self.valid_from {
            None => self.index.find_all(&keys.ids),
            Some(valid_from) => {
                let find = |(&key, row): (&u64, usize)| {
                    let time = times[row];
                    let found =
                        self.index.find_last(key, |own| time >= Some(valid_from[own as usize]));
                    match self.valid_to.get(found as usize) {
                        Some(&end) if time >= Some(end) => NO_ROW,
                        _ => found,
                    }
                };
                keys.ids.iter().zip(keys.rows()).map(find).collect()
            }
        };
        for &at in &keys.nulls {
            found[at] = NO_ROW;
        }
        found
    }

    pub fn column(&self, name: &str) -> &TableColumn {
        let at = self.columns.binary_search_by(|column| column.field.name().as_str().cmp(name));
        &self.columns[at.expect("a step's columns have been loaded")]
    }

    pub fn bytes(&self) -> usize {
        let blocks = self.columns.iter().flat_map(|column| &column.blocks);
        let times =
            self.valid_from.as_deref().map_or(0, size_of_val) + size_of_val(&*self.valid_to);
        self.index.bytes()
            + times
            + self.as_of.as_ref().map_or(0, AsOf::bytes)
            + blocks.map(|block| block.get_buffer_memory_size()).sum::<usize>()
    }
}

/// How many values one row of a column holds.
fn values_in(values: &dyn Array, row: usize) -> usize {
    match values.data_type() {
        DataType::List(_) => values.as_list::<i32>().value_length(row) as usize,
        DataType::LargeList(_) => values.as_list::<i64>().value_length(row) as usize,
        DataType::FixedSizeList(_, length) => *length as usize,
        DataType::Map(..) => values.as_map().value_length(row) as usize,
        DataType::Utf8 => values.as_string::<i32>().value_length(row) as usize / VALUE_BYTES,
        DataType::LargeUtf8 => values.as_string::<i64>().value_length(row) as usize / VALUE_BYTES,
        DataType::Binary => values.as_binary::<i32>().value_length(row) as usize / VALUE_BYTES,
        DataType::LargeBinary => values.as_binary::<i64>().value_length(row) as usize / VALUE_BYTES,
        _ => 1,
    }
}

pub(super) fn arrow_fault(error: ArrowError) -> Fault {
    Fault::new(error.to_string(), "write the side table's column in a plainer type")
}

impl TableColumn {
    /// The block that holds a row, and the row's place in it.
    #[inline]
    fn place(&self, row: u32) -> (usize, usize) {
        if row == NO_ROW {
            return (self.blocks.len(), 0);
        }
        let row = row as usize;
        if self.blocks.len() == 1 { (0, row) } else { (row / BLOCK_ROWS, row % BLOCK_ROWS) }
    }

    /// What an absent key gets comes after the last block.
    fn block(&self, block: usize) -> &dyn Array {
        self.blocks.get(block).unwrap_or(&self.absent)
    }

    /// The values of `rows`. Lists and text are counted first, since a few keys can bring many.
    pub fn gather(&self, rows: &[u32], budget: &Budget) -> Result<ArrayRef, Fault> {
        if !self.absent.data_type().is_primitive() {
            for &row in rows {
                let (block, at) = self.place(row);
                budget.spend(values_in(self.block(block), at))?;
            }
        }
        let has_absent = rows.contains(&NO_ROW);
        if let [values] = &self.blocks[..]
            && !has_absent
        {
            return take(values, &UInt32Array::from(rows.to_vec()), None).map_err(arrow_fault);
        }
        // Only the blocks that are touched are handed over, since each costs a request some time.
        let mut touched: Vec<&dyn Array> = Vec::new();
        let mut numbers = vec![usize::MAX; self.blocks.len() + 1];
        let mut places = Vec::with_capacity(rows.len());
        for &row in rows {
            let (block, at) = self.place(row);
            if numbers[block] == usize::MAX {
                numbers[block] = touched.len();
                touched.push(self.block(block));
            }
            places.push((numbers[block], at));
        }
        if touched.is_empty() {
            return Ok(self.absent.slice(0, 0));
        }
        interleave(&touched, &places).map_err(arrow_fault)
    }

    /// The same as a dictionary, in which adjacent equal rows share one list.
    pub fn gather_runs(&self, rows: &[u32], budget: &Budget) -> Result<ArrayRef, Fault> {
        let mut distinct = Vec::new();
        let mut keys = Vec::with_capacity(rows.len());
        for run in rows.chunk_by(PartialEq::eq) {
            keys.resize(keys.len() + run.len(), distinct.len() as i32);
            distinct.push(run[0]);
        }
        Ok(Arc::new(DictionaryArray::new(Int32Array::from(keys), self.gather(&distinct, budget)?)))
    }
}

/// The `values` of each row's list of keys as one list. Values that are lists themselves are chained.
pub(super) fn nested(offsets: &OffsetBuffer<i32>, values: ArrayRef) -> Result<ArrayRef, Fault> {
    let (DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _)) =
        values.data_type()
    else {
        return Ok(list_of(offsets.clone(), values));
    };
    let lists = cast(&values, &DataType::List(item.clone()))?;
    let lists = lists.as_list::<i32>();
    let ends = offsets.iter().map(|&key| lists.value_offsets()[key as usize]);
    Ok(list_of(OffsetBuffer::new(ends.collect()), lists.values().clone()))
}
