//! HTTP for the stores' clients: how long a request may take, and which answers are tried again.
//!
//! The client's own timeout covers a whole request, so a large one fails on a slow link. Here a
//! request fails only when the store has been silent:
//!
//! ```text
//! upload               answer's head   each piece of the answer
//! at the slowest rate  + SILENCE       SILENCE
//! ```
//!
//! TCP's own timeouts end a connection that dies during the upload.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::stream;
use http_body_util::{BodyExt, StreamBody};
use hyper::StatusCode;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse,
    HttpResponseBody, HttpService, ReqwestConnector,
};
use object_store::{Certificate, ClientConfigKey, ClientOptions};
use tokio::time::{sleep, timeout};

use crate::error::{TRANSIENT_CODES, tag};

const SILENCE: Duration = Duration::from_secs(30);
/// Half a megabit a second, for all uploads together.
const SLOWEST_BYTES_PER_SECOND: usize = 64 << 10;

/// The requests that may still be sending their bodies.
static SENDING: AtomicUsize = AtomicUsize::new(0);

#[derive(Clone, Debug, Default)]
pub(crate) struct Connector {
    /// Trusted beside the system's.
    pub authorities: Vec<Certificate>,
}

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let keys = [ClientConfigKey::ReadTimeout, ClientConfigKey::Timeout];
        let silence = match keys.iter().find_map(|key| options.get_config_value(key)) {
            Some(text) => humantime::parse_duration(&text).map_err(|error| {
                let source = format!("the timeout \"{text}\" is not such as 30s: {error}").into();
                object_store::Error::Generic { store: "HTTP", source }
            })?,
            None => SILENCE,
        };
        let mut options = options.clone().with_timeout_disabled().with_read_timeout_disabled();
        for authority in &self.authorities {
            options = options.with_root_certificate(authority.clone());
        }
        let client = ReqwestConnector::default().connect(&options)?;
        Ok(HttpClient::new(Patient { client, silence }))
    }
}

#[derive(Debug)]
struct Patient {
    client: HttpClient,
    silence: Duration,
}

fn silent(silence: Duration) -> HttpError {
    let why = format!("timed out: the store has been silent for {silence:?}");
    HttpError::new_boxed(HttpErrorKind::Timeout, why.into())
}

/// Returns when the slowest link, shared with the other uploads, would have sent `bytes`.
async fn time_to_send(mut bytes: usize) {
    struct Sending;
    impl Drop for Sending {
        fn drop(&mut self) {
            SENDING.fetch_sub(1, Ordering::Relaxed);
        }
    }
    SENDING.fetch_add(1, Ordering::Relaxed);
    let _sending = Sending;
    while bytes > 0 {
        let share = SLOWEST_BYTES_PER_SECOND.div_ceil(SENDING.load(Ordering::Relaxed));
        let sent = bytes.min(share);
        sleep(Duration::from_secs_f64(sent as f64 / share as f64)).await;
        bytes -= sent;
    }
}

/// The same body, which fails if any piece of it takes longer than `silence`.
fn watched(body: HttpResponseBody, silence: Duration) -> HttpResponseBody {
    let frames = stream::try_unfold(body, move |mut body| async move {
        let frame = timeout(silence, body.frame()).await.map_err(|_| silent(silence))?;
        Ok(frame.transpose()?.map(|frame| (frame, body)))
    });
    HttpResponseBody::new(StreamBody::new(frames))
}

#[async_trait::async_trait]
impl HttpService for Patient {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let bytes = request.body().content_length();
        let deadline = async {
            time_to_send(bytes).await;
            sleep(self.silence).await;
        };
        let response = tokio::select! {
            biased;
            response = self.client.execute(request) => response?,
            () = deadline => return Err(silent(self.silence)),
        };
        let (mut head, body) = response.into_parts();
        let mut body = watched(body, self.silence);

        // The client goes by the status alone: it repeats 408, 429 and every 5xx.
        if head.status == StatusCode::BAD_REQUEST {
            let text = body.bytes().await?;
            let code = str::from_utf8(&text).ok().and_then(|xml| tag(xml, "Code"));
            if code.is_some_and(|code| TRANSIENT_CODES.contains(&code)) {
                head.status = StatusCode::REQUEST_TIMEOUT;
            }
            body = text.into();
        } else if head.status == StatusCode::NOT_IMPLEMENTED {
            head.status = StatusCode::METHOD_NOT_ALLOWED;
        }
        Ok(HttpResponse::from_parts(head, body))
    }
}
