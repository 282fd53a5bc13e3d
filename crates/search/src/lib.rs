//! Maximum inner product search: the items whose vectors have the largest product with a query.
//!
//! An item is its place in the catalogue. Items are ordered by falling score, and then by rising place.

mod best;
mod exact;
mod query;
#[cfg(test)]
mod tests;

pub use exact::ItemVectors;
pub use query::{Answer, Query};
