//! Why a table server cannot meet a call.

use tonic::Status;
use xdl_rpc::proto::refusal::Kind;
use xdl_rpc::{ServerPlace, refusal};

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    /// The caller takes this server for another. The place is this server's own.
    #[error("it is server {} of {}\n  help: give every process the same --ps-hosts", .0.index, .0.servers)]
    OtherPlace(ServerPlace),
    /// The checkpoint in this folder has another fingerprint than the caller's.
    #[error("{0} holds other weights\n  help: give every process the same --checkpoint")]
    OtherWeights(String),
    #[error("it has yet to restore this version")]
    NotLoaded,
    #[error(transparent)]
    Tables(#[from] xdl_inference::Error),
}

impl From<xdl_checkpoint::Error> for Error {
    fn from(error: xdl_checkpoint::Error) -> Error {
        Error::Tables(error.into())
    }
}

impl From<xdl_weights::Error> for Error {
    fn from(error: xdl_weights::Error) -> Error {
        Error::Tables(error.into())
    }
}

impl From<Error> for Status {
    fn from(error: Error) -> Status {
        // For a damaged checkpoint, the caller may fall back on an earlier one.
        let is_damage = matches!(&error, Error::Tables(error) if error.is_damage());
        refusal(if is_damage { Kind::Damaged } else { Kind::Failed }, error.to_string())
    }
}
