//! Messages, and the checked way between them and the types that the rest of the code uses.

pub(crate) mod control;
pub(crate) mod tensors;

use std::time::Duration;

use prost::Message;
use tonic::{Code, Status};
use xdl_model_server::Error;

use crate::proto::{self, refusal::Kind};

/// The most that a process sends or takes in one message.
pub(crate) const MESSAGE_BYTES: usize = 1 << 30;

/// The network and the clock.
pub trait Transport: Send + Sync {
    /// Makes all the calls at once, each to its server, and waits for all of them.
    fn call(&self, calls: Vec<(usize, Call)>) -> Vec<Result<Answer, Status>>;
    /// The same, each to the worker at its address.
    fn call_peers(&self, calls: Vec<(String, Call)>) -> Vec<Result<Answer, Status>>;
    fn now(&self) -> Duration;
    fn sleep(&self, time: Duration);
}

/// Takes each call with its request and its response.
macro_rules! define {
    ($($name:ident $request:ident $response:ident,)*) => {
        #[derive(Clone, Debug)]
        pub enum Call {
            $($name(proto::$request),)*
        }

        #[derive(Clone, Debug)]
        #[expect(clippy::large_enum_variant, reason = "the large kind is also the most common")]
        pub enum Answer {
            $($name(proto::$response),)*
        }

        impl Call {
            pub(crate) fn bytes(&self) -> usize {
                match self { $(Call::$name(message) => message.encoded_len(),)* }
            }
        }

        impl Answer {
            pub(crate) fn bytes(&self) -> usize {
                match self { $(Answer::$name(message) => message.encoded_len(),)* }
            }
        }
    };
}
define! {
    Restore RestoreRequest Empty,
    Pull PullRequest PullResponse,
    Push PushRequest Empty,
    Measure MeasureRequest MeasureResponse,
    CountRows Version RowCounts,
    BeginSave BeginSaveRequest BeginSaveResponse,
    FinishSave FinishSaveRequest FinishSaveResponse,
    Hold HoldRequest Empty,
    Lookup LookupRequest LookupResponse,
    Exchange ExchangeRequest Empty,
    Share ShareRequest Floats,
    Fetch FetchRequest Floats,
    Contribute ContributeRequest Empty,
    Give GiveRequest Empty,
    Poll PollRequest PollResponse,
    Heartbeat HeartbeatRequest HeartbeatResponse,
}

impl Call {
    /// Whether it goes from a server to a server, or from a worker to a worker.
    pub(crate) fn is_between_peers(&self) -> bool {
        matches!(self, Call::Share(_) | Call::Give(_))
    }
}

/// What is wrong with a message.
pub(crate) type Invalid = String;

pub(crate) fn require(holds: bool, what: &str) -> Result<(), Invalid> {
    holds.then_some(()).ok_or_else(|| what.to_owned())
}

pub(crate) fn refuse(error: Error) -> Status {
    let (kind, text) = match error {
        Error::Late => (Kind::Late, error.to_string()),
        Error::Lost(text) => (Kind::Lost, text),
        Error::Diverged(name) => (Kind::Diverged, name),
        Error::Shortage(text) => (Kind::Shortage, text),
        Error::Unsaved(text) => (Kind::Unsaved, text),
        Error::Checkpoint(xdl_checkpoint::Error::Damaged { .. }) => {
            (Kind::Damaged, error.to_string())
        }
        other => (Kind::Failed, other.to_string()),
    };
    Status::with_details(
        Code::Aborted,
        &text,
        proto::Refusal { kind: kind.into(), text: text.clone() }.encode_to_vec().into(),
    )
}

/// What a failed call to `peer` means. All that the peer did not say itself is the network's doing.
pub(crate) fn understand(status: &Status, peer: &str) -> Error {
    match (status.code(), proto::Refusal::decode(status.details())) {
        (Code::Aborted, Ok(refusal)) => match refusal.kind() {
            Kind::Late => Error::Late,
            Kind::Lost => Error::Lost(format!("{peer} was lost: {}", refusal.text)),
            Kind::Diverged => Error::Diverged(refusal.text),
            Kind::Damaged => Error::Damaged(refusal.text),
            Kind::Shortage => Error::Shortage(format!("{peer}: {}", refusal.text)),
            Kind::Unsaved => Error::Unsaved(format!("{peer}: {}", refusal.text)),
            Kind::Failed => Error::Failed(format!("{peer}: {}", refusal.text)),
        },
        (
            Code::Unauthenticated
            | Code::PermissionDenied
            | Code::InvalidArgument
            | Code::OutOfRange
            | Code::Unimplemented,
            _,
        ) => Error::Failed(format!("{peer} refused a call: {}", status.message())),
        _ => Error::Unreachable,
    }
}
