//! How a call fails: what the handler says, and what the caller makes of it.

use prost::Message;
use tonic::{Code, Status};

use crate::proto::{self, refusal::Kind};

/// What is wrong with a message, as a clause such as "it has no version".
pub type Invalid = String;

/// Fails with `what` unless the condition holds.
pub fn require(holds: bool, what: &str) -> Result<(), Invalid> {
    if holds { Ok(()) } else { Err(what.to_owned()) }
}

/// The status for a request that is malformed or out of range.
pub fn invalid_request(what: Invalid) -> Status {
    Status::invalid_argument(format!("the message is not valid: {what}"))
}

/// The error message for an answer that is malformed or out of range.
pub fn invalid_answer(what: Invalid) -> String {
    format!("a server's answer is not valid: {what}")
}

/// The status for a call that was understood, and could not be met.
pub fn refusal(kind: Kind, text: String) -> Status {
    let details = proto::Refusal { kind: kind.into(), text: text.clone() };
    Status::with_details(Code::Aborted, text, details.encode_to_vec().into())
}

/// What a failed call means to its caller.
pub enum CallFailure {
    /// The other process could not meet the call, or would not take it. The message is ready to show.
    Refused { kind: Kind, message: String },
    /// The other process has not answered, so the call may be tried again.
    Unreachable,
}

impl CallFailure {
    /// `peer` names the process that was called. All that it did not say itself is the network's doing.
    pub fn of(status: &Status, peer: &str) -> CallFailure {
        match status.code() {
            Code::Aborted => {
                let Ok(refusal) = proto::Refusal::decode(status.details()) else {
                    return CallFailure::Unreachable;
                };
                let kind = refusal.kind();
                let message = match kind {
                    Kind::Late | Kind::Diverged | Kind::Damaged => refusal.text,
                    Kind::Lost => format!("{peer} was lost: {}", refusal.text),
                    Kind::Shortage | Kind::Unsaved | Kind::Failed => {
                        format!("{peer}: {}", refusal.text)
                    }
                };
                CallFailure::Refused { kind, message }
            }
            Code::Unauthenticated
            | Code::PermissionDenied
            | Code::InvalidArgument
            | Code::OutOfRange
            | Code::Unimplemented => CallFailure::Refused {
                kind: Kind::Failed,
                message: format!("{peer} refused a call: {}", status.message()),
            },
            _ => CallFailure::Unreachable,
        }
    }
}

/// The innermost cause of a failed call, such as "connection refused".
pub fn root_cause(status: &Status) -> String {
    let Some(mut cause) = std::error::Error::source(status) else {
        return status.message().to_owned();
    };
    while let Some(inner) = cause.source() {
        cause = inner;
    }
    cause.to_string()
}
