//! The crate's errors, and how their messages name columns and quote values.

use std::fmt::Display;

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
    pub(crate) fn usage(message: impl Display, help: impl Display) -> Error {
        Error::Usage(format!("{message}\n  help: {help}"))
    }

    pub(crate) fn input(message: impl Display, help: impl Display) -> Error {
        Error::Input(format!("{message}\n  help: {help}"))
    }
}

impl From<xdl_storage::Error> for Error {
    fn from(error: xdl_storage::Error) -> Error {
        Error::Data(error.into())
    }
}

impl From<arrow_schema::ArrowError> for Error {
    fn from(error: arrow_schema::ArrowError) -> Error {
        Error::Input(error.to_string())
    }
}

/// Finds the column that `flag` names as `wanted`, which may be in another letter case. If there is
/// none, the error suggests one.
pub(crate) fn find_column<'a>(
    names: &'a [String],
    wanted: &str,
    flag: &str,
) -> Result<&'a String, Error> {
    if let Some(exact) = names.iter().find(|name| *name == wanted) {
        return Ok(exact);
    }
    let alike: Vec<_> =
        names.iter().filter(|name| name.eq_ignore_ascii_case(wanted.trim())).collect();
    if let [only] = alike[..] {
        return Ok(only);
    }
    let help = match xdl_spec::nearest(wanted, names.iter().map(String::as_str)) {
        Some(near) => format!("did you mean \"{near}\"?"),
        None => format!("the data has {:?}", &names[..names.len().min(40)]),
    };
    Err(Error::usage(format!("{flag}: there is no column \"{wanted}\""), help))
}

/// A value as a message quotes it.
pub(crate) fn shown(text: &str) -> String {
    format!("{:?}", text.chars().take(60).collect::<String>())
}
