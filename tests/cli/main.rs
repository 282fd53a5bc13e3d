//! The real programs, run in scratch folders. One test binary, so that it links once.

mod bad_input;
mod cluster;
mod cluster_faults;
mod commands;
mod crashes;
mod export;
mod harness;
mod library;
mod members;
mod pytorch;
mod resume;
mod training;
