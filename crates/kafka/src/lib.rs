//! Kafka's brokers, through librdkafka. Without the feature `rdkafka` the crate is empty, so turning that on
//! rebuilds only this and the programs.

#[cfg(feature = "rdkafka")]
mod client;

/// Makes `data.train.kafka` possible in this process, if it was built with the feature.
pub fn install() {
    #[cfg(feature = "rdkafka")]
    xdl_data::topic::install_kafka(&client::Librdkafka);
}
