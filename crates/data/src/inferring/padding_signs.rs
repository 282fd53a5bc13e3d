//! Tells padding from a real id, in a sample of a column's lists.
//!
//! Padding is a value that runs on at the ends far more than its share of the lists' insides
//! would have it, in rows that it brings to one length.

use std::cmp::Reverse;
use std::ops::Range;

use ahash::AHashMap;
use xdl_batch::id;

use crate::encoding::trimmed;

/// These are no real ids, so the rows that hold them need not be of one length.
const MARKS: [&str; 9] =
    ["-1", "<pad>", "<PAD>", "[pad]", "[PAD]", "pad", "PAD", "<padding>", "__PAD__"];
/// A value is this many times as common at the ends as chance would make it.
const SURPLUS: f64 = 4.0;
const CANDIDATES: usize = 3;
/// Among fewer ids than this, the greatest of a sorted list runs on as padding would.
const MANY_IDS: usize = 20;
const RARE_INSIDE: f64 = 0.05;

/// Some rows of a column.
#[derive(Clone, Copy)]
pub struct IdLists<'a> {
    pub spans: &'a [Range<usize>],
    pub ids: &'a [Option<u64>],
}

#[derive(Clone, Debug, PartialEq)]
pub struct FoundPadding {
    /// `None` is a null.
    pub ids: Vec<Option<u64>>,
    /// Their share of the values that are left, where they must be real ids.
    pub inner_share: f64,
}

/// How some values lie in the lists.
#[derive(Default)]
struct Spread {
    rows: usize,
    at_ends: usize,
    in_bodies: usize,
    inside: usize,
    inner_places: usize,
    /// The rows with two or more at their ends.
    runs: usize,
    /// The rows with any there, and those of them that are as long as the one before.
    padded: usize,
    level: usize,
}

impl Spread {
    fn inner_share(&self) -> f64 {
        self.inside as f64 / self.inner_places.max(1) as f64
    }

    /// Whether the rows that have them at their ends are of one length.
    fn is_level(&self) -> bool {
        5 * self.level >= 4 * self.padded
    }

    /// How many would lie at the ends if they were ids like any other.
    fn expected_at_ends(&self) -> f64 {
        let share = (self.inside as f64 + 0.5) / (self.inner_places as f64 + 1.0);
        2.0 * self.rows as f64 * share / (1.0 - share)
    }
}

impl FoundPadding {
    /// What is left of a row's list.
    pub fn body(&self, lists: IdLists, row: usize) -> Range<usize> {
        let is_padding = |at: usize| lists.ids[at].is_none() || self.ids.contains(&lists.ids[at]);
        trimmed(lists.spans[row].clone(), is_padding)
    }

    /// As `padding` spells them. Any id is the same as its 64 bits written as an integer.
    pub fn texts(&self, text_of: impl Fn(u64) -> Option<String>) -> Vec<String> {
        let text = |id: u64| {
            let own = text_of(id).filter(|text| id::of_bytes(text.as_bytes()) == id);
            own.unwrap_or_else(|| id.cast_signed().to_string())
        };
        let mut texts: Vec<_> = self.ids.iter().flatten().map(|id| text(*id)).collect();
        if texts.is_empty() {
            texts.push(String::new());
        }
        texts.sort();
        texts
    }
}

impl IdLists<'_> {
    fn spread(&self, values: &[Option<u64>]) -> Spread {
        let mut spread = Spread::default();
        let mut last_length = None;
        for span in self.spans.iter().filter(|span| !span.is_empty()) {
            let body = trimmed(span.clone(), |at| values.contains(&self.ids[at]));
            let at_ends = span.len() - body.len();
            spread.rows += 1;
            spread.at_ends += at_ends;
            spread.in_bodies += body.len();
            spread.inside += self.ids[body.clone()].iter().filter(|id| values.contains(id)).count();
            spread.inner_places += body.len().saturating_sub(2);
            spread.runs += usize::from(at_ends >= 2);
            if at_ends > 0 {
                spread.padded += 1;
                spread.level += usize::from(last_length.is_none_or(|last| last == span.len()));
                last_length = Some(span.len());
            }
        }
        spread
    }

    /// The values that most often come twice at an end.
    fn candidates(&self) -> Vec<Option<u64>> {
        let mut counts = AHashMap::<Option<u64>, usize>::new();
        for span in self.spans.iter().filter(|span| span.len() >= 2) {
            for pair in [span.start, span.end - 2] {
                if self.ids[pair] == self.ids[pair + 1] {
                    *counts.entry(self.ids[pair]).or_default() += 1;
                }
            }
        }
        let mut counts: Vec<_> = counts.into_iter().collect();
        counts.sort_unstable_by_key(|&(id, count)| (Reverse(count), id));
        counts.into_iter().take(CANDIDATES).map(|(id, _)| id).collect()
    }

    fn has_many_ids(&self) -> bool {
        let mut seen = ahash::AHashSet::new();
        self.ids.iter().any(|id| seen.insert(id) && seen.len() >= MANY_IDS)
    }

    fn is_padding(&self, value: Option<u64>) -> bool {
        let is_mark =
            value.is_none_or(|id| MARKS.iter().any(|mark| id::of_bytes(mark.as_bytes()) == id));
        let spread = self.spread(&[value]);
        let least_runs = match value {
            _ if is_mark => spread.rows / 200,
            Some(0) => spread.rows / 100,
            _ if self.has_many_ids() => spread.rows / 5,
            _ => return false,
        };
        // Among a few values, such as votes of -1 and 1, whole lists of one are no rarity.
        let is_told_apart = spread.inner_share() < RARE_INSIDE || self.has_many_ids();
        (is_mark || spread.is_level())
            && is_told_apart
            && spread.in_bodies > 0
            && spread.runs >= least_runs.max(3)
            && spread.at_ends as f64 > SURPLUS * spread.expected_at_ends()
    }

    pub fn padding(&self) -> Option<FoundPadding> {
        let mut ids = self.candidates();
        ids.retain(|value| self.is_padding(*value));
        let inner_share = self.spread(&ids).inner_share();
        (!ids.is_empty()).then_some(FoundPadding { ids, inner_share })
    }

    /// Whether these line up with `other`, and have different ids where that has `padding`.
    fn have_ids_beside(&self, other: IdLists, padding: &FoundPadding) -> bool {
        let mut first = None;
        let mut differ = false;
        for (row, (own, theirs)) in self.spans.iter().zip(other.spans).enumerate() {
            if own.is_empty() || theirs.is_empty() {
                continue;
            } else if own.len() != theirs.len() {
                return false;
            }
            let body = padding.body(other, row);
            for at in theirs.clone().filter(|at| !body.contains(at)) {
                let value = self.ids[own.start + at - theirs.start];
                differ |= *first.get_or_insert(value) != value;
            }
        }
        differ
    }

    /// Whether these are padded just where `guide` is, with a value that is also a real id here, so
    /// that only the guide can tell the two apart.
    pub fn follows(&self, guide: IdLists, padding: &FoundPadding) -> bool {
        let mut filler = None;
        let mut guided = 0;
        for (row, (own, theirs)) in self.spans.iter().zip(guide.spans).enumerate() {
            if own.is_empty() {
                continue;
            } else if own.len() != theirs.len() {
                return false;
            }
            let body = padding.body(guide, row);
            for at in theirs.clone().filter(|at| !body.contains(at)) {
                let value = self.ids[own.start + at - theirs.start];
                if *filler.get_or_insert(value) != value {
                    return false;
                }
                guided += 1;
            }
        }
        let Some(filler) = filler else { return false };
        let spread = self.spread(&[filler]);
        let beyond = spread.at_ends.saturating_sub(guided);
        spread.inner_share() > padding.inner_share
            && beyond as f64 <= SURPLUS * spread.expected_at_ends()
    }
}

/// Each column's padding, and the column whose padding it follows, if any. `may_follow` is asked
/// about a column and a guide.
pub fn find_padding(
    columns: &[IdLists],
    may_follow: impl Fn(usize, usize) -> bool,
) -> Vec<Option<(usize, FoundPadding)>> {
    let mut own: Vec<_> = columns.iter().map(IdLists::padding).collect();
    // A category that is unknown, as null or -1, is no padding: its item is there.
    let unpadded: Vec<_> = columns
        .iter()
        .zip(&own)
        .filter(|(_, own)| own.is_none())
        .map(|(lists, _)| *lists)
        .collect();
    for (lists, padding) in columns.iter().zip(&mut own) {
        padding.take_if(|padding| {
            let may_be_unknown = padding.ids == [None] || !lists.spread(&padding.ids).is_level();
            may_be_unknown && unpadded.iter().any(|other| other.have_ids_beside(*lists, padding))
        });
    }
    let mut guides: Vec<_> =
        own.iter().enumerate().filter_map(|(at, own)| Some((at, own.as_ref()?))).collect();
    guides.sort_by(|a, b| a.1.inner_share.total_cmp(&b.1.inner_share));
    let found = |at: usize| {
        let is_guide = |(guide, padding): &&(usize, &FoundPadding)| {
            *guide == at
                || (may_follow(at, *guide) && columns[at].follows(columns[*guide], padding))
        };
        guides.iter().find(is_guide).map(|(guide, padding)| (*guide, (*padding).clone()))
    };
    (0..columns.len()).map(found).collect()
}
