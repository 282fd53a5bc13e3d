//! A model server's errors and a run's ending, on their way from one process to another.

use tonic::Status;
use xdl_model_server::Error;
use xdl_protocol::Ending;
use xdl_rpc::proto::{self, ending, refusal::Kind};
use xdl_rpc::{CallFailure, Invalid, invalid_answer, refusal};

pub(crate) fn write_error(error: Error) -> Status {
    match error {
        Error::Late => refusal(Kind::Late, error.to_string()),
        Error::Lost(text) => refusal(Kind::Lost, text),
        Error::Diverged(name) => refusal(Kind::Diverged, name),
        Error::Shortage(text) => refusal(Kind::Shortage, text),
        Error::Unsaved(text) => refusal(Kind::Unsaved, text),
        Error::Checkpoint(xdl_checkpoint::Error::Damaged { .. }) => {
            refusal(Kind::Damaged, error.to_string())
        }
        other => refusal(Kind::Failed, other.to_string()),
    }
}

/// `peer` names the process that was called.
pub(crate) fn read_error(status: &Status, peer: &str) -> Error {
    let CallFailure::Refused { kind, message } = CallFailure::of(status, peer) else {
        return Error::Unreachable;
    };
    match kind {
        Kind::Late => Error::Late,
        Kind::Lost => Error::Lost(message),
        Kind::Diverged => Error::Diverged(message),
        Kind::Damaged => Error::Damaged(message),
        Kind::Shortage => Error::Shortage(message),
        Kind::Unsaved => Error::Unsaved(message),
        Kind::Failed => Error::Failed(message),
    }
}

/// The error for a server's answer that does not pass its checks.
pub(crate) fn bad_answer(what: Invalid) -> Error {
    Error::Failed(invalid_answer(what))
}

pub(crate) fn write_ending(ending: &Ending) -> proto::Ending {
    let (kind, cause) = match ending {
        Ending::Finished => (ending::Kind::Finished, ""),
        Ending::StoppedEarly => (ending::Kind::StoppedEarly, ""),
        Ending::Interrupted => (ending::Kind::Interrupted, ""),
        Ending::Failed(cause) => (ending::Kind::Failed, cause.as_str()),
        _ => unreachable!("the crates are released together"),
    };
    proto::Ending { kind: kind.into(), cause: cause.to_owned() }
}

pub(crate) fn read_ending(ending: proto::Ending) -> Ending {
    match ending.kind() {
        ending::Kind::Finished => Ending::Finished,
        ending::Kind::StoppedEarly => Ending::StoppedEarly,
        ending::Kind::Interrupted => Ending::Interrupted,
        ending::Kind::Failed => Ending::Failed(ending.cause),
    }
}
