//! Weights and rows in, scores and metrics out.
//!
//! Files are scored by [`Scorer`], and rows in memory by [`Predictor::score`]. Both use training's
//! encoder and the one forward pass, so evaluation, `xdl predict` and serving cannot disagree.
//! Nothing here depends on training.

mod calibration;
mod compare;
mod curves;
mod error;
mod excerpt;
mod export;
mod export_files;
mod importance;
mod known_histories;
mod layer_changes;
mod metrics;
mod network;
mod online;
mod output;
mod overflow;
mod popularity;
mod predictions;
mod predictor;
mod ranking;
mod recall;
mod recommend;
mod requests;
mod retrieval;
mod scorer;
mod server_tower_outputs;
mod serving_tables;
mod side_inputs;
mod side_tables;
mod slices;
mod stored_catalogue;
mod stored_table;
mod tables;

pub use compare::{
    CompareJob, ComparedRun, ComparedSlice, Comparison, Difference, MetricPattern, Tolerance, Unit,
    Verdict,
};
pub use error::Error;
pub use export::export;
pub use importance::{FeatureImportance, Importance, ImportanceBudget};
pub use network::Network;
pub use overflow::check_scores;
pub use predictions::{IdCounts, Predictions};
pub use predictor::{LoadOptions, Predictor};
pub use recommend::{
    AskingRows, DEFAULT_CANDIDATES, DEFAULT_TOP, Filter, MOST_ITEMS, Offer, RankOptions,
    RecommendJob, Recommendation, Recommender, SearchMode, Selection, Stage, Wishes,
};
pub use requests::Scored;
pub use retrieval::Queries;
pub use scorer::Scorer;
pub use serving_tables::{RowPage, ServingTables, TableVersion};
pub use side_tables::{LookupFiles, report_lookups, store_table, stored_source, stored_sources};
pub use stored_catalogue::{run_catalogue, store_catalogue, stored_items};
pub use stored_table::StoredTable;
pub use tables::{Found, Lookup, ReplicaStatus, Tables};
pub use xdl_graph::RequestCost;
pub use xdl_search::Method as SearchMethod;
