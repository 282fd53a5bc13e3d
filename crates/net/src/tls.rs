//! A server's side of TLS.

use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

/// A certificate and its key, ready to offer HTTP/2 and HTTP/1.1.
#[derive(Clone)]
pub struct Tls(TlsAcceptor);

impl Tls {
    /// Takes a certificate chain and its private key, both in PEM.
    pub fn new(chain: &[u8], key: &[u8]) -> Result<Tls, Box<dyn std::error::Error>> {
        let chain = CertificateDer::pem_slice_iter(chain).collect::<Result<_, _>>()?;
        #[allow(deprecated, reason = "the other provider takes minutes longer to build")]
        let provider = rustls::crypto::ring::default_provider();
        let mut config = rustls::ServerConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, PrivateKeyDer::from_pem_slice(key)?)?;
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(Tls(Arc::new(config).into()))
    }

    /// Returns `None` if the client fails at the handshake, or takes longer than `timeout`.
    pub(crate) async fn handshake(
        &self,
        stream: TcpStream,
        timeout: Duration,
    ) -> Option<TlsStream<TcpStream>> {
        tokio::time::timeout(timeout, self.0.accept(stream)).await.ok()?.ok()
    }
}
