//! What a run asks of Kafka. A program that has a client installs it.

use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};
use std::sync::OnceLock;
use std::time::Duration;

use xdl_spec::{Model, Offsets};

use crate::error::Error;

static CLIENT: OnceLock<&'static dyn KafkaClient> = OnceLock::new();

/// Makes `data.train.kafka` possible in this process.
pub fn install_kafka(client: &'static dyn KafkaClient) {
    CLIENT.get_or_init(|| client);
}

pub trait KafkaClient: Send + Sync {
    /// It does not wait for the brokers.
    fn connect(&self, brokers: &str, topic: &str) -> Result<Box<dyn Broker>, BrokerError>;
}

/// By partition, the offsets that can be read: from the earliest that is kept, up to the first of an
/// open transaction.
pub type Extent = BTreeMap<i32, Range<i64>>;

/// Is given a message's offset and value.
pub type Visit<'a> = &'a mut dyn FnMut(i64, &[u8]) -> ControlFlow<()>;

/// One topic. Every call returns within a few seconds.
pub trait Broker: Send {
    fn extent(&mut self) -> Result<Extent, BrokerError>;

    /// Each partition's first offset at or after a time, if it has one.
    fn offsets_at(&mut self, unix_millis: i64) -> Result<Offsets, BrokerError>;

    /// Begins to fetch from these offsets, all at once, since they will be read next.
    fn prefetch(&mut self, starts: &Offsets) -> Result<(), BrokerError>;

    /// Visits the messages at `offsets`, which have been in the extent, and moves the range's start past
    /// those that are done. It stops early if none comes for as long as `wait`. Tombstones, aborted
    /// messages and transactions' markers are passed over.
    fn read(
        &mut self,
        partition: i32,
        offsets: &mut Range<i64>,
        wait: Duration,
        visit: Visit,
    ) -> Result<(), BrokerError>;

    /// Stops fetching ahead.
    fn release(&mut self);
}

/// None holds a secret.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum BrokerError {
    /// It may pass.
    #[error("{0}")]
    Away(String),
    #[error("the topic does not exist")]
    NoTopic,
    /// Retention has removed what was asked for. The partition now begins at `first`.
    #[error("the messages before offset {first} have been removed")]
    Removed { first: i64 },
    #[error("{reason}")]
    Refused { reason: String, help: String },
}

impl BrokerError {
    pub fn may_pass(&self) -> bool {
        matches!(self, BrokerError::Away(_) | BrokerError::NoTopic)
    }

    /// The error of a run that does not wait for it to pass, or no longer.
    pub fn for_run(&self, model: &Model) -> Error {
        let kafka = model.kafka();
        let (key, help) = match self {
            BrokerError::Refused { help, .. } => ("data.train.kafka", help.as_str()),
            BrokerError::NoTopic => ("data.train.topic", "check its name, or create it"),
            _ => (
                "data.train.kafka",
                "check the address, and XDL_KAFKA_SECURITY_PROTOCOL; a run waits for up to `train.peer_timeout_seconds`, and the same command resumes",
            ),
        };
        let message = format!("cannot read {} at {}: {self}", kafka.topic, kafka.brokers);
        Error::Broker(model.error(key, message).help(help).to_string())
    }
}

/// The topic of a model that has one.
pub fn connect(model: &Model) -> Result<Box<dyn Broker>, Error> {
    let Some(client) = CLIENT.get() else {
        let help = "build it with `cargo build --release --features kafka`, or use the Python package or the image, which have it";
        let error = model.error("data.train.kafka", "this program was built without Kafka");
        return Err(error.help(help).into());
    };
    let kafka = model.kafka();
    client.connect(&kafka.brokers, &kafka.topic).map_err(|error| error.for_run(model))
}
