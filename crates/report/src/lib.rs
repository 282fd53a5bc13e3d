//! What a run shows of itself: TensorBoard events and `report.html`.
//!
//! Both are pure functions of the points in `metrics.jsonl`, the summary, a manifest and
//! `importance.json`, so they can be made again after any restart. Nothing here reads or writes a file.

mod chart;
pub mod events;
mod gate;
mod graph;
mod importance;
mod page;
mod series;

pub use page::page;
