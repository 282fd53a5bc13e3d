//! `xdl compare`: how far each run's metrics are from a baseline's on the same rows, and how sure that is.
//!
//! | File | Job |
//! |---|---|
//! | `measures.rs` | which tasks and metrics two runs share |
//! | `scored.rs` | one run's scores, held against the baseline's labels and weights |
//! | `units.rs` | which rows stand or fall together |
//! | `jackknife.rs` | each metric, and what it would be without each unit |
//! | `spread.rs` | from those to a standard error and an interval |
//! | `verdicts.rs` | from all intervals to a verdict |
//!
//! Nothing is drawn at random, so the same runs and rows always give the same figures. One model is in
//! memory at a time, and the scores of two.

mod jackknife;
mod measures;
mod scored;
mod spread;
mod units;
mod verdicts;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use xdl_checkpoint::Checkpoint;
use xdl_data::{ListedFile, ProgressCallback};
use xdl_kernels::Pool;
use xdl_spec::Model;

use crate::{Error, LoadOptions, Network, Predictor};
use measures::Measure;
use scored::ScoredRun;
use spread::{FEWEST_UNITS, Paired};
use units::{Subset, Units};
use verdicts::Judge;

pub use measures::MetricPattern;
pub use units::Unit;
pub use verdicts::{Difference, Tolerance, Verdict};

pub struct CompareJob {
    pub baseline: PathBuf,
    pub runs: Vec<PathBuf>,
    pub data: Vec<String>,
    /// Each run gets those of the side tables that it has.
    pub load: LoadOptions,
    pub negatives_kept: Option<f64>,
    /// The column whose values are the slices.
    pub by: Option<String>,
    pub unit: Unit,
    /// If there are none, all metrics that a run shares with the baseline.
    pub metrics: Vec<MetricPattern>,
    /// The last that fits a metric counts.
    pub tolerances: Vec<Tolerance>,
    /// The chance that all joint intervals hold.
    pub confidence: f64,
}

pub struct Comparison {
    pub rows: usize,
    /// The column whose values were the units, unless each row was one.
    pub unit: Option<String>,
    /// The baseline's folder.
    pub baseline: String,
    pub runs: Vec<ComparedRun>,
}

pub struct ComparedRun {
    /// The folder of its checkpoint.
    pub checkpoint: String,
    /// Worse if any difference is, and otherwise better if one on all rows is.
    pub verdict: Verdict,
    pub all: Vec<Difference>,
    /// The largest first.
    pub slices: Vec<ComparedSlice>,
}

pub struct ComparedSlice {
    /// `None` for a null.
    pub value: Option<String>,
    pub rows: usize,
    pub differences: Vec<Difference>,
}

/// The baseline's scores, and the rows as its side tables show them.
struct Baseline {
    scored: ScoredRun,
    /// All rows, and then each slice.
    subsets: Vec<Subset>,
}

/// A run before it is judged, which needs to know of all the others.
struct MeasuredRun {
    checkpoint: String,
    measures: Vec<Measure>,
    /// For each subset, one for each measure.
    pairs: Vec<Vec<Paired>>,
}

fn stored_model(path: &Path) -> Result<Model, Error> {
    Checkpoint::load(path, |found| Network::stored_model(&found), Error::is_damage)
}

fn has_lookup(model: &Model, name: &str) -> bool {
    model.lookups.iter().any(|lookup| lookup.name == name)
}

impl CompareJob {
    pub fn run(&self, pool: &Arc<Pool>, progress: ProgressCallback) -> Result<Comparison, Error> {
        // Whatever the model files can show to be wrong is refused before anything is scored.
        let mut models = vec![stored_model(&self.baseline)?];
        let mut shared = Vec::new();
        for path in &self.runs {
            let model = stored_model(path)?;
            shared.push(measures::shared(&models[0], &model, path, &self.metrics)?);
            models.push(model);
        }
        self.check_names(&models, &shared)?;
        let unit = self.unit.column(&models);
        let files = xdl_data::list_files(&self.data)?;

        let progress_of = |run: usize| {
            let runs = models.len() as u64;
            move |done, all| progress(run as u64 * all + done, runs * all)
        };
        let predictor = self.load(&self.baseline, &models[0], pool)?;
        let baseline = self.score_baseline(predictor, &files, unit.as_deref(), &progress_of(0))?;
        let mut measured = Vec::new();
        for (at, measures) in shared.into_iter().enumerate() {
            let predictor = self.load(&self.runs[at], &models[at + 1], pool)?;
            let run = ScoredRun::new(predictor, &files, &progress_of(at + 1))?;
            let run = baseline.measure(run, measures, pool)?;
            check_enough_units(&run, unit.as_deref())?;
            measured.push(run);
        }
        Ok(Comparison {
            rows: baseline.scored.predictions.rows(),
            unit,
            runs: self.judge(&baseline.subsets, &measured),
            baseline: baseline.scored.checkpoint,
        })
    }

    /// Refuses a flag that would have no effect.
    fn check_names(&self, models: &[Model], shared: &[Vec<Measure>]) -> Result<(), Error> {
        for pattern in &self.metrics {
            for of_run in shared.chunks(1) {
                pattern.check("--metric", of_run)?;
            }
        }
        for pattern in self.tolerances.iter().filter_map(|own| own.pattern.as_ref()) {
            pattern.check("--tolerance", shared)?;
        }
        for lookup in &self.load.lookups {
            if !models.iter().any(|model| has_lookup(model, &lookup.name)) {
                return Err(Error::Usage(format!(
                    "--lookup: no run has a side table \"{}\"\n  help: give a name from a model file's [lookups]",
                    lookup.name
                )));
            }
        }
        Ok(())
    }

    fn load(&self, path: &Path, model: &Model, pool: &Arc<Pool>) -> Result<Predictor, Error> {
        let mut options = self.load.clone();
        options.lookups.retain(|lookup| has_lookup(model, &lookup.name));
        let predictor = Predictor::load(path, &options, pool.clone())?;
        tracing::info!("loaded {}", predictor.checkpoint.folder);
        Ok(predictor)
    }

    fn score_baseline(
        &self,
        mut predictor: Predictor,
        files: &[ListedFile],
        unit: Option<&str>,
        progress: ProgressCallback,
    ) -> Result<Baseline, Error> {
        if let Some(share) = self.negatives_kept {
            predictor.set_negatives_kept(share)?;
        }
        let read_units = |column| Units::read(&predictor, files, column, &self.unit);
        let units = unit.map(read_units).transpose()?;
        let slices = self.by.as_ref().map(|by| predictor.slice_rows(files, by)).transpose()?;
        let scored = ScoredRun::new(predictor, files, progress)?;
        let rows = scored.predictions.rows();
        let mut units = units.unwrap_or_else(|| Units::of_rows(rows));
        scored.predictions.check_rows(units.rows())?;
        let mut subsets = vec![units.subset(None, (0..rows as u32).collect())];
        if let Some(slices) = slices {
            scored.predictions.check_rows(slices.all_rows)?;
            subsets.extend(slices.slices.into_iter().map(|(value, own)| units.subset(value, own)));
        }
        Ok(Baseline { scored, subsets })
    }

    fn judge(&self, subsets: &[Subset], measured: &[MeasuredRun]) -> Vec<ComparedRun> {
        let on_all_rows = measured.iter().flat_map(|run| &run.pairs[0]);
        let on_slices = measured.iter().flat_map(|run| run.pairs[1..].iter().flatten());
        let [of_all, of_slices] =
            Judge::of_families(self.confidence, &self.tolerances, on_all_rows, on_slices);
        let compared = |run: &MeasuredRun| {
            let all = of_all.differences(&run.measures, &run.pairs[0]);
            let slice = |(subset, pairs): (&Subset, &Vec<Paired>)| ComparedSlice {
                value: subset.value.clone(),
                rows: subset.rows.len(),
                differences: of_slices.differences(&run.measures, pairs),
            };
            let slices: Vec<_> = subsets.iter().zip(&run.pairs).skip(1).map(slice).collect();
            let verdict = Verdict::of_run(&all, slices.iter().flat_map(|own| &own.differences));
            ComparedRun { checkpoint: run.checkpoint.clone(), verdict, all, slices }
        };
        measured.iter().map(compared).collect()
    }
}

impl Baseline {
    fn measure(
        &self,
        mut run: ScoredRun,
        measures: Vec<Measure>,
        pool: &Pool,
    ) -> Result<MeasuredRun, Error> {
        run.align_with(&self.scored, &measures)?;
        let mut pairs = vec![Vec::new(); self.subsets.len()];
        for measure in &measures {
            let sides = [self.scored.side(measure)?, run.side(measure)?];
            let measured = pool.map(&self.subsets, |subset| jackknife::paired(&sides, subset));
            for (own, pair) in pairs.iter_mut().zip(measured) {
                own.push(pair);
            }
        }
        Ok(MeasuredRun { checkpoint: run.checkpoint, measures, pairs })
    }
}

/// A script must not take a run for harmless because nothing could be tested.
fn check_enough_units(run: &MeasuredRun, unit: Option<&str>) -> Result<(), Error> {
    if run.pairs[0].iter().any(|pair| pair.spread.is_some() || pair.is_broken()) {
        return Ok(());
    }
    let (units, help) = match unit {
        Some(column) => (format!("values of \"{column}\""), ", or name a finer --unit"),
        None => ("rows".to_owned(), ""),
    };
    Err(Error::Other(format!(
        "no metric of {} has an interval, which needs {FEWEST_UNITS} {units} with a label and, in a logistic task, as many for each class\n  help: compare on more data{help}",
        run.checkpoint
    )))
}
