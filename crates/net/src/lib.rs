//! The listener behind every port of `xdl serve` and of a cluster, and the token that guards them.
//!
//! ```text
//! bind -> accept -> TLS -> HTTP/1.1 or HTTP/2 -> the caller's axum router
//! ```
//!
//! [`bind`] opens a socket, and a [`Listener`] serves a router on it until a [`Shutdown`] begins.
//! What differs between ports is in [`Settings`]. A connection that cannot be accepted is logged,
//! and ends nothing. The router decides which of its routes need the [`Token`].

mod accept;
mod bind;
mod connection;
mod listener;
mod settings;
mod shutdown;
mod tls;
mod token;

pub use accept::raise_open_file_limit;
pub use bind::{BindError, bind};
pub use connection::{Busy, Connection};
pub use listener::Listener;
pub use settings::{BulkTransfer, Settings};
pub use shutdown::Shutdown;
pub use tls::Tls;
pub use token::Token;
