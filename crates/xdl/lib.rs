//! A fast CPU trainer for recommender models with huge sparse embeddings.
//!
//! This package installs the programs `xdl-train` and `xdl`, which the README and `docs/` describe.
//! As a library it scores Arrow rows with a [`Predictor`], finds each user's best items with a
//! [`Recommender`], and trains with a [`Trainer`], to which you can add a [`Hook`] of your own.
//!
//! ```
//! fn print_scores(candidates: &xdl::arrow_array::RecordBatch) -> Result<(), xdl::Error> {
//!     let predictor = xdl::Predictor::load("runs/din")?;
//!     println!("{:?}", predictor.predict(candidates)?["click"]);
//!     Ok(())
//! }
//! ```
//!
//! The library prints nothing and catches no signal. It logs through `tracing`.

mod error;
mod predictor;
mod recommender;
mod trainer;

/// The release of Arrow that [`Predictor`] takes and gives.
pub use arrow_array;
pub use error::Error;
pub use predictor::Predictor;
pub use recommender::{Recommender, RecommenderBuilder, Top};
/// What a hook's state is kept as.
pub use serde_json;
pub use trainer::Trainer;
pub use xdl_checkpoint::{
    FeatureStats, Judgement, LookupStats, Metrics, Origin, Portion, TableSize, TowerCounts, Verdict,
};
pub use xdl_chief::{Hook, Requests, Start};
pub use xdl_coordinator::{Readings, StepRecord};
pub use xdl_job::Summary;
pub use xdl_protocol::Ending;
