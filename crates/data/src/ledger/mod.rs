//! Following a folder: which of its files have been learnt, and which are new.
//!
//! `learnt.rs` has the [`Ledger`], and `record.rs` what it remembers of each file.

mod learnt;
mod record;
mod tables;

pub use learnt::{Ledger, Listing, finished_rows};
