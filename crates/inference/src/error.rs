//! All that can go wrong between a model file and its scores.

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The model file is wrong.
    #[error(transparent)]
    Model(#[from] xdl_spec::Error),
    #[error(transparent)]
    Data(xdl_data::Error),
    #[error(transparent)]
    Checkpoint(#[from] xdl_checkpoint::Error),
    #[error(transparent)]
    Weights(xdl_weights::Error),
    #[error(transparent)]
    Executor(#[from] xdl_executor::Error),
    #[error(transparent)]
    Request(#[from] xdl_data::BadRequest),
    /// The command line is wrong.
    #[error("{0}")]
    Usage(String),
    #[error("{0}")]
    Other(String),
}

impl From<xdl_data::Error> for Error {
    fn from(error: xdl_data::Error) -> Error {
        match error {
            xdl_data::Error::Model(error) => Error::Model(error),
            xdl_data::Error::Storage(xdl_storage::Error::Setting(message)) => Error::Usage(message),
            other => Error::Data(other),
        }
    }
}

impl From<xdl_storage::Error> for Error {
    fn from(error: xdl_storage::Error) -> Error {
        match error {
            xdl_storage::Error::Setting(message) => Error::Usage(message),
            other => Error::Checkpoint(other.into()),
        }
    }
}

impl From<xdl_weights::Error> for Error {
    fn from(error: xdl_weights::Error) -> Error {
        match error {
            xdl_weights::Error::Checkpoint(error) => Error::Checkpoint(error),
            other => Error::Weights(other),
        }
    }
}

impl Error {
    pub fn is_damage(&self) -> bool {
        matches!(
            self,
            Error::Checkpoint(xdl_checkpoint::Error::Damaged { .. })
                | Error::Weights(xdl_weights::Error::Damaged(_))
        )
    }
}
