//! `xdl init --next`: a model that predicts each user's next item.
//!
//! ```text
//! source.rs -> history.rs -> measure.rs and item_features.rs -> recipe.rs -> write.rs
//! ```

mod history;
mod item_features;
mod measure;
mod overlap;
mod recipe;
mod run;
mod source;
mod write;

pub(super) use run::model_file;
