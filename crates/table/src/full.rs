//! The one way in which a change to a table can fail.

use std::fmt;

/// The system has no memory for more rows, or the table has 2^32 of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Full;

impl fmt::Display for Full {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("no memory for more rows")
    }
}

impl std::error::Error for Full {}
