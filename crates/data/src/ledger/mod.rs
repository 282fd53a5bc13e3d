//! Following a folder: which of its files have been learnt, and which are new.
//!
//! `learnt.rs` has the [`Ledger`], and `record.rs` what it remembers of each file. `tables.rs` says
//! which files of a Delta table are new, and `commits.rs` in which order.

mod commits;
mod learnt;
mod record;
mod tables;

pub use learnt::{Ledger, Listing, finished_rows};
