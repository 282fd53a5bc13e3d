//! `xdl sequences`: histories, counters, negatives and a split, for a log of any size.
//!
//! ```text
//! 1. log -> each block's events, parted by user into buckets on disk
//! 2. one bucket at a time -> its pieces' histories, windows, counters and negatives; its users' latest state
//!    all events, sorted on disk by time and then by item -> each row's popularity; the items' latest
//! 3. the log again, with the next piece of each bucket -> train.parquet, valid.parquet, test.parquet, _sequences
//! ```
//!
//! Only a bucket is ever in memory, and the rows keep the log's order. An update makes the same passes
//! over the new events, and each bucket starts from its users' stored state.

mod belonging;
mod bucket;
mod clock;
mod commit;
mod counter;
mod dependence;
mod events;
mod histories;
mod last_out;
mod latest;
mod layout;
mod log;
mod moment;
mod negatives;
mod options;
mod output;
mod passes;
mod popularity;
mod ranks;
mod roles;
mod row_files;
mod run;
mod seen;
mod settings;
mod sorter;
mod spill;
mod stored;
mod stray_times;
mod survey;
mod users;
mod windows;

pub use options::Sequences;
