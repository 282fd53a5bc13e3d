//! The task by which a model recommends: which features stand on its two sides, and what it needs of
//! the rest of the model.

use std::collections::HashSet;

use crate::error::Result;
use crate::layers::{Input, Pooling};
use crate::lookups::SEEN_PREFIX;
use crate::model::Model;
use crate::retrieval::{Candidate, Positions};
use crate::sparse::{IdColumn, Sparse};
use crate::tasks::{Loss, Task};

/// A model's first retrieval task.
#[derive(Clone, Copy)]
pub struct Recommending<'a> {
    model: &'a Model,
    /// Its position among the tasks.
    pub index: usize,
    pub task: &'a Task,
    pub candidate: &'a Candidate,
}

impl Model {
    /// `None` if no task retrieves items.
    pub fn recommending(&self) -> Option<Recommending<'_>> {
        self.tasks.iter().enumerate().find_map(|(index, task)| {
            Some(Recommending { model: self, index, task, candidate: task.candidate.as_ref()? })
        })
    }

    /// Whether a metric can say what shuffling a column costs. Those of the catalogue cannot.
    pub fn has_importances(&self) -> bool {
        let predicts_next_item = self.recommending().is_some_and(|task| task.predicts_next_item());
        !predicts_next_item && self.tasks.iter().any(Task::measures_logits)
    }

    /// The sparse and dense features that lead to `input`, each once.
    fn features_behind(&self, input: Input) -> Vec<Input> {
        let mut met = HashSet::from([input]);
        let mut open = vec![input];
        let mut features = Vec::new();
        while let Some(input) = open.pop() {
            if let Input::Layer(layer) = input {
                let inputs = self.layers[layer].kind.inputs().into_iter();
                open.extend(inputs.filter(|&input| met.insert(input)));
            } else {
                features.push(input);
            }
        }
        features
    }
}

impl<'a> Recommending<'a> {
    /// A key of the task in the model file.
    pub fn key(&self, name: &str) -> String {
        format!("tasks.{}.{name}", self.task.name)
    }

    pub fn predicts_next_item(&self) -> bool {
        self.task.loss == Loss::NextItem
    }

    /// Whether a next-item model learns only each row's own item.
    pub fn learns_last_only(&self) -> bool {
        self.candidate.positions == Some(Positions::Last)
    }

    /// Whether one of its metrics ranks the whole catalogue.
    pub fn ranks_catalogue(&self) -> bool {
        self.task.metrics.iter().any(|metric| metric.ranks_catalogue())
    }

    /// Whether training cannot do without a catalogue.
    pub fn needs_catalogue(&self) -> bool {
        self.predicts_next_item() || self.ranks_catalogue() || self.candidate.items.is_some()
    }

    fn sparse_behind(&self, input: Input) -> Vec<usize> {
        let sparse = |input| if let Input::Sparse(feature) = input { Some(feature) } else { None };
        self.model.features_behind(input).into_iter().filter_map(sparse).collect()
    }

    /// The sparse features that its query is made of.
    pub fn query_features(&self) -> Vec<usize> {
        self.sparse_behind(Input::Layer(self.task.input))
    }

    /// The sparse feature that holds the candidate's id, if it has one.
    pub fn item_feature(&self) -> Option<usize> {
        let holds_id = |&feature: &usize| match &self.model.sparse[feature].columns[..] {
            [column] => column.name == self.task.label && column.boundaries.is_none(),
            _ => false,
        };
        self.sparse_behind(self.candidate.input).into_iter().find(holds_id)
    }

    /// How the data's column of items gives ids.
    pub fn item_column(&self) -> IdColumn {
        let spelling = self.item_feature().map(|at| self.model.sparse[at].columns[0].spelling);
        let name = self.task.label.clone();
        IdColumn { name, spelling: spelling.unwrap_or_default(), ..IdColumn::default() }
    }

    /// The query's features that hold earlier items: they share the item's table, or have the name
    /// that `xdl sequences` gives a history.
    pub fn histories(&self) -> Vec<usize> {
        let table = self.item_feature().map(|item| self.model.sparse[item].table);
        let usual_name = format!("{}{}", crate::HISTORY_PREFIX, self.task.label);
        let mut features = self.query_features();
        features.retain(|&feature| {
            let feature = &self.model.sparse[feature];
            let [column] = &feature.columns[..] else { return false };
            let holds_items = Some(feature.table) == table || column.name == usual_name;
            holds_items && column.name != self.task.label
        });
        features
    }

    /// For the next item: the sequence whose positions are predicted.
    pub fn predicted_sequence(&self) -> Option<usize> {
        let table = self.model.sparse[self.item_feature()?].table;
        let mut features = self.histories();
        features.retain(|&at| self.model.sparse[at].table == table);
        features.retain(|&at| self.model.sparse[at].pooling.is_none());
        if let [only] = features[..] { Some(only) } else { None }
    }

    /// The columns that an item's vector is made of. One may come more than once.
    pub fn item_columns(&self) -> Vec<&'a String> {
        let of_sparse = |feature: &'a Sparse| feature.columns.iter().flat_map(IdColumn::names);
        let mut columns = vec![&self.task.label];
        columns.extend(self.model.item_features.iter().flat_map(of_sparse));
        for input in self.model.features_behind(self.candidate.input) {
            match input {
                Input::Sparse(feature) => columns.extend(of_sparse(&self.model.sparse[feature])),
                Input::Dense(feature) => columns.push(&self.model.dense[feature].column),
                Input::Layer(_) => {}
            }
        }
        columns
    }

    fn refuse(&self, key: &str, message: impl Into<String>, help: &str) -> Result<()> {
        Err(self.model.error(&self.key(key), message).help(help))
    }

    fn check_source(&self) -> Result<()> {
        let data = &self.model.data;
        if !self.needs_catalogue() || !(data.follow || data.command.is_some()) {
            return Ok(());
        }
        let key = match &self.candidate.items {
            _ if self.predicts_next_item() => "loss",
            Some(_) => "items",
            None => "metrics",
        };
        let message = "needs all items at the start, and this run's rows keep arriving";
        self.refuse(key, message, "train on files, and each later day with --init-from")
    }

    fn check_seen(&self) -> Result<()> {
        let Some(seen) = &self.candidate.seen else { return Ok(()) };
        let Some(timing) = &seen.timing else { return Ok(()) };
        let is_of_future = |column: &&String| **column == seen.items || **column == timing.times;
        if let Some(column) = self.model.feature_columns().find(is_of_future) {
            let message = format!("\"{column}\" holds later events too, and a feature reads it");
            return self.refuse("seen", message, "give the feature a history in its place");
        }
        Ok(())
    }

    fn check_next_item(&self) -> Result<()> {
        let model = self.model;
        if model.tasks.len() > 1 {
            let help = "train the other tasks in a model of their own, and serve that with --rank";
            return self.refuse("loss", "\"next_item\" must be the model's only task", help);
        }
        if model.data.request_column.is_some() {
            let error = model.error("data.request_column", "a row is a whole sequence here");
            return Err(error.help("remove it"));
        }
        let Some(item) = self.item_feature().filter(|&at| model.sparse[at].pooling.is_some())
        else {
            let help = "name a feature such as `item = { dim = 64 }`";
            return self.refuse("candidate", "must hold one item's id in each row", help);
        };
        let item = &model.sparse[item];
        if self.predicted_sequence().is_none() {
            let message =
                format!("must read exactly one sequence that shares the table of `{}`", item.name);
            let help = format!("declare it as {{ share = \"{}\", pool = \"none\" }}", item.name);
            return self.refuse("query", message, &help);
        }
        for feature in &model.item_features {
            let [width, own_width] = [item, feature].map(|own| model.tables[own.table].dim);
            let (message, help) = if own_width != width {
                let message = format!("is {own_width} wide, and `{}` is {width} wide", item.name);
                (message, "give both one `dim`")
            } else if feature.table == item.table {
                (format!("shares the table of `{}`", item.name), "remove its `share`")
            } else if matches!(feature.pooling, None | Some(Pooling::Max)) {
                (
                    "is added to an item's vector".into(),
                    "use `pool` = \"sum\", \"mean\" or \"sqrtn\"",
                )
            } else {
                continue;
            };
            return Err(model.error(&feature.key, message).help(help));
        }
        Ok(())
    }
}

/// Training may join the table of seen items only for a task's `seen`, which cuts it at each row's time.
fn check_seen_tables(model: &Model) -> Result<()> {
    let seen = model.recommending().and_then(|task| task.candidate.seen.as_ref());
    let timed = seen.filter(|seen| seen.timing.is_some());
    for lookup in model.lookups.iter().filter(|own| own.lists_seen_items() && !own.scoring_only) {
        if !timed.is_some_and(|seen| seen.items.starts_with(&lookup.name_of(SEEN_PREFIX))) {
            let message = "has each user's later items too, which would leak into training";
            let help = "read it through a task's `seen` with `times` and `before`, or set `scoring_only = true`";
            return Err(model.error(&format!("{}.path", lookup.entry()), message).help(help));
        }
    }
    Ok(())
}

/// Checks the retrieval tasks against the rest of the model.
pub(crate) fn check_recommending(model: &Model) -> Result<()> {
    check_seen_tables(model)?;
    let Some(first) = model.recommending() else { return Ok(()) };
    for task in &model.tasks[first.index + 1..] {
        let Some(Candidate { items, seen, keep_seen, .. }) = &task.candidate else { continue };
        let ranks = task.metrics.iter().any(|metric| metric.ranks_catalogue());
        if ranks || items.is_some() || seen.is_some() || *keep_seen || task.loss == Loss::NextItem {
            let message =
                format!("only `{}`, the first retrieval task, recommends", first.task.name);
            let error = model.error(&format!("tasks.{}", task.name), message);
            return Err(error.help("put this task first, or in a model of its own"));
        }
    }
    first.check_source()?;
    first.check_seen()?;
    if first.predicts_next_item() { first.check_next_item() } else { Ok(()) }
}
