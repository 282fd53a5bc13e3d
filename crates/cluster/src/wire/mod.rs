//! Converts between messages and the types that the other crates use.
//!
//! A `write_` function makes a message. A `read_` function checks one, since it has come from another
//! process, and says what is wrong with it.

pub(crate) mod errors;
pub(crate) mod poll;
pub(crate) mod precision;
mod predictions;
pub(crate) mod pull;
pub(crate) mod push;
pub(crate) mod reply;
pub(crate) mod saves;
mod text;
pub(crate) mod version;
