//! What a file's name says: whether it is data, its place in the order, and its folders' columns.

use std::cmp::Ordering;
use std::ffi::OsStr;
use std::path::Path;

use percent_encoding::percent_decode_str;
use xdl_storage::is_url;

/// What programs call a file or a folder until they have written it.
const INTERIM: [&str; 7] =
    ["tmp", "temp", "part", "partial", "inprogress", "crdownload", "_COPYING_"];

/// Whether a file or folder of this name is no data, unless `pattern` asks for it.
pub(super) fn is_passed_over(name: &OsStr, pattern: &Path) -> bool {
    if pattern.iter().any(|part| part == name) {
        return false;
    }
    is_hidden(name) || (is_leftover(name) && pattern.extension() != Path::new(name).extension())
}

fn is_hidden(name: &OsStr) -> bool {
    matches!(name.as_encoded_bytes(), [b'_' | b'.', ..])
}

/// Whether the name is that of an unfinished copy, and not hidden.
pub(super) fn is_leftover(name: &OsStr) -> bool {
    let Some(ending) = Path::new(name).extension().filter(|_| !is_hidden(name)) else {
        return false;
    };
    INTERIM.iter().any(|interim| ending.eq_ignore_ascii_case(interim))
}

/// Folder by folder, with each run of digits as a number: `day=2` comes before `day=10`.
pub fn natural_order(a: &Path, b: &Path) -> Ordering {
    let mut left = a.iter();
    let mut right = b.iter();
    loop {
        let order = match (left.next(), right.next()) {
            (Some(a), Some(b)) if a == b => continue,
            (Some(a), Some(b)) => pieces(a).cmp(pieces(b)).then(a.cmp(b)),
            (a, b) => a.cmp(&b),
        };
        return order;
    }
}

/// A name as keys that sort: each digit run by its length without leading zeros and then its
/// digits, and each other byte by itself.
fn pieces(name: &OsStr) -> impl Iterator<Item = (u8, usize, &[u8])> {
    let runs = name.as_encoded_bytes().chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit());
    runs.map(|run| {
        if !run[0].is_ascii_digit() {
            return (run[0], 0, &run[..0]);
        }
        let zeros = run.iter().take_while(|&&digit| digit == b'0').count();
        (b'0', run.len() - zeros, &run[zeros..])
    })
}

/// The columns that `key=value` folders give a file, innermost first. `None` is a null.
pub fn partition_values(file: &Path) -> Vec<(String, Option<String>)> {
    let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    // However the path was typed, so that training and scoring find the same columns.
    let file =
        if is_url(file) { file.to_owned() } else { std::path::absolute(file).unwrap_or_default() };
    let folders = file.iter().rev().skip(1).filter_map(|name| name.to_str()?.split_once('='));
    folders
        .map(|(key, value)| {
            (decode(key), (value != "__HIVE_DEFAULT_PARTITION__").then(|| decode(value)))
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_in_names_sort_by_their_value() {
        let wanted = [
            "d/day=1/part-9",
            "d/day=1/part-10",
            "d/day=02/a",
            "d/day=2/a",
            "d/day=10/a",
            "d/day=99999999999999999999999/a",
            "d/day=a/a",
            "d.x",
            "d2",
        ];
        let mut names = wanted;
        names.reverse();
        names.sort_by(|a, b| natural_order(a.as_ref(), b.as_ref()));
        assert_eq!(names, wanted);
    }
}
