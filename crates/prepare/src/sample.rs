//! Some rows that stand for all.

use arrow_array::RecordBatch;
use xdl_data::Columns;

use crate::Error;

const MOST_ROWS: u64 = 1 << 17;
const MOST_VALUES: u64 = 1 << 23;
const STRETCHES: u64 = 16;

/// All rows if they are few, and otherwise evenly spread stretches, since logs are sorted.
pub(crate) fn sample(source: &mut Columns) -> Result<RecordBatch, Error> {
    let (all, most) =
        (source.rows(), (MOST_VALUES / source.row_values).clamp(16 * STRETCHES, MOST_ROWS));
    if all == 0 {
        return Err(Error::input("the files hold no rows", "check the job that wrote them"));
    }
    let (stretches, mut blocks) = (if all <= most { 1 } else { STRETCHES }, Vec::new());
    for stretch in 0..stretches {
        source.seek(all / stretches * stretch);
        blocks.push(source.take((most / stretches) as usize)?);
    }
    source.seek(0);
    Ok(arrow_select::concat::concat_batches(&source.schema, &blocks)?)
}
