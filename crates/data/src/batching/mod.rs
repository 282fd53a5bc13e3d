//! Batching: a plan's rows as shuffled batches, each with its distinct ids.
//!
//! An epoch is read a *window* at a time: as many whole batches as are shuffled together in
//! memory. Start at `feed.rs`. It asks `epoch.rs` which rows a window has, has `window.rs` decode
//! them, and gathers each batch into the [`PreparedBatch`] of `prepared.rs`. Rows that come in
//! requests go through `request_window.rs` and `deal.rs`, and `window_rows.rs` chooses the way.

mod deal;
mod epoch;
mod feed;
#[cfg(test)]
mod mixing_tests;
mod prepared;
#[cfg(test)]
mod request_tests;
mod request_window;
mod window;
mod window_rows;

pub use epoch::Order;
pub use feed::Feed;
pub use prepared::PreparedBatch;
