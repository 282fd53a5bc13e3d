//! The keys that some rows hold, each as one id.

use arrow_buffer::{OffsetBuffer, ScalarBuffer};
use xdl_batch::id::{self, Spelling};
use xdl_spec::IdColumn;

use crate::encoding::{UnpaddedRanges, unpadded};
use crate::error::Fault;
use crate::values::{self, Budget, Cells, Rows, State};

const KEY_HELP: &str = "a key holds ids: integers, strings, UUIDs or dates";

pub(super) struct Keys {
    pub ids: ScalarBuffer<u64>,
    /// The places in `ids` that hold no key, in rising order.
    pub nulls: Vec<usize>,
    /// Each row's share of `ids`, if rows hold lists. Otherwise row `r` has id `r`.
    pub offsets: Option<OffsetBuffer<i32>>,
}

impl Keys {
    /// Each of `columns` says how one part of the key is read.
    pub fn of(
        rows: &dyn Rows,
        entry: &str,
        columns: &[IdColumn],
        budget: &Budget,
    ) -> Result<Keys, Fault> {
        let mut whole: Option<Keys> = None;
        for column in columns {
            let blame = |fault: Fault| fault.of(entry, &column.name);
            let part = Keys::of_column(rows, column, budget).map_err(blame)?;
            whole = Some(match whole {
                Some(earlier) => earlier.paired_with(part).map_err(blame)?,
                None => part,
            });
        }
        Ok(whole.expect("a key has a column"))
    }

    /// A list's padding is no key.
    fn of_column(rows: &dyn Rows, column: &IdColumn, budget: &Budget) -> Result<Keys, Fault> {
        let are_text = column.lists.are_text == Some(true);
        let cells = Cells::of(rows, &column.name)?;
        let cells = cells.cut(are_text, column.separator.as_deref(), budget)?;
        let as_key = |fault: Fault| Fault { help: KEY_HELP.into(), ..fault };
        let converted = values::ids(&cells.spelt(column.spelling)?).map_err(as_key)?;
        let padding = UnpaddedRanges::of(rows, column, budget)?;

        let lengths = (0..cells.rows).map(|row| cells.span(row).len());
        let offsets = cells.is_list().then(|| OffsetBuffer::<i32>::from_lengths(lengths));
        let count = offsets.as_ref().map_or(cells.rows, |offsets| offsets[cells.rows] as usize);
        if converted.all_present() && padding.is_none() && count == converted.values.len() {
            return Ok(Keys { ids: converted.values, nulls: Vec::new(), offsets });
        }

        let mut ids = Vec::with_capacity(count);
        let mut nulls = Vec::new();
        for row in 0..cells.rows {
            let real = unpadded(padding.as_slice(), row, cells.span(row));
            for at in cells.span(row) {
                match converted.state(at) {
                    State::Invalid => {
                        return Err(as_key(values::not_an_id(&cells.values, at)).at(row));
                    }
                    State::Present if real.contains(&at) => {}
                    _ => nulls.push(ids.len()),
                }
                ids.push(converted.values[at]);
            }
        }
        Ok(Keys { ids: ids.into(), nulls, offsets })
    }

    /// The row of each place in `ids`.
    pub fn rows(&self) -> Vec<usize> {
        match &self.offsets {
            None => (0..self.ids.len()).collect(),
            Some(offsets) => {
                let repeated = |(row, length)| std::iter::repeat_n(row, length);
                offsets.lengths().enumerate().flat_map(repeated).collect()
            }
        }
    }

    /// A single key, once for each entry of the lists of `lists`.
    fn spread_along(self, lists: &Keys) -> Keys {
        let rows = lists.rows();
        let is_null = |at: &usize| self.nulls.binary_search(&rows[*at]).is_ok();
        Keys {
            ids: rows.iter().map(|&row| self.ids[row]).collect(),
            nulls: (0..rows.len()).filter(is_null).collect(),
            offsets: lists.offsets.clone(),
        }
    }

    /// The key of both parts, which is null where either is. A single value goes with a whole list.
    fn paired_with(self, next: Keys) -> Result<Keys, Fault> {
        if self.offsets.is_none() && next.offsets.is_some() {
            return self.spread_along(&next).paired_with(next);
        }
        if self.offsets.is_some() && next.offsets.is_none() {
            let spread = next.spread_along(&self);
            return self.paired_with(spread);
        }
        if let Some((ours, theirs)) = self.offsets.as_ref().zip(next.offsets.as_ref())
            && let Some(row) = ours.lengths().zip(theirs.lengths()).position(|(a, b)| a != b)
        {
            let message = "is not as long as the key's other list";
            return Err(Fault::new(message, "make the lists equally long").at(row));
        }
        let pairs = self.ids.iter().zip(&next.ids);
        let mut nulls = [self.nulls, next.nulls].concat();
        nulls.sort_unstable();
        nulls.dedup();
        let ids = pairs.map(|(&first, &second)| id::of_pair(first, second)).collect();
        Ok(Keys { ids, nulls, offsets: self.offsets })
    }
}

/// A column that holds one id in each row, in this spelling.
pub(super) fn plain_key(name: &str, spelling: Spelling) -> IdColumn {
    IdColumn { name: name.to_owned(), spelling, ..IdColumn::default() }
}
