//! The topic as a [`Source`].

use std::sync::Arc;

use xdl_checkpoint::{Checkpoint, Portion, RecentRows, RunFolder};
use xdl_data::{DeltaTable, PreparedBatch};
use xdl_inference::Network;
use xdl_kernels::Pool;
use xdl_protocol::EpochShape;
use xdl_spec::{Change, Model};

use super::bad_share::allowance;
use super::finished::why_no_news;
use super::planner::TopicPlanner;
use super::position::first_learnt;
use super::reader::TopicReader;
use super::relearning::check_retained;
use super::sample::{sample, wait_for_messages};
use super::start::continues;
use crate::error::Error;
use crate::source::encoder::training_encoder;
use crate::source::relearning::Undone;
use crate::source::sample::SourceSample;
use crate::source::traits::{BatchReader, Planner, PlannerStart, Source, TrainingData};

pub(crate) struct KafkaTopic;

impl Source for KafkaTopic {
    fn has_fixed_rows(&self) -> bool {
        false
    }

    fn is_online(&self) -> bool {
        true
    }

    fn wait_for_rows(&self, model: &mut Model) {
        wait_for_messages(model);
    }

    /// Later messages may be the very ones that the run has been rolled back for.
    fn keeps_first_sample(&self) -> bool {
        true
    }

    fn sample(&self, model: &Model, _: &[Arc<DeltaTable>]) -> Result<SourceSample, Error> {
        Ok(SourceSample::Messages(sample(model)?))
    }

    fn epoch_shape(&self, _: &TrainingData, _: usize) -> EpochShape {
        EpochShape::Rounds
    }

    fn planner(&self, data: TrainingData, start: PlannerStart) -> Result<Box<dyn Planner>, Error> {
        Ok(Box::new(TopicPlanner::new(data, start)?))
    }

    fn reader(
        &self,
        data: TrainingData,
        run: &RunFolder,
        pool: &Arc<Pool>,
        _: usize,
    ) -> Box<dyn BatchReader> {
        Box::new(TopicReader::new(data, run, pool))
    }

    fn first_batch(&self, data: &TrainingData, pool: &Arc<Pool>) -> Result<PreparedBatch, Error> {
        let model = &data.network.model;
        let encoder = training_encoder(&data.network, pool, &data.train)?;
        let rows = model.data.batch_size as u64;
        let most_bad = allowance(model.kafka().max_bad_share, RecentRows::default(), rows);
        Ok(sample(model)?.first_batch(encoder, &data.train, most_bad)?)
    }

    /// The brokers may move, and the other keys apply from here on.
    fn check_changes(&self, model: &Model, _: &[Change], last: &Checkpoint) -> Result<(), Error> {
        let ours = model.kafka();
        let key = match Network::stored_model(last)?.data.kafka {
            None => "data.train",
            Some(theirs) if theirs.topic != ours.topic => "data.train.topic",
            Some(theirs) if theirs.format != ours.format => "data.train.format",
            Some(theirs) if ours.start.is_some() && theirs.start != ours.start => {
                "data.train.start"
            }
            Some(_) => return Ok(()),
        };
        let error = model.error(key, "has changed, and a run goes on from its own position");
        Err(error.help("put it back, or choose a new --output and pass --init-from").into())
    }

    fn why_finished(&self, model: &Model, last: &Checkpoint) -> Result<Option<String>, Error> {
        why_no_news(model, last)
    }

    fn check_portions(&self, model: &Model, portions: &[Portion]) -> Result<(), Error> {
        let ours = &model.kafka().topic;
        let is_ours =
            |own: &&Portion| matches!(own, Portion::Offsets { topic, .. } if topic == ours);
        match portions.iter().find(|portion| !is_ours(portion)) {
            Some(other) => Err(Error::Usage(format!(
                "{other} is no part of the topic {ours}\n  help: write offsets such as {ours}/0:100-199"
            ))),
            None => Ok(()),
        }
    }

    fn first_learnt<'a>(
        &self,
        checkpoint: &Checkpoint,
        portions: &'a [Portion],
    ) -> Result<Option<&'a Portion>, Error> {
        first_learnt(checkpoint, portions)
    }

    fn goes_on_from(&self, model: &Model, origin: &Checkpoint) -> Result<bool, Error> {
        continues(model, origin)
    }

    fn check_relearning(&self, model: &Model, undone: &Undone) -> Result<(), Error> {
        check_retained(model, undone)
    }

    fn describe_rows(&self, _: &str) -> String {
        "each message of its topic".into()
    }

    fn describe_steps(&self, _: &str, _: &str) -> String {
        "follows its topic; steps".into()
    }
}
