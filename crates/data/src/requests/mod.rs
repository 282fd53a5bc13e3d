//! Requests: rows that are sent to be scored.
//!
//! `inputs.rs` lists the columns that a request gives, and `request.rs` encodes them. For a model
//! that is exported to ONNX, `signature.rs` and `tensors.rs` do the same.

mod inputs;
mod named_columns;
mod queries;
mod request;
mod signature;
mod tensors;

pub use inputs::Input;
pub use named_columns::{has_column, only_columns, with_column};
pub use queries::QueryRows;
pub use request::BadRequest;
pub use signature::Signature;
pub use tensors::{Tensor, column_ids, ids_of};
