//! The flags that a latest state remembers, and that an update must not change.

use std::fmt::Display;

use super::options::Sequences;
use crate::Error;
use crate::latest_state::{LatestState, NegativeColumns};

const DEFAULT_MAX_LENGTH: usize = 50;
/// That of the next-item models that are measured with `--leave-last-out`.
const LEAVE_LAST_OUT_MAX_LENGTH: usize = 200;

pub(super) struct Settings {
    pub by: String,
    pub time: String,
    pub columns: Vec<String>,
    pub when: Option<String>,
    pub max_length: usize,
    pub counts: bool,
    pub recent: Option<String>,
    /// How many of the time column's units a second has, if a state knows that.
    pub per_second: Option<u32>,
    pub has_digits: bool,
    /// Whether items have a popularity, if a state knows that.
    pub has_popularity: Option<bool>,
    /// The columns whose part in a negative a state knows.
    pub negatives: NegativeColumns,
}

pub(super) fn disagreement(flag: &str, given: impl Display, stored: Option<&str>) -> Error {
    let made = match stored {
        Some(stored) => format!("with {flag} {stored}"),
        None => format!("without {flag}"),
    };
    Error::usage(
        format!("{flag} {given}: the state was made {made}"),
        "leave the flag out; to change it, run `xdl sequences` on the whole log again",
    )
}

/// Names are compared as columns are found, in any letter case.
fn agree(flag: &str, given: Option<&str>, stored: Option<&str>) -> Result<(), Error> {
    let Some(given) = given else { return Ok(()) };
    if stored.is_some_and(|stored| stored.eq_ignore_ascii_case(given)) {
        return Ok(());
    }
    Err(disagreement(flag, given, stored))
}

impl Settings {
    pub fn of_flags(options: &Sequences) -> Result<Settings, Error> {
        let missing = |flag| Error::usage(format!("{flag} is missing"), "give it, or --update");
        if options.columns.is_empty() {
            return Err(missing("--columns"));
        }
        if options.recent.is_some() && !options.counts {
            return Err(Error::usage(
                "--recent sets the window of popularity, which only --counts adds",
                "add --counts, or leave --recent out",
            ));
        }
        let default_length =
            if options.leave_last_out { LEAVE_LAST_OUT_MAX_LENGTH } else { DEFAULT_MAX_LENGTH };
        Ok(Settings {
            by: options.by.clone().ok_or_else(|| missing("--by"))?,
            time: options.time.clone().ok_or_else(|| missing("--time"))?,
            columns: options.columns.clone(),
            when: options.when.clone(),
            max_length: options.max_length.unwrap_or(default_length),
            counts: options.counts,
            recent: options.recent.clone(),
            per_second: None,
            has_digits: false,
            has_popularity: None,
            negatives: NegativeColumns::default(),
        })
    }

    /// It takes a clock to compare `--recent`, so that is left to the caller.
    pub fn of_state(state: &LatestState, options: &Sequences) -> Result<Settings, Error> {
        if options.leave_last_out {
            return Err(Error::usage(
                "--leave-last-out needs all of each user's events, and --update has only the new ones",
                "split the new events with --valid-from or --test-from, or run `xdl sequences` on the whole log",
            ));
        }
        agree("--by", options.by.as_deref(), Some(&state.by))?;
        agree("--time", options.time.as_deref(), Some(&state.time))?;
        agree("--when", options.when.as_deref(), state.when.as_deref())?;
        let mut columns = Vec::new();
        for name in &options.columns {
            if !columns.contains(name) {
                columns.push(name.clone());
            }
        }
        if !columns.is_empty() {
            agree("--columns", Some(&columns.join(",")), Some(&state.columns.join(",")))?;
        }
        if let Some(given) = options.max_length {
            agree("--max-length", Some(&given.to_string()), Some(&state.max_length.to_string()))?;
        }
        if options.counts && !state.counts {
            return Err(Error::usage(
                "--counts: the state was made without it",
                "run `xdl sequences --counts` on the whole log",
            ));
        }
        Ok(Settings {
            by: state.by.clone(),
            time: state.time.clone(),
            columns: state.columns.clone(),
            when: state.when.clone(),
            max_length: state.max_length,
            counts: state.counts,
            recent: state.recent.clone(),
            per_second: state.per_second,
            has_digits: state.has_digits,
            has_popularity: Some(state.tables.iter().any(|table| table.name == "latest_items")),
            negatives: state.negatives.clone().unwrap_or_default(),
        })
    }
}
