//! One row of the log, with its time.

use arrow_array::{ArrayRef, RecordBatch, UInt32Array};
use arrow_select::take::take_record_batch;
use xdl_data::value_text;

use super::roles::Roles;
use crate::Error;

#[derive(Clone)]
pub(super) struct Moment {
    /// On the clock's scale.
    pub time: i128,
    pub row: RecordBatch,
}

impl Moment {
    pub fn new(time: i128, rows: &RecordBatch, row: usize) -> Result<Moment, Error> {
        Ok(Moment { time, row: take_record_batch(rows, &UInt32Array::from(vec![row as u32]))? })
    }

    /// The time as the log has it.
    pub fn value(&self, roles: &Roles) -> &ArrayRef {
        &self.row[&roles.clock.column]
    }

    pub fn shown(&self, roles: &Roles) -> String {
        value_text(self.value(roles), 0)
    }
}
