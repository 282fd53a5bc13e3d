//! The values that a format's reader finds in a line.

use xdl_data::ListItem;

/// One value, and how much its format says of its type.
#[derive(Clone, Copy, Debug)]
pub(super) enum Cell<'a> {
    /// From CSV: any type, a list in brackets, or a word for null.
    Loose(&'a str),
    /// From JSON: a string, a time, or an amount with its sign of currency or percent.
    Quoted(&'a str),
    /// A number or a boolean, as programs write them.
    Plain(&'a str),
    Text(&'a str),
    /// A label: -1 and +1 stand for 0 and 1 if there is no other.
    Sign(&'a str),
    /// From a `key=value` folder: an integer, also with leading zeros, a boolean or a string.
    Folder(&'a str),
    Null,
}

/// Whether the cells that a row gives one column are a list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Shape {
    Single,
    List,
    /// A list, unless no row has more than one value.
    Vector,
}

/// The cell for an item of a list that was written as text.
pub(super) fn item_cell<'a>(item: &'a ListItem) -> Cell<'a> {
    item.text().map_or(Cell::Null, Cell::Loose)
}
