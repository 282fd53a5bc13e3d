//! The followed folder as a [`Source`], and a worker's reader of its rounds.

use std::sync::Arc;
use std::time::Instant;

use xdl_checkpoint::{Checkpoint, Portion, RunFolder};
use xdl_data::{DeltaTable, PreparedBatch};
use xdl_inference::Network;
use xdl_kernels::Pool;
use xdl_protocol::EpochShape;
use xdl_spec::{Change, Model};

use super::finished::why_no_news;
use super::follower::Follower;
use super::listing::{first_line, pause, sample_files};
use super::position::{first_learnt, knows_only_paths};
use super::relearning::check_logs;
use super::round::Round;
use crate::error::Error;
use crate::run_tables::LoadedTables;
use crate::source::feeds::{self, Feeds};
use crate::source::relearning::{Undone, check_files};
use crate::source::round_files::RoundName;
use crate::source::sample::SourceSample;
use crate::source::traits::{
    BatchReader, BatchRequest, Planner, PlannerStart, Source, TrainingData,
};

pub(crate) struct FollowedFolder;

impl Source for FollowedFolder {
    fn has_fixed_rows(&self) -> bool {
        false
    }

    fn is_online(&self) -> bool {
        true
    }

    fn wait_for_rows(&self, model: &mut Model) {
        use xdl_data::Error::{Data, NoFiles};
        let began = Instant::now();
        let mut said = String::new();
        while model.train.max_idle.is_none_or(|most| began.elapsed() < most) {
            let Err(Data(why) | NoFiles(why)) = sample_files(model) else { return };
            if said != why {
                tracing::info!("waiting for a first file: {}", first_line(&why));
            }
            said = why;
            std::thread::sleep(pause(model));
        }
    }

    /// All the files that a run has followed may be gone.
    fn has_sample(&self, model: &Model) -> bool {
        sample_files(model).is_ok()
    }

    fn sample(&self, model: &Model, _: &[Arc<DeltaTable>]) -> Result<SourceSample, Error> {
        let files =
            sample_files(model).map_err(|error| Error::at_key(model, "data.train", error))?;
        Ok(SourceSample::Files(files))
    }

    fn epoch_shape(&self, _: &TrainingData, _: usize) -> EpochShape {
        EpochShape::Rounds
    }

    fn planner(&self, data: TrainingData, start: PlannerStart) -> Result<Box<dyn Planner>, Error> {
        Ok(Box::new(Follower::new(data, start)?))
    }

    fn reader(
        &self,
        data: TrainingData,
        run: &RunFolder,
        pool: &Arc<Pool>,
        _: usize,
    ) -> Box<dyn BatchReader> {
        Box::new(RoundReader {
            network: data.network,
            loaded_tables: data.loaded_tables,
            run: run.clone(),
            pool: pool.clone(),
            open: None,
        })
    }

    fn first_batch(&self, data: &TrainingData, pool: &Arc<Pool>) -> Result<PreparedBatch, Error> {
        feeds::first_batch(data, pool)
    }

    fn check_changes(
        &self,
        model: &Model,
        changes: &[Change],
        last: &Checkpoint,
    ) -> Result<(), Error> {
        if knows_only_paths(last) && changes.iter().any(|change| change.is_within("data.train")) {
            let error = model.error("data.train", "the run knows its files only by their paths");
            let help = "start the run once with its old `data.train`, and then change it";
            return Err(error.help(help).into());
        }
        Ok(())
    }

    fn why_finished(&self, model: &Model, last: &Checkpoint) -> Result<Option<String>, Error> {
        why_no_news(model, last)
    }

    fn first_learnt<'a>(
        &self,
        checkpoint: &Checkpoint,
        portions: &'a [Portion],
    ) -> Result<Option<&'a Portion>, Error> {
        first_learnt(checkpoint, portions)
    }

    fn check_relearning(&self, model: &Model, undone: &Undone) -> Result<(), Error> {
        check_files(model, undone)?;
        check_logs(model, undone)
    }

    fn describe_rows(&self, _: &str) -> String {
        "each new file".into()
    }

    fn describe_steps(&self, size: &str, _: &str) -> String {
        format!("follows its files, of which the last have {size}; steps")
    }
}

struct RoundReader {
    network: Network,
    loaded_tables: LoadedTables,
    run: RunFolder,
    pool: Arc<Pool>,
    open: Option<OpenRound>,
}

struct OpenRound {
    name: RoundName,
    feeds: Feeds,
}

impl RoundReader {
    fn open(&self, name: RoundName) -> Result<OpenRound, Error> {
        let round = name.read(&self.run)?.filter(Round::is_consistent);
        let Round { plan, order } = round.ok_or(xdl_model_server::Error::Late)?;
        let network = self.loaded_tables.current(&self.network, &self.run)?;
        let feeds = Feeds::new(&network, &self.pool, Arc::new(plan), order, 1)?;
        Ok(OpenRound { name, feeds })
    }
}

impl BatchReader for RoundReader {
    fn read(&mut self, request: BatchRequest) -> Result<Option<PreparedBatch>, Error> {
        let name = RoundName { generation: request.generation, epoch: request.position.epoch };
        let round = match self.open.take().filter(|round| round.name == name) {
            Some(round) => round,
            None => self.open(name)?,
        };
        let upcoming: Vec<_> = request.upcoming.iter().map(|position| position.index).collect();
        self.open.insert(round).feeds.read(request.position.index, &upcoming).map(Some)
    }

    fn recycle(&mut self, batch: PreparedBatch) {
        if let Some(round) = &mut self.open {
            round.feeds.recycle(batch);
        }
    }
}
