//! Local folders and object stores behind one blocking interface.
//!
//! A path is a local one, or a URL: `s3://`, `s3a://`, `gs://` or `az://`. Every wait on a store is
//! bounded, and no error holds a credential.

mod buffers;
mod connect;
mod direct;
mod error;
mod exclusive;
mod federation;
mod file;
mod folder;
mod lock;
mod log;
mod memory;
mod object;
mod prefetch;
mod runtime;
mod settings;
mod transport;

pub use buffers::Buffers;
pub use connect::{refuse_signed, wait_for_stores};
pub use error::Error;
pub use exclusive::nonce;
pub use file::{File, local_version};
pub use folder::Folder;
pub use lock::Lock;
pub use log::Log;
pub use memory::{MemoryUsage, memory_usage};
pub use runtime::{Pending, WAITERS};
pub use settings::is_url;
