//! Permutation importance: how much worse the metrics get when a column is shuffled among the rows.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;
use xdl_batch::Random;
use xdl_checkpoint::Metrics;
use xdl_data::{ColumnGroup, Plan, ProgressCallback, Purpose, Sample};
use xdl_spec::{Metric, Model, Task};

use crate::{Error, Predictions, Predictor};

/// However many columns there are, each is measured on this many rows if it may.
const FEWEST_ROWS: u64 = 2000;

/// How much work to spend.
#[derive(Clone, Copy, Debug)]
pub struct ImportanceBudget {
    /// The sample's size.
    pub most_rows: u64,
    /// The sample is scored once for each column, so it is smaller where that would come to more rows.
    pub most_scored_rows: u64,
    pub seed: u64,
}

/// What `importance.json` holds.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Importance {
    pub step: u64,
    /// The paths that the rows are from, as the user gave them.
    pub data: Vec<String>,
    pub data_rows: u64,
    /// The rows of the sample.
    pub rows: u64,
    pub seed: u64,
    /// The sample's metrics with nothing shuffled.
    pub baseline: Metrics,
    /// For each task that has a defined metric, the first of its list. Calibration is the last choice.
    pub ranked_by: BTreeMap<String, String>,
    /// The most important first.
    pub importance: Vec<FeatureImportance>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct FeatureImportance {
    pub name: String,
    /// The columns that were shuffled.
    pub columns: Vec<String>,
    /// The features that changed with those columns.
    pub features: Vec<String>,
    /// What it is ranked by: its `worsening` in the first task's `ranked_by`.
    pub importance: Option<f64>,
    /// By task and metric. It is above 0 if the shuffle does harm, whichever way the metric runs.
    pub worsening: Metrics,
}

fn worsenings(tasks: &[Task], before: &Metrics, after: &Metrics) -> Metrics {
    let mut all = Metrics::default();
    for task in tasks {
        let own = all.entry(task.name.clone()).or_default();
        for &metric in &task.metrics {
            let name = metric.name();
            let both = before[&task.name][&name].zip(after[&task.name][&name]);
            own.insert(
                name,
                both.map(|(before, after)| metric.goodness(before) - metric.goodness(after)),
            );
        }
    }
    all
}

fn leading_metric(task: &Task, baseline: &Metrics) -> Option<String> {
    let defined =
        task.metrics.iter().filter(|metric| baseline[&task.name][&metric.name()].is_some());
    defined.min_by_key(|&&metric| metric == Metric::Calibration).map(|metric| metric.name())
}

fn features_of(model: &Model, source: &ColumnGroup) -> Vec<String> {
    let sparse = source.sparse.iter().map(|&index| model.sparse[index].name.clone());
    sparse.chain(source.dense.iter().map(|&index| model.dense[index].name.clone())).collect()
}

/// The columns but for weights, each with the feature that it is if the model file calls that
/// otherwise.
fn name_of(model: &Model, source: &ColumnGroup) -> String {
    let sparse = source.sparse.iter().map(|&index| &model.sparse[index]);
    let mut names = Vec::new();
    for column in &source.columns {
        let readers =
            sparse.clone().filter(|own| own.columns.iter().any(|own| own.name == *column));
        let dense = source.dense.iter().map(|&index| &model.dense[index]);
        let alone = readers.clone().filter(|own| own.columns.len() == 1).map(|own| &own.name);
        let features: Vec<_> =
            alone.chain(dense.filter(|own| own.column == *column).map(|own| &own.name)).collect();
        if features.iter().any(|feature| feature.contains(column)) {
            names.push(column.clone());
        } else if let Some(feature) = features.first() {
            names.push(format!("{feature} ({column})"));
        } else if readers.count() > 0 {
            names.push(column.clone());
        }
    }
    names.join(" + ")
}

impl Predictor {
    /// The importances on the files at `data`.
    pub fn importance(
        &self,
        data: &[String],
        budget: ImportanceBudget,
        progress: ProgressCallback,
    ) -> Result<Importance, Error> {
        let files = xdl_data::list_files(data)?;
        let plan = self.network.plan(&self.pool, &files, Purpose::Evaluate).map_err(Error::Data)?;
        self.importance_on(Arc::new(plan), data, budget, progress)
    }

    /// The importances on a plan's rows, which `data` only names.
    pub fn importance_on(
        &self,
        plan: Arc<Plan>,
        data: &[String],
        budget: ImportanceBudget,
        progress: ProgressCallback,
    ) -> Result<Importance, Error> {
        let model = &*self.network.model;
        if !model.has_importances() {
            let help = "train it without a feature, and compare the metrics";
            return Err(Error::Usage(format!(
                "a next-item model, or one whose metrics all rank the catalogue, has no importances\n  help: {help}"
            )));
        }
        let encoder = self.network.encoder(Purpose::Evaluate);
        let sources = encoder.column_groups();
        let passes = sources.len() as u64 + 1;
        let most_rows = (budget.most_scored_rows / passes).max(FEWEST_ROWS).min(budget.most_rows);
        let data_rows = plan.rows();
        let mut sample = Sample::read(&self.pool, plan, &encoder, most_rows)?;
        let rows = sample.rows() as u64;
        if rows < 2 {
            return Err(Error::Other(format!(
                "importances need at least 2 rows to shuffle, and there are {rows}\n  help: evaluate on more data"
            )));
        }

        // One shuffle serves all columns, so that they are compared under the same luck.
        let mut order: Vec<_> = (0..rows as u32).collect();
        Random::new(budget.seed, "importance").shuffle(&mut order);
        let baseline = self.measure(&mut sample, &ColumnGroup::default(), &order)?;
        let leading = |task: &Task| Some((task.name.clone(), leading_metric(task, &baseline)?));
        let ranked_by: Vec<_> = model.tasks.iter().filter_map(leading).collect();

        let mut importance = Vec::new();
        for (done, source) in (1..).zip(&sources) {
            progress(done * rows, passes * rows);
            let shuffled = self.measure(&mut sample, source, &order)?;
            let worsening = worsenings(&model.tasks, &baseline, &shuffled);
            importance.push(FeatureImportance {
                name: name_of(model, source),
                columns: source.columns.clone(),
                features: features_of(model, source),
                importance: ranked_by.first().and_then(|(task, metric)| worsening[task][metric]),
                worsening,
            });
        }
        let rank = |own: &FeatureImportance| own.importance.unwrap_or(f64::NEG_INFINITY);
        importance.sort_by(|a, b| rank(b).total_cmp(&rank(a)));
        Ok(Importance {
            step: self.checkpoint.manifest.step,
            data: data.to_vec(),
            data_rows,
            rows,
            seed: budget.seed,
            baseline,
            ranked_by: ranked_by.into_iter().collect(),
            importance,
        })
    }

    /// The sample's metrics with the columns of `source` in the given order.
    fn measure(
        &self,
        sample: &mut Sample,
        source: &ColumnGroup,
        order: &[u32],
    ) -> Result<Metrics, Error> {
        let model = &self.network.model;
        let mut predictions = Predictions::default();
        sample.visit(source, order, |batch| {
            let logits = self.forward(batch, None)?.logits;
            predictions.add(&Predictions::of(batch, logits));
            Ok::<_, Error>(())
        })?;
        Ok(predictions.metrics(&model.tasks))
    }
}
