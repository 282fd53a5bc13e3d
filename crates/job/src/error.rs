//! All that can go wrong in a training run.

use xdl_spec::Model;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The model file is wrong.
    #[error(transparent)]
    Model(#[from] xdl_spec::Error),
    #[error(transparent)]
    Data(xdl_data::Error),
    #[error(transparent)]
    Checkpoint(#[from] xdl_checkpoint::Error),
    /// The model servers have refused or failed.
    #[error(transparent)]
    Store(xdl_model_server::Error),
    #[error(transparent)]
    Executor(#[from] xdl_executor::Error),
    /// The command line, or the library's caller, is wrong.
    #[error("{0}")]
    Usage(String),
    #[error("{0}")]
    Other(String),
}

impl From<xdl_data::Error> for Error {
    fn from(error: xdl_data::Error) -> Error {
        xdl_inference::Error::from(error).into()
    }
}

impl From<xdl_storage::Error> for Error {
    fn from(error: xdl_storage::Error) -> Error {
        xdl_inference::Error::from(error).into()
    }
}

impl From<xdl_weights::Error> for Error {
    fn from(error: xdl_weights::Error) -> Error {
        xdl_model_server::Error::from(error).into()
    }
}

impl From<xdl_model_server::Error> for Error {
    fn from(error: xdl_model_server::Error) -> Error {
        match error {
            xdl_model_server::Error::Checkpoint(error) => Error::Checkpoint(error),
            other => Error::Store(other),
        }
    }
}

impl From<xdl_inference::Error> for Error {
    fn from(error: xdl_inference::Error) -> Error {
        use xdl_inference::Error as Inference;
        match error {
            Inference::Model(error) => Error::Model(error),
            Inference::Data(error) => Error::Data(error),
            Inference::Checkpoint(error) => Error::Checkpoint(error),
            Inference::Weights(error) => error.into(),
            Inference::Executor(error) => Error::Executor(error),
            Inference::Usage(message) => Error::Usage(message),
            Inference::Request(_) | Inference::Other(_) => Error::Other(error.to_string()),
        }
    }
}

impl Error {
    /// An error in the files that `key` names, with the key's line.
    pub(crate) fn at_key(model: &Model, key: &str, error: xdl_data::Error) -> Error {
        Error::Other(format!("{key}: {error}\n  --> {}", model.error(key, "").place))
    }

    /// Whether a checkpoint is damaged, so that an earlier one may do.
    pub fn is_damage(&self) -> bool {
        matches!(
            self,
            Error::Checkpoint(xdl_checkpoint::Error::Damaged { .. })
                | Error::Store(xdl_model_server::Error::Damaged(_))
        )
    }

    /// Whether the run's storage has failed for a cause that may pass.
    pub fn is_transient(&self) -> bool {
        matches!(self, Error::Checkpoint(xdl_checkpoint::Error::Storage(error)) if error.is_transient())
    }

    /// Whether the run's folder is another job's now, or has been removed or replaced.
    pub fn is_lost_claim(&self) -> bool {
        use xdl_checkpoint::Error::{InUse, Replaced};
        matches!(self, Error::Checkpoint(InUse { .. } | Replaced { .. }))
    }
}
