//! The items that one checkpoint offers, ready to be searched and filtered.

use std::sync::{Arc, OnceLock};

use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::ArrowError;
use xdl_data::{BadRequest, Catalogue};
use xdl_search::{IndexSettings, ItemVectors, Method, Query, Searcher};
use xdl_spec::{Model, Recommending, nearest};

use super::lists::Recommendation;
use super::sample_queries::sample_queries;
use super::selection::{Filter, MOST_ITEMS, Selection, Wishes};
use super::stage::Stage;
use super::value_index::ValueIndex;
use crate::popularity::most_popular;
use crate::retrieval::recommending;
use crate::{Error, Predictor};

/// From this many items on, a server builds the index.
const INDEXED_ITEMS: usize = 900_000;
/// More exclusions than this become flags, so that they are not copied for each row.
const LISTED_EXCLUSIONS: usize = 1024;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SearchMode {
    /// The index, if the catalogue is large and the index is quicker.
    #[default]
    Auto,
    Exact,
    /// The index, as long as its recall is good enough.
    Index,
}

impl SearchMode {
    pub const ALL: [SearchMode; 3] = [SearchMode::Auto, SearchMode::Exact, SearchMode::Index];

    pub fn name(self) -> &'static str {
        match self {
            SearchMode::Auto => "auto",
            SearchMode::Exact => "exact",
            SearchMode::Index => "index",
        }
    }
}

pub struct Offer {
    model: Arc<Model>,
    catalogue: Arc<Catalogue>,
    pub(super) searcher: Searcher,
    offered_items: usize,
    /// How many items the training rows have, with repeats.
    events: u64,
    /// For each column of the catalogue, made when a filter first names it.
    value_indexes: Vec<OnceLock<Result<ValueIndex, ArrowError>>>,
}

impl Offer {
    /// Says without reading anything why a checkpoint offers no items, if it does not.
    pub fn check(predictor: &Predictor) -> Result<(), Error> {
        recommending(&predictor.network.model)?;
        if predictor.network.catalogue.exists() {
            return Ok(());
        }
        Err(Error::Usage(
            "the run has stored no catalogue of items\n  help: pass --items with a table that has a row for each item".into(),
        ))
    }

    pub fn new(stage: &Stage, mode: SearchMode) -> Result<Offer, Error> {
        let predictor = &*stage.predictor;
        Offer::check(predictor)?;
        let pool = &predictor.pool;
        let catalogue = predictor.catalogue()?.clone();
        let items = catalogue.ids().len();
        let vectors = Arc::new(ItemVectors::new(pool, &stage.item_vectors()?));
        let is_forced = mode == SearchMode::Index;
        let searcher = if is_forced || (mode == SearchMode::Auto && items >= INDEXED_ITEMS) {
            let samples = sample_queries(predictor, &catalogue, &vectors);
            Searcher::with_index(pool, vectors, IndexSettings { samples, is_forced })
        } else {
            Searcher::exact(vectors)
        };
        let count = |offered: &[bool]| offered.iter().filter(|&&is_offered| is_offered).count();
        Ok(Offer {
            model: predictor.network.model.clone(),
            offered_items: catalogue.offered().map_or(items, count),
            events: catalogue.counts().iter().sum(),
            value_indexes: catalogue.rows().columns().iter().map(|_| OnceLock::new()).collect(),
            catalogue,
            searcher,
        })
    }

    fn task(&self) -> Recommending<'_> {
        self.model.recommending().expect("a model with an offer recommends")
    }

    /// How many items may be recommended.
    pub fn offered_items(&self) -> usize {
        self.offered_items
    }

    /// The item at each place, as the data has it. Some may be known and not offered.
    pub fn items(&self) -> &ArrayRef {
        self.catalogue.values()
    }

    pub fn item_column(&self) -> &str {
        &self.task().task.label
    }

    pub(super) fn columns(&self) -> &RecordBatch {
        self.catalogue.rows()
    }

    pub fn column_names(&self) -> Vec<&str> {
        self.columns().schema_ref().fields().iter().map(|field| field.name().as_str()).collect()
    }

    pub fn search_method(&self) -> Method {
        self.searcher.method()
    }

    /// The rising places of those of `items` that it knows.
    pub(super) fn places_of(&self, items: &ArrayRef) -> Result<Vec<u32>, BadRequest> {
        let column = xdl_spec::IdColumn { name: "exclude".into(), ..self.task().item_column() };
        Ok(self.catalogue.places_of(&xdl_data::ids_of(items, &column)?))
    }

    pub(super) fn select(&self, wishes: &Wishes) -> Result<Selection, BadRequest> {
        if !(1..=MOST_ITEMS).contains(&wishes.top) {
            let top = wishes.top;
            return Err(BadRequest(format!("`top` is {top}, and must be from 1 to {MOST_ITEMS}")));
        }
        let items = self.items().len();
        let offered = self.catalogue.offered().filter(|_| self.offered_items < items);
        let mut allowed = offered.map(<[bool]>::to_vec);
        for filter in &wishes.filters {
            let mut matches = self.matches(filter)?;
            for (is_match, is_allowed) in matches.iter_mut().zip(allowed.iter().flatten()) {
                *is_match &= is_allowed;
            }
            allowed = Some(matches);
        }
        let mut excluded = Vec::new();
        if let Some(items) = &wishes.exclude {
            excluded = self.places_of(items)?;
        }
        if excluded.len() > LISTED_EXCLUSIONS {
            let allowed = allowed.get_or_insert_with(|| vec![true; items]);
            for place in std::mem::take(&mut excluded) {
                allowed[place as usize] = false;
            }
        }
        let keeps_seen = wishes.keep_seen.unwrap_or(self.task().candidate.keep_seen);
        Ok(Selection { top: wishes.top.min(self.offered_items), keeps_seen, excluded, allowed })
    }

    /// For each item, whether it passes.
    fn matches(&self, Filter { column, values }: &Filter) -> Result<Vec<bool>, BadRequest> {
        let names = self.column_names();
        let key = self.task().candidate.items.as_ref().and_then(|table| table.key.as_ref());
        let as_key = (key == Some(column)).then_some(0);
        let Some(at) = names.iter().position(|name| name == column).or(as_key) else {
            let has =
                nearest(column, names.iter().copied()).map_or(names.clone(), |near| vec![near]);
            return Err(BadRequest(format!(
                "the items have no column \"{column}\" to filter on\n  help: they have {has:?}; a table in --items gives them more"
            )));
        };
        let features = self.model.sparse.iter().chain(&self.model.item_features);
        let readings = features.flat_map(|feature| &feature.columns);
        let separator =
            readings.filter(|own| own.name == *column).find_map(|own| own.separator.as_deref());
        let index = self.value_indexes[at]
            .get_or_init(|| ValueIndex::new(self.columns().column(at), separator));
        let index = index.as_ref().map_err(|error| {
            BadRequest(format!(
                "the items' column \"{column}\" cannot be filtered on: {error}\n  help: filter on numbers, strings or dates, or lists of them"
            ))
        })?;
        Ok(index.matches(values, self.items().len()))
    }

    /// The most popular items that a query admits. A score is the item's share of the training events.
    pub(super) fn popular(&self, query: &Query, top: usize) -> Recommendation {
        let counts = self.catalogue.counts();
        let places = most_popular(query, counts.len(), top);
        let share =
            |&place: &u32| (counts[place as usize] as f64 / self.events.max(1) as f64) as f32;
        Recommendation { scores: places.iter().map(share).collect(), places, is_cold: true }
    }
}
