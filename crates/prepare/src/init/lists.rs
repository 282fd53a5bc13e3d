//! The lists' padding, and the keys that say how a column's lists are written.

use std::ops::Range;

use xdl_data::{Form, IdLists, find_padding};
use xdl_spec::padding_to_toml;

use super::profile::{Padding, Profile};
use super::text::quoted;
use super::words::AMOUNTS;

/// An image also has zeros at its ends, and has more than this share of them inside.
const FEW_INSIDE: f64 = 0.05;

/// Finds each list's padding, and takes it out of the list's values.
pub(super) fn unpad(profiles: &mut [Profile], dropped: &[String]) {
    let has_ids = |at: &usize| profiles[*at].form == Form::List && profiles[*at].ids.is_some();
    let places: Vec<_> = (0..profiles.len()).filter(has_ids).collect();
    let lists = places.iter().map(|&at| IdLists {
        spans: &profiles[at].spans,
        ids: profiles[at].ids.as_deref().unwrap_or_default(),
    });
    let lists: Vec<_> = lists.collect();
    let may_follow = |own: usize, guide: usize| {
        let own = &profiles[places[own]];
        let guide = &profiles[places[guide]];
        own.separator == guide.separator
            && own.is_text_list == guide.is_text_list
            && guide.flaw.is_none()
            && !guide.is_optional
            && !dropped.contains(&guide.name)
    };
    let mut padded = Vec::new();
    for (at, found) in find_padding(&lists, may_follow).into_iter().enumerate() {
        let Some((guide, found)) = found else { continue };
        let own = &profiles[places[at]];
        let theirs = &profiles[places[guide]];
        let body = |(row, span): (usize, &Range<usize>)| {
            let body = found.body(lists[guide], row);
            let first = theirs.spans[row].start;
            let place = |at: usize| (span.start + at - first).min(span.end);
            place(body.start)..place(body.end)
        };
        let bodies: Vec<_> = own.spans.iter().enumerate().map(body).collect();
        let padding = Padding {
            values: found.texts(|id| theirs.raw.as_ref()?.text_of(id)),
            column: (guide != at).then(|| theirs.name.clone()),
            lengths: bodies.iter().map(Range::len).collect(),
            is_clear: found.inner_share < FEW_INSIDE && !own.says(AMOUNTS),
        };
        padded.push((places[at], padding, bodies));
    }
    for (at, padding, bodies) in padded {
        profiles[at].blank_outside(&bodies, padding);
    }
}

impl Profile {
    fn blank_outside(&mut self, bodies: &[Range<usize>], padding: Padding) {
        for (span, body) in self.spans.iter().zip(bodies) {
            for at in span.clone().filter(|at| !body.contains(at)) {
                if let Some(ids) = &mut self.ids {
                    ids[at] = None;
                }
                if padding.is_clear
                    && let Some(numbers) = &mut self.numbers
                {
                    numbers[at] = None;
                }
            }
        }
        self.padding = Some(padding);
        self.count_values();
    }

    /// Whether two histories are of the same events.
    pub fn pairs_with(&self, other: &Profile) -> bool {
        let are_alike = |(a, b): (&usize, &usize)| a == b || *a == 0 || *b == 0;
        let are_padded_alike = match (&self.padding, &other.padding) {
            (Some(own), Some(other)) => own.lengths.iter().zip(&other.lengths).all(are_alike),
            (own, other) => own.is_none() && other.is_none(),
        };
        are_padded_alike && self.lines_up_with(other)
    }

    /// The keys of a sparse feature's entry that say how the lists are written.
    pub fn list_keys(&self) -> Vec<String> {
        let mut keys = Vec::new();
        if self.is_text_list {
            keys.push("text_lists = true".into());
        }
        if let Some(Padding { values, column, .. }) = &self.padding {
            keys.push(format!("padding = {}", padding_to_toml(values)));
            if let Some(name) = column {
                keys.push(format!("padding_column = {}", quoted(name)));
            }
        }
        keys
    }
}
