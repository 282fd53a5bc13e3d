//! The columns that a model needs, and what to say when the rows lack one.

use std::path::Path;

use xdl_spec::{Model, near_miss, nearest};

use crate::error::Error;

/// The key of the model file that names the request column.
pub(crate) const REQUEST_KEY: &str = "data.request_column";

/// A column that an entry of the model file reads.
pub(crate) struct NeededColumn<'a> {
    /// The entry's key in the model file.
    pub key: String,
    pub column: &'a str,
    pub optional: bool,
    /// Whether it is needed only if the entry has to make a column of it.
    pub is_join_input: bool,
}

/// An optional column that is absent must not be there under another spelling. A name that is one
/// letter away may be another column, which users could not get rid of.
pub(crate) fn check_absent(
    model: &Model,
    need: &NeededColumn,
    path: &Path,
    unread: &[String],
) -> Result<(), Error> {
    let Some(near) = near_miss(need.column, unread.iter().map(String::as_str)) else {
        return Ok(());
    };
    let message = format!(
        "the optional column \"{}\" is not in {}, which has \"{near}\"",
        need.column,
        path.display()
    );
    let letters = |name: &str| name.to_lowercase().replace(|own: char| !own.is_alphanumeric(), "");
    if letters(near) != letters(need.column) {
        tracing::warn!("{}: {message}; it is null there", need.key);
        return Ok(());
    }
    let help = "it would be null in every row there; give the column one spelling in all files, and name that with `column`";
    Err(Error::Data(model.error(&need.key, message).help(help).to_string()))
}

pub(crate) fn missing_column(
    model: &Model,
    need: &NeededColumn,
    path: &Path,
    names: &[String],
    in_no_file: bool,
) -> Error {
    let has = match nearest(need.column, names.iter().map(String::as_str)) {
        Some(near) => format!("the file has \"{near}\""),
        None => format!(
            "the file has {:?}{}",
            &names[..names.len().min(20)],
            if names.len() > 20 { " and more" } else { "" }
        ),
    };
    let mend = if need.key.starts_with("tasks.") {
        ""
    } else if need.key.starts_with("lookups.") {
        "; `on` names the data's columns for the key, and `time` the one for the time"
    } else if need.is_join_input {
        ""
    } else if need.key == REQUEST_KEY && in_no_file {
        "; name one of the data's columns, or remove the key"
    } else if need.key == REQUEST_KEY {
        "; all training rows need it, so write it, with nulls where there is no request, or remove the key"
    } else if !model.lookups.is_empty() && in_no_file {
        "; no lookup gives it either, and one that is `scoring_only` gives nothing in training"
    } else {
        "; for a column that only some files have, set `optional = true`"
    };
    let error = model
        .error(&need.key, format!("column \"{}\" is not in {}", need.column, path.display()))
        .help(has + mend);
    if in_no_file { Error::Model(error) } else { Error::Data(error.to_string()) }
}
