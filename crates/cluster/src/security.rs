//! A cluster's token and certificates, and which calls they let in.

use axum::http::HeaderMap;
use tonic::Status;
use tonic::metadata::{AsciiMetadataValue, MetadataMap};
use tonic::transport::{Certificate, ClientTlsConfig};
use xdl_net::Token;

/// The header that tells which model and size of cluster a call belongs to.
const JOB: &str = "xdl-job";

#[derive(Clone, Default)]
pub struct Security {
    pub(crate) token: Option<Token>,
    pub tls: Tls,
    /// Allows a listener beyond loopback with no token.
    pub insecure: bool,
}

/// A process's certificates, all in PEM.
#[derive(Clone, Default)]
pub struct Tls {
    /// What this process's listener presents: a certificate and its key.
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
    /// What the servers' certificates must be signed by.
    pub authority: Option<Vec<u8>>,
}

impl Security {
    /// `token` is printable ASCII.
    pub fn new(token: Option<&str>, tls: Tls, insecure: bool) -> Security {
        Security { token: token.map(Token::new), tls, insecure }
    }

    /// Adds the job and the token to an outgoing call.
    pub(crate) fn sign(&self, job: &AsciiMetadataValue, headers: &mut MetadataMap) {
        headers.insert(JOB, job.clone());
        if let Some(token) = &self.token {
            token.add_to(headers.as_mut());
        }
    }

    /// Whether a request has the token, or none is needed.
    pub(crate) fn has_token(&self, headers: &HeaderMap) -> bool {
        self.token.as_ref().is_none_or(|token| token.is_in(headers))
    }

    /// Checks a call's token and job by its headers, before any of the message is read.
    pub(crate) fn admit(&self, job: &str, headers: &MetadataMap) -> Result<(), Status> {
        if !self.has_token(headers.as_ref()) {
            return Err(Status::unauthenticated(
                "XDL_TOKEN is missing or wrong; give every process the same one",
            ));
        } else if headers.get(JOB).is_none_or(|theirs| theirs != job) {
            let help = "give every process the same model file, --set, --ps-hosts and --workers";
            return Err(Status::permission_denied(format!(
                "it runs another model, or a cluster of another size; {help}"
            )));
        }
        Ok(())
    }

    pub(crate) fn client_tls(&self) -> Option<ClientTlsConfig> {
        self.tls.authority.as_ref().map(|authority| {
            ClientTlsConfig::new().ca_certificate(Certificate::from_pem(authority))
        })
    }
}
