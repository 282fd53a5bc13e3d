//! A run's folder, and the stored form of a checkpoint. `docs/checkpoints.md` gives the format.
//!
//! A checkpoint exists once its manifest does. The manifest is written last and removed first,
//! every other file is written once, and every byte that is read back is checked.

mod checkpoint;
mod dense;
mod error;
mod findings;
mod manifest;
mod migrate;
mod retention;
mod run;
mod starts;
mod table;

pub use checkpoint::Checkpoint;
pub use dense::Tensor;
pub use error::Error;
pub use findings::{Calibration, Calibrations, Curves, FeatureStats, is_nearly_all};
pub use manifest::{
    Checked, Cursor, FORMAT_VERSION, Followed, Kind, Manifest, Metrics, Origin, Parent, Part,
    TableSize, TowerCounts,
};
pub use retention::{Reading, Retention};
pub use run::{RunFolder, SUMMARY};
pub use starts::{Start, Starts, Stretch};
pub use table::{Column, Number, RowFile, encode_rows};
pub use xdl_storage::{Folder, Lock};
