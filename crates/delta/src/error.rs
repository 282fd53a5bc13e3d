//! Failures, each with the file that it concerns and what to do about it.

use std::fmt::Display;
use std::path::Path;

use delta_kernel::KernelError;

use crate::file_names::commit_name;

pub(crate) const RESTORE: &str =
    "copy the table again with all of its `_delta_log`, or restore it from a backup";
const UNSUPPORTED: &str = "drop the feature (`ALTER TABLE ... DROP FEATURE`), or write the rows to plain Parquet files and name those";

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    message: String,
    is_transient: bool,
}

impl Error {
    /// Whether storage has failed in a way that may pass.
    pub fn is_transient(&self) -> bool {
        self.is_transient
    }

    pub(crate) fn new(path: &Path, what: impl Display, help: &str) -> Error {
        let message = format!("{}: {what}\n  help: {help}", path.display());
        Error { message, is_transient: false }
    }

    pub(crate) fn damaged(path: &Path, what: impl Display) -> Error {
        Error::new(path, format!("this part of a Delta table is damaged: {what}"), RESTORE)
    }

    pub(crate) fn missing(path: &Path) -> Error {
        Error::new(path, "this part of a Delta table is missing", RESTORE)
    }

    /// `path` is blamed, unless the failure is one of the engine's, which knows better.
    pub(crate) fn from_kernel(path: &Path, error: KernelError) -> Error {
        match error {
            KernelError::Backtraced { source, .. } => Error::from_kernel(path, *source),
            KernelError::GenericError { source } => match source.downcast::<Error>() {
                Ok(own) => *own,
                Err(other) => Error::damaged(path, other),
            },
            KernelError::FileNotFound(file) => Error::missing(file.as_ref()),
            KernelError::Unsupported(what) => {
                Error::new(path, format!("xdl cannot read this Delta table: {what}"), UNSUPPORTED)
            }
            KernelError::MaxCatalogVersion(_) => Error::new(
                path,
                "xdl cannot read this Delta table: with the feature 'catalogManaged', only its catalog knows the newest commits",
                UNSUPPORTED,
            ),
            KernelError::MissingVersion(version) => {
                Error::missing(&path.join(commit_name(version)))
            }
            other => Error::damaged(path, other),
        }
    }
}

impl From<xdl_storage::Error> for Error {
    fn from(error: xdl_storage::Error) -> Error {
        Error { message: error.to_string(), is_transient: error.is_transient() }
    }
}

impl From<Error> for KernelError {
    fn from(error: Error) -> KernelError {
        KernelError::GenericError { source: Box::new(error) }
    }
}
