//! Which rows make a request.
//!
//! A resumed run must see the same batches, so the constants here are part of the stored format.

use std::ops::Range;

use arrow_array::RecordBatch;
use arrow_schema::DataType;

use crate::encoding::{Encoder, REQUEST_KEY};
use crate::error::Fault;
use crate::values::{self, Cells, State};

/// Stands for a null. Rows that really have this id are only learnt more slowly.
pub(crate) const NO_REQUEST: u64 = 1 << 63;
/// A longer run of one value is no request, but something like a day, which must be shuffled.
const MOST_REQUEST_ROWS: usize = 1024;

const ONE_ID: &str = "name a column with one id for each row, the same all through a request";

fn is_same_request(before: &u64, own: &u64) -> bool {
    before == own && *own != NO_REQUEST
}

/// For each row, whether it begins a run of one id.
pub(super) fn run_starts(ids: &[u64]) -> Vec<bool> {
    (0..ids.len()).map(|row| row == 0 || !is_same_request(&ids[row - 1], &ids[row])).collect()
}

/// The rows of each request, in order. A row that is in none is a request of its own.
pub(crate) fn requests_in(ids: &[u64]) -> Vec<Range<usize>> {
    let mut requests = Vec::new();
    let mut first = 0;
    for run in ids.chunk_by(is_same_request) {
        let rows = first..first + run.len();
        first = rows.end;
        if run.len() <= MOST_REQUEST_ROWS {
            requests.push(rows);
        } else {
            requests.extend(rows.map(|row| row..row + 1));
        }
    }
    requests
}

impl Encoder {
    /// Each row's request. Without a request column, no row has one.
    pub(crate) fn request_ids(&self, rows: &RecordBatch) -> Result<Vec<u64>, Fault> {
        match &self.request_column {
            Some(column) => ids_of(rows, column).map_err(|fault| fault.of(REQUEST_KEY, column)),
            None => Ok(vec![NO_REQUEST; rows.num_rows()]),
        }
    }
}

/// Only equality matters, so a time or a fraction will do as well as an id.
fn ids_of(rows: &RecordBatch, column: &str) -> Result<Vec<u64>, Fault> {
    let cells = Cells::of(rows, column)?;
    if cells.is_list() {
        return Err(Fault::new("holds lists", ONE_ID));
    }
    let kind = cells.plain_type();
    if kind.is_floating() {
        let numbers = values::numbers(&cells.values)?;
        let id = |row| match numbers.state(row) {
            State::Present => numbers.values[row].to_bits(),
            _ => NO_REQUEST,
        };
        return Ok((0..cells.rows).map(id).collect());
    }
    let ids = if kind.is_decimal() {
        values::ids(&values::cast(&cells.values, &DataType::Utf8)?)
    } else if matches!(kind, DataType::Timestamp(..)) {
        values::ids(&values::cast(&cells.values, &DataType::Int64)?)
    } else {
        values::ids(&cells.values)
    };
    let ids = ids.map_err(|fault| Fault::new(fault.message, ONE_ID))?;
    let id = |row| if ids.state(row) == State::Present { ids.values[row] } else { NO_REQUEST };
    Ok((0..cells.rows).map(id).collect())
}
