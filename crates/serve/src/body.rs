//! Receives a request's body within the limits on its size and time, before any of it is parsed.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::http::StatusCode;
use bytes::Bytes;
use http_body_util::BodyExt;

use crate::limits;
use crate::memory::{MemoryBudget, Reservation};
use crate::refusal::Refusal;

/// How long the rest of an unwanted body is received and thrown away.
const DISCARD_TIMEOUT: Duration = Duration::from_secs(5);

/// A body that has not been read yet. A client that is still sending one would not see an early
/// answer if the connection closed, so dropping this receives the rest and throws it away.
pub(crate) struct UnreadBody(Option<Body>);

pub(crate) struct ReceivedBody {
    pub bytes: Bytes,
    pub reservation: Reservation,
}

impl UnreadBody {
    pub fn new(body: Body) -> UnreadBody {
        UnreadBody(Some(body))
    }

    pub async fn receive(
        mut self,
        memory: &MemoryBudget,
        timeout: Duration,
    ) -> Result<ReceivedBody, Refusal> {
        let body = self.0.as_mut().expect("it is there until it is received or dropped");
        let Ok(received) = tokio::time::timeout(timeout, read_whole(body, memory)).await else {
            // This client gets no more time.
            self.0 = None;
            let message = format!("the body did not arrive within {timeout:?}");
            return Err(Refusal::new(StatusCode::REQUEST_TIMEOUT, message));
        };
        if received.is_ok() {
            self.0 = None;
        }
        received
    }
}

impl Drop for UnreadBody {
    fn drop(&mut self) {
        if let Some(mut body) = self.0.take()
            && !body.is_end_stream()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let discard = async move { while let Some(Ok(_)) = body.frame().await {} };
            runtime.spawn(tokio::time::timeout(DISCARD_TIMEOUT, discard));
        }
    }
}

/// Bytes count against `memory` as they arrive, so a client cannot hold room that it does not fill.
async fn read_whole(body: &mut Body, memory: &MemoryBudget) -> Result<ReceivedBody, Refusal> {
    let announced = body.size_hint();
    if announced.lower() > limits::BODY_BYTES as u64 {
        return Err(too_large());
    }
    let most_bytes = announced.upper().map_or(limits::BODY_BYTES, |bytes| bytes as usize);
    // Frames are copied, since a small one would keep the connection's whole buffer alive.
    let mut bytes = Vec::new();
    let mut reservation = memory.empty_reservation();
    while let Some(frame) = body.frame().await {
        let frame = frame
            .map_err(|error| Refusal::bad(format!("the body did not arrive whole: {error}")))?;
        let Ok(data) = frame.into_data() else { continue };
        let length = bytes.len() + data.len();
        if length > limits::BODY_BYTES {
            return Err(too_large());
        }
        reservation.grow(data.len())?;
        if bytes.capacity() < length {
            let capacity = (length + length / 2).min(most_bytes).max(length);
            if bytes.try_reserve_exact(capacity - bytes.len()).is_err() {
                return Err(Refusal::overloaded("it has no memory for the body"));
            }
        }
        bytes.extend_from_slice(&data);
    }
    Ok(ReceivedBody { bytes: bytes.into(), reservation })
}

fn too_large() -> Refusal {
    let message = format!(
        "the body is larger than the limit of {} MiB; send fewer rows at a time",
        limits::BODY_BYTES >> 20
    );
    Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, message)
}
