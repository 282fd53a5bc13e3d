//! `data.train = PATHS`: files that are listed once, and read for some epochs.

use std::sync::Arc;

use xdl_checkpoint::RunFolder;
use xdl_data::{DeltaTable, PreparedBatch, list_versions};
use xdl_kernels::Pool;
use xdl_protocol::{EpochShape, Position};
use xdl_spec::Model;

use super::feeds::{self, Feeds, order_of};
use super::sample::SourceSample;
use super::traits::{BatchReader, BatchRequest, Source, TrainingData};
use crate::error::Error;

pub(super) struct Files;

fn batches_per_epoch(data: &TrainingData) -> u64 {
    order_of(&data.network.model).batches_per_epoch(&data.train)
}

impl Source for Files {
    fn has_fixed_rows(&self) -> bool {
        true
    }

    fn sample(&self, model: &Model, pinned: &[Arc<DeltaTable>]) -> Result<SourceSample, Error> {
        let files = list_versions(&model.data.train, pinned);
        Ok(SourceSample::Files(files.map_err(|error| Error::at_key(model, "data.train", error))?))
    }

    fn epoch_shape(&self, data: &TrainingData, _: usize) -> EpochShape {
        EpochShape::Fixed { batches: batches_per_epoch(data) }
    }

    fn reader(
        &self,
        data: TrainingData,
        _: &RunFolder,
        pool: &Arc<Pool>,
        _: usize,
    ) -> Box<dyn BatchReader> {
        let batches_per_epoch = batches_per_epoch(&data);
        Box::new(FileReader { data, pool: pool.clone(), batches_per_epoch, feeds: None })
    }

    fn first_batch(&self, data: &TrainingData, pool: &Arc<Pool>) -> Result<PreparedBatch, Error> {
        feeds::first_batch(data, pool)
    }

    fn describe_rows(&self, rows: &str) -> String {
        format!("{rows} rows")
    }

    fn describe_steps(&self, size: &str, steps: &str) -> String {
        format!("{size}; {steps} steps")
    }
}

struct FileReader {
    data: TrainingData,
    pool: Arc<Pool>,
    batches_per_epoch: u64,
    /// Opened at the first batch, since that may read data and fail.
    feeds: Option<Feeds>,
}

impl FileReader {
    fn feeds(&mut self) -> Result<&mut Feeds, Error> {
        let TrainingData { network, train, .. } = &self.data;
        match &mut self.feeds {
            Some(feeds) => Ok(feeds),
            unopened => {
                let order = order_of(&network.model);
                let epochs = network.model.train.epochs.unwrap_or(u64::MAX);
                Ok(unopened.insert(Feeds::new(network, &self.pool, train.clone(), order, epochs)?))
            }
        }
    }
}

impl BatchReader for FileReader {
    fn read(&mut self, request: BatchRequest) -> Result<Option<PreparedBatch>, Error> {
        let batches = self.batches_per_epoch;
        let number = |position: &Position| position.epoch * batches + position.index;
        let upcoming: Vec<_> = request.upcoming.iter().map(number).collect();
        self.feeds()?.read(number(&request.position), &upcoming).map(Some)
    }

    fn recycle(&mut self, batch: PreparedBatch) {
        if let Some(feeds) = &mut self.feeds {
            feeds.recycle(batch);
        }
    }
}
