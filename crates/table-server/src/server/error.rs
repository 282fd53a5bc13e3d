//! Why a table server cannot meet a call.

use tonic::Status;
use xdl_rpc::proto::refusal::Kind;
use xdl_rpc::{ServerPlace, proto, refusal};

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    /// The caller takes this server for another. The place is this server's own.
    #[error("it is server {} of {}\n  help: give every process the same --ps-hosts", .0.index, .0.servers)]
    OtherPlace(ServerPlace),
    /// The checkpoint in this folder has another fingerprint than the caller's.
    #[error(
        "{0} holds other weights\n  help: unless the run was just rolled back, give every process the same --checkpoint"
    )]
    OtherWeights(String),
    #[error("it has yet to restore this version")]
    NotLoaded,
    /// Neither storage nor another replica has given a version.
    #[error("{unread}\n  nor could it be copied: {uncopied}")]
    Uncopied { unread: Box<Error>, uncopied: xdl_weights::Error },
    #[error("loading has panicked; its log says where")]
    Panicked,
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

impl From<Error> for proto::Refusal {
    fn from(error: Error) -> proto::Refusal {
        // For a damaged checkpoint, the caller may fall back on an earlier one.
        let cause = if let Error::Uncopied { unread, .. } = &error { unread } else { &error };
        let is_damage = matches!(cause, Error::Tables(error) if error.is_damage());
        let kind = if is_damage { Kind::Damaged } else { Kind::Failed };
        proto::Refusal { kind: kind.into(), text: error.to_string() }
    }
}

impl From<Error> for Status {
    fn from(error: Error) -> Status {
        let own = proto::Refusal::from(error);
        refusal(own.kind(), own.text)
    }
}
