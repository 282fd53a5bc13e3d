//! What training and inference share: weights in memory, and their way to and from a checkpoint's
//! files.
//!
//! ```text
//! dense weights    DenseWeights, a Block for each partition  <->  named tensors
//! a table's rows   xdl_table::Table, in a RecordFormat       <->  files of rows
//! a server tower   its Content and its ServerTowerNetwork
//! ```
//!
//! Any range of partitions can be read out of a checkpoint, however many servers wrote it. This
//! crate knows nothing of steps under way, of workers or of requests.

mod ages;
mod average;
mod block;
mod content;
mod dense;
mod dense_files;
mod error;
mod load;
mod parts;
mod record_format;
mod server_tower_network;
mod side_inputs;
mod span;
mod table_file;
mod whole_state;

pub use ages::{StepContext, state_starts};
pub use block::{Block, STATISTICS_MOMENTUM, update_blocks};
pub use content::{Content, ContentCounts, LoadedContent, check_content_checksum};
pub use dense::{DenseWeights, TensorKind};
pub use dense_files::{Tensors, load_dense};
pub use error::Error;
pub use load::{Piece, TableToLoad, each_piece, load_tables};
pub use parts::{PlannedFile, covering, incomplete, parts_of, plan_files};
pub use record_format::{RecordFormat, StoredAs, stored_precision};
pub use server_tower_network::ServerTowerNetwork;
pub use side_inputs::{SideInputs, TakeVectors};
pub use span::{dense_span, exported_span};
pub use table_file::TableFile;
