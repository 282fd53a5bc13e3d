//! The second stage: a ranking model scores one row's candidates, as it would a request whose
//! `shared` is the row and whose instances are the candidates' rows of the catalogue.

use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, UInt32Array, new_null_array};
use arrow_schema::DataType;
use arrow_select::take::take_record_batch;
use xdl_data::{BadRequest, Encoder, Gaps, Input, RequestRows, has_column, with_column};
use xdl_spec::{HISTORY_PREFIX, Model, limits};

use super::lists::Recommendation;
use super::selection::MOST_ITEMS;
use crate::{Error, Predictor};

pub const DEFAULT_CANDIDATES: usize = 200;

#[derive(Clone, Debug)]
pub struct RankOptions {
    /// The task whose score orders the items. It is needed if there are several.
    pub task: Option<String>,
    /// How many items are ranked, unless more are asked for.
    pub candidates: usize,
}

impl Default for RankOptions {
    fn default() -> RankOptions {
        RankOptions { task: None, candidates: DEFAULT_CANDIDATES }
    }
}

pub(super) struct Ranker {
    pub predictor: Arc<Predictor>,
    pub encoder: Arc<Encoder>,
    pub candidates: usize,
    task: usize,
    /// The columns of the catalogue that it reads.
    items: RecordBatch,
    /// Its other inputs, but for those that its joins make of an item's.
    pub row_inputs: Vec<Input>,
    /// Those of them that a row must give.
    needed: Vec<String>,
    /// Those that its joins read as the row's own time.
    clocks: Vec<String>,
}

fn choose_task(predictor: &Predictor, wanted: Option<&str>) -> Result<usize, Error> {
    let network = &predictor.network;
    let names: Vec<&str> = network.model.tasks.iter().map(|task| task.name.as_str()).collect();
    let task = match wanted {
        Some(wanted) => names.iter().position(|name| *name == wanted).ok_or_else(|| {
            Error::Usage(format!(
                "the ranking model has no task \"{wanted}\"\n  help: its tasks are {names:?}"
            ))
        })?,
        None if names.len() == 1 => 0,
        None => {
            return Err(Error::Usage(format!(
                "the ranking model has several tasks\n  help: choose one of {names:?} with --rank-task"
            )));
        }
    };
    match network.graph.score_widths()[task] {
        1 => Ok(task),
        width => Err(Error::Usage(format!(
            "the ranking model's task \"{}\" has {width} scores for an item\n  help: rank by a task that has one",
            names[task]
        ))),
    }
}

/// The columns that a model's joins read as a row's own time.
fn clocks_of(model: &Model) -> impl Iterator<Item = &String> {
    let of_lookups = model.lookups.iter().flat_map(|lookup| &lookup.time);
    of_lookups.chain(model.elapsed.iter().map(|elapsed| &elapsed.to))
}

impl Ranker {
    /// `user_columns` say whose items are wanted, so they are never the catalogue's.
    pub fn new(
        predictor: Arc<Predictor>,
        encoder: Arc<Encoder>,
        options: &RankOptions,
        catalogue: &RecordBatch,
        user_columns: &[String],
    ) -> Result<Ranker, Error> {
        if !(1..=MOST_ITEMS).contains(&options.candidates) {
            return Err(Error::Usage(format!(
                "{} candidates cannot be ranked\n  help: give a number from 1 to {MOST_ITEMS}",
                options.candidates
            )));
        }
        let task = choose_task(&predictor, options.task.as_deref())?;
        let model = &predictor.network.model;
        let is_of_catalogue = |name: &str| {
            let is_of_user = user_columns.iter().any(|own| own == name);
            let is_clock = clocks_of(model).any(|own| own == name);
            has_column(catalogue, name) && !is_of_user && !is_clock && !encoder.joins.makes(name)
        };
        let (of_items, of_rows): (Vec<&Input>, Vec<&Input>) = (predictor.inputs.iter())
            .partition(|input| encoder.joins.comes_from(&input.name, &is_of_catalogue));
        if of_items.is_empty() {
            let fields = catalogue.schema_ref().fields();
            let names: Vec<_> = fields.iter().map(|field| field.name()).collect();
            return Err(Error::Usage(format!(
                "the ranking model reads none of the items' columns, which are {names:?}\n  help: train both models on data with the same names, or pass --items with a table that has its columns"
            )));
        }
        let read = of_items.iter().map(|input| input.name.as_str());
        let items = xdl_data::only_columns(catalogue, read.filter(|name| is_of_catalogue(name)));

        let is_clock =
            |input: &Input| input.is_time && clocks_of(model).any(|own| *own == input.name);
        // A row that has only a history lacks the user, and one that has only a user lacks histories.
        let is_needed = |input: &Input| {
            let is_of_user = user_columns.contains(&input.name);
            let is_history = input.name.starts_with(HISTORY_PREFIX);
            !(input.may_be_left_out() || is_of_user || is_history || is_clock(input))
        };
        let names = |is_wanted: &dyn Fn(&Input) -> bool| {
            let wanted = of_rows.iter().filter(|input| is_wanted(input));
            wanted.map(|input| input.name.clone()).collect()
        };
        Ok(Ranker {
            needed: names(&is_needed),
            clocks: names(&is_clock),
            row_inputs: of_rows.into_iter().cloned().collect(),
            candidates: options.candidates,
            task,
            items,
            predictor,
            encoder,
        })
    }

    /// Refuses rows that are events, if their own item's column would stand in for the candidates'.
    pub fn check_events(&self, rows: &RecordBatch) -> Result<(), BadRequest> {
        let inputs = &self.predictor.inputs;
        let has_history = |name: &str| {
            inputs.iter().any(|input| input.name.strip_prefix(HISTORY_PREFIX) == Some(name))
        };
        let is_of_event = |name: &&String| has_column(rows, name) && has_history(name);
        let Some(name) = self.needed.iter().find(is_of_event) else { return Ok(()) };
        Err(BadRequest(format!(
            "the ranking model reads \"{name}\", which is of the row's own item here, and the offered items lack it\n  help: pass --items with a table that has it; if it is no item's, leave the item's own column out of the rows"
        )))
    }

    /// Whether the row has a time of its own, and so may be of the past.
    pub fn gives_time(&self, rows: &RecordBatch, row: usize) -> bool {
        self.encoder.joins.rows_with_time(&rows.slice(row, 1)).next().is_some()
    }

    /// What the candidates of each of `rows` share.
    pub fn shared_columns(&self, rows: &RecordBatch) -> Result<RecordBatch, BadRequest> {
        if let Some(name) = self.needed.iter().find(|name| !has_column(rows, name)) {
            return Err(BadRequest(format!(
                "the ranking model's input \"{name}\" is missing\n  help: give it, even if it holds no value; if it is an item's column, pass --items with a table that has it"
            )));
        }
        let names = self.row_inputs.iter().map(|input| input.name.as_str());
        let mut shared = xdl_data::only_columns(rows, names);
        let count = rows.num_rows();
        for input in self.row_inputs.iter().filter(|input| !has_column(rows, &input.name)) {
            let values: ArrayRef = if self.clocks.contains(&input.name) {
                self.encoder.joins.present_time(&input.name, count)
            } else if self.encoder.joins.makes(&input.name) {
                continue;
            } else {
                new_null_array(&DataType::Null, count)
            };
            shared = with_column(&shared, &input.name, values);
        }
        Ok(shared)
    }

    /// The best `top` of one row's candidates. Equal scores keep the candidates' order.
    pub fn rank(
        &self,
        row: RecordBatch,
        candidates: Recommendation,
        top: usize,
        refuses_past: bool,
    ) -> Result<Recommendation, Error> {
        let Recommendation { places, is_cold, .. } = &candidates;
        if places.is_empty() {
            return Ok(candidates);
        }
        let items = take_record_batch(&self.items, &UInt32Array::from(places.clone()));
        let items = items.map_err(|error| Error::Other(error.to_string()))?;
        let given = RequestRows { rows: items, shared: Some(row), gaps: Gaps::new() };
        if refuses_past {
            self.encoder.check_not_past(&given, 0)?;
        }
        let request = self.encoder.request(given, 0, limits::BATCH_IDS)?;
        let scores = self.predictor.score(&request)?.scores.swap_remove(self.task).values;
        if scores.iter().any(|score| !score.is_finite()) {
            return Err(
                BadRequest("their numbers are so large that a score overflows".into()).into()
            );
        }
        let mut ranked: Vec<(u32, f32)> = places.iter().copied().zip(scores).collect();
        ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
        let (places, scores) = ranked.into_iter().take(top).unzip();
        Ok(Recommendation { places, scores, is_cold: *is_cold })
    }
}
