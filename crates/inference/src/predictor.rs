//! A checkpoint, loaded for scoring.

use std::path::Path;
use std::sync::Arc;

use arrow_array::RecordBatch;
use xdl_backend::check_may_score;
use xdl_batch::id::PARTITIONS;
use xdl_batch::{Dense, Distinct};
use xdl_checkpoint::Checkpoint;
use xdl_data::{
    Input, ListedFile, ParquetFile, Plan, ProgressCallback, Purpose, list_files_by_name,
};
use xdl_kernels::Pool;
use xdl_spec::{Correction, Loss, NegativesKept};
use xdl_table::Absent;
use xdl_weights::DenseWeights;

use crate::online::Online;
use crate::output::{Output, check_outside_data, column};
use crate::overflow::check_in_files;
use crate::server_tower_outputs::ServerTowerOutputs;
use crate::side_tables::{LookupFiles, choose_sources, report_lookups};
use crate::stored_catalogue::choose_catalogue;
use crate::{Error, Found, IdCounts, Lookup, Network, Predictions, Scorer, ServingTables, Tables};

/// How a checkpoint is loaded for scoring.
#[derive(Clone, Debug, Default)]
pub struct LoadOptions {
    /// The layer whose values stand in for the scores.
    pub layer: Option<String>,
    /// Whether the Python classes that the checkpoint names may be imported.
    pub allows_code: bool,
    /// The side tables that are read from files.
    pub lookups: Vec<LookupFiles>,
    /// The files of the items that are recommended. If there are none, those of the checkpoint.
    pub items: Vec<String>,
}

/// It holds weights only, and never adds a row. A side table is loaded when rows first need it.
pub struct Predictor {
    pub network: Network,
    pub checkpoint: Checkpoint,
    pub inputs: Vec<Input>,
    pub(crate) pool: Arc<Pool>,
    pub tables: Arc<dyn Lookup>,
    /// The server towers' tables, unless the checkpoint holds them.
    outputs: Vec<ServerTowerOutputs>,
    pub(crate) online: Online,
}

impl Predictor {
    /// `path` is a run's folder, or one checkpoint's.
    pub fn load(path: &Path, options: &LoadOptions, pool: Arc<Pool>) -> Result<Predictor, Error> {
        Predictor::load_into(&ServingTables::new(0..PARTITIONS), path, options, pool)
    }

    pub fn load_into(
        tables: &dyn Tables,
        path: &Path,
        options: &LoadOptions,
        pool: Arc<Pool>,
    ) -> Result<Predictor, Error> {
        let load = |found| Predictor::new(tables, found, options, &pool, pool.clone());
        let predictor = Checkpoint::load(path, load, Error::is_damage)?;
        predictor.checkpoint.log_what_is_held_back(path);
        Ok(predictor)
    }

    /// Loads on the threads of `loader`, to score on those of `pool`.
    pub fn new(
        tables: &dyn Tables,
        checkpoint: Checkpoint,
        options: &LoadOptions,
        loader: &Pool,
        pool: Arc<Pool>,
    ) -> Result<Predictor, Error> {
        let mut network = Network::for_scoring(&checkpoint, options.layer.as_deref())?;
        let sources =
            choose_sources(Arc::make_mut(&mut network.model), &checkpoint, &options.lookups)?;
        let catalogue = choose_catalogue(&checkpoint, &options.items);
        let network = network.with_side_tables(&sources).with_catalogue(catalogue);
        check_may_score(&network.model, options.allows_code).map_err(Error::Usage)?;
        let dense = DenseWeights::stored(network.graph.layout.clone(), &checkpoint)?;
        Ok(Predictor {
            inputs: Input::of(&network.model, &checkpoint.manifest.inputs),
            online: Online::new(&network, loader, dense)?,
            outputs: match checkpoint.manifest.export {
                None => network.tower_outputs(loader, &checkpoint, &[])?,
                Some(_) => Vec::new(),
            },
            tables: tables.hold(loader, &network.model, &checkpoint)?,
            network,
            checkpoint,
            pool,
        })
    }

    pub(crate) fn read(
        &self,
        ids: &[Distinct],
        found: &mut Found,
    ) -> Result<(), xdl_weights::Error> {
        self.tables.read(&self.pool, ids, found)?;
        for outputs in &self.outputs {
            let table = outputs.place;
            outputs.read(
                &self.pool,
                &ids[table].ids,
                &mut found.rows[table],
                &mut found.unseen[table],
            );
        }
        Ok(())
    }

    /// It says afterwards how many of the keys its side tables lacked.
    fn with_scorer<T>(
        &self,
        progress: ProgressCallback,
        work: impl FnOnce(Scorer<Error>) -> T,
    ) -> T {
        let read = |ids: &[Distinct], rows: &mut Vec<Vec<f32>>, dense: Option<&mut Vec<f32>>| {
            let mut found = Found { rows: std::mem::take(rows), ..Found::default() };
            if let Some(dense) = dense {
                self.online.backend.weights().clone_into(dense);
            }
            self.read(ids, &mut found)?;
            let tables = self.network.model.tables.iter().zip(&mut found.rows).zip(&found.unseen);
            for ((table, rows), unseen) in tables {
                let rows = rows.chunks_mut(table.dim).zip(unseen);
                for (row, _) in rows.filter(|(_, is_unseen)| **is_unseen) {
                    Absent::Marked.fill(row);
                }
            }
            *rows = found.rows;
            Ok(())
        };
        let backend = self.online.backend.share();
        let network = &self.network.with_new_counts();
        let result = work(Scorer { network, pool: &self.pool, backend, read: &read, progress });
        report_lookups(&network.joins, "the data");
        result
    }

    /// The model is known to be right, so whatever does not fit it is the data's fault.
    fn plan(&self, files: &[ListedFile], purpose: Purpose) -> Result<Arc<Plan>, Error> {
        Ok(Arc::new(self.network.plan(&self.pool, files, purpose).map_err(Error::Data)?))
    }

    pub fn evaluate(
        &self,
        files: &[ListedFile],
        progress: ProgressCallback,
    ) -> Result<Predictions, Error> {
        let plan = self.plan(files, Purpose::Evaluate)?;
        let predictions = self.with_scorer(progress, |mut scorer| scorer.predict(plan.clone()))?;
        check_in_files(&self.network.model, &predictions.rows.dense, &plan, 0)?;
        self.warn_of_unseen(&predictions.ids);
        Ok(predictions)
    }

    /// Has [`Predictor::evaluate`] take its data to hold only this share of the negatives.
    pub fn set_negatives_kept(&mut self, share: f64) -> Result<(), Error> {
        let model = Arc::make_mut(&mut self.network.model);
        let mut logistic = model.tasks.iter().filter(|task| task.loss == Loss::Logistic);
        let label = match (&model.data.negatives_kept, logistic.next(), logistic.next()) {
            (Some(kept), ..) => kept.label.clone(),
            (None, Some(task), None) => task.label.clone(),
            _ => {
                return Err(Error::Usage(
                    "--negatives-kept needs a model with one logistic task, or with `data.negatives_kept`\n  help: leave it out, and evaluate on whole data".into(),
                ));
            }
        };
        model.data.negatives_kept = Some(NegativesKept {
            label,
            train: 1.0,
            eval: Some(share),
            test: None,
            correction: Correction::Weights,
        });
        Ok(())
    }

    /// Warns of each sparse feature whose ids are nearly all unseen.
    fn warn_of_unseen(&self, ids: &[IdCounts]) {
        for (feature, counts) in self.network.model.sparse.iter().zip(ids) {
            let share = counts.unseen_share().unwrap_or(0.0);
            if xdl_checkpoint::is_nearly_all(share) {
                tracing::warn!(
                    "{:.1}% of the ids of `{}` are unseen, and read as zeros; check that this data spells them as the training data did",
                    100.0 * share,
                    feature.name
                );
            }
        }
    }

    /// Writes the `keep` columns and each task's scores for every row, and returns how many.
    pub fn predict(
        &self,
        data: &[String],
        keep: &[String],
        output: &Path,
        progress: ProgressCallback,
    ) -> Result<u64, Error> {
        check_outside_data(data, output)?;
        let (plan, mut columns) = self.plan_scores(data, keep)?;
        ParquetFile::check(output, &plan.all_listed())?;
        let mut file = ParquetFile::create(output, columns.schema.clone())?;
        self.score_plan(&plan, &mut columns, progress, |rows| Ok(file.write(&rows)?))?;
        file.finish()?;
        Ok(plan.rows())
    }

    /// The rows that [`Predictor::predict`] would write. There is at least one batch.
    pub fn predict_in_memory(
        &self,
        data: &[String],
        keep: &[String],
        progress: ProgressCallback,
    ) -> Result<Vec<RecordBatch>, Error> {
        let (plan, mut columns) = self.plan_scores(data, keep)?;
        let mut batches = Vec::new();
        self.score_plan(&plan, &mut columns, progress, |rows| {
            batches.push(rows);
            Ok(())
        })?;
        if batches.is_empty() {
            batches.push(RecordBatch::new_empty(columns.schema));
        }
        Ok(batches)
    }

    fn plan_scores(&self, data: &[String], keep: &[String]) -> Result<(Arc<Plan>, Output), Error> {
        // Users lay the scores beside a data frame of the same folder, row by row.
        let files = list_files_by_name(data)?;
        let plan = self.plan(&files, Purpose::Score)?;
        let tasks = self.network.model.tasks.iter().zip(self.network.graph.score_widths());
        let no_scores = |width| column(Dense { width, values: Vec::new() });
        let scores = tasks.map(|(task, width)| (task.name.as_str(), no_scores(width)));
        let columns = Output::new(&self.network.joins, &plan.all_listed(), keep, scores)?;
        Ok((plan, columns))
    }

    fn score_plan(
        &self,
        plan: &Arc<Plan>,
        columns: &mut Output,
        progress: ProgressCallback,
        mut take: impl FnMut(RecordBatch) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut first_row = 0;
        let ids = self.with_scorer(progress, |mut scorer| {
            scorer.score(plan.clone(), Purpose::Score, |batch, forwarded| {
                let scores = self.network.scores(forwarded.logits);
                check_in_files(&self.network.model, &scores, plan, first_row)?;
                first_row += batch.rows as u64;
                take(columns.next_rows(scores.into_iter().map(column).collect())?)
            })
        })?;
        self.warn_of_unseen(&ids);
        Ok(())
    }
}
