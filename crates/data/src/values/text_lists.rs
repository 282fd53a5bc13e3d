//! Strings such as "[1, 2]" as the lists that they spell.

use std::sync::Arc;

use arrow_array::builder::LargeStringBuilder;
use arrow_array::cast::AsArray;
use arrow_array::{Array, LargeStringArray};
use arrow_schema::DataType;

use super::budget::Budget;
use super::cells::{Cells, Rows};
use super::convert::{cast, may_be_text};
use super::list_text::{ListItem, ListTextError, is_printed_null, parse_list_text};
use crate::error::Fault;

/// From here on a 64-bit float rounds neighbouring integers together.
const EXACT_BELOW: f64 = (1u64 << 53) as f64;

/// What programs print for a row that has no list.
fn is_no_list(text: &str) -> bool {
    is_printed_null(text.trim())
}

/// In the spelling that gives the id which the item has in a real list.
fn append(items: &mut LargeStringBuilder, item: &ListItem) {
    match item {
        ListItem::Bare("True" | "true") => items.append_value("1"),
        ListItem::Bare("False" | "false") => items.append_value("0"),
        ListItem::Bare(text) if text.contains('.') => match text.parse::<f64>() {
            Ok(number) if number.fract() == 0.0 && number.abs() < EXACT_BELOW => {
                items.append_value((number as i64).to_string())
            }
            _ => items.append_value(text),
        },
        item => items.append_option(item.text()),
    }
}

fn unreadable(text: &str, error: ListTextError) -> Fault {
    let shown: String = text.chars().take(60).collect();
    let help =
        "write the column as real lists; if such a string is one id, set `text_lists = false`";
    Fault::new(format!("{shown:?} does not read: {error}"), help)
}

impl Cells {
    /// For what reads numbers, where a list can be nothing else.
    pub fn of_numbers(rows: &dyn Rows, name: &str) -> Result<Cells, Fault> {
        Cells::of(rows, name)?.with_number_lists(None, &Budget::new(usize::MAX))
    }

    pub fn with_number_lists(
        self,
        separator: Option<&str>,
        budget: &Budget,
    ) -> Result<Cells, Fault> {
        let is_list = |text: &str| parse_list_text(text) != Err(ListTextError::NotAList);
        let are_text = self.strings().is_some_and(|strings| strings.iter().flatten().any(is_list));
        self.cut(are_text, separator, budget)
    }

    /// `None` for any other type, and for a map's keys.
    pub fn strings(&self) -> Option<LargeStringArray> {
        if !may_be_text(self.plain_type()) || self.weights.is_some() {
            return None;
        }
        Some(cast(&self.values, &DataType::LargeUtf8).ok()?.as_string().clone())
    }

    /// Whether nearly all of the strings spell lists. `[deleted]` and a GUID in braces do not show it.
    pub fn look_like_text_lists(&self) -> bool {
        let Some(strings) = self.strings() else { return false };
        if self.is_list() {
            return false;
        }
        let mut texts = 0;
        let mut lists = 0;
        let mut is_shown = false;
        for text in strings.iter().flatten().filter(|text| !is_no_list(text)) {
            texts += 1;
            match parse_list_text(text).as_deref() {
                Err(ListTextError::NotAList) => continue,
                Ok([ListItem::Bare(only)]) => is_shown |= only.parse::<f64>().is_ok(),
                _ => is_shown = true,
            }
            lists += 1;
        }
        is_shown && 10 * lists >= 9 * texts
    }

    /// Makes lists of strings: of those that spell one if they `are_text`, and of the others by
    /// cutting them at `separator`.
    pub fn cut(
        self,
        are_text: bool,
        separator: Option<&str>,
        budget: &Budget,
    ) -> Result<Cells, Fault> {
        let strings = if are_text { self.strings() } else { None };
        let Some(strings) = strings else {
            return self.split(separator, budget);
        };
        let mut items = LargeStringBuilder::new();
        let mut spans = Vec::with_capacity(self.rows);
        let mut count = 0;
        for row in 0..self.rows {
            let first = count;
            let span = self.span(row);
            // A request may send some rows as text and others as real lists.
            let is_lone = span.len() == 1;
            for at in span {
                let text = if strings.is_null(at) { "" } else { strings.value(at) };
                let list = match is_lone.then(|| parse_list_text(text)) {
                    Some(Ok(list)) => list,
                    Some(Err(_)) if is_no_list(text) => Vec::new(),
                    Some(Err(error))
                        if error == ListTextError::CutShort || text.starts_with('[') =>
                    {
                        return Err(unreadable(text, error).at(row));
                    }
                    _ => pieces(text, separator),
                };
                budget.spend(list.len())?;
                count += list.len();
                for item in &list {
                    append(&mut items, item);
                }
            }
            spans.push(first..count);
        }
        Ok(self.with_lists(spans, Arc::new(items.finish())))
    }
}

fn pieces<'a>(text: &'a str, separator: Option<&str>) -> Vec<ListItem<'a>> {
    let item = |piece: &'a str| ListItem::Quoted(piece.into());
    match separator {
        Some(separator) => {
            text.split(separator).map(|piece| item(piece.trim_matches(' '))).collect()
        }
        None => vec![item(text)],
    }
}
