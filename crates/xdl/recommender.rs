//! Each user's best items, in the caller's process.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch};
use xdl_inference::{Filter, LoadOptions, Predictor, RankOptions, Wishes};
use xdl_kernels::Isa;
use xdl_trainer::{cores, start_pool};

use crate::error::Error;

/// A next-item or two-tower model with its items. Any number of threads may use one at once.
///
/// ```
/// fn print_best(users: &xdl::arrow_array::RecordBatch) -> Result<(), xdl::Error> {
///     let recommender = xdl::Recommender::builder("runs/sasrec").rank("runs/din").load()?;
///     let top = xdl::Top::new(10).filter("genre", ["Comedy", "Drama"]);
///     println!("{:?}", recommender.recommend(users, &top)?["items"]);
///     Ok(())
/// }
/// ```
pub struct Recommender(xdl_inference::Recommender);

/// How a [`Recommender`] is loaded.
#[derive(Clone, Debug)]
#[must_use]
pub struct RecommenderBuilder {
    checkpoint: PathBuf,
    items: Vec<String>,
    rank: Option<PathBuf>,
    rank_options: Option<RankOptions>,
    threads: usize,
}

/// How many items each row gets, and which may be among them.
#[derive(Clone, Debug)]
#[must_use]
pub struct Top(Wishes);

impl Recommender {
    /// Loads a run's folder, one checkpoint's or an export, to recommend on all cores.
    pub fn load(checkpoint: impl AsRef<Path>) -> Result<Recommender, Error> {
        Recommender::builder(checkpoint).load()
    }

    /// Like [`Recommender::load`], with more choices.
    pub fn builder(checkpoint: impl AsRef<Path>) -> RecommenderBuilder {
        RecommenderBuilder {
            checkpoint: checkpoint.as_ref().to_owned(),
            items: Vec::new(),
            rank: None,
            rank_options: None,
            threads: cores(),
        }
    }

    /// The checkpoint's step, which `xdl serve` calls the model's version.
    pub fn step(&self) -> u64 {
        self.0.retrieval().predictor.checkpoint.manifest.step
    }

    /// For each row, which has a history or a user's id, the lists `items` and `scores`. The rows are
    /// about the present, as a request to `xdl serve` is.
    pub fn recommend(&self, rows: &RecordBatch, top: &Top) -> Result<RecordBatch, Error> {
        self.0.recommend_arrow(rows, &top.0).map_err(Error::new)
    }
}

impl RecommenderBuilder {
    /// Offers the items of this Parquet file, folder or glob, in place of the checkpoint's.
    pub fn items(mut self, path: impl AsRef<Path>) -> Self {
        self.items.push(path.as_ref().to_string_lossy().into_owned());
        self
    }

    /// Orders the best candidates by this run's score.
    pub fn rank(mut self, checkpoint: impl AsRef<Path>) -> Self {
        self.rank = Some(checkpoint.as_ref().to_owned());
        self
    }

    /// The ranking model's task, if it has several.
    pub fn rank_task(mut self, task: impl Into<String>) -> Self {
        self.rank_options.get_or_insert_default().task = Some(task.into());
        self
    }

    /// How many items the ranking model gets for each row. The default is 200.
    pub fn candidates(mut self, candidates: usize) -> Self {
        self.rank_options.get_or_insert_default().candidates = candidates;
        self
    }

    /// Each call uses its own thread, and up to `threads - 1` that all calls share.
    pub fn threads(mut self, threads: usize) -> Self {
        self.threads = threads;
        self
    }

    /// Reads the weights, the items and the side tables.
    pub fn load(self) -> Result<Recommender, Error> {
        if self.rank.is_none() && self.rank_options.is_some() {
            return Err(Error::new(
                "`rank_task` and `candidates` are for a ranking model\n  help: name its run with `rank`",
            ));
        }
        let pool = start_pool(self.threads, Isa::best()).map_err(Error::new)?;
        let load = |path: &Path, items| {
            let options = LoadOptions { items, ..LoadOptions::default() };
            Predictor::load(path, &options, pool.clone()).map(Arc::new).map_err(Error::new)
        };
        let retrieval = load(&self.checkpoint, self.items)?;
        let mut recommender = xdl_inference::Recommender::new(retrieval).map_err(Error::new)?;
        recommender.load_side_tables().map_err(Error::new)?;
        if let Some(path) = &self.rank {
            let options = self.rank_options.unwrap_or_default();
            let ranked = recommender.ranked_by(load(path, Vec::new())?.into(), &options);
            recommender = ranked.map_err(Error::new)?;
        }
        Ok(Recommender(recommender))
    }
}

impl Top {
    /// So many items, but none that the user has seen, unless the model's task keeps those.
    pub fn new(items: usize) -> Top {
        Top(Wishes { top: items, ..Wishes::default() })
    }

    /// Whether what a user has seen may be recommended again, whatever the task says.
    pub fn keep_seen(mut self, keep_seen: bool) -> Top {
        self.0.keep_seen = Some(keep_seen);
        self
    }

    /// The items that no row gets, as the data spells them.
    pub fn exclude(mut self, items: ArrayRef) -> Top {
        self.0.exclude = Some(items);
        self
    }

    /// Only items that have one of these values in this column. An item must pass every filter.
    pub fn filter(
        mut self,
        column: impl Into<String>,
        values: impl IntoIterator<Item = impl ToString>,
    ) -> Top {
        let values = values.into_iter().map(|value| value.to_string()).collect();
        self.0.filters.push(Filter { column: column.into(), values });
        self
    }
}

impl fmt::Debug for Recommender {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Recommender({})", self.0.retrieval().predictor.checkpoint.folder)
    }
}
