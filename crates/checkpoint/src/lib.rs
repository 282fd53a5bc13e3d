//! A run's folder, and the stored form of a checkpoint. `docs/checkpoints.md` gives the format.
//!
//! A checkpoint exists once its manifest does. The manifest is written last and removed first,
//! every other file is written once, and every byte that is read back is checked.

mod checked;
mod checkpoint;
mod dense;
mod error;
mod evaluation;
mod find;
mod format;
mod manifest;
mod portion;
mod read_ahead;
mod retention;
mod rolled_back;
mod run;
mod side_tables;
mod starts;
mod table;
mod topic;
mod verdict;

pub use checked::Checked;
pub use checkpoint::Checkpoint;
pub use dense::Tensor;
pub use error::Error;
pub use evaluation::{Calibration, Calibrations, Curves, FeatureStats, Metrics, is_nearly_all};
pub use find::find_origin;
pub use format::FORMAT_VERSION;
pub use manifest::{
    Cursor, EVALUATION_DUE, Followed, Manifest, Origin, Parent, Part, PartKind, TableSize,
    TowerCounts,
};
pub use portion::Portion;
pub use read_ahead::ReadAhead;
pub use retention::{ReadLease, Retention};
pub use run::{RunFolder, SUMMARY};
pub use side_tables::{LookupStats, SideTableCopies, SideTableCopy};
pub use starts::{OptimizerStart, OptimizerStarts, Stretch};
pub use table::{Column, Number, RowFile, encode_rows};
pub use topic::{Landmark, RecentRows, TopicPosition};
pub use verdict::{Judgement, Verdict};
pub use xdl_storage::{Folder, Lock};
