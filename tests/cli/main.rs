//! The real programs, run in scratch folders. One test binary, so that it links once.

mod bad_input;
mod cluster;
mod cluster_faults;
mod commands;
mod crashes;
mod dense_models;
mod export;
mod files;
mod follow;
mod formats;
mod harness;
mod increments;
mod init_from;
mod library;
mod members;
mod modes;
mod order;
mod precision;
mod pytorch;
mod resume;
mod server_towers;
mod stored_runs;
mod tables;
mod training;
mod warm_starts;
mod zeros;
