//! How a call to a model server can fail.

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The run has moved on. The caller should ask the coordinator what to do now.
    #[error("the request is for an earlier step or generation")]
    Late,
    /// A server has lost steps, so all must go back to the last checkpoint.
    #[error("{0}")]
    Lost(String),
    /// The call may be tried again.
    #[error("a server does not answer")]
    Unreachable,
    /// A server's own words about a checkpoint that it found damaged.
    #[error("{0}")]
    Damaged(String),
    /// Any other failure of a server, in its own words.
    #[error("{0}")]
    Failed(String),
    /// A save has failed for a cause that may pass, and the weights are as they were.
    #[error("{0}")]
    Unsaved(String),
    /// The tables are about to outgrow the memory, and should be saved.
    #[error("{0}")]
    Shortage(String),
    #[error("the weights of `{0}` have overflowed")]
    Diverged(String),
    #[error(
        "the table `{0}` can take no more rows\n  help: give the process more memory, or lower `dim`"
    )]
    Full(String),
    #[error(transparent)]
    Checkpoint(#[from] xdl_checkpoint::Error),
}

impl From<xdl_storage::Error> for Error {
    fn from(error: xdl_storage::Error) -> Error {
        Error::Checkpoint(error.into())
    }
}

impl From<xdl_weights::Error> for Error {
    fn from(error: xdl_weights::Error) -> Error {
        match error {
            xdl_weights::Error::Damaged(message) => Error::Damaged(message),
            xdl_weights::Error::Failed(message) => Error::Failed(message),
            xdl_weights::Error::Diverged(name) => Error::Diverged(name),
            xdl_weights::Error::Full(table) => Error::Full(table),
            xdl_weights::Error::Checkpoint(error) => Error::Checkpoint(error),
        }
    }
}
