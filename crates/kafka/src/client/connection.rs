//! One librdkafka client, and what its errors mean for a run.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{ClientConfig, ClientContext};
use xdl_data::topic::BrokerError;

use super::security::{HELP, Security, variable_of};

/// A question to the brokers holds the coordinator up for at most this long.
pub(super) const TIMEOUT: Duration = Duration::from_secs(2);
/// What librdkafka says when one side does not accept the other's certificate.
const TLS_REFUSALS: [&str; 4] =
    ["certificate verify failed", "alert certificate", "alert bad certificate", "alert unknown ca"];
/// What it says of a failed login that was only a lost connection.
const BROKEN_OFF: [&str; 4] = ["transport failure", "Timed out", "Disconnected", "destroyed"];

/// Keeps what librdkafka reports in the background, which says more than a timeout does.
pub(super) struct Reports {
    security: Security,
    /// A refusal, or else the last trouble.
    last: Mutex<Option<BrokerError>>,
    log_lines: AtomicU64,
}

impl Reports {
    fn last(&self) -> MutexGuard<'_, Option<BrokerError>> {
        self.last.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl ClientContext for Reports {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        self.log_lines.fetch_add(1, Relaxed);
        tracing::debug!("librdkafka: {facility}: {}", self.security.redact(message));
    }

    fn error(&self, error: KafkaError, reason: &str) {
        let says = |phrases: &[&str]| phrases.iter().any(|words| reason.contains(words));
        let is_refusal = match error.rdkafka_error_code() {
            // These follow a more telling one, or are no trouble.
            Some(Code::AllBrokersDown | Code::PartitionEOF | Code::GroupAuthorizationFailed) => {
                return;
            }
            Some(Code::Authentication) => !says(&BROKEN_OFF),
            _ => says(&TLS_REFUSALS),
        };
        let reason = self.security.redact(reason);
        let mut last = self.last();
        if is_refusal {
            *last = Some(refused(reason));
        } else if last.as_ref().is_none_or(BrokerError::may_pass) {
            *last = Some(BrokerError::Away(reason));
        }
    }
}

impl ConsumerContext for Reports {}

fn refused(reason: String) -> BrokerError {
    BrokerError::Refused { reason, help: HELP.into() }
}

pub(super) struct Connection {
    pub consumer: Arc<BaseConsumer<Reports>>,
}

impl Connection {
    pub fn open(
        brokers: &str,
        security: &Security,
        more: &[(&str, &str)],
    ) -> Result<Connection, BrokerError> {
        let mut config = ClientConfig::new();
        config
            .set("bootstrap.servers", brokers)
            .set("client.id", "xdl")
            .set("isolation.level", "read_committed")
            .set("allow.auto.create.topics", "false")
            .set("enable.metrics.push", "false")
            .set("socket.keepalive.enable", "true")
            .set("reconnect.backoff.max.ms", "2000")
            .set_log_level(RDKafkaLogLevel::Warning);
        for &(property, value) in more {
            config.set(property, value);
        }
        security.configure(&mut config);
        let reports = Reports {
            security: security.clone(),
            last: Mutex::new(None),
            log_lines: AtomicU64::new(0),
        };
        let consumer = config.create_with_context(reports).map_err(|error| match error {
            // Its own text has the value.
            KafkaError::ClientConfig(_, _, property, _) => {
                refused(format!("{} has a value that is not accepted", variable_of(&property)))
            }
            other => refused(security.redact(&other.to_string())),
        })?;
        Ok(Connection { consumer: Arc::new(consumer) })
    }

    /// Takes in the background's events, which would otherwise pile up.
    fn reports(&self) -> &Reports {
        let reports = self.consumer.context();
        loop {
            let lines = reports.log_lines.load(Relaxed);
            // A poll that meets a line of the log returns nothing too.
            if self.consumer.poll(Duration::ZERO).is_none()
                && reports.log_lines.load(Relaxed) == lines
            {
                return reports;
            }
        }
    }

    /// It stays until it is forgotten, since librdkafka does not repeat itself.
    pub fn report(&self) -> Option<BrokerError> {
        self.reports().last().clone()
    }

    /// Whatever was wrong has passed.
    pub fn forget_report(&self) {
        *self.reports().last() = None;
    }

    pub fn explain(&self, error: KafkaError) -> BrokerError {
        match error.rdkafka_error_code() {
            Some(code) => self.explain_code(code),
            None => BrokerError::Away(error.to_string()),
        }
    }

    pub fn explain_code(&self, code: Code) -> BrokerError {
        match code {
            Code::UnknownTopic | Code::UnknownTopicOrPartition | Code::UnknownTopicId => {
                BrokerError::NoTopic
            }
            Code::TopicAuthorizationFailed | Code::ClusterAuthorizationFailed => {
                refused(code.to_string())
            }
            Code::BadMessage
            | Code::BadCompression
            | Code::NotImplemented
            | Code::UnsupportedCompressionType => {
                let help = "compress the topic with gzip, snappy, lz4 or zstd, or leave the damaged offsets out with `data.train.leave_out`";
                BrokerError::Refused { reason: code.to_string(), help: help.into() }
            }
            _ => self.report().unwrap_or_else(|| BrokerError::Away(code.to_string())),
        }
    }
}
