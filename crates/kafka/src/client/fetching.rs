//! Reads ranges of offsets. librdkafka fetches ahead into a bounded queue for each partition, so a range
//! that follows the last one is there already.
//!
//! A range's last offsets may have no message. It is then done once the client has passed them, or once a
//! fetch that began after the leader had them finds the partition's end.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer;
use rdkafka::consumer::base_consumer::PartitionQueue;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{Message, Offset, TopicPartitionList};
use xdl_data::topic::{BrokerError, Visit};
use xdl_spec::Offsets;

use super::connection::{Connection, Reports, TIMEOUT};
use super::security::Security;

/// What is fetched ahead, over all partitions.
const AHEAD_KIB: usize = 64 << 10;
const PARTITION_AHEAD_KIB: Range<usize> = 256..(16 << 10);
const PARTITION_FETCH_KIB: usize = 1024;
/// Up to this much is read and dropped in place of a seek, which throws away all that is fetched ahead.
const MOST_DROPPED_BYTES: u64 = 2 << 20;
/// A partition that has said it has ended, and then gives nothing for this long, is asked again.
const END_PATIENCE: Duration = Duration::from_secs(1);

pub(super) struct Fetching {
    /// They hold the consumer, and so are dropped first.
    cursors: BTreeMap<i32, Cursor>,
    pub connection: Connection,
    topic: String,
    /// The partitions that the client is known to have heard of.
    known_partitions: i32,
}

/// How far a partition's queue has been read.
struct Cursor {
    queue: PartitionQueue<Reports>,
    /// Every message from this offset on is `held`, or still to come.
    next: i64,
    /// The message that came after the last range.
    held: Option<Held>,
    /// Of the last message.
    message_bytes: u64,
    /// Whether anything has come since it was assigned. Until then the client's position may be an old one.
    has_begun: bool,
    /// Since when it has waited at the partition's end.
    waiting_at_end: Option<Instant>,
    /// Whether the end of the partition was the last thing that came.
    is_at_end: bool,
    /// The leader had all offsets before this one when the fetch began.
    known_end: i64,
}

struct Held {
    offset: i64,
    value: Option<Vec<u8>>,
}

#[derive(PartialEq)]
pub(super) enum Outcome {
    /// The range is done, or has come as far as it could in time.
    Read,
    /// The partition seems not to have the rest.
    InDoubt,
}

impl Fetching {
    pub fn open(
        brokers: &str,
        topic: &str,
        security: &Security,
        partitions: usize,
    ) -> Result<Fetching, BrokerError> {
        let ahead_kib =
            (AHEAD_KIB / partitions).clamp(PARTITION_AHEAD_KIB.start, PARTITION_AHEAD_KIB.end);
        let ahead = ahead_kib.to_string();
        let fetch_bytes = (ahead_kib.min(PARTITION_FETCH_KIB) << 10).to_string();
        let properties = [
            // librdkafka wants a name. The group is never joined, and nothing is committed to it.
            ("group.id", "xdl"),
            ("enable.auto.commit", "false"),
            ("enable.auto.offset.store", "false"),
            ("auto.offset.reset", "error"),
            ("enable.partition.eof", "true"),
            ("queued.min.messages", "32768"),
            ("queued.max.messages.kbytes", &ahead),
            ("max.partition.fetch.bytes", &fetch_bytes),
            ("fetch.max.bytes", "16777216"),
            // A fetch that waits for one partition holds up the others of its broker.
            ("fetch.wait.max.ms", "50"),
            ("fetch.queue.backoff.ms", "10"),
            ("fetch.error.backoff.ms", "100"),
        ];
        let connection = Connection::open(brokers, security, &properties)?;
        Ok(Fetching {
            cursors: BTreeMap::new(),
            connection,
            topic: topic.to_owned(),
            known_partitions: partitions as i32,
        })
    }

    /// Has each of these partitions' queues reach its start.
    pub fn prefetch(&mut self, starts: &Offsets) -> Result<(), BrokerError> {
        self.connection.forget_report();
        let mut moved = starts.clone();
        moved.retain(|partition, start| {
            !self.cursors.get(partition).is_some_and(|own| own.reaches(*start))
        });
        self.assign(&moved)
    }

    fn assign(&mut self, starts: &Offsets) -> Result<(), BrokerError> {
        if starts.is_empty() {
            return Ok(());
        }
        self.unassign(starts.keys().copied());
        let consumer = &self.connection.consumer;
        // By itself it looks for new partitions only every five minutes.
        if starts.keys().any(|&partition| partition >= self.known_partitions) {
            let metadata = consumer.fetch_metadata(Some(&self.topic), TIMEOUT);
            let metadata = metadata.map_err(|error| self.connection.explain(error))?;
            self.known_partitions =
                metadata.topics().iter().map(|own| own.partitions().len() as i32).sum();
        }
        let mut list = TopicPartitionList::with_capacity(starts.len());
        let mut cursors = BTreeMap::new();
        for (&partition, &next) in starts {
            let no_queue = || BrokerError::Away(format!("partition {partition} is not known"));
            // This comes first, or some messages would go to the consumer's own queue.
            let queue =
                consumer.split_partition_queue(&self.topic, partition).ok_or_else(no_queue)?;
            let added = list.add_partition_offset(&self.topic, partition, Offset::Offset(next));
            added.map_err(|error| self.connection.explain(error))?;
            cursors.insert(partition, Cursor::new(queue, next));
        }
        consumer.incremental_assign(&list).map_err(|error| self.connection.explain(error))?;
        self.cursors.append(&mut cursors);
        Ok(())
    }

    fn unassign(&mut self, partitions: impl IntoIterator<Item = i32>) {
        let mut list = TopicPartitionList::new();
        for partition in
            partitions.into_iter().filter(|partition| self.cursors.remove(partition).is_some())
        {
            list.add_partition(&self.topic, partition);
        }
        // If it has failed, so does the next assignment.
        if list.count() > 0 {
            let _ = self.connection.consumer.incremental_unassign(&list);
        }
    }

    pub fn release(&mut self) {
        self.unassign(Vec::from_iter(self.cursors.keys().copied()));
    }

    /// Fetches `offsets` anew, now that the leader has said that it has them all.
    pub fn start_over(&mut self, partition: i32, offsets: &Range<i64>) -> Result<(), BrokerError> {
        self.assign(&Offsets::from([(partition, offsets.start)]))?;
        self.cursors.get_mut(&partition).expect("just assigned").known_end = offsets.end;
        Ok(())
    }

    pub fn read(
        &mut self,
        partition: i32,
        offsets: &mut Range<i64>,
        wait: Duration,
        visit: Visit,
    ) -> Result<Outcome, BrokerError> {
        if !self.cursors.get(&partition).is_some_and(|cursor| cursor.reaches(offsets.start)) {
            self.assign(&Offsets::from([(partition, offsets.start)]))?;
        }
        let Fetching { cursors, connection, topic, .. } = self;
        let cursor = cursors.get_mut(&partition).expect("it is assigned");
        let position = || {
            let positions = connection.consumer.position().ok()?;
            positions.find_partition(topic, partition)?.offset().to_raw()
        };
        match cursor.read(offsets, wait, &position, visit) {
            Ok(Stop::Done) => Ok(Outcome::Read),
            Ok(Stop::StuckAtEnd) => Ok(Outcome::InDoubt),
            Ok(Stop::Silent) => connection.report().map_or(Ok(Outcome::Read), Err),
            Err(error) => {
                // The client passes over what it cannot decode, so it must not go on from here.
                self.unassign([partition]);
                match error.rdkafka_error_code() {
                    Some(Code::AutoOffsetReset | Code::OffsetOutOfRange) => Ok(Outcome::InDoubt),
                    _ => Err(self.connection.explain(error)),
                }
            }
        }
    }
}

/// Why a cursor has stopped reading.
enum Stop {
    Done,
    Silent,
    StuckAtEnd,
}

impl Cursor {
    fn new(queue: PartitionQueue<Reports>, next: i64) -> Cursor {
        Cursor {
            queue,
            next,
            held: None,
            message_bytes: 1024,
            has_begun: false,
            waiting_at_end: None,
            is_at_end: false,
            known_end: 0,
        }
    }

    fn reaches(&self, start: i64) -> bool {
        let dropped = u64::try_from(start - self.next);
        dropped.is_ok_and(|count| count.saturating_mul(self.message_bytes) <= MOST_DROPPED_BYTES)
    }

    /// `position` asks for the offset that the client has come to, past any transaction's marker.
    fn read(
        &mut self,
        offsets: &mut Range<i64>,
        wait: Duration,
        position: &dyn Fn() -> Option<i64>,
        visit: Visit,
    ) -> Result<Stop, KafkaError> {
        let stop = self.read_queue(offsets, wait, position, visit);
        self.next = self.next.max(offsets.start);
        stop
    }

    fn read_queue(
        &mut self,
        offsets: &mut Range<i64>,
        wait: Duration,
        position: &dyn Fn() -> Option<i64>,
        visit: Visit,
    ) -> Result<Stop, KafkaError> {
        let mut goes_on = true;
        if let Some(Held { offset, value }) = self.held.take_if(|held| held.offset < offsets.end) {
            goes_on = offer(offsets, offset, value.as_deref(), visit);
        } else if self.held.is_some() {
            offsets.start = offsets.end;
        }
        while goes_on && !offsets.is_empty() {
            let event = self.queue.poll(Duration::ZERO);
            // A marker at the range's end gives no event, and should not be waited for.
            if event.is_none() && self.has_begun && position() >= Some(offsets.end) {
                offsets.start = offsets.end;
                break;
            }
            let message = match event.or_else(|| self.queue.poll(wait)) {
                Some(Ok(message)) => message,
                Some(Err(KafkaError::PartitionEOF(_))) => {
                    self.has_begun = true;
                    self.is_at_end = true;
                    if self.known_end >= offsets.end {
                        offsets.start = offsets.end;
                    }
                    continue;
                }
                Some(Err(error)) => return Err(error),
                None if !self.is_at_end => return Ok(Stop::Silent),
                None => {
                    let waited = self.waiting_at_end.get_or_insert_with(Instant::now).elapsed();
                    return Ok(if waited < END_PATIENCE { Stop::Silent } else { Stop::StuckAtEnd });
                }
            };
            self.has_begun = true;
            self.is_at_end = false;
            self.waiting_at_end = None;
            self.message_bytes = message.payload_len().max(64) as u64;
            let offset = message.offset();
            if offset >= offsets.end {
                self.held = Some(Held { offset, value: message.payload().map(<[u8]>::to_vec) });
                offsets.start = offsets.end;
            } else {
                goes_on = offer(offsets, offset, message.payload(), visit);
            }
        }
        self.waiting_at_end = None;
        Ok(Stop::Done)
    }
}

/// Visits a message unless it is before the range, or a tombstone. Returns whether to go on.
fn offer(offsets: &mut Range<i64>, offset: i64, value: Option<&[u8]>, visit: Visit) -> bool {
    if offset < offsets.start {
        return true;
    }
    offsets.start = offset + 1;
    value.is_none_or(|value| visit(offset, value).is_continue())
}
