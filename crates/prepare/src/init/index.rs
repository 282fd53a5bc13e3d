//! A table's own row numbers. After a `concat` they repeat, and tell which part a row came from.

use xdl_data::{Form, ValueType};

use super::profile::Profile;
use super::words::{AMOUNTS, IDS, THINGS, USERS};

/// Fewer different values than this may be the places of a page or a list.
const LEAST_COUNTED: usize = 100;
/// Row numbers with gaps start again in at most this many places.
const MOST_RESTARTS: usize = 40;
/// Shuffled row numbers are known by coming at most this often each.
const MOST_PARTS: usize = 3;
/// A name made of these says no more than "row number".
const COUNTERS: &[&str] = &["id", "no", "key", "row", "line", "record", "sample", "index", "idx"];

fn is_numbered(name: &str, before: &str, after: &str) -> bool {
    let number = name.strip_prefix(before).and_then(|rest| rest.strip_suffix(after));
    number.is_some_and(|number| number.parse::<u32>().is_ok())
}

/// The names that pandas and Dask give an index that has none, in Parquet and after `to_csv`.
fn is_unnamed_index(name: &str) -> bool {
    matches!(name, "Unnamed: 0" | "__null_dask_index__")
        || is_numbered(name, "__index_level_", "__")
        || is_numbered(name, "Unnamed: 0.", "")
}

/// Whether every number from the first comes a few times, and none more often than a lower one.
fn are_stacked_ranges(sorted: &[f64]) -> bool {
    let counts: Vec<_> = sorted.chunk_by(|a, b| a == b).map(<[f64]>::len).collect();
    sorted[0] <= 1.0
        && sorted[sorted.len() - 1] - sorted[0] + 1.0 == counts.len() as f64
        && counts[0] <= MOST_PARTS
        && counts.is_sorted_by(|a, b| a >= b)
}

fn counts_rows(own: &Profile, numbers: &[f64]) -> bool {
    let steps = || numbers.windows(2).map(|pair| pair[1] - pair[0]);
    let by_one = steps().filter(|step| *step == 1.0).count();
    let restarts = steps().filter(|step| *step <= 0.0).count();
    // The rows that a filter has left.
    let rises = restarts <= MOST_RESTARTS.min(numbers.len() / 50) && !own.says(AMOUNTS);
    10 * by_one >= 9 * numbers.len() || rises || are_stacked_ranges(&own.sorted())
}

/// Why the column is taken for row numbers, if it is.
pub(super) fn why_index(own: &Profile) -> Option<&'static str> {
    const INDEX: &str =
        "it is the index that pandas has saved, which numbers the rows and can leak the label";
    if is_unnamed_index(&own.name) {
        return Some(INDEX);
    }
    let is_whole = own.ids.is_some() && own.kind != Some(ValueType::String);
    if !is_whole || own.form != Form::Single {
        return None;
    }
    let numbers = own.numbers.as_ref()?;
    let numbers: Vec<f64> = numbers.iter().flatten().copied().collect();
    let has_many = own.distinct >= LEAST_COUNTED;
    // As `reset_index` names them.
    if matches!(&*own.name, "index" | "level_0") && (has_many || 10 * own.distinct > own.present) {
        return Some(INDEX);
    }
    let is_counter = own.words.iter().all(|word| COUNTERS.contains(&word.as_str()));
    let names_things = own.says(THINGS) || own.says(USERS) || (own.says(IDS) && !is_counter);
    (has_many && !names_things && !numbers.is_empty() && counts_rows(own, &numbers))
        .then_some("it looks like a row id: it counts the rows, and can leak the label")
}
