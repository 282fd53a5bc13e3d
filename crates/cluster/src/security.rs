//! Who may call, and who may listen where.

use std::net::SocketAddr;

use subtle::ConstantTimeEq;
use tonic::Status;
use tonic::metadata::{AsciiMetadataValue, MetadataMap};
use tonic::transport::{Certificate, ClientTlsConfig};

const AUTHORIZATION: &str = "authorization";
const JOB: &str = "xdl-job";

/// It has no `Debug`, so that the token cannot reach a log.
#[derive(Clone, Default)]
pub struct Security {
    bearer: Option<AsciiMetadataValue>,
    pub tls: Tls,
    /// Allows a listener beyond loopback with no token.
    pub insecure: bool,
}

/// In PEM.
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
        let bearer = |token: &str| {
            let mut value: AsciiMetadataValue =
                format!("Bearer {token}").parse().expect("printable");
            value.set_sensitive(true);
            value
        };
        Security { bearer: token.map(bearer), tls, insecure }
    }

    pub fn may_listen_on(&self, address: SocketAddr) -> bool {
        address.ip().is_loopback() || self.bearer.is_some() || self.insecure
    }

    pub(crate) fn sign(&self, job: &AsciiMetadataValue, headers: &mut MetadataMap) {
        headers.insert(JOB, job.clone());
        self.bearer.clone().map(|bearer| headers.insert(AUTHORIZATION, bearer));
    }

    pub(crate) fn has_token(&self, headers: &MetadataMap) -> bool {
        let given = headers.get(AUTHORIZATION).map_or(&[][..], |value| value.as_bytes());
        self.bearer.as_ref().is_none_or(|bearer| bearer.as_bytes().ct_eq(given).into())
    }

    /// Runs on the headers, before any of the message is read.
    pub(crate) fn admit(&self, job: &str, headers: &MetadataMap) -> Result<(), Status> {
        if !self.has_token(headers) {
            return Err(Status::unauthenticated(
                "XDL_TOKEN is missing or wrong; give every process the same one",
            ));
        } else if headers.get(JOB).is_none_or(|theirs| theirs != job) {
            let mend = "give every process the same model file, --set, --ps-hosts and --workers";
            return Err(Status::permission_denied(format!(
                "it runs another model, or a cluster of another size; {mend}"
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
