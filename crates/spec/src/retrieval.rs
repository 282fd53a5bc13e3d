//! What the tasks that retrieve items have besides a query: their candidate, and how items are offered.

use std::ops::Bound::{Included, Unbounded};

use serde_json::{Value as Json, json};
use toml::Value;

use crate::error::Result;
use crate::keys::{Conditional, Defaulted, Optional, OptionalSubtable, Required, keys};
use crate::kinds::{Choice, Count, FRACTION, Flag, Kind, List, Number, Text};
use crate::layers::Input;
use crate::limits;
use crate::section::Section;

/// What a retrieval task compares its query with.
#[derive(Clone, Debug, PartialEq)]
pub struct Candidate {
    /// A layer or, for the next item, the sparse feature with the row's own item.
    pub input: Input,
    pub temperature: f32,
    pub items: Option<ItemFiles>,
    pub seen: Option<Seen>,
    /// Whether the items that a user has seen are ranked like any other.
    pub keep_seen: bool,
    /// For the next item. `None` leaves it to the catalogue's size.
    pub negatives: Option<Negatives>,
    /// For the next item: the chance that training passes over a position's target for the one after it.
    pub skip: f32,
    /// For the next item. `None` leaves it to the training rows.
    pub positions: Option<Positions>,
}

/// The positions of a history that a next-item model learns from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Positions {
    All,
    /// For rows of single events, whose histories hold the items of other rows.
    Last,
}

pub(crate) const POSITIONS: Choice<Positions> =
    Choice(&[("all", Positions::All), ("last", Positions::Last)]);

/// A table with a row for each item.
#[derive(Clone, Debug, PartialEq)]
pub struct ItemFiles {
    /// Files, folders or globs, as absolute paths.
    pub files: Vec<String>,
    /// The column of the items' ids. By default it has the name that the data gives it.
    pub key: Option<String>,
}

/// The columns that say what a user has seen besides the history.
#[derive(Clone, Debug, PartialEq)]
pub struct Seen {
    pub items: String,
    pub timing: Option<SeenTiming>,
}

/// An item counts as seen if its entry in `times` is earlier than the row's `before`.
#[derive(Clone, Debug, PartialEq)]
pub struct SeenTiming {
    pub times: String,
    pub before: String,
}

impl Seen {
    pub fn columns(&self) -> impl Iterator<Item = &String> {
        let times = self.timing.iter().flat_map(|timing| [&timing.times, &timing.before]);
        [&self.items].into_iter().chain(times)
    }
}

/// The classes of a next-item softmax.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Negatives {
    All,
    /// This many are drawn for each batch.
    Sampled(usize),
}

pub(crate) struct NegativeCount;

const DRAWS: Count = Count(1..=limits::SAMPLED_NEGATIVES);

impl Kind for NegativeCount {
    type Parsed = Negatives;

    fn expected(&self) -> String {
        format!("\"all\", or {}", DRAWS.expected())
    }

    fn parse(&self, value: &Value) -> Option<Negatives> {
        if value.as_str().is_some_and(|word| word.eq_ignore_ascii_case("all")) {
            return Some(Negatives::All);
        }
        DRAWS.parse(value).map(Negatives::Sampled)
    }

    fn write(&self, negatives: &Negatives) -> Value {
        match negatives {
            Negatives::All => "all".into(),
            Negatives::Sampled(draws) => DRAWS.write(draws),
        }
    }

    fn schema(&self) -> Json {
        json!({ "anyOf": [{ "const": "all" }, DRAWS.schema()] })
    }
}

keys! {
    /// The keys of a task that retrieves items.
    struct RetrievalKeys {
        /// Retrieval: a layer; for next_item, a causal sequence
        query: Conditional<String> = Text;
        /// Retrieval: a layer; for next_item, the sparse feature with the row's own item
        candidate: Conditional<String> = Text;
        /// in_batch_softmax: a column
        candidate_id: Conditional<String> = Text;
        /// Retrieval: divides the dot products
        temperature: Defaulted<f64> =
            Number::new("a number from 0.001", Included(1e-3), Unbounded), default 1.0;
        /// Retrieval: a table of the items, new ones included
        items: OptionalSubtable<ItemFileKeys>;
        /// Retrieval: what a user has seen besides the history
        seen: OptionalSubtable<SeenKeys>;
        /// Retrieval: rank the items that a user has seen too
        keep_seen: Optional<bool> = Flag;
        /// next_item: how many are drawn for each batch; by default all of a small catalogue
        negatives: Optional<Negatives> = NegativeCount;
        /// next_item: the chance that a target is passed over for the one after it
        skip: Defaulted<f64> = FRACTION, default 0.0;
        /// next_item: those of a history that are learnt; last is for a row for each event
        positions: Optional<Positions> = POSITIONS;
        /// next_item: sparse features that are added to an item's vector
        item_features: Optional<Vec<String>> = List(Text);
    }
}

keys! {
    /// The keys of a task's `items`.
    struct ItemFileKeys shorthand path {
        /// Parquet files
        path: Required<Vec<String>> = List(Text).not_empty("name a Parquet file or a folder");
        /// The table's column of ids; by default the one that the data has
        key: Optional<String> = Text;
    }
}

keys! {
    /// The keys of a task's `seen`.
    struct SeenKeys shorthand items {
        /// A column with lists of items
        items: Required<String> = Text;
        /// A column with the time of each of them
        times: Optional<String> = Text;
        /// The column with the row's own time
        before: Optional<String> = Text;
    }
}

pub(crate) fn read_item_files(section: &mut Section<ItemFileKeys>) -> Result<ItemFiles> {
    let files = section.get(ItemFileKeys::path())?;
    let files = section.absolute_paths("path", &files)?;
    Ok(ItemFiles { files, key: section.get(ItemFileKeys::key())? })
}

pub(crate) fn read_seen(section: &mut Section<SeenKeys>) -> Result<Seen> {
    let items = section.get(SeenKeys::items())?;
    let times = section.get(SeenKeys::times())?;
    let before = section.get(SeenKeys::before())?;
    section.refuse_unread()?;
    if times.is_some() != before.is_some() {
        let missing = if times.is_some() { "before" } else { "times" };
        let help = "give both `times` and `before`, or neither";
        return Err(section.error(missing, "missing").help(help));
    }
    let timing = times.zip(before).map(|(times, before)| SeenTiming { times, before });
    Ok(Seen { items, timing })
}
