//! One pass over the training rows, for what a sample cannot tell.

use ahash::AHashSet;
use xdl_data::{Columns, RawColumn};

use super::overlap::Overlap;
use super::recipe::Measurements;
use super::source::Source;
use crate::Error;
use crate::init::profile::Profile;

const BLOCK_VALUES: u64 = 1 << 20;
/// The rows after so many positions are taken to be like those before.
const MOST_POSITIONS: u64 = 1 << 27;

pub(super) struct Survey {
    pub measurements: Measurements,
    /// The share of the rows with a history whose own item is in it.
    pub repeat_share: f64,
}

fn no_ids(column: &str) -> Error {
    Error::input(
        format!("--next: column \"{column}\" has a value that is no id"),
        "write the items as integers or strings",
    )
}

/// A history counts up to its last `max_length` items.
pub(super) fn survey(
    source: &Source,
    user: Option<&String>,
    item: &Profile,
    history: &Profile,
    max_length: usize,
) -> Result<Survey, Error> {
    let mut names = vec![item.name.clone(), history.name.clone()];
    names.extend(user.filter(|user| **user != item.name).cloned());
    let mut reader = Columns::named(&source.files, &names, "--next")?;
    let block_rows = (BLOCK_VALUES / reader.row_values).max(1) as usize;
    let mut items = AHashSet::new();
    let mut users = AHashSet::new();
    let mut read = Measurements::default();
    let mut overlap = Overlap::default();
    let mut with_history = 0u64;
    let mut repeats = 0u64;
    while read.positions < MOST_POSITIONS
        && let Some(rows) = reader.next(block_rows)?
    {
        let own = RawColumn::of(&rows, &item.name)?.ids().ok_or_else(|| no_ids(&item.name))?;
        let mut lists = RawColumn::of(&rows, &history.name)?;
        if history.is_text_list || history.separator.is_some() {
            let cut = lists.cut(history.is_text_list, history.separator);
            lists = cut.map_err(|_| no_ids(&history.name))?;
        }
        let earlier = lists.ids().ok_or_else(|| no_ids(&history.name))?;
        let user_ids = user.map(|user| RawColumn::of(&rows, user)).transpose()?;
        let user_ids = user_ids.and_then(|column| column.ids()).unwrap_or_default();
        users.extend(user_ids.iter().flatten().copied());
        for (row, own) in own.iter().enumerate() {
            let earlier = &earlier[lists.span(row)];
            let length = earlier.len().min(max_length);
            items.extend(earlier.iter().chain([own]).flatten().copied());
            read.positions += length as u64;
            read.longest = read.longest.max(length);
            with_history += u64::from(length > 0);
            repeats += u64::from(own.is_some() && earlier.contains(own));
            overlap.add(user_ids.get(row).copied().flatten(), earlier, *own);
        }
        read.rows += rows.num_rows() as u64;
    }

    let users = if users.is_empty() { read.rows } else { users.len() as u64 };
    let in_all = |count: u64| (count as f64 * reader.rows() as f64 / read.rows as f64) as u64;
    let are_events = source.made.is_none() && overlap.is_usual();
    let events = if are_events { with_history } else { read.positions };
    let measurements = Measurements {
        rows: reader.rows(),
        are_events,
        events: in_all(events),
        positions: in_all(read.positions),
        users: in_all(users),
        items: items.len() as u64,
        mean_length: 1.0 + events as f64 / users as f64,
        ..read
    };
    Ok(Survey { measurements, repeat_share: repeats as f64 / with_history.max(1) as f64 })
}
