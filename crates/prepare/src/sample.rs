//! Some rows that stand for all.

use arrow_array::RecordBatch;
use xdl_data::Columns;

use crate::Error;

const FEWEST_ROWS: u64 = 256;
const MOST_ROWS: u64 = 1 << 17;
const MOST_VALUES: u64 = 1 << 23;

pub(crate) fn sample(reader: &mut Columns) -> Result<RecordBatch, Error> {
    if reader.rows() == 0 {
        return Err(Error::input("the files hold no rows", "check the job that wrote them"));
    }
    Ok(reader.sample((MOST_VALUES / reader.row_values).clamp(FEWEST_ROWS, MOST_ROWS))?)
}
