//! `xdl sequences`: histories, negatives and a split by time, for a log of any size.
//!
//! ```text
//! 1. log -> each block's events, parted by user into buckets on disk
//! 2. one bucket at a time -> for each of its pieces, the histories and the negatives
//! 3. the log again, with the next piece of each bucket -> train.parquet, valid.parquet, test.parquet
//! ```
//!
//! Only a bucket is ever in memory, and the rows keep the log's order.

mod belonging;
mod bucket;
mod clock;
mod dependence;
mod events;
mod negatives;
mod options;
mod output;
mod ranks;
mod roles;
mod run;
mod spill;

pub use options::Sequences;
