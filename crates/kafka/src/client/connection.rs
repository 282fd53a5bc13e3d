//! One librdkafka client, and what its errors mean for a run.

use std::sync::{Arc, Mutex, PoisonError};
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

/// Keeps what librdkafka reports in the background, which says more than a timeout does.
pub(super) struct Reports {
    security: Security,
    last: Mutex<Option<BrokerError>>,
}

impl ClientContext for Reports {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!("librdkafka: {facility}: {}", self.security.redact(message));
    }

    fn error(&self, error: KafkaError, reason: &str) {
        let reason = self.security.redact(reason);
        let report = match error.rdkafka_error_code() {
            // These follow a more telling one, or come through a partition's queue too.
            Some(Code::AllBrokersDown | Code::PartitionEOF | Code::GroupAuthorizationFailed) => {
                return;
            }
            // A connection that breaks during SASL is reported as a failed authentication too.
            Some(Code::Authentication)
                if !reason.contains("Broker transport failure")
                    && !reason.contains("Timed out") =>
            {
                refused(reason)
            }
            _ if TLS_REFUSALS.iter().any(|words| reason.contains(words)) => refused(reason),
            _ => BrokerError::Away(reason),
        };
        *self.last.lock().unwrap_or_else(PoisonError::into_inner) = Some(report);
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
        let reports = Reports { security: security.clone(), last: Mutex::new(None) };
        let consumer = config.create_with_context(reports).map_err(|error| match error {
            // Its own text has the value.
            KafkaError::ClientConfig(_, _, property, _) => {
                refused(format!("{} has a value that is not accepted", variable_of(&property)))
            }
            other => refused(security.redact(&other.to_string())),
        })?;
        Ok(Connection { consumer: Arc::new(consumer) })
    }

    /// Takes in the background's events, which would otherwise pile up, and returns the last report.
    pub fn take_report(&self) -> Option<BrokerError> {
        // A poll that meets a line of the log returns nothing, as if there were no more.
        let mut quiet_polls = 0;
        while quiet_polls < 4 {
            quiet_polls =
                if self.consumer.poll(Duration::ZERO).is_some() { 0 } else { quiet_polls + 1 };
        }
        self.consumer.context().last.lock().unwrap_or_else(PoisonError::into_inner).take()
    }

    pub fn explain(&self, error: KafkaError) -> BrokerError {
        match error.rdkafka_error_code() {
            Some(code) => self.explain_code(code),
            None => BrokerError::Away(error.to_string()),
        }
    }

    pub fn explain_code(&self, code: Code) -> BrokerError {
        let report = self.take_report();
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
            _ => report.unwrap_or_else(|| BrokerError::Away(code.to_string())),
        }
    }
}
