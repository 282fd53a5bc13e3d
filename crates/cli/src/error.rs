//! Why a command has failed, which decides its exit code.

use std::process::ExitCode;

/// The exit code of a command that has worked, and has found a model to be worse than another.
pub const WORSE: u8 = 3;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The command line or the model file is wrong.
    #[error("{0}")]
    Usage(String),
    #[error("{0}")]
    Failed(String),
}

impl Error {
    pub fn exit_code(&self) -> ExitCode {
        match self {
            Error::Usage(_) => ExitCode::from(2),
            Error::Failed(_) => ExitCode::FAILURE,
        }
    }
}

impl From<xdl_job::Error> for Error {
    fn from(error: xdl_job::Error) -> Error {
        match error {
            xdl_job::Error::Model(_) | xdl_job::Error::Usage(_) => Error::Usage(error.to_string()),
            _ => Error::Failed(error.to_string()),
        }
    }
}

impl From<xdl_rpc::Error> for Error {
    fn from(error: xdl_rpc::Error) -> Error {
        match error {
            xdl_rpc::Error::Usage(message) => Error::Usage(message),
            xdl_rpc::Error::Network(message) => Error::Failed(message),
        }
    }
}

impl From<xdl_prepare::Error> for Error {
    fn from(error: xdl_prepare::Error) -> Error {
        match error {
            xdl_prepare::Error::Data(error) => error.into(),
            xdl_prepare::Error::Usage(message) => Error::Usage(message),
            xdl_prepare::Error::Input(message) => Error::Failed(message),
        }
    }
}

/// These are the user's mistakes in just the cases in which they are so in a training run.
macro_rules! from_as_in_training {
    ($($error:ty),*) => {$(
        impl From<$error> for Error {
            fn from(error: $error) -> Error {
                xdl_job::Error::from(error).into()
            }
        }
    )*};
}

from_as_in_training!(
    xdl_checkpoint::Error,
    xdl_data::Error,
    xdl_inference::Error,
    xdl_spec::Error,
    xdl_storage::Error
);
