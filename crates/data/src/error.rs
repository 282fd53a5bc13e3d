//! Errors that name the file, column and row.

use std::fmt;
use std::path::Path;

use xdl_spec::Model;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The model file asks for something that no file has.
    #[error(transparent)]
    Model(#[from] xdl_spec::Error),
    #[error(transparent)]
    Storage(#[from] xdl_storage::Error),
    #[error("{0}")]
    Data(String),
    /// A path has no files, or none yet.
    #[error("{0}")]
    NoFiles(String),
    /// A file is not what it was when it was planned.
    #[error("{0}")]
    Changed(String),
    /// A topic cannot be read.
    #[error("{0}")]
    Broker(String),
}

impl From<xdl_delta::Error> for Error {
    fn from(error: xdl_delta::Error) -> Error {
        Error::Data(error.to_string())
    }
}

impl Error {
    /// Whether mending the files is the way on.
    pub fn is_in_rows(&self) -> bool {
        !matches!(self, Error::Storage(_) | Error::Changed(_) | Error::Broker(_))
    }

    pub(crate) fn no_files(path: &Path, message: &str, help: &str) -> Error {
        Error::NoFiles(Error::in_file(path, message, help).to_string())
    }

    pub(crate) fn new(message: impl fmt::Display, help: impl fmt::Display) -> Error {
        Error::Data(format!("{message}\n  help: {help}"))
    }

    pub(crate) fn in_file(
        file: &Path,
        message: impl fmt::Display,
        help: impl fmt::Display,
    ) -> Error {
        Error::Data(format!("{}: {message}\n  help: {help}", file.display()))
    }
}

/// What is wrong with a column, before anybody knows which file it is from.
#[derive(Clone, Debug, Default)]
pub(crate) struct Fault {
    /// The model file's entry that reads the column.
    pub key: String,
    pub column: String,
    pub row: Option<usize>,
    pub message: String,
    pub help: String,
    /// Whether fewer rows at a time may do.
    pub is_over_budget: bool,
}

impl Fault {
    pub fn new(message: impl Into<String>, help: impl Into<String>) -> Fault {
        Fault { message: message.into(), help: help.into(), ..Fault::default() }
    }

    pub fn at(self, row: usize) -> Fault {
        Fault { row: Some(row), ..self }
    }

    /// Names the column, unless the fault has one already.
    pub fn of(self, key: &str, column: &str) -> Fault {
        if self.key.is_empty() {
            Fault { key: key.to_owned(), column: column.to_owned(), ..self }
        } else {
            self
        }
    }

    /// `first_row` is where in the file the rows at fault began.
    pub fn in_file(self, model: &Model, file: &Path, first_row: u64) -> Error {
        if self.column.is_empty() {
            return Error::in_file(file, self.message, self.help);
        }
        let row = self.row.map(|row| format!(", row {} (counting from 0)", first_row + row as u64));
        let message = format!(
            "column \"{}\" of {}{}: {}",
            self.column,
            file.display(),
            row.unwrap_or_default(),
            self.message
        );
        Error::Data(model.error(&self.key, message).help(self.help).to_string())
    }
}
