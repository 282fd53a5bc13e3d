//! Maximum inner product search: the items whose vectors have the largest product with a query.
//!
//! An item is its place in the catalogue. Items are ordered by falling score, and then by rising place.

mod background;
mod best;
mod exact;
mod graph;
mod query;
mod searcher;
mod sphere;
#[cfg(test)]
mod tests;
mod tuning;

pub use background::{IndexSettings, Method, SAMPLE_QUERIES};
pub use exact::ItemVectors;
pub use graph::RECALL_TOP;
pub use query::{Answer, Query};
pub use searcher::Searcher;
