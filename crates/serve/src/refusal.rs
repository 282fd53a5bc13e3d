//! Why a request gets no scores.

use axum::http::StatusCode;
use tonic::{Code, Status};

/// A message quotes names from the request, and gRPC sends it in a header.
const MOST_MESSAGE_CHARS: usize = 600;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Refusal {
    pub status: StatusCode,
    pub message: String,
}

impl Refusal {
    pub fn new(status: StatusCode, message: impl ToString) -> Refusal {
        let one_line = message.to_string().replace("\n  help: ", "; ");
        Refusal { status, message: one_line.chars().take(MOST_MESSAGE_CHARS).collect() }
    }

    pub fn bad(message: impl ToString) -> Refusal {
        Refusal::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn not_found(message: impl ToString) -> Refusal {
        Refusal::new(StatusCode::NOT_FOUND, message)
    }

    pub fn unavailable(message: impl ToString) -> Refusal {
        Refusal::new(StatusCode::SERVICE_UNAVAILABLE, message)
    }

    pub fn overloaded(why: &str) -> Refusal {
        let message = format!("the server is overloaded: {why}; try again shortly");
        Refusal::new(StatusCode::TOO_MANY_REQUESTS, message)
    }
}

impl From<xdl_data::BadRequest> for Refusal {
    fn from(error: xdl_data::BadRequest) -> Refusal {
        Refusal::bad(error)
    }
}

impl From<xdl_inference::Error> for Refusal {
    fn from(error: xdl_inference::Error) -> Refusal {
        match error {
            xdl_inference::Error::Request(error) => error.into(),
            other => Refusal::unavailable(other.to_string().lines().next().unwrap_or_default()),
        }
    }
}

impl From<Refusal> for Status {
    fn from(Refusal { status, message }: Refusal) -> Status {
        let code = match status {
            StatusCode::UNAUTHORIZED => Code::Unauthenticated,
            StatusCode::NOT_FOUND => Code::NotFound,
            StatusCode::REQUEST_TIMEOUT => Code::DeadlineExceeded,
            StatusCode::PAYLOAD_TOO_LARGE | StatusCode::TOO_MANY_REQUESTS => {
                Code::ResourceExhausted
            }
            StatusCode::SERVICE_UNAVAILABLE => Code::Unavailable,
            StatusCode::INTERNAL_SERVER_ERROR => Code::Internal,
            _ => Code::InvalidArgument,
        };
        Status::new(code, message)
    }
}
