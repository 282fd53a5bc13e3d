//! The columns of a batch of events, which is what a bucket keeps of the log's rows.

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
