//! The order in which a user of whom nothing is known gets the items, in lists and in metrics alike.
//!
//! A catalogue's places go by falling popularity, so it is the order of the places that a query admits.

use xdl_search::Query;

/// The first `top` of so many `items`.
pub(crate) fn most_popular(query: &Query, items: usize, top: usize) -> Vec<u32> {
    (0..items as u32).filter(|&place| query.admits(place)).take(top).collect()
}

/// How many come before the target of a query that has no filter. `None` as for a model's rank.
pub(crate) fn popularity_rank(query: &Query) -> Option<u32> {
    let place = query.target?;
    let excluded_before = query.excluded.binary_search(&place).err()?;
    Some(place - excluded_before as u32)
}
