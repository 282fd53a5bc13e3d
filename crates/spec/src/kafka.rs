//! `data.train = { kafka = ..., topic = ... }`: a topic whose messages are the training rows.

use std::collections::BTreeMap;
use std::ops::Bound::Included;
use std::time::Duration;

use chrono::DateTime;

use crate::error::Result;
use crate::keys::{Conditional, Defaulted, Includes, Keys, Optional, keys};
use crate::kinds::{Choice, FRACTION, List, Number, Text};
use crate::section::Section;

/// An offset for each partition.
pub type Offsets = BTreeMap<i32, i64>;

#[derive(Clone, Debug, PartialEq)]
pub struct Kafka {
    /// One `HOST:PORT`, or several with commas.
    pub brokers: String,
    pub topic: String,
    pub format: MessageFormat,
    /// `None` is the earliest offset, or where the run of `train.init_from` has come to.
    pub start: Option<TopicStart>,
    /// What `start` came to when the topic was first looked at. It is not stored with the model.
    pub start_offsets: Option<Offsets>,
    /// How long rows wait for enough others to fill a batch.
    pub max_wait: Duration,
    pub max_bad_share: f64,
    /// Offsets that are not learnt, each as `TOPIC/PARTITION:FIRST-LAST`.
    pub leave_out: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MessageFormat {
    /// A message is one object, which is one row.
    Json,
    /// A message is an Arrow IPC stream of any number of rows.
    Arrow,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TopicStart {
    Earliest,
    Latest,
    Time { unix_millis: i64 },
}

const FORMATS: Choice<MessageFormat> =
    Choice(&[("json", MessageFormat::Json), ("arrow", MessageFormat::Arrow)]);
const WAIT_SECONDS: Number = Number::new("from 0 to 3600 seconds", Included(0.0), Included(3600.0));
/// Kafka's own limit.
const TOPIC_BYTES: usize = 249;

keys! {
    /// The keys of `data.train` where it is a Kafka topic.
    struct KafkaKeys {
        /// A Kafka broker as HOST:PORT, or several with commas
        kafka: Conditional<String> = Text;
        /// The topic whose messages are learnt
        topic: Conditional<String> = Text;
        /// A message is one JSON object, or an Arrow IPC stream
        format: Defaulted<MessageFormat> = FORMATS, default MessageFormat::Json;
        /// Where a new run begins: "earliest", "latest", or a time such as "2026-05-01T12:00:00Z"
        start: Optional<String> = Text;
        /// How long messages wait for enough others to fill a batch
        max_wait_seconds: Defaulted<f64> = WAIT_SECONDS, default 1.0;
        /// The share of recent rows that may be skipped because they are bad
        max_bad_share: Defaulted<f64> = FRACTION, default 0.0;
        /// Offsets not to learn, each as TOPIC/PARTITION:FIRST-LAST
        leave_out: Optional<Vec<String>> = List(Text);
    }
}

pub(crate) fn read_kafka<T: Keys + Includes<KafkaKeys>>(section: &mut Section<T>) -> Result<Kafka> {
    let brokers = section.get(KafkaKeys::kafka().required())?;
    if !brokers.split(',').all(is_address) {
        // The value is not shown, since it may hold a password.
        let help = "write \"HOST:PORT\"; TLS and SASL are set in the environment, as XDL_KAFKA_*";
        return Err(section.error("kafka", "is not a list of HOST:PORT").help(help));
    }
    let topic = section.get(KafkaKeys::topic().required())?;
    let is_legal = |own: char| own.is_ascii_alphanumeric() || "._-".contains(own);
    if topic.len() > TOPIC_BYTES || !topic.chars().all(is_legal) {
        let help = "name one topic, in up to 249 letters, digits, `.`, `_` and `-`";
        return Err(section.error("topic", format!("{topic:?} is not a topic's name")).help(help));
    }
    let format = section.get(KafkaKeys::format())?;
    let start = section.get(KafkaKeys::start())?;
    let refuse_start = |text: &str| {
        let help = "write \"earliest\", \"latest\", or a time such as \"2026-05-01T12:00:00Z\"";
        section.error("start", format!("{text:?} is not a place in a topic")).help(help)
    };
    let start =
        start.map(|text| parse_start(&text).ok_or_else(|| refuse_start(&text))).transpose()?;
    Ok(Kafka {
        brokers,
        topic,
        format,
        start,
        start_offsets: None,
        max_wait: Duration::from_secs_f64(section.get(KafkaKeys::max_wait_seconds())?),
        max_bad_share: section.get(KafkaKeys::max_bad_share())?,
        leave_out: section.get(KafkaKeys::leave_out())?.unwrap_or_default(),
    })
}

fn is_address(text: &str) -> bool {
    let Some((host, port)) = text.trim().rsplit_once(':') else { return false };
    !host.is_empty() && !host.contains(['/', '@', ' ']) && port.parse::<u16>().is_ok()
}

fn parse_start(text: &str) -> Option<TopicStart> {
    match text {
        "earliest" => Some(TopicStart::Earliest),
        "latest" => Some(TopicStart::Latest),
        _ => {
            let time = DateTime::parse_from_rfc3339(text).ok()?;
            // A broker reads negative times as its earliest or latest offset.
            Some(TopicStart::Time { unix_millis: time.timestamp_millis().max(0) })
        }
    }
}
