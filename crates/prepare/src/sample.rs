//! Some rows that stand for all.

use arrow_array::RecordBatch;
use xdl_data::Columns;

use crate::Error;

const MOST_ROWS: u64 = 1 << 17;
const MOST_VALUES: u64 = 1 << 23;
const STRETCHES: u64 = 16;

/// All rows if they are few, and otherwise evenly spread stretches, since logs are sorted.
pub(crate) fn sample(reader: &mut Columns) -> Result<RecordBatch, Error> {
    let all = reader.rows();
    let most = (MOST_VALUES / reader.row_values).clamp(16 * STRETCHES, MOST_ROWS);
    if all == 0 {
        return Err(Error::input("the files hold no rows", "check the job that wrote them"));
    }
    let stretches = if all <= most { 1 } else { STRETCHES };
    let mut blocks = Vec::new();
    for stretch in 0..stretches {
        reader.seek(all / stretches * stretch);
        blocks.push(reader.take((most / stretches) as usize)?);
    }
    reader.seek(0);
    Ok(arrow_select::concat::concat_batches(&reader.schema, &blocks)?)
}
