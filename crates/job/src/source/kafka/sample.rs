//! The first messages of a new run, which it may have to wait for.

use std::collections::BTreeMap;
use std::mem::discriminant;
use std::time::{Duration, Instant};

use xdl_checkpoint::{Checkpoint, RecentRows};
use xdl_data::topic::{Broker, BrokerError, OffsetSet, Sampled, TopicSample, connect};
use xdl_spec::{Model, Offsets};

use super::bad_share::allowance;
use super::left_out::left_out_offsets;
use super::planner::PAUSE;
use super::position::position_in;
use super::start::{continues, start_offsets};
use crate::error::Error;

/// How long a question that a user waits for is tried again.
const BRIEF_PATIENCE: Duration = Duration::from_secs(5);

/// Asks until the broker answers, for a few seconds.
pub(super) fn ask_briefly<T>(
    model: &Model,
    mut ask: impl FnMut() -> Result<T, BrokerError>,
) -> Result<T, Error> {
    let began = Instant::now();
    loop {
        match ask() {
            Err(BrokerError::Away(_) | BrokerError::Removed { .. })
                if began.elapsed() < BRIEF_PATIENCE =>
            {
                std::thread::sleep(PAUSE);
            }
            answer => return Ok(answer.map_err(|error| error.for_run(model))?),
        }
    }
}

struct Sampler {
    broker: Box<dyn Broker>,
    left_out: OffsetSet,
    /// Where the run begins, if that is known.
    starts: Option<Offsets>,
    /// The columns' types in the checkpoint of a warm start.
    trained: BTreeMap<String, String>,
}

impl Sampler {
    fn new(model: &Model) -> Result<Sampler, Error> {
        let mut sampler = Sampler {
            left_out: left_out_offsets(model, &[])?,
            broker: connect(model)?,
            starts: model.kafka().start_offsets.clone(),
            trained: BTreeMap::new(),
        };
        // What is wrong with the origin is reported when its weights are sought.
        let load = |path: &String| Checkpoint::load(path.as_ref(), Ok, Error::is_damage).ok();
        if let Some(origin) = model.train.init_from.as_ref().and_then(load) {
            if continues(model, &origin)? {
                sampler.starts = position_in(&origin).map(|position| position.offsets.clone());
            }
            sampler.trained = origin.manifest.inputs;
        }
        Ok(sampler)
    }

    fn read(&mut self, model: &Model) -> Result<Sampled, BrokerError> {
        let starts = match &self.starts {
            Some(starts) => starts.clone(),
            None => start_offsets(model, &mut *self.broker)?,
        };
        TopicSample::read(model, &mut *self.broker, &starts, &self.left_out, &self.trained)
    }

    /// Fixes the run's start at the first answer, so that the messages that end the wait are learnt.
    fn has_rows(&mut self, model: &mut Model) -> Result<bool, BrokerError> {
        if model.kafka().start_offsets.is_none() {
            let offsets = match start_offsets(model, &mut *self.broker) {
                Err(BrokerError::NoTopic) => Offsets::new(),
                answer => answer?,
            };
            self.starts.get_or_insert(offsets.clone());
            model.data.kafka.as_mut().expect("a model with a topic").start_offsets = Some(offsets);
        }
        Ok(match self.read(model)? {
            Sampled::Rows(_) => true,
            Sampled::AllBad { messages, .. } => {
                messages > allowance(model.kafka().max_bad_share, RecentRows::default(), messages)
            }
            Sampled::NoMessage => false,
        })
    }
}

/// Returns once there is a message, or the run has waited as long as it may. [`sample`] then says why.
pub(super) fn wait_for_messages(model: &mut Model) {
    let Ok(mut sampler) = Sampler::new(model) else { return };
    let began = Instant::now();
    let mut last_answer = began;
    let mut said = None;
    loop {
        let trouble = match sampler.has_rows(model) {
            Ok(true) | Err(BrokerError::Refused { .. }) => return,
            Ok(false) => None,
            Err(error) => Some(error),
        };
        let has_waited_enough = if matches!(trouble, None | Some(BrokerError::NoTopic)) {
            last_answer = Instant::now();
            model.train.max_idle.is_some_and(|most| began.elapsed() >= most)
        } else {
            last_answer.elapsed() >= model.train.peer_timeout
        };
        if has_waited_enough {
            return;
        }
        let kind = Some(trouble.as_ref().map(discriminant));
        if std::mem::replace(&mut said, kind) != kind {
            let why = trouble.map_or("it has none".into(), |error| error.to_string());
            tracing::info!("waiting for a first message of {}: {why}", model.kafka().topic);
        }
        std::thread::sleep(PAUSE);
    }
}

pub(super) fn sample(model: &Model) -> Result<TopicSample, Error> {
    let mut sampler = Sampler::new(model)?;
    match ask_briefly(model, || sampler.read(model))? {
        Sampled::Rows(sample) => Ok(sample),
        Sampled::AllBad { error, .. } => Err(error.into()),
        Sampled::NoMessage => {
            let message = format!("{} has no message", model.kafka().topic);
            let help = "send some, since they show the columns' types";
            Err(Error::Other(model.error("data.train.topic", message).help(help).to_string()))
        }
    }
}
