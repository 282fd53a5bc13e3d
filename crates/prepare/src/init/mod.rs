//! `xdl init`: from a sample of the data to a model file.
//!
//! ```text
//! sample -> joined and elapsed columns -> a Profile of each column -> its Role -> features
//!        -> a trial of the wide part -> the text
//! ```
//!
//! A next-item model has no label to judge columns by, and takes its own way through `next`.

mod ages;
mod clock;
mod counters;
mod derived;
mod elapsed;
mod features;
mod index;
mod joins;
mod label;
mod latest;
mod lists;
mod network;
mod next;
mod numbers;
mod odd_rows;
mod options;
mod profile;
mod recipe;
mod requests;
mod roles;
mod run;
mod signal;
mod split;
mod text;
mod trial;
mod wide;
mod words;
mod write;
mod written_numbers;

pub use options::{Arch, Init, Target};
