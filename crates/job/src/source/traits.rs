//! The seam between a run and its rows.
//!
//! ```text
//! opening       Source::sample  ->  the model's widths, and the plan in data.json
//! coordinator   Planner         ->  plans from a stored position, and stores the plan
//! workers       BatchReader     ->  reads one batch of a stored plan
//! ```
//!
//! A plan is always stored before any batch of it is given out, and a batch is a function of its
//! plan and its position. That is why any worker can take over another's batch, and why a run learns
//! each row once through any crash.

use std::sync::Arc;
use std::time::Duration;

use xdl_checkpoint::{Checkpoint, Manifest, Origin, Portion, RunFolder, SideTableCopies};
use xdl_data::{DataFile, DeltaTable, Plan, PreparedBatch};
use xdl_inference::Network;
use xdl_kernels::Pool;
use xdl_protocol::{Batches, EpochShape, Lag, Position, Progress};
use xdl_spec::{Change, Model};

use super::relearning::{Undone, check_files};
use super::sample::SourceSample;
use crate::error::Error;
use crate::run_tables::LoadedTables;
use crate::stored_origin::open_origin;

/// One kind of training data. The defaults are those of a source whose rows are all there at the start.
#[allow(unused_variables)]
pub trait Source: Send + Sync {
    /// Whether the plan in `data.json` lists all the rows that the run will ever train on.
    fn has_fixed_rows(&self) -> bool;

    /// Whether rows keep arriving, and the run is served as it goes. It then scores each batch before
    /// it trains on it, which is progressive validation, and does not evaluate at each epoch's end.
    fn is_online(&self) -> bool {
        false
    }

    /// Returns once there are first rows, or the run has waited as long as it may. It may note in the
    /// model where the source stood before they came.
    fn wait_for_rows(&self, model: &mut Model) {}

    /// Whether a run that has a checkpoint goes on with the sample that it began with.
    fn keeps_first_sample(&self) -> bool {
        false
    }

    /// Whether [`Source::sample`] would give rows. If not, a stored run goes on with the sample that it had.
    fn has_sample(&self, model: &Model) -> bool {
        true
    }

    /// Each Delta table is read at the version that it has among `pinned`.
    fn sample(&self, model: &Model, pinned: &[Arc<DeltaTable>]) -> Result<SourceSample, Error>;

    fn epoch_shape(&self, data: &TrainingData, workers: usize) -> EpochShape;

    /// The coordinator's side, for one generation.
    fn planner(&self, data: TrainingData, start: PlannerStart) -> Result<Box<dyn Planner>, Error> {
        Ok(Box::new(PlannedAtStart { plan: data.train }))
    }

    /// One worker's side.
    fn reader(
        &self,
        data: TrainingData,
        run: &RunFolder,
        pool: &Arc<Pool>,
        workers: usize,
    ) -> Box<dyn BatchReader>;

    /// One real batch for `xdl check`, which has no run.
    fn first_batch(&self, data: &TrainingData, pool: &Arc<Pool>) -> Result<PreparedBatch, Error>;

    /// Refuses `changes` to the model file that the source could not follow from checkpoint `last`.
    fn check_changes(
        &self,
        model: &Model,
        changes: &[Change],
        last: &Checkpoint,
    ) -> Result<(), Error> {
        Ok(())
    }

    /// Why a run that has finished at checkpoint `last` stays so, or `None` if it has more to learn.
    fn why_finished(&self, model: &Model, last: &Checkpoint) -> Result<Option<String>, Error> {
        Ok(Some("raise `train.epochs` to go on".into()))
    }

    /// Refuses `portions` that cannot be of this source.
    fn check_portions(&self, model: &Model, portions: &[Portion]) -> Result<(), Error> {
        match portions.iter().find(|portion| portion.path().is_none()) {
            Some(offsets) => Err(Error::Usage(format!(
                "{offsets} are offsets, and the run reads no topic\n  help: name its files"
            ))),
            None => Ok(()),
        }
    }

    /// The first of `portions` of which the checkpoint may have learnt any row.
    fn first_learnt<'a>(
        &self,
        checkpoint: &Checkpoint,
        portions: &'a [Portion],
    ) -> Result<Option<&'a Portion>, Error> {
        Ok(portions.first())
    }

    /// Whether a warm start reads the data that `origin` has read, from where that has come to.
    fn goes_on_from(&self, model: &Model, origin: &Checkpoint) -> Result<bool, Error> {
        Ok(self.is_online() && origin.manifest.followed.is_some())
    }

    /// Refuses a rollback after which the run could not learn all that it has now.
    fn check_relearning(&self, model: &Model, undone: &Undone) -> Result<(), Error> {
        check_files(model, undone)
    }

    /// Completes "training on ..." in the log. `rows` is the number of the plan's rows.
    fn describe_rows(&self, rows: &str) -> String;

    /// Completes "train ... of up to 256 rows" in `xdl check`. `size` is that of the plan.
    fn describe_steps(&self, size: &str, steps: &str) -> String;
}

/// The part of a job that a source works with.
#[derive(Clone)]
pub struct TrainingData {
    pub network: Network,
    /// The plan of the source's sample.
    pub train: Arc<Plan>,
    pub eval: Option<Arc<Plan>>,
    pub origin: Option<Origin>,
    /// The run's copies of its side tables, as the job has them.
    pub stored_tables: SideTableCopies,
    pub loaded_tables: LoadedTables,
}

impl TrainingData {
    /// `None` also for a warm start that keeps no weights, since those have then learnt nothing.
    pub(super) fn origin_checkpoint(&self) -> Result<Option<Checkpoint>, Error> {
        self.origin.as_ref().filter(|origin| !origin.kept.is_empty()).map(open_origin).transpose()
    }
}

/// Where a generation begins.
pub struct PlannerStart<'a> {
    pub run: &'a RunFolder,
    pub generation: u64,
    /// The run's own checkpoint that it goes on from.
    pub checkpoint: Option<&'a Checkpoint>,
    /// A planner may correct the batches that remain.
    pub progress: &'a mut Progress,
    /// What `xdl rollback` has taken out of the run's data. No round may hold any of it.
    pub left_out: &'a [Portion],
}

/// Plans a source's epochs, and tells checkpoints how far the source has been read.
pub trait Planner: Send {
    /// Plans and stores `epoch`. It is asked only where the shape is [`EpochShape::Rounds`], once the
    /// last round is done.
    fn next_round(&mut self, epoch: u64, now: Duration) -> Result<NextRound, Error>;

    /// Before it is asked for a round: the rows of bad messages that the run has skipped in all.
    fn note_skipped(&mut self, _rows: u64) {}

    /// After it has been asked for a round, if the source has messages.
    fn lag(&self) -> Option<Lag> {
        None
    }

    /// What the rows of the round under way come from. It holds until the next round is asked for.
    fn portions(&self) -> Vec<Portion>;

    /// Adds the source's position to the manifest of a checkpoint with these batches `remaining`, and
    /// returns the bytes of a file to store with it. `has_bad_row` says that a row has failed the run.
    fn store_position(
        &mut self,
        remaining: &Batches,
        has_bad_row: bool,
        manifest: &mut Manifest,
    ) -> Option<Vec<u8>>;
}

pub enum NextRound {
    Planned {
        batches: u64,
    },
    /// Ask again after this pause, which is not zero.
    NotYet {
        pause: Duration,
    },
    /// The run should finish.
    NoMore,
}

/// The files that a plan has rows of.
pub(super) fn portions_of(plan: &Plan) -> Vec<Portion> {
    let files = plan.files.iter().filter(|file| !file.is_gone);
    let portion = |file: &DataFile| Portion::File {
        path: file.path.clone(),
        fingerprint: file.stamp.fingerprint.clone(),
    };
    files.map(portion).collect()
}

/// The plan in `data.json` serves every epoch, and the manifest's cursor is the whole position.
struct PlannedAtStart {
    plan: Arc<Plan>,
}

impl Planner for PlannedAtStart {
    fn next_round(&mut self, _: u64, _: Duration) -> Result<NextRound, Error> {
        Ok(NextRound::NoMore)
    }

    fn portions(&self) -> Vec<Portion> {
        portions_of(&self.plan)
    }

    fn store_position(&mut self, _: &Batches, _: bool, _: &mut Manifest) -> Option<Vec<u8>> {
        None
    }
}

#[derive(Clone, Copy)]
pub struct BatchRequest<'a> {
    /// The generation whose planner has stored the plan.
    pub generation: u64,
    pub position: Position,
    /// A guess at the next batches of the same epoch, which may be prepared ahead.
    pub upcoming: &'a [Position],
}

/// Reads one worker's batches, in any order.
pub trait BatchReader: Send {
    /// Waits up to `most` for rows that come at another program's pace. Returns whether
    /// [`BatchReader::read`] has a batch, an end or an error to give.
    fn wait_for(&mut self, _position: Position, _most: Duration) -> bool {
        true
    }

    /// `None` if the batch lies past its stream's end, or if it is of a round and its rows have not come yet.
    fn read(&mut self, request: BatchRequest) -> Result<Option<PreparedBatch>, Error>;

    /// Takes a batch's memory back for a later one.
    fn recycle(&mut self, _batch: PreparedBatch) {}
}
