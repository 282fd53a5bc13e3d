//! What can be wrong with an input: with one of its lines, or with all of it.

use std::path::Path;

use crate::Error;

/// What is wrong with a line, before its file and its number are known.
pub(super) struct Fault {
    pub why: String,
    pub help: &'static str,
}

impl Fault {
    pub fn new(why: String, help: &'static str) -> Fault {
        Fault { why, help }
    }

    /// The error that names the file and the line.
    pub fn at(self, file: &Path, line: u64) -> Error {
        Error::input(format!("{}, line {line}: {}", file.display(), self.why), self.help)
    }
}

pub(super) fn unreadable(path: &Path, error: impl std::fmt::Display) -> Error {
    let message = format!("cannot read {}: {error}", path.display());
    Error::input(message, "if it is damaged or cut short, copy it again")
}

pub(super) fn no_rows(path: &Path) -> Error {
    Error::input(format!("{}: there are no rows", path.display()), "check the job that wrote it")
}
