//! Weights and rows in, scores and metrics out.
//!
//! Evaluation during training, `xdl eval` and `xdl predict` all score through [`Scorer`], so they
//! cannot disagree.

mod error;
mod metrics;
mod network;
mod output;
mod predictor;
mod scorer;

pub use error::Error;
pub use metrics::Tally;
pub use network::Network;
pub use predictor::Predictor;
pub use scorer::Scorer;
