//! Which columns an entry of `[sparse]` or `[dense]` reads.

use std::collections::HashSet;

use crate::error::Result;
use crate::keys::{Conditional, Defaulted, Includes, Optional, keys};
use crate::kinds::{Flag, List, Text};
use crate::limits;
use crate::section::Section;

keys! {
    /// The keys that sparse and dense entries have in common.
    struct ColumnKeys {
        /// By default the entry's name
        column: Conditional<String> = Text;
        /// A group: one feature for each column, as in "C{1..26}"
        columns: Optional<Vec<String>> = List(Text);
        /// A file may lack the column
        optional: Defaulted<bool> = Flag, default false;
    }
}

/// One feature of an entry. An entry with `columns` has several.
pub(crate) struct Member {
    pub name: String,
    pub column: String,
}

/// Reads the features of the entry `name`, and takes their number from `features_left`.
pub(crate) fn read_members(
    name: &str,
    section: &mut Section<impl Includes<ColumnKeys>>,
    features_left: &mut usize,
) -> Result<Vec<Member>> {
    let mut members = Vec::new();
    if let Some(patterns) = section.get(ColumnKeys::columns())? {
        // One more than there is room for shows that there are too many.
        for column in expand_group(section, &patterns, *features_left + 1)? {
            members.push(Member { name: format!("{name}.{column}"), column });
        }
    } else {
        let column = section.get(ColumnKeys::column().or(name.to_owned()))?;
        members.push(Member { name: name.to_owned(), column });
    }
    if members.len() > *features_left {
        let message = format!("more than the limit of {} features", limits::FEATURES);
        let help = "put many numbers or ids into one list column";
        return Err(section.error("", message).help(help));
    }
    *features_left -= members.len();
    Ok(members)
}

/// The first `limit` columns that a group's patterns stand for.
fn expand_group<T>(section: &Section<T>, patterns: &[String], limit: usize) -> Result<Vec<String>> {
    if section.has("column") {
        return Err(section.error("column", "give `column` or `columns`, not both"));
    }
    let mut columns = Vec::new();
    for pattern in patterns {
        let room = limit - columns.len();
        match expand_range(pattern) {
            Some(numbered) => columns.extend(numbered.take(room)),
            None if room > 0 => columns.push(pattern.clone()),
            None => {}
        }
    }
    if columns.is_empty() {
        let error = section.error("columns", "names no column");
        return Err(error.help("a range counts up: \"C{1..26}\""));
    }
    let mut seen = HashSet::new();
    for column in &columns {
        if !seen.insert(column) {
            return Err(section.error("columns", format!("names \"{column}\" twice")));
        }
    }
    Ok(columns)
}

/// `C{1..3}` is `C1`, `C2`, `C3`, and `f{08..10}` keeps its zeros, as in a shell. A pattern with no
/// range gives `None`.
fn expand_range(pattern: &str) -> Option<impl Iterator<Item = String>> {
    let (before, rest) = pattern.split_once('{')?;
    let (range, after) = rest.split_once('}')?;
    let (first, last) = range.split_once("..")?;
    let width = if first.starts_with('0') { first.len() } else { 0 };
    let numbers = first.parse::<u64>().ok()?..=last.parse().ok()?;
    Some(numbers.map(move |number| format!("{before}{number:0width$}{after}")))
}
