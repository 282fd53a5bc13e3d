//! A worker's side of a topic. Each worker fetches the messages of its own batches.

use std::sync::Arc;

use xdl_checkpoint::RunFolder;
use xdl_data::PreparedBatch;
use xdl_data::topic::TopicFeed;
use xdl_kernels::Pool;
use xdl_model_server::Error::Late;

use super::position::Round;
use crate::error::Error;
use crate::source::encoder::training_encoder;
use crate::source::round_files::RoundName;
use crate::source::traits::{BatchReader, BatchRequest, TrainingData};

pub(super) struct TopicReader {
    data: TrainingData,
    run: RunFolder,
    pool: Arc<Pool>,
    open: Option<OpenRound>,
}

struct OpenRound {
    name: RoundName,
    /// The plan's batch for each of the coordinator's numbers.
    batches: Vec<u64>,
    feed: TopicFeed,
}

impl TopicReader {
    pub fn new(data: TrainingData, run: &RunFolder, pool: &Arc<Pool>) -> TopicReader {
        TopicReader { data, run: run.clone(), pool: pool.clone(), open: None }
    }

    /// The connection is kept from round to round, with what it has fetched ahead.
    fn open(&mut self, name: RoundName) -> Result<&mut OpenRound, Error> {
        let TrainingData { network, loaded_tables, train, .. } = &self.data;
        let round = name.read(&self.run)?.filter(Round::is_consistent).ok_or(Late)?;
        let network = loaded_tables.current(network, &self.run)?;
        let encoder = training_encoder(&network, &self.pool, train)?;
        let mut feed = match self.open.take() {
            Some(earlier) => earlier.feed,
            None => TopicFeed::connect(&network.model, &self.pool)?,
        };
        let batches = round.batches().iter().collect();
        feed.open(round.plan, round.most_bad, encoder, train);
        Ok(self.open.insert(OpenRound { name, batches, feed }))
    }
}

impl BatchReader for TopicReader {
    fn read(&mut self, request: BatchRequest) -> Result<Option<PreparedBatch>, Error> {
        let name = RoundName { generation: request.generation, epoch: request.position.epoch };
        let OpenRound { batches, feed, .. } = match &mut self.open {
            Some(round) if round.name == name => round,
            _ => self.open(name)?,
        };
        let batch_at = |index: u64| batches.get(index as usize).copied();
        let upcoming: Vec<_> =
            request.upcoming.iter().filter_map(|own| batch_at(own.index)).collect();
        Ok(feed.get(batch_at(request.position.index).ok_or(Late)?, &upcoming)?)
    }

    fn recycle(&mut self, batch: PreparedBatch) {
        if let Some(round) = &mut self.open {
            round.feed.recycle(batch);
        }
    }
}
