//! A process's token and certificates.

use axum::http::HeaderMap;
use tonic::transport::{Certificate, ClientTlsConfig};
use xdl_net::Token;

#[derive(Clone, Default)]
pub struct Security {
    pub(crate) token: Option<Token>,
    pub tls: Certificates,
    /// Allows a port beyond loopback with no token.
    pub insecure: bool,
}

/// A process's certificates, all in PEM.
#[derive(Clone, Default)]
pub struct Certificates {
    /// What this process's port presents.
    pub identity: Option<Identity>,
    /// The authority that must have signed the servers' certificates.
    pub authority: Option<Vec<u8>>,
}

/// A certificate chain and its private key.
#[derive(Clone)]
pub struct Identity {
    pub chain: Vec<u8>,
    pub key: Vec<u8>,
}

impl Security {
    /// `token` must be printable ASCII.
    pub fn new(token: Option<&str>, tls: Certificates, insecure: bool) -> Security {
        Security { token: token.map(Token::new), tls, insecure }
    }

    /// Whether a request has the token, or none is needed.
    pub(crate) fn has_token(&self, headers: &HeaderMap) -> bool {
        self.token.as_ref().is_none_or(|token| token.is_in(headers))
    }

    pub(crate) fn client_tls(&self) -> Option<ClientTlsConfig> {
        let authority = Certificate::from_pem(self.tls.authority.as_ref()?);
        Some(ClientTlsConfig::new().ca_certificate(authority))
    }
}
