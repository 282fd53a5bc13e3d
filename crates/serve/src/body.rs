//! What every request passes before any of it is parsed: the token, and the limits on its body.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use hyper::{HeaderMap, StatusCode, header};
use subtle::ConstantTimeEq;

use crate::limits;
use crate::refusal::Refusal;
use crate::server::State;

/// Counts a body's bytes against the limit for all, until it is dropped.
pub(crate) struct Held(Arc<State>, usize);

impl Held {
    pub fn bytes(&self) -> usize {
        self.1
    }

    /// Counts more, and refuses if that is too much for all.
    pub fn grow(&mut self, bytes: usize) -> Result<(), Refusal> {
        self.1 += bytes;
        let others = self.0.body_bytes.fetch_add(bytes, Ordering::Relaxed);
        if others + bytes > limits::ALL_BODIES_BYTES {
            return Err(Refusal::overloaded("too many bytes are waiting"));
        }
        Ok(())
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.0.body_bytes.fetch_sub(self.1, Ordering::Relaxed);
    }
}

/// A request's body. A client that is still sending one would not see an early answer if the
/// connection closed, so whatever is left unread is received and thrown away.
pub(crate) struct Unread(Option<Incoming>);

impl From<Incoming> for Unread {
    fn from(body: Incoming) -> Unread {
        Unread(Some(body))
    }
}

impl Drop for Unread {
    fn drop(&mut self) {
        if let Some(mut body) = self.0.take().filter(|body| !body.is_end_stream())
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let discard = async move { while let Some(Ok(_)) = body.frame().await {} };
            runtime.spawn(tokio::time::timeout(std::time::Duration::from_secs(5), discard));
        }
    }
}

impl State {
    pub fn hold(self: &Arc<State>, bytes: usize) -> Result<Held, Refusal> {
        let mut held = Held(self.clone(), 0);
        held.grow(bytes).map(|()| held)
    }

    pub fn check_token(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        let Some(token) = &self.token else { return Ok(()) };
        let value = headers.get(header::AUTHORIZATION).map_or(&[][..], |value| value.as_bytes());
        let (scheme, given) = value.split_at_checked("Bearer ".len()).unwrap_or_default();
        let is_right = scheme.eq_ignore_ascii_case(b"Bearer ")
            & bool::from(token.as_bytes().ct_eq(given.trim_ascii()));
        is_right.then_some(()).ok_or_else(|| {
            Refusal::new(
                StatusCode::UNAUTHORIZED,
                "the token is missing or wrong; send `Authorization: Bearer TOKEN`",
            )
        })
    }

    /// Bytes count as they arrive, so a client cannot hold room that it does not fill.
    pub async fn receive(self: &Arc<State>, mut unread: Unread) -> Result<(Bytes, Held), Refusal> {
        let too_large = || {
            let message = format!(
                "the body is larger than the limit of {} MiB; send fewer rows at a time",
                limits::BODY_BYTES >> 20
            );
            Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, message)
        };
        let body = unread.0.as_mut().expect("it is taken only when dropped");
        if body.size_hint().lower() > limits::BODY_BYTES as u64 {
            return Err(too_large());
        }
        let most = body.size_hint().upper().map_or(limits::BODY_BYTES, |bytes| bytes as usize);
        // Copied, since a small frame would keep the connection's whole buffer alive.
        let (mut bytes, mut held) = (Vec::new(), Held(self.clone(), 0));
        let all = async {
            while let Some(frame) = body.frame().await {
                let frame = frame.map_err(|error| {
                    Refusal::bad(format!("the body did not arrive whole: {error}"))
                })?;
                let Ok(data) = frame.into_data() else { continue };
                if bytes.len() + data.len() > limits::BODY_BYTES {
                    return Err(too_large());
                }
                held.grow(data.len())?;
                if bytes.capacity() < held.1 {
                    let room = (held.1 + held.1 / 2).min(most).max(held.1);
                    let reserved = bytes.try_reserve_exact(room - bytes.len());
                    reserved.map_err(|_| Refusal::overloaded("it has no memory for the body"))?;
                }
                bytes.extend_from_slice(&data);
            }
            Ok(())
        };
        let Ok(received) = tokio::time::timeout(self.client_timeout, all).await else {
            unread.0 = None;
            let message = format!("the body did not arrive within {:?}", self.client_timeout);
            return Err(Refusal::new(StatusCode::REQUEST_TIMEOUT, message));
        };
        received?;
        unread.0 = None;
        Ok((bytes.into(), held))
    }
}
