//! The real programs, run in scratch folders. One test binary, so that it links once.

mod bad_input;
mod commands;
mod crashes;
mod harness;
mod pytorch;
mod resume;
mod training;
