//! One step that joins, as it runs on some rows.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BooleanArray, RecordBatch, new_empty_array};
use arrow_select::nullif::nullif;
use xdl_spec::IdColumn;

use super::counts::{Counters, JoinCounts};
use super::index::NO_ROW;
use super::keys::Keys;
use super::steps::Step;
use super::table::{SideTable, TableColumn, arrow_fault, nested};
use crate::error::Fault;
use crate::values::{Budget, Time};

pub(crate) struct JoinOptions<'a> {
    pub is_wanted: &'a dyn Fn(&str) -> bool,
    /// It bounds the values that are gathered.
    pub budget: &'a Budget,
    /// Whether a row may not be joined to a table that knows of its future.
    pub refuses_past_rows: bool,
    /// Whether adjacent rows often have one key. Their lists are then gathered once.
    pub expects_repeats: bool,
}

pub(super) struct Join<'a> {
    pub step: &'a Step,
    pub table: &'a SideTable,
    pub readings: &'a [IdColumn],
    /// Each row's time, if the lookup has one.
    pub times: &'a [Option<Time>],
    pub counters: &'a Counters,
    pub options: &'a JoinOptions<'a>,
}

impl Join<'_> {
    /// Each of `columns`, for each row.
    pub fn values(
        &self,
        rows: &RecordBatch,
        columns: &[&TableColumn],
    ) -> Result<Vec<ArrayRef>, Fault> {
        if let Some(values) = self.through_dictionary(rows, columns)? {
            return Ok(values);
        }
        let keys = self.keys(rows)?;
        let found = self.table.find(&keys, self.times);
        if self.options.refuses_past_rows {
            self.refuse_past_rows(&keys, &found)?;
        }
        let unfound = found.iter().filter(|&&row| row == NO_ROW).count();
        self.counters.add(JoinCounts {
            keys: (found.len() - keys.nulls.len()) as u64,
            absent_keys: (unfound - keys.nulls.len()) as u64,
        });

        let gather = |column: &&TableColumn| {
            let values = match rows.num_rows() {
                0 => new_empty_array(column.field.data_type()),
                _ => self.gather(column, &keys, &found)?,
            };
            match &keys.offsets {
                Some(offsets) => nested(offsets, values),
                None => Ok(values),
            }
        };
        let blame = |fault: Fault| fault.of(&self.step.entry, &self.step.inputs[0]);
        columns.iter().map(|column| gather(column).map_err(blame)).collect()
    }

    /// One value for each key.
    fn gather(&self, column: &TableColumn, keys: &Keys, found: &[u32]) -> Result<ArrayRef, Fault> {
        let JoinOptions { budget, expects_repeats, .. } = *self.options;
        let is_list = keys.offsets.is_some();
        if expects_repeats && !is_list && column.absent.data_type().is_nested() {
            return column.gather_runs(found, budget);
        }
        let values = column.gather(found, budget)?;
        if !is_list || keys.nulls.is_empty() || column.absent.logical_null_count() > 0 {
            return Ok(values);
        }
        // A list's nulls and padding are no absent keys, so they do not get an absent key's 0.
        let mut is_no_key = vec![false; found.len()];
        for &at in &keys.nulls {
            is_no_key[at] = true;
        }
        nullif(&values, &BooleanArray::from(is_no_key)).map_err(arrow_fault)
    }

    /// Lists of keys that repeat from row to row come as a dictionary, and are then joined once.
    fn through_dictionary(
        &self,
        rows: &RecordBatch,
        columns: &[&TableColumn],
    ) -> Result<Option<Vec<ArrayRef>>, Fault> {
        let [name] = &self.step.inputs[..] else { return Ok(None) };
        let dictionary = rows.column_by_name(name).and_then(|keys| keys.as_any_dictionary_opt());
        let Some(dictionary) = dictionary.filter(|own| own.values().data_type().is_nested()) else {
            return Ok(None);
        };
        let is_guided = self.readings[0].lists.padding_column.is_some();
        if is_guided || dictionary.values().len() > rows.num_rows() {
            return Ok(None);
        }
        let distinct =
            RecordBatch::try_from_iter([(name, dictionary.values().clone())]).expect("one column");
        // On a fault, the rows are joined one by one, which names the row.
        let Ok(values) = self.values(&distinct, columns) else { return Ok(None) };
        Ok(Some(values.into_iter().map(|values| dictionary.with_values(values)).collect()))
    }

    fn keys(&self, rows: &RecordBatch) -> Result<Keys, Fault> {
        let spelt = |(reading, &spelling): (&IdColumn, _)| IdColumn { spelling, ..reading.clone() };
        let readings: Vec<_> =
            self.readings.iter().zip(&self.table.key_spellings).map(spelt).collect();
        Keys::of(rows, &self.step.entry, &readings, self.options.budget)
    }

    /// Refuses a row whose values would come from its own event or a later one.
    fn refuse_past_rows(&self, keys: &Keys, found: &[u32]) -> Result<(), Fault> {
        let Some(as_of) = &self.table.as_of else { return Ok(()) };
        let is_past =
            |&(&own, row): &(&u32, usize)| own != NO_ROW && as_of.has_seen(own, self.times[row]);
        let Some((_, row)) = found.iter().zip(keys.rows()).find(is_past) else { return Ok(()) };
        let message = "is not after the table's `as_of`, so the table has seen this event or later ones, and the scores would be too good";
        let help = "to score the past, use rows that have their own histories and counters, as `xdl sequences` writes them; to score the present, give each row a later time";
        Err(Fault::new(message, help).at(row).of(&self.step.entry, &self.step.time_inputs()[0]))
    }
}
