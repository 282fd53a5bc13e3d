//! Before training: text to Parquet, histories from an event log, and a first model file.
//!
//! Each streams or samples its input, so none needs memory in proportion to it.

mod convert;
mod init;
mod sample;
mod sequences;
mod times;

use std::fmt::Display;

pub use convert::{Convert, Converted, Format};
pub use init::{Arch, Init};
pub use sequences::Sequences;
pub use times::DateOrder;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Data(#[from] xdl_data::Error),
    /// The command line is wrong.
    #[error("{0}")]
    Usage(String),
    #[error("{0}")]
    Input(String),
}

impl Error {
    fn usage(message: impl Display, help: impl Display) -> Error {
        Error::Usage(format!("{message}\n  help: {help}"))
    }

    fn input(message: impl Display, help: impl Display) -> Error {
        Error::Input(format!("{message}\n  help: {help}"))
    }
}

impl From<arrow_schema::ArrowError> for Error {
    fn from(error: arrow_schema::ArrowError) -> Error {
        Error::Input(error.to_string())
    }
}

/// The one of `names` that `flag` means by `wanted`, which may be in another letter case.
fn column<'a>(names: &'a [String], wanted: &str, flag: &str) -> Result<&'a String, Error> {
    let alike: Vec<_> =
        names.iter().filter(|name| name.eq_ignore_ascii_case(wanted.trim())).collect();
    let found = names
        .iter()
        .find(|name| *name == wanted)
        .or(alike.first().copied().filter(|_| alike.len() == 1));
    found.ok_or_else(|| {
        let near = xdl_spec::nearest(wanted, names.iter().map(String::as_str));
        let help = near.map_or_else(
            || format!("the data has {:?}", &names[..names.len().min(40)]),
            |near| format!("did you mean \"{near}\"?"),
        );
        Error::usage(format!("{flag}: there is no column \"{wanted}\""), help)
    })
}

/// A value as a message quotes it.
fn shown(text: &str) -> String {
    format!("{:?}", text.chars().take(60).collect::<String>())
}
