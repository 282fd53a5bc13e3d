//! What the names of a table and its columns say about its key.

use crate::init::words::{letters, says, words};

/// A column with only such a name does not say what it names.
const GENERIC: &[&str] = &["id", "key", "code", "no", "pk", "index", "idx", "name", "uuid"];
/// In a file's name, these say nothing of what its rows are.
const FILLERS: &[&str] =
    &["dim", "table", "info", "meta", "metadata", "features", "data", "details", "attributes"];

/// How alike the names of a table's column and the data's are.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Likeness {
    /// `item` and `item_id`, or `id` in a table of items.
    Near,
    /// But for letter case and punctuation.
    Same,
}

/// Spells a word and its plural alike: `movie` and `movies`, `category` and `categories`.
fn without_number(word: &str) -> &str {
    word.trim_end_matches(['s', 'e', 'i', 'y'])
}

/// `item`, `ItemID` and `item_ids` all name items.
fn thing(column: &str) -> String {
    let letters = letters(column);
    let stem = letters.strip_suffix("ids").or(letters.strip_suffix("id")).unwrap_or(&letters);
    without_number(stem).into()
}

pub(super) fn is_generic(column: &str) -> bool {
    GENERIC.contains(&letters(column).as_str())
}

/// The last part of a path that is neither a pattern nor a partition, without its extension.
pub(super) fn table_name(path: &str) -> &str {
    if let Some((name, _hash)) = path.strip_prefix("frame://").and_then(|own| own.rsplit_once('-'))
    {
        return name;
    }
    let stems = path.rsplit(['/', '\\']).filter_map(|part| part.split(['.', '*', '?']).next());
    let mut names = stems.filter(|stem| !stem.is_empty() && !stem.contains('='));
    names.find(|stem| !stem.starts_with("part-")).unwrap_or("table")
}

/// Whether the table is named after what the column names, as `items` is after `item_id`.
pub(super) fn is_table_of(table: &str, column: &str) -> bool {
    let mut words = words(table);
    words.retain(|word| !FILLERS.contains(&word.as_str()));
    let rows = words.concat();
    !rows.is_empty() && without_number(&rows) == thing(column)
}

/// Whether the name says outright that the column holds ids.
pub(super) fn is_named_id(column: &str) -> bool {
    let words = words(column);
    let last = &words[words.len().saturating_sub(1)..];
    says(last, &["id", "sku"]) || says(last, crate::init::words::THINGS)
}

pub(super) fn likeness(table: &str, column: &str, data_column: &str) -> Option<Likeness> {
    if is_generic(column) {
        // The data's own `id` is seldom the table's.
        let own = letters(column);
        let data = letters(data_column);
        let stem = data.strip_suffix(&own).or((own == "id").then_some(&data))?;
        return is_table_of(table, stem).then_some(Likeness::Near);
    }
    if column == data_column || (letters(column) == letters(data_column)) {
        return Some(Likeness::Same);
    }
    let own = thing(column);
    (own.len() > 1 && own == thing(data_column)).then_some(Likeness::Near)
}
