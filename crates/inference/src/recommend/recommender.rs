//! The one path from rows to their best items.

use std::borrow::Cow;
use std::sync::Arc;

use arrow_array::{Array, ArrayRef, RecordBatch};
use xdl_data::{BadRequest, Encoder, Input, Purpose, RequestRows, has_column};
use xdl_search::Query;

use super::lists::Recommendation;
use super::offer::{Offer, SearchMode};
use super::query_inputs::{QueryInputs, check_near_misses};
use super::ranker::{RankOptions, Ranker};
use super::selection::{Selection, Wishes};
use super::stage::Stage;
use crate::overflow::check_scores;
use crate::{Error, Predictor};

/// Rows that each ask for one list. A column that they lack is looked up, or else null.
pub struct AskingRows<'a> {
    pub rows: &'a RecordBatch,
    /// The number by which an error names the first of them.
    pub first_row: usize,
    /// For each row, an item or a list of items that it alone leaves out.
    pub exclude: Option<&'a ArrayRef>,
    /// A file's rows may be of the past, and must not be given the latest state then.
    pub is_of_file: bool,
}

/// Any number of threads may use one at once.
pub struct Recommender {
    retrieval: Stage,
    encoder: Arc<Encoder>,
    offer: Arc<Offer>,
    query_inputs: QueryInputs,
    ranker: Option<Ranker>,
}

impl Recommender {
    /// It searches exactly.
    pub fn new(predictor: Arc<Predictor>) -> Result<Recommender, Error> {
        let stage = Stage::from(predictor);
        let offer = Offer::new(&stage, SearchMode::Exact)?;
        Ok(Recommender::with_offer(stage, Arc::new(offer)))
    }

    /// `offer` was made of a stage with the same items.
    pub fn with_offer(retrieval: Stage, offer: Arc<Offer>) -> Recommender {
        let predictor = &retrieval.predictor;
        let model = &predictor.network.model;
        let task = model.recommending().expect("a model with an offer recommends");
        let inputs = Input::of_queries(model, task, &predictor.checkpoint.manifest.inputs);
        let query_inputs = QueryInputs::new(model, task, inputs);
        let encoder = retrieval.encoder(Purpose::Recommend);
        Recommender { retrieval, encoder, offer, query_inputs, ranker: None }
    }

    /// Otherwise each is loaded when rows first need it.
    pub fn load_side_tables(&self) -> Result<(), Error> {
        self.encoder.load_side_tables().map_err(Error::Data)
    }

    /// Another, whose best items are ordered by the model of `ranking`.
    pub fn ranked_by(&self, ranking: Stage, options: &RankOptions) -> Result<Recommender, Error> {
        let encoder = ranking.encoder(Purpose::Score);
        encoder.load_side_tables().map_err(Error::Data)?;
        let users = &self.query_inputs.subjects;
        let ranker = Ranker::new(ranking.predictor, encoder, options, self.offer.columns(), users)?;
        let plain = Recommender::with_offer(self.retrieval.clone(), self.offer.clone());
        Ok(Recommender { ranker: Some(ranker), ..plain })
    }

    pub fn retrieval(&self) -> &Stage {
        &self.retrieval
    }

    pub fn ranking(&self) -> Option<&Predictor> {
        self.ranker.as_ref().map(|ranker| &*ranker.predictor)
    }

    pub fn offer(&self) -> &Arc<Offer> {
        &self.offer
    }

    /// A row must give one of these columns.
    pub fn subjects(&self) -> &[String] {
        &self.query_inputs.subjects
    }

    /// The columns that either model may read from a row.
    pub fn inputs(&self) -> Vec<Input> {
        let mut inputs = self.query_inputs.inputs.clone();
        for input in self.ranker.iter().flat_map(|ranker| &ranker.row_inputs) {
            match inputs.iter_mut().find(|known| known.name == input.name) {
                Some(known) => {
                    known.is_id |= input.is_id;
                    known.is_time &= input.is_time;
                }
                None => inputs.push(input.clone()),
            }
        }
        inputs
    }

    /// Those, and the item's column, which shows that a row is an event.
    pub(super) fn columns(&self) -> Vec<String> {
        let mut columns: Vec<_> = self.inputs().into_iter().map(|input| input.name).collect();
        if self.ranker.is_some() {
            columns.push(self.offer.item_column().to_owned());
        }
        columns.sort_unstable();
        columns.dedup();
        columns
    }

    pub fn select(&self, wishes: &Wishes) -> Result<Selection, BadRequest> {
        self.offer.select(wishes)
    }

    /// How many items are retrieved for each row.
    pub fn candidates(&self, selection: &Selection) -> usize {
        let ranked = self.ranker.as_ref().map_or(0, |ranker| ranker.candidates);
        selection.top.max(ranked).min(self.offer.offered_items())
    }

    /// Checks rows against the names of all `columns` that came with them.
    pub(super) fn check_spelling(
        &self,
        rows: &RecordBatch,
        columns: &[String],
    ) -> Result<(), BadRequest> {
        let inputs = self.inputs();
        let predictors = [&*self.retrieval.predictor].into_iter().chain(self.ranking());
        let known = predictors.flat_map(|predictor| &predictor.inputs).chain(&inputs);
        let mut others: Vec<&str> = columns.iter().map(String::as_str).collect();
        for input in known {
            others.retain(|name| *name != input.name);
        }
        self.query_inputs.check_subject(rows, &others)?;
        check_near_misses(&inputs, rows, &others)
    }

    /// Each row's list. It is shorter than the selection's `top` only if no more items are left.
    pub fn recommend(
        &self,
        given: &AskingRows,
        selection: &Selection,
    ) -> Result<Vec<Recommendation>, Error> {
        let named = |error: BadRequest| BadRequest(format!("row {}: {error}", given.first_row));
        self.query_inputs.check_subject(given.rows, &[]).map_err(named)?;
        let Some(ranker) = &self.ranker else { return self.retrieve(given, selection) };
        if given.is_of_file && has_column(given.rows, self.offer.item_column()) {
            ranker.check_events(given.rows)?;
        }
        let shared = ranker.shared_columns(given.rows).map_err(named)?;
        let candidates = self.retrieve(given, selection)?.into_iter().enumerate();
        let ranked = self.retrieval.predictor.pool.map(candidates, |(row, candidates)| {
            let refuses_past = given.is_of_file && ranker.gives_time(given.rows, row);
            let ranked = ranker.rank(shared.slice(row, 1), candidates, selection.top, refuses_past);
            ranked.map_err(|error| match error {
                Error::Request(error) => {
                    let row = given.first_row + row;
                    BadRequest(format!(
                        "row {row}: the ranking model refuses its candidates: {error}"
                    ))
                    .into()
                }
                other => other,
            })
        });
        ranked.into_iter().collect()
    }

    fn retrieve(
        &self,
        given: &AskingRows,
        selection: &Selection,
    ) -> Result<Vec<Recommendation>, Error> {
        let predictor = &self.retrieval.predictor;
        let encoder = &self.encoder;
        let rows = &self.query_inputs.with_null_times(given.rows);
        encoder.load_side_tables_for(rows).map_err(Error::Data)?;
        if given.is_of_file {
            for run in encoder.joins.rows_with_time(rows) {
                let timed = RequestRows::plain(rows.slice(run.start, run.len()));
                encoder.check_not_past(&timed, given.first_row + run.start)?;
            }
        }
        let queries = predictor.queries(encoder, rows, given.first_row)?;
        let rows = 0..given.rows.num_rows();
        let mut excluded = Vec::with_capacity(rows.len());
        for row in rows.clone() {
            let seen = if selection.keeps_seen { &[][..] } else { &queries.seen[row] };
            let own = self.own_exclusions(given, row)?;
            excluded.push(union(seen, union(&selection.excluded, own.into())));
        }
        let query = |row: usize| Query {
            vector: queries.vectors.samples(row..row + 1),
            excluded: &excluded[row],
            allowed: selection.allowed.as_deref(),
            target: None,
        };
        let top = self.candidates(selection);
        let warm: Vec<Query> =
            rows.clone().filter(|&row| !queries.are_cold[row]).map(query).collect();
        let mut found = self.offer.searcher.search(&predictor.pool, &warm, top).into_iter();

        let mut lists = Vec::with_capacity(rows.len());
        for row in rows {
            if queries.are_cold[row] {
                lists.push(self.offer.popular(&query(row), top));
                continue;
            }
            let answer = found.next().expect("an answer for each query");
            check_scores("scores", &answer.scores, answer.scores.len(), given.first_row + row)?;
            lists.push(Recommendation {
                places: answer.items,
                scores: answer.scores,
                is_cold: false,
            });
        }
        Ok(lists)
    }

    fn own_exclusions(&self, given: &AskingRows, row: usize) -> Result<Vec<u32>, BadRequest> {
        let Some(column) = given.exclude else { return Ok(Vec::new()) };
        self.offer.places_of(&column.slice(row, 1))
    }
}

/// Of two rising lists.
fn union<'a>(one: &'a [u32], other: Cow<'a, [u32]>) -> Cow<'a, [u32]> {
    if one.is_empty() {
        return other;
    } else if other.is_empty() {
        return one.into();
    }
    let mut both = [one, &other].concat();
    both.sort();
    both.dedup();
    both.into()
}
