//! A Kafka topic's messages as batches.
//!
//! | File | What happens |
//! |---|---|
//! | `broker.rs` | The seam to Kafka's client. |
//! | `sample.rs` | Some first messages show the columns' types. |
//! | `round.rs` | A round's offsets are cut into windows, whose rows are dealt to batches. |
//! | `fetch.rs` | A thread fetches a window's messages. |
//! | `decoder.rs` | A pool thread makes a batch of its own rows, through `json_rows.rs` or `arrow_rows.rs`. |
//! | `feed.rs` | [`TopicFeed::get`] keeps both ahead of the step. |

mod arrow_rows;
mod broker;
mod decoder;
mod feed;
mod fetch;
mod json_rows;
mod json_types;
mod message;
mod offsets;
mod round;
mod sample;
mod sift;

pub use arrow_rows::rows_in_message;
pub use broker::{Broker, BrokerError, Extent, KafkaClient, Visit, connect, install_kafka};
pub use feed::TopicFeed;
pub use offsets::{OffsetSet, lost_messages};
pub use round::{MessageRun, TopicRound, proportional_shares};
pub use sample::{Sampled, TopicSample};
