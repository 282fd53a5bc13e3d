//! What a worker asks of the servers, all of them together.

use std::sync::Arc;

use xdl_batch::{Distinct, Unique};
use xdl_checkpoint::{Manifest, Part, TableSize, TowerCounts};
use xdl_executor::Gradients;
use xdl_protocol::{Mandate, TowerUpdate, Version};
use xdl_spec::Model;
use xdl_table::Absent;
use xdl_weights::covering;

use crate::Error;

/// Every call may be repeated, and changes nothing the second time.
pub trait Store: Send + Sync {
    /// Starts `generation` from the checkpoint of `step`, or if the run has none, from its first
    /// weights.
    fn restore(&self, generation: u64, step: u64, total_steps: u64) -> Result<(), Error>;

    /// Reads the weights of `version`.
    fn pull(&self, version: &Version, pull: Pull) -> Result<(), Error>;

    /// Hands over one batch's gradient, which is held until a commit names it or is applied at once.
    fn push(&self, version: &Version, push: Arc<Push>) -> Result<(), Error>;

    /// Pushes, and in the same round trip pulls the weights that follow the push's step. Returns the
    /// step of the oldest of them, or `None` if they have not all come and must be pulled later.
    fn push_and_pull(
        &self,
        version: &Version,
        push: Arc<Push>,
        _next: Pull,
    ) -> Result<Option<u64>, Error> {
        self.push(version, push)?;
        Ok(None)
    }

    /// For each partition, the squared norm of the average gradient of these pushed batches.
    fn measure(&self, version: &Version, batches: &[u64]) -> Result<Vec<f64>, Error>;

    /// The number of rows in each table.
    fn count_rows(&self, version: &Version) -> Result<Vec<u64>, Error>;

    /// Takes a snapshot of the weights, and begins to write its files: with a `parent`, only the
    /// changes since that step. Returns false if some server has taken a later snapshot, so that only
    /// a full save is possible.
    fn begin_save(&self, version: &Version, parent: Option<u64>) -> Result<bool, Error>;

    /// All files of that save but its manifest, once they are written. If it `waits`, that is for a
    /// moment.
    fn finish_save(&self, generation: u64, save: Save, waits: bool)
    -> Result<Option<Saved>, Error>;
}

/// What workers that each train a replica of the dense weights ask too. Every call may be repeated.
pub trait ReplicaStore: Send + Sync {
    /// The dense weights of the last merge, as `DenseWeights::export` gives them. Under all-reduce
    /// they always travel with their state, as `DenseWeights::export_whole` gives them.
    fn fetch(&self, version: &Version, with_state: bool) -> Result<Vec<f32>, Error>;

    /// Hands over a worker's own dense weights, which are held until a merge names them.
    fn contribute(&self, version: &Version, contribution: Contribution) -> Result<(), Error>;
}

/// What a model with server towers asks too. The call may be repeated.
pub trait ServerTowerStore: Send + Sync {
    /// Sums the server towers' gradients over all servers, and has each apply that sum.
    fn update_towers(&self, version: &Version, update: &TowerUpdate) -> Result<(), Error>;
}

/// Names a save: its step, and the step of the checkpoint that it is an increment on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Save {
    pub step: u64,
    pub parent: Option<u64>,
}

/// One worker's replica of the dense weights.
#[derive(Clone, Debug)]
pub struct Contribution {
    /// The number of the merge that it is for.
    pub merge: u64,
    pub worker: usize,
    pub with_state: bool,
    /// A shard's holds that shard's part only.
    pub values: Vec<f32>,
}

/// Why weights are pulled, which decides what is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PullPurpose {
    /// An id with no row reads as its initial value, and the dense weights are the last step's.
    Training,
    /// An id with no row is marked as unseen, and the dense weights are their moving average.
    Evaluation,
}

impl PullPurpose {
    pub(crate) fn absent(self) -> Absent {
        match self {
            PullPurpose::Training => Absent::Initial,
            PullPurpose::Evaluation => Absent::Marked,
        }
    }
}

/// What to read, and where to put it.
pub struct Pull<'a> {
    pub ids: &'a [Distinct],
    pub purpose: PullPurpose,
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
    /// In synchronous mode, the leave to commit the step once all its pushes have come.
    pub mandate: Option<Mandate>,
}

/// What servers have written for a save.
#[derive(Clone, Debug, Default)]
pub struct Saved {
    pub files: Vec<Part>,
    /// Each table's size, in the model's order.
    pub tables: Vec<TableSize>,
    pub towers: Vec<TowerCounts>,
}

impl Saved {
    /// Whether the files are those of all servers.
    pub fn is_complete(&self, model: &Model) -> bool {
        let is_covered = |table: Option<&str>| covering(&self.files, table).is_some();
        let mut tables = model.tables.iter().filter(|table| table.tower.is_none());
        tables.all(|table| is_covered(Some(&table.name))) && is_covered(None)
    }

    /// Puts the files, the tables' sizes and the server towers' counts into a checkpoint's manifest.
    pub fn add_to(self, manifest: &mut Manifest, model: &Model) {
        let tables =
            model.tables.iter().zip(self.tables).filter(|(table, _)| table.tower.is_none());
        manifest.tables = tables.map(|(table, size)| (table.name.clone(), size)).collect();
        let towers = model.server_towers.iter().map(|tower| tower.name.clone());
        manifest.server_towers = towers.zip(self.towers).collect();
        manifest.files = self.files;
    }
}
