//! One pass over the training rows, for what a sample cannot tell.

use ahash::AHashSet;
use xdl_data::{Columns, RawColumn};

use super::recipe::Measurements;
use super::source::Source;
use crate::Error;
use crate::init::profile::Profile;

const BLOCK_VALUES: u64 = 1 << 20;
/// The rows after so many events are taken to be like those before.
const MOST_EVENTS: u64 = 1 << 27;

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
    item: &Profile,
    history: &Profile,
    max_length: usize,
) -> Result<Survey, Error> {
    let mut names = vec![item.name.clone(), history.name.clone()];
    names.extend(source.user().filter(|user| **user != item.name).cloned());
    let mut reader = Columns::named(&source.files, &names, "--next")?;
    let block_rows = (BLOCK_VALUES / reader.row_values).max(1) as usize;
    let mut items = AHashSet::new();
    let mut users = AHashSet::new();
    let mut read = Measurements::default();
    let mut with_history = 0u64;
    let mut repeats = 0u64;
    while read.events < MOST_EVENTS
        && let Some(rows) = reader.next(block_rows)?
    {
        let own = RawColumn::of(&rows, &item.name)?.ids().ok_or_else(|| no_ids(&item.name))?;
        let mut lists = RawColumn::of(&rows, &history.name)?;
        if history.is_text_list || history.separator.is_some() {
            let cut = lists.cut(history.is_text_list, history.separator);
            lists = cut.map_err(|_| no_ids(&history.name))?;
        }
        let earlier = lists.ids().ok_or_else(|| no_ids(&history.name))?;
        for (row, own) in own.iter().enumerate() {
            let earlier = &earlier[lists.span(row)];
            let length = earlier.len().min(max_length);
            items.extend(earlier.iter().chain([own]).flatten().copied());
            read.events += length as u64;
            read.longest = read.longest.max(length);
            with_history += u64::from(length > 0);
            repeats += u64::from(own.is_some() && earlier.contains(own));
        }
        if let Some(user) = source.user() {
            users.extend(RawColumn::of(&rows, user)?.ids().into_iter().flatten().flatten());
        }
        read.rows += rows.num_rows() as u64;
    }

    let users = if users.is_empty() { read.rows } else { users.len() as u64 };
    let in_all = |count: u64| (count as f64 * reader.rows() as f64 / read.rows as f64) as u64;
    // Windows predict each event once. In other rows a user's events are in many histories.
    let sequences = if source.made.is_some() { users } else { read.rows };
    let measurements = Measurements {
        rows: reader.rows(),
        events: in_all(read.events),
        users: in_all(users),
        items: items.len() as u64,
        mean_length: 1.0 + read.events as f64 / sequences as f64,
        ..read
    };
    Ok(Survey { measurements, repeat_share: repeats as f64 / with_history.max(1) as f64 })
}
