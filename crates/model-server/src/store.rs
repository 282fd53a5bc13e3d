//! What a worker asks of the servers, all of them together.

use std::sync::Arc;

use xdl_batch::{Distinct, Unique};
use xdl_checkpoint::{Part, TableSize, TowerCounts};
use xdl_coordinator::{Round, Version};
use xdl_executor::Gradients;
use xdl_table::Absent;

/// Every call may be repeated, and changes nothing the second time.
pub trait Store: Send + Sync {
    /// Starts `generation` from the checkpoint of `step`, or if the run has none, from its first weights.
    fn restore(&self, generation: u64, step: u64, total_steps: u64) -> Result<(), Error>;

    fn pull(&self, version: &Version, pull: Pull) -> Result<(), Error>;

    fn push(&self, version: &Version, push: Arc<Push>) -> Result<(), Error>;

    /// For each partition, the squared norm of the average gradient of these pushed batches.
    fn measure(&self, version: &Version, batches: &[u64]) -> Result<Vec<f64>, Error>;

    /// For each table.
    fn count_rows(&self, version: &Version) -> Result<Vec<u64>, Error>;

    /// Sums the server towers' gradients over all servers, and has each apply that sum.
    fn exchange(&self, version: &Version, round: &Round) -> Result<(), Error>;

    /// The dense weights of the last merge, as `DenseWeights::export` gives them.
    fn fetch(&self, version: &Version, with_state: bool) -> Result<Vec<f32>, Error>;

    /// Hands over a worker's own dense weights, which are held until a merge names them.
    fn contribute(&self, version: &Version, contribution: Contribution) -> Result<(), Error>;

    /// Marks the weights, and begins to write their files: with a `parent`, only the changes since that
    /// step. Returns false if some server has made a later mark, so that only a full save is possible.
    fn begin_save(&self, version: &Version, parent: Option<u64>) -> Result<bool, Error>;

    /// All files of that save but its manifest, once they are written. If it `waits`, that is for a moment.
    fn finish_save(&self, generation: u64, save: Save, waits: bool)
    -> Result<Option<Saved>, Error>;
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Save {
    pub step: u64,
    pub parent: Option<u64>,
}

#[derive(Clone, Debug)]
pub struct Contribution {
    pub round: u64,
    pub worker: usize,
    pub with_state: bool,
    /// A shard's holds that shard's part only.
    pub values: Vec<f32>,
}

/// What to read, and where to put it.
pub struct Pull<'a> {
    pub ids: &'a [Distinct],
    pub absent: Absent,
    /// For each table, `[ids, dim]`.
    pub rows: &'a mut Vec<Vec<f32>>,
    /// The dense weights too, if they are wanted.
    pub dense: Option<&'a mut Vec<f32>>,
}

/// One batch's mean gradient. A shard's holds that shard's ids and dense weights only,
/// and no dense weights where each worker trains its own.
#[derive(Clone, Debug, Default)]
pub struct Push {
    pub batch: u64,
    pub samples: u64,
    pub unique: Arc<Unique>,
    /// A frozen table has none.
    pub gradients: Gradients,
    /// For each table whose bounds count them, each id's occurrences.
    pub counts: Vec<Vec<u32>>,
    /// In asynchronous mode, what to multiply the gradient by as it is applied on arrival.
    pub apply_now: Option<f32>,
}

#[derive(Clone, Debug, Default)]
pub struct Saved {
    pub files: Vec<Part>,
    /// In the model's order.
    pub tables: Vec<TableSize>,
    pub towers: Vec<TowerCounts>,
}

impl Saved {
    /// Whether the files are those of all servers.
    pub fn is_complete(&self, model: &xdl_spec::Model) -> bool {
        let tables = model
            .tables
            .iter()
            .filter(|table| table.tower.is_none())
            .map(|table| Some(table.name.as_str()));
        tables.chain([None]).all(|table| crate::load::covering(&self.files, table).is_some())
    }
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The run has moved on. The caller should ask the coordinator what to do now.
    #[error("the request is for an earlier step or generation")]
    Late,
    /// A server has lost steps, so all must go back to the last checkpoint.
    #[error("{0}")]
    Lost(String),
    /// The call may be tried again.
    #[error("a server does not answer")]
    Unreachable,
    /// A server's own words about a checkpoint that it found damaged.
    #[error("{0}")]
    Damaged(String),
    /// Any other failure of a server, in its own words.
    #[error("{0}")]
    Failed(String),
    /// A save has failed for a cause that may pass, and the weights are as they were.
    #[error("{0}")]
    Unsaved(String),
    /// The tables are about to outgrow the memory, and should be saved.
    #[error("{0}")]
    Shortage(String),
    #[error("the weights of `{0}` have overflowed")]
    Diverged(String),
    #[error(
        "the table `{0}` can take no more rows\n  help: give the process more memory, or lower `dim`"
    )]
    Full(String),
    #[error(transparent)]
    Checkpoint(#[from] xdl_checkpoint::Error),
}

impl From<xdl_storage::Error> for Error {
    fn from(error: xdl_storage::Error) -> Error {
        Error::Checkpoint(error.into())
    }
}
