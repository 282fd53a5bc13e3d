//! `xdl eval --importance`.

use std::path::Path;

use serde_json::json;
use xdl_checkpoint::{Metrics, RunFolder};
use xdl_inference::{Importance, ImportanceBudget, Predictor};
use xdl_storage::Folder;

use crate::error::Error;
use crate::flags::Eval;
use crate::meter;
use crate::text::{self, count};

const MOST_ROWS: u64 = 100_000;
const MOST_SCORED_ROWS: u64 = 3_000_000;

/// Measures, stores and prints. `metrics` are those of all rows.
pub fn show(predictor: &Predictor, flags: &Eval, metrics: &Metrics) -> Result<(), Error> {
    let budget = ImportanceBudget {
        most_rows: flags.importance_rows.unwrap_or(MOST_ROWS),
        most_scored_rows: flags.importance_rows.map_or(MOST_SCORED_ROWS, |_| u64::MAX),
        seed: flags.seed,
    };
    let importance = meter::watch("shuffling", |progress| {
        predictor.importance(&flags.scoring.data, budget, progress)
    })?;
    if let Err(error) = store(&flags.scoring.checkpoint, &importance) {
        tracing::warn!("the run's report will not show these importances: {error}");
    }
    if flags.json {
        let mut all = json!(importance);
        all["eval"] = json!(metrics);
        return text::print(all);
    }
    text::print(format!(
        "{}\n\nHow much worse with a column shuffled, on {} of {} rows:\n{}",
        text::metrics(metrics).join("\n"),
        count(importance.rows),
        count(importance.data_rows),
        table(&importance)
    ))
}

/// An export or a single checkpoint is left as it is.
fn store(path: &Path, importance: &Importance) -> Result<(), Error> {
    let run = RunFolder::new(Folder::open(path)?);
    if run.steps()?.contains(&importance.step) {
        xdl_job::store_importance(&run, importance)?;
        tracing::info!("wrote {}", run.root.path("importance.json").display());
    }
    Ok(())
}

fn table(importance: &Importance) -> String {
    let mut header = vec!["feature".to_owned()];
    for (task, metrics) in &importance.baseline {
        header.extend(metrics.keys().map(|metric| format!("{task} {metric}")));
    }
    let mut lines = vec![header];
    for entry in &importance.importance {
        let mut line = vec![entry.name.replace(char::is_control, " ")];
        let values = entry.worsening.values().flat_map(|own| own.values());
        line.extend(values.map(|&value| text::figure(value)));
        lines.push(line);
    }
    text::aligned(lines)
}
