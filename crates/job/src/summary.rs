//! `summary.json`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use xdl_checkpoint::{
    FeatureStats, Judgement, LookupStats, Manifest, Metrics, Origin, RunFolder, SUMMARY, TableSize,
    TowerCounts,
};
use xdl_protocol::Ending;

use crate::error::Error;
use crate::run_files::{REPORT, stored_importance, stored_points, stored_test};

/// How a run ended. All of it but the status and the error is from the last checkpoint.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Summary {
    /// `finished`, `interrupted` or `failed`.
    pub status: String,
    pub steps: u64,
    pub samples: u64,
    pub train_seconds: f64,
    pub samples_per_second: f64,
    /// The metrics of `checkpoint` on the evaluation rows.
    pub eval: Metrics,
    /// Its metrics on `data.test`, once the run has finished.
    #[serde(default)]
    pub test: Metrics,
    #[serde(default)]
    pub features: BTreeMap<String, FeatureStats>,
    pub tables: BTreeMap<String, TableSize>,
    #[serde(default)]
    pub server_towers: BTreeMap<String, TowerCounts>,
    /// Each side table's rows, and the share of the training rows' keys that it lacks.
    #[serde(default)]
    pub lookups: BTreeMap<String, LookupStats>,
    pub null_labels: BTreeMap<String, u64>,
    /// The rows of bad messages that `data.train.max_bad_share` has let the run skip.
    #[serde(default)]
    pub skipped_rows: u64,
    pub stopped_early: bool,
    pub best_step: Option<u64>,
    /// The checkpoint that the run stands for, within its folder. There is none if the gate has held
    /// back all.
    pub checkpoint: Option<PathBuf>,
    /// The checkpoint that the run began with, under `--init-from`.
    #[serde(default)]
    pub origin: Option<Origin>,
    /// The gate's verdict on the checkpoint that the run would stand for without it.
    #[serde(default)]
    pub gate: Option<Judgement>,
    pub generation: u64,
    pub error: Option<String>,
    /// Whether a bad row failed the run. If so, the files may be mended before a resume.
    pub failed_on_data: bool,
}

impl Summary {
    /// `last` is the newest checkpoint's manifest.
    #[doc(hidden)]
    pub fn new(
        run: &RunFolder,
        last: Option<&Manifest>,
        ending: &Ending,
        generation: u64,
    ) -> Result<Summary, Error> {
        let (status, error) = match ending {
            Ending::Finished | Ending::StoppedEarly => ("finished", None),
            Ending::Failed(message) => ("failed", Some(message.clone())),
            _ => ("interrupted", None),
        };
        let summary = Summary { status: status.into(), error, generation, ..Summary::default() };
        let Some(last) = last else { return Ok(summary) };
        let best = match last.best_step {
            Some(step) if last.finished => Some(run.required(step)?),
            _ => None,
        };
        let wanted = best.as_ref().map_or(last, |best| &best.manifest);
        let mut gate = wanted.gate.clone();
        let mut passed = None;
        if let Some(held) = gate.as_mut().filter(|judgement| judgement.is_held()) {
            held.passed_step = last.gate.as_ref().map_or(Some(last.step), |own| own.passed_step);
            passed = held.passed_step.map(|step| run.required(step)).transpose()?;
        }
        let reported = passed.as_ref().map_or(wanted, |passed| &passed.manifest);
        let mut features = reported.features.clone();
        // That share is only for the gate of a later run.
        for stats in features.values_mut() {
            stats.default_share = None;
        }
        Ok(Summary {
            steps: last.step,
            samples: last.samples,
            train_seconds: last.train_seconds,
            samples_per_second: last.samples as f64 / last.train_seconds.max(1e-9),
            eval: reported.eval.clone().unwrap_or_default(),
            test: stored_test(run, reported).map(|result| result.metrics).unwrap_or_default(),
            tables: last.tables.clone(),
            features,
            server_towers: last.server_towers.clone(),
            lookups: last.lookups.iter().map(|(name, table)| (name.clone(), table.stats)).collect(),
            null_labels: last.null_labels.clone(),
            skipped_rows: last.skipped_rows,
            stopped_early: last.stopped_early,
            best_step: last.best_step,
            origin: last.origin.clone(),
            checkpoint: (!reported.is_held()).then(|| RunFolder::step_path(reported.step)),
            gate,
            ..summary
        })
    }

    /// The summary of a run that has failed and could not store one.
    #[doc(hidden)]
    pub fn unwritten(cause: String) -> Summary {
        Summary { status: "failed".into(), error: Some(cause), ..Summary::default() }
    }

    #[doc(hidden)]
    pub fn is_finished(&self) -> bool {
        self.status == "finished"
    }

    /// The gate's judgement, if it has held back the checkpoint that the run has ended with.
    pub fn held_back(&self) -> Option<&Judgement> {
        self.gate.as_ref().filter(|judgement| judgement.is_held())
    }

    /// The step of the checkpoint that the run stands for or, if none has passed, of the one held back.
    pub(crate) fn reported_step(&self) -> u64 {
        if let Some(held) = self.held_back() {
            return held.passed_step.unwrap_or(held.step);
        }
        match self.best_step {
            Some(best) if self.is_finished() => best,
            _ => self.steps,
        }
    }

    pub(crate) fn ending(&self) -> Ending {
        match &self.error {
            Some(error) => Ending::Failed(error.clone()),
            None if self.is_finished() => Ending::Finished,
            None => Ending::Interrupted,
        }
    }

    pub(crate) fn write_report(&self, run: &RunFolder) -> Result<(), Error> {
        if self.checkpoint.is_none() && self.gate.is_none() {
            return Ok(run.root.remove(REPORT)?);
        }
        let reported = run.required(self.reported_step())?;
        let page = xdl_report::page(
            &serde_json::json!(self),
            &reported.manifest,
            &stored_points(&run.root)?.collect::<Vec<_>>(),
            &stored_importance(run)?,
        );
        Ok(run.root.write(REPORT, page)?)
    }

    /// Writes the report too, and first, so that whoever waits for the summary finds both.
    #[doc(hidden)]
    pub fn write(&self, run: &RunFolder) -> Result<(), Error> {
        if let Err(error) = self.write_report(run) {
            tracing::warn!("there is no {REPORT}: {error}");
        }
        let text = serde_json::to_string_pretty(self).expect("plain data");
        Ok(run.root.write(SUMMARY, text + "\n")?)
    }
}

/// `None` while the run is going, and after a crash.
pub fn stored_summary(run: &RunFolder) -> Result<Option<Summary>, Error> {
    Ok(run.root.read(SUMMARY)?.and_then(|bytes| serde_json::from_slice(&bytes).ok()))
}
