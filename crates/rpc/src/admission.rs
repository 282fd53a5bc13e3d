//! Which calls a port lets in. The headers decide that, before any of the message is read.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::http::HeaderMap;
use tonic::service::Interceptor;
use tonic::{Request, Status};
use xdl_net::Connection;

use crate::security::Security;

/// The header that tells which model and size of cluster a call belongs to.
pub(crate) const JOB_HEADER: &str = "xdl-job";
const LOGGED_REFUSALS: usize = 20;

#[derive(Clone)]
pub(crate) enum Admission {
    /// Lets in the calls of one job that have the token, and tells any other what is wrong.
    Job(Arc<JobCheck>),
    /// Lets in any call that has the token. To any other the port seems not to be there yet.
    Token(Arc<Security>),
}

pub(crate) struct JobCheck {
    security: Security,
    job: String,
    refusals: AtomicUsize,
}

impl Admission {
    pub fn for_job(security: Security, job: String) -> Admission {
        Admission::Job(Arc::new(JobCheck { security, job, refusals: AtomicUsize::new(0) }))
    }

    pub fn check(&self, headers: &HeaderMap) -> Result<(), Status> {
        match self {
            Admission::Job(check) => check.check(headers),
            Admission::Token(security) if security.has_token(headers) => Ok(()),
            Admission::Token(_) => Err(Status::unavailable("")),
        }
    }
}

impl Interceptor for Admission {
    fn call(&mut self, request: Request<()>) -> Result<Request<()>, Status> {
        let Err(status) = self.check(request.metadata().as_ref()) else { return Ok(request) };
        if let Admission::Job(check) = self {
            check.log_refusal(&request, &status);
        }
        Err(status)
    }
}

impl JobCheck {
    fn check(&self, headers: &HeaderMap) -> Result<(), Status> {
        if !self.security.has_token(headers) {
            return Err(Status::unauthenticated(
                "XDL_TOKEN is missing or wrong; give every process the same one",
            ));
        }
        if headers.get(JOB_HEADER).is_none_or(|theirs| *theirs != self.job) {
            let help = "give every process the same model file, --set, --ps-hosts and --workers";
            return Err(Status::permission_denied(format!(
                "it runs another model, or a cluster of another size; {help}"
            )));
        }
        Ok(())
    }

    fn log_refusal(&self, request: &Request<()>, status: &Status) {
        if self.refusals.fetch_add(1, Ordering::Relaxed) >= LOGGED_REFUSALS {
            return;
        }
        let caller = match request.extensions().get::<Arc<Connection>>() {
            Some(connection) => format!(" from {}", connection.client_address()),
            None => String::new(),
        };
        tracing::warn!("refused a call{caller}: {}", status.message());
    }
}
