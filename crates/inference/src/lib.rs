//! Weights and rows in, scores and metrics out.
//!
//! Files are scored by [`Scorer`], and rows in memory by [`Predictor::score`]. Both use training's
//! encoder and the one forward pass, so evaluation, `xdl predict` and serving cannot disagree.

mod calibration;
mod content;
mod curves;
mod error;
mod excerpt;
mod export;
mod importance;
mod metrics;
mod network;
mod online;
mod output;
mod predictor;
mod recall;
mod scorer;
mod slices;

pub use calibration::calibrate;
pub use error::Error;
pub use export::export;
pub use importance::{FeatureImportance, Importance, ImportanceBudget};
pub use metrics::Tally;
pub use network::Network;
pub use online::Scored;
pub use predictor::Predictor;
pub use scorer::Scorer;
pub use xdl_graph::RequestCost;
pub use xdl_model_server::{Library, Tables};
