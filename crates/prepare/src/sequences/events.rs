//! The columns of a batch of events, which is what a bucket keeps of the log's rows.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch};
use xdl_batch::id;
use xdl_data::value_text;

use super::log::ids_of;

/// The user's id, as `UInt64`.
pub(super) const USER: usize = 0;
/// The time on the clock's scale, as `Decimal128`.
pub(super) const TIME: usize = 1;
/// Whether the event enters later histories, as `Boolean`.
pub(super) const COUNTS: usize = 2;
/// The output file that the event goes to, as `UInt8`. The training file is 0.
pub(super) const PART: usize = 3;
/// The item's id, as `UInt64`.
pub(super) const ITEM: usize = 4;
/// The event's place in the log, as `UInt64`.
pub(super) const ROW: usize = 5;
/// The user, as the log has it.
pub(super) const USER_VALUE: usize = 6;
/// The time, as the log has it.
pub(super) const TIME_VALUE: usize = 7;
/// From here on come the log's own columns that histories and negatives are made of.
pub(super) const CARRIED: usize = 8;

/// A key for each item, which is `None` where there is no item. Values that are no ids go by their text.
pub(super) fn item_keys(items: &ArrayRef) -> Vec<Option<u64>> {
    let of_text = |row: usize| {
        let text = items.is_valid(row).then(|| value_text(items, row))?;
        (text != "NaN").then(|| id::of_bytes(text.as_bytes()))
    };
    ids_of(items).unwrap_or_else(|| (0..items.len()).map(of_text).collect())
}

/// Whether each event is one for a next-item model to predict: it counts, and has an item.
pub(super) fn targets(events: &RecordBatch) -> Vec<bool> {
    let counts = events.column(COUNTS).as_boolean().values();
    let items = item_keys(events.column(CARRIED));
    counts.iter().zip(items).map(|(counts, item)| counts && item.is_some()).collect()
}
