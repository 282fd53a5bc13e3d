//! Why a port or a client cannot be set up. A call that fails gives a `tonic::Status` instead.

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The command line is wrong.
    #[error("{0}")]
    Usage(String),
    /// An address or a certificate cannot be used.
    #[error("{0}")]
    Network(String),
}
