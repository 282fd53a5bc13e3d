//! A Kafka topic in memory. Its messages come in waves, and a later wave brings a new partition.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use xdl_data::topic::{Broker, BrokerError, Extent, KafkaClient, Visit, install_kafka};
use xdl_spec::Offsets;

const CHANCE_AWAY: f64 = 0.02;

/// By address.
static TOPICS: Mutex<BTreeMap<String, Arc<Topic>>> = Mutex::new(BTreeMap::new());

pub struct Entry {
    /// `None` is an offset with no message.
    pub value: Option<Vec<u8>>,
    pub wave: usize,
}

pub struct Topic {
    /// Each partition's entries, by offset.
    pub partitions: Vec<Vec<Entry>>,
    /// Wave `n` has come once this folder has `n + 1` files.
    pub arrivals: PathBuf,
    pub seed: u64,
}

impl Topic {
    pub fn serve_at(self, address: &str) {
        install_kafka(&SimulatedKafka);
        TOPICS.lock().unwrap().insert(address.into(), Arc::new(self));
    }
}

struct SimulatedKafka;

impl KafkaClient for SimulatedKafka {
    fn connect(&self, brokers: &str, _: &str) -> Result<Box<dyn Broker>, BrokerError> {
        let topic = TOPICS.lock().unwrap()[brokers].clone();
        Ok(Box::new(Connection { rng: fastrand::Rng::with_seed(topic.seed), topic }))
    }
}

struct Connection {
    topic: Arc<Topic>,
    rng: fastrand::Rng,
}

impl Connection {
    fn maybe_away(&mut self) -> Result<(), BrokerError> {
        if self.rng.f64() < CHANCE_AWAY {
            Err(BrokerError::Away("it is away".into()))
        } else {
            Ok(())
        }
    }
}

impl Broker for Connection {
    fn extent(&mut self) -> Result<Extent, BrokerError> {
        self.maybe_away()?;
        let waves = std::fs::read_dir(&self.topic.arrivals).unwrap().count();
        let end = |entries: &Vec<Entry>| entries.partition_point(|entry| entry.wave < waves) as i64;
        let ends = (0..).zip(self.topic.partitions.iter().map(end));
        Ok(ends.filter(|(_, end)| *end > 0).map(|(partition, end)| (partition, 0..end)).collect())
    }

    fn offsets_at(&mut self, _: i64) -> Result<Offsets, BrokerError> {
        unreachable!("no simulated run starts at a time")
    }

    fn prefetch(&mut self, _: &Offsets) -> Result<(), BrokerError> {
        Ok(())
    }

    fn read(
        &mut self,
        partition: i32,
        offsets: &mut Range<i64>,
        _: Duration,
        visit: Visit,
    ) -> Result<(), BrokerError> {
        while !offsets.is_empty() {
            self.maybe_away()?;
            let offset = offsets.next().expect("it is not empty");
            let Entry { value, .. } = &self.topic.partitions[partition as usize][offset as usize];
            if value.as_ref().is_some_and(|value| visit(offset, value).is_break()) {
                break;
            }
        }
        Ok(())
    }

    fn release(&mut self) {}
}
