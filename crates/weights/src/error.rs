//! What can go wrong while weights are read, written or looked up.

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// Another process's own words about a checkpoint that it found damaged.
    #[error("{0}")]
    Damaged(String),
    /// Any other failure, in words for the user.
    #[error("{0}")]
    Failed(String),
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
