//! A checkpoint, loaded for scoring.

use std::path::Path;
use std::sync::Arc;

use xdl_batch::Distinct;
use xdl_batch::id::PARTITIONS;
use xdl_checkpoint::Checkpoint;
use xdl_data::{Input, Listed, Plan, Progress, Purpose, list_files_by_name};
use xdl_kernels::Pool;
use xdl_model_server::{DenseWeights, Found, Library, Lookup, Pull, ServerTowerOutputs, Tables};
use xdl_spec::{Correction, Loss, NegativesKept};
use xdl_storage::is_url;

use crate::online::Online;
use crate::output::Output;
use crate::{Error, Network, Scorer, Tally};

/// It holds weights only, and never adds a row.
pub struct Predictor {
    pub network: Network,
    pub checkpoint: Checkpoint,
    pub inputs: Vec<Input>,
    pub(crate) pool: Arc<Pool>,
    pub tables: Arc<dyn Lookup>,
    /// The server towers' tables, unless the checkpoint holds them.
    outputs: Vec<(usize, ServerTowerOutputs)>,
    pub(crate) online: Online,
}

impl Predictor {
    /// `path` is a run's folder, or one checkpoint's. With a `layer`, its values are the scores.
    pub fn load(path: &Path, layer: Option<&str>, pool: Arc<Pool>) -> Result<Predictor, Error> {
        Predictor::load_into(&Library::new(0..PARTITIONS), path, layer, pool)
    }

    pub fn load_into(
        tables: &dyn Tables,
        path: &Path,
        layer: Option<&str>,
        pool: Arc<Pool>,
    ) -> Result<Predictor, Error> {
        let load = |found| Predictor::new(tables, found, layer, &pool, pool.clone());
        Checkpoint::load(path, load, Error::is_damage)
    }

    /// Loads on the threads of `loader`, to score on those of `pool`.
    pub fn new(
        tables: &dyn Tables,
        checkpoint: Checkpoint,
        layer: Option<&str>,
        loader: &Pool,
        pool: Arc<Pool>,
    ) -> Result<Predictor, Error> {
        let network = Network::for_scoring(&checkpoint, layer)?;
        Ok(Predictor {
            inputs: Input::of(&network.model, &checkpoint.manifest.inputs),
            online: Online::new(
                &network,
                loader,
                DenseWeights::stored(network.graph.layout.clone(), &checkpoint)?,
            ),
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
    ) -> Result<(), xdl_model_server::Error> {
        self.tables.read(&self.pool, ids, found)?;
        for (table, outputs) in &self.outputs {
            outputs.read(
                &self.pool,
                &ids[*table].ids,
                &mut found.rows[*table],
                &mut found.unseen[*table],
            );
        }
        Ok(())
    }

    fn with_scorer<T>(&self, progress: Progress, work: impl FnOnce(Scorer) -> T) -> T {
        let read = |Pull { ids, absent, rows, dense }: Pull| {
            let mut found = Found { rows: std::mem::take(rows), ..Found::default() };
            if let Some(dense) = dense {
                self.online.executor.weights().clone_into(dense);
            }
            self.read(ids, &mut found)?;
            let tables = self.network.model.tables.iter().zip(&mut found.rows).zip(&found.unseen);
            for ((table, rows), unseen) in tables {
                let rows = rows.chunks_mut(table.dim).zip(unseen);
                for (row, _) in rows.filter(|(_, is_unseen)| **is_unseen) {
                    absent.fill(row);
                }
            }
            *rows = found.rows;
            Ok(())
        };
        work(Scorer { network: &self.network, pool: &self.pool, read: &read, progress })
    }

    /// The model is known to be right, so whatever does not fit it is the data's fault.
    fn plan(&self, files: &[Listed], purpose: Purpose) -> Result<Arc<Plan>, Error> {
        Ok(Arc::new(self.network.plan(&self.pool, files, purpose).map_err(Error::Data)?))
    }

    pub fn evaluate(&self, files: &[Listed], progress: Progress) -> Result<Tally, Error> {
        let plan = self.plan(files, Purpose::Evaluate)?;
        let tally = self.with_scorer(progress, |scorer| scorer.tally(plan))?;
        self.warn_of_unseen(&tally.ids);
        Ok(tally)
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

    /// `ids` has each sparse feature's ids, and those that are unseen.
    fn warn_of_unseen(&self, ids: &[[u64; 2]]) {
        for (feature, &[all, unseen]) in self.network.model.sparse.iter().zip(ids) {
            let share = unseen as f64 / all.max(1) as f64;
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
        progress: Progress,
    ) -> Result<u64, Error> {
        let absolute = |path: &Path| std::path::absolute(path).unwrap_or_default();
        if let Some(folder) = data.iter().find(|folder| {
            (Path::new(folder).is_dir() || (is_url(folder.as_ref()) && Path::new(folder) != output))
                && absolute(output).starts_with(absolute(folder.as_ref()))
        }) {
            return Err(Error::Usage(format!(
                "{} would be read as data of {folder} from now on\n  help: choose an --output outside it",
                output.display()
            )));
        }
        // Users lay the scores beside a data frame of the same folder, row by row.
        let files = list_files_by_name(data)?;
        let plan = self.plan(&files, Purpose::Score)?;
        let mut output = Output::create(output, &self.network, &plan.all_listed(), keep)?;
        let ids = self.with_scorer(progress, |scorer| {
            scorer.score(plan.clone(), Purpose::Score, |_, logits| {
                output.write(self.network.scores(logits))
            })
        })?;
        output.file.finish()?;
        self.warn_of_unseen(&ids);
        Ok(plan.rows())
    }
}
