//! Why a batch cannot be computed.

use xdl_spec::limits;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error(
        "the layers would put out more than the limit of {} numbers for one batch\n  help: lower `data.batch_size`, or give long sequences a `max_length`",
        limits::BATCH_ACTIVATIONS
    )]
    BatchTooLarge,
    #[error(
        "a transformer has met a sequence of more than the limit of {} ids\n  help: give the feature a `max_length`",
        limits::ATTENDED_POSITIONS
    )]
    SequenceTooLong,
    #[error("the loss or its gradient has overflowed")]
    Diverged,
    /// Another back end has failed, or the user's code in it.
    #[error("{0}")]
    Backend(String),
}
