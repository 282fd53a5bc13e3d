//! Requests: rows that are sent to be scored.
//!
//! `inputs.rs` lists the columns that a request gives, and `request.rs` encodes them.

mod inputs;
mod request;

pub use inputs::Input;
pub use request::BadRequest;
