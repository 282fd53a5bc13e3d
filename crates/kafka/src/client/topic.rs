//! A topic's partitions, and where they begin and end.

use std::ops::Range;
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer;
use rdkafka::{Offset, TopicPartitionList};
use xdl_data::topic::{Broker, BrokerError, Extent, KafkaClient, Visit};
use xdl_spec::Offsets;

use super::connection::{Connection, TIMEOUT};
use super::fetching::{Fetching, Outcome};
use super::security::Security;

/// How soon a new partition is noticed.
const METADATA_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct Librdkafka;

impl KafkaClient for Librdkafka {
    fn connect(&self, brokers: &str, topic: &str) -> Result<Box<dyn Broker>, BrokerError> {
        // Left to librdkafka, OpenSSL would free its state at exit, under threads that still use it.
        openssl_sys::init();
        Ok(Box::new(Topic {
            brokers: brokers.to_owned(),
            name: topic.to_owned(),
            security: Security::from_environment()?,
            questions: None,
            partitions: None,
            fetching: None,
        }))
    }
}

/// Each client is made when it is first needed.
struct Topic {
    brokers: String,
    name: String,
    security: Security,
    /// A client of its own, since a broker answers nothing else on a connection while a fetch waits.
    questions: Option<Connection>,
    partitions: Option<KnownPartitions>,
    fetching: Option<Fetching>,
}

struct KnownPartitions {
    numbers: Vec<i32>,
    asked_at: Instant,
}

impl Topic {
    fn questions(&mut self) -> Result<&Connection, BrokerError> {
        let connection = match self.questions.take() {
            Some(connection) => connection,
            None => Connection::open(&self.brokers, &self.security, &[])?,
        };
        Ok(self.questions.insert(connection))
    }

    fn partitions(&mut self) -> Result<Vec<i32>, BrokerError> {
        let is_fresh = |known: &&KnownPartitions| known.asked_at.elapsed() < METADATA_INTERVAL;
        if let Some(known) = self.partitions.as_ref().filter(is_fresh) {
            return Ok(known.numbers.clone());
        }
        let name = self.name.clone();
        let questions = self.questions()?;
        let metadata = questions.consumer.fetch_metadata(Some(&name), TIMEOUT);
        let metadata = metadata.map_err(|error| questions.explain(error))?;
        let topic = metadata.topics().first().ok_or(BrokerError::NoTopic)?;
        if let Some(error) = topic.error() {
            return Err(questions.explain_code(error.into()));
        }
        let numbers: Vec<_> = topic.partitions().iter().map(|own| own.id()).collect();
        if numbers.is_empty() {
            return Err(BrokerError::NoTopic);
        }
        self.partitions =
            Some(KnownPartitions { numbers: numbers.clone(), asked_at: Instant::now() });
        Ok(numbers)
    }

    /// Asks each leader once for all of its partitions. `when` is a time, the beginning or the end.
    fn list_offsets(&mut self, partitions: &[i32], when: Offset) -> Result<Offsets, BrokerError> {
        let mut list = TopicPartitionList::with_capacity(partitions.len());
        for &partition in partitions {
            list.add_partition_offset(&self.name, partition, when).expect("no time is negative");
        }
        let questions = self.questions()?;
        let found = questions.consumer.offsets_for_times(list, TIMEOUT);
        let found = found.map_err(|error| questions.explain(error))?;
        let mut offsets = Offsets::new();
        for element in found.elements() {
            element.error().map_err(|error| questions.explain(error))?;
            if let Offset::Offset(offset) = element.offset() {
                offsets.insert(element.partition(), offset);
            }
        }
        questions.forget_report();
        Ok(offsets)
    }

    fn extent_of(&mut self, partitions: &[i32]) -> Result<Extent, BrokerError> {
        let starts = self.list_offsets(partitions, Offset::Beginning)?;
        let ends = self.list_offsets(partitions, Offset::End)?;
        let range = |partition: &i32| match (starts.get(partition), ends.get(partition)) {
            (Some(&start), Some(&end)) => Ok((*partition, start..end.max(start))),
            _ => Err(BrokerError::Away(format!("partition {partition} has no leader"))),
        };
        partitions.iter().map(range).collect()
    }

    fn fetching(&mut self) -> Result<&mut Fetching, BrokerError> {
        let fetching = match self.fetching.take() {
            Some(fetching) => fetching,
            None => {
                let partitions = self.partitions()?.len();
                Fetching::open(&self.brokers, &self.name, &self.security, partitions)?
            }
        };
        Ok(self.fetching.insert(fetching))
    }

    /// Fails unless the partition has all of `offsets`.
    fn check_kept(&mut self, partition: i32, offsets: &Range<i64>) -> Result<(), BrokerError> {
        let kept = &self.extent_of(&[partition])?[&partition];
        if kept.start > offsets.start {
            Err(BrokerError::Removed { first: kept.start })
        } else if kept.end < offsets.end {
            let end = kept.end;
            Err(BrokerError::Away(format!("partition {partition} has gone back to offset {end}")))
        } else {
            Ok(())
        }
    }
}

impl Broker for Topic {
    fn extent(&mut self) -> Result<Extent, BrokerError> {
        if let Some(fetching) = &self.fetching {
            fetching.connection.forget_report();
        }
        let partitions = self.partitions()?;
        self.extent_of(&partitions)
    }

    fn offsets_at(&mut self, unix_millis: i64) -> Result<Offsets, BrokerError> {
        let partitions = self.partitions()?;
        self.list_offsets(&partitions, Offset::Offset(unix_millis))
    }

    fn prefetch(&mut self, starts: &Offsets) -> Result<(), BrokerError> {
        if let Some(questions) = &self.questions {
            questions.forget_report();
        }
        self.fetching()?.prefetch(starts)
    }

    fn read(
        &mut self,
        partition: i32,
        offsets: &mut Range<i64>,
        wait: Duration,
        visit: Visit,
    ) -> Result<(), BrokerError> {
        if self.fetching()?.read(partition, offsets, wait, visit)? == Outcome::Read {
            return Ok(());
        }
        self.check_kept(partition, offsets)?;
        self.fetching()?.start_over(partition, offsets)
    }

    fn release(&mut self) {
        if let Some(fetching) = &mut self.fetching {
            fetching.release();
        }
    }
}
