//! `xdl compare`, with its flags.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Args;
use serde_json::{Value, json};
use xdl_checkpoint::{Checkpoint, Folder, RunFolder};
use xdl_inference::{
    CompareJob, ComparedRun, Comparison, Difference, LoadOptions, MetricPattern, Tolerance, Unit,
    Verdict,
};

use crate::error::{Error, WORSE};
use crate::meter;
use crate::shared_flags::{Compute, SideTables, UserCode, share};
use crate::text::{self, count};

#[derive(Args)]
#[command(after_help = "It exits with 3 if a run is significantly worse than the baseline.

Examples:
  xdl compare runs/din runs/dien --data test.parquet --by country
  xdl compare runs/live runs/new --data test.parquet --tolerance logloss=0.5% --require-better")]
pub struct Compare {
    /// The run, checkpoint or export that the others are held against
    baseline: PathBuf,
    /// The other runs, checkpoints or exports
    #[arg(required = true, value_name = "RUN")]
    runs: Vec<PathBuf>,
    /// Parquet files, folders, globs or URLs
    #[arg(long, required = true, num_args = 1..)]
    data: Vec<String>,
    /// Also compare on the rows with each value of this column
    #[arg(long, value_name = "COLUMN")]
    by: Option<String>,
    /// Rows with one value here, such as a user's, are not independent [default: a model's `group_by`, or else its `request_column`]
    #[arg(long, value_name = "COLUMN")]
    unit: Option<String>,
    /// Take each row as independent, whatever the models say
    #[arg(long, conflicts_with = "unit")]
    independent_rows: bool,
    /// Compare only on this METRIC, TASK or TASK.METRIC (may be repeated) [default: all that are shared]
    #[arg(long = "metric", value_name = "NAME")]
    metrics: Vec<String>,
    /// Let metrics be worse by this much, as in auc=0.001 or logloss=0.5% (may be repeated) [default: calibration=0.02, and 0 for the others]
    #[arg(long = "tolerance", value_name = "[NAME=]AMOUNT", value_parser = tolerance)]
    tolerances: Vec<Tolerance>,
    /// Also exit with 3 unless each run is significantly better in some metric on all rows
    #[arg(long)]
    require_better: bool,
    /// The chance that all intervals hold together
    #[arg(long, value_name = "SHARE", default_value = "0.95", value_parser = confidence)]
    confidence: f64,
    /// The data holds only this share of the negative rows, so weight them up [default: not down-sampled]
    #[arg(long, value_name = "SHARE", value_parser = share)]
    negatives_kept: Option<f64>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    side_tables: SideTables,
    #[command(flatten)]
    code: UserCode,
    #[command(flatten)]
    compute: Compute,
}

fn confidence(text: &str) -> Result<f64, &'static str> {
    let share = text.parse().ok().filter(|share| (0.5..=0.9999).contains(share));
    share.ok_or("give a number from 0.5 to 0.9999, such as 0.99")
}

fn tolerance(text: &str) -> Result<Tolerance, &'static str> {
    let (pattern, amount) = match text.rsplit_once('=') {
        Some((name, amount)) => (Some(MetricPattern(name.into())), amount),
        None => (None, text),
    };
    let percent = amount.strip_suffix('%');
    let amount = percent.unwrap_or(amount).parse().ok();
    let amount = amount.filter(|amount| (0.0..f64::INFINITY).contains(amount));
    let amount = amount.ok_or("give an amount of 0 or more, as in auc=0.001 or logloss=0.5%")?;
    let is_relative = percent.is_some();
    Ok(Tolerance {
        pattern,
        amount: if is_relative { amount / 100.0 } else { amount },
        is_relative,
    })
}

impl Compare {
    fn job(&self) -> CompareJob {
        CompareJob {
            baseline: self.baseline.clone(),
            runs: self.runs.clone(),
            data: self.data.clone(),
            load: LoadOptions {
                allows_code: self.code.allow_code,
                lookups: self.side_tables.lookups.clone(),
                ..LoadOptions::default()
            },
            negatives_kept: self.negatives_kept,
            by: self.by.clone(),
            unit: match &self.unit {
                Some(column) => Unit::Column(column.clone()),
                None if self.independent_rows => Unit::Row,
                None => Unit::AsModelsSay,
            },
            metrics: self.metrics.iter().cloned().map(MetricPattern).collect(),
            tolerances: self.tolerances.clone(),
            confidence: self.confidence,
        }
    }

    fn passes(&self, run: &ComparedRun) -> bool {
        if self.require_better {
            run.verdict == Verdict::Better
        } else {
            run.verdict != Verdict::Worse
        }
    }
}

/// A warm start that stands for its origin has no model of its own to show.
fn refuse_stand_in(path: &Path) -> Result<(), Error> {
    let folder = Folder::open(path)?;
    if Checkpoint::open(folder.clone())?.is_some() {
        return Ok(());
    }
    // Scoring reports a manifest that is damaged, or uses an earlier one.
    let Ok(newest) = RunFolder::new(folder).newest() else { return Ok(()) };
    let no_checkpoint = || xdl_checkpoint::Error::NoCheckpoint { path: path.display().to_string() };
    let newest = newest.ok_or_else(no_checkpoint)?;
    let Some(held) = newest.manifest.held_back().filter(|held| held.passed_step.is_none()) else {
        return Ok(());
    };
    Err(Error::Failed(format!(
        "the gate holds back all checkpoints of {}\n{}\n  help: to compare its last all the same, name {}",
        path.display(),
        held.grounds(),
        newest.folder
    )))
}

pub fn compare(flags: Compare) -> Result<ExitCode, Error> {
    for run in &flags.runs {
        refuse_stand_in(run)?;
    }
    let pool = flags.compute.pool()?;
    let comparison = meter::watch("scoring", |progress| flags.job().run(&pool, progress))?;
    if flags.json {
        text::print(as_json(&flags, &comparison))?;
    } else {
        text::print(as_text(&flags, &comparison))?;
    }
    let all_pass = comparison.runs.iter().all(|run| flags.passes(run));
    Ok(if all_pass { ExitCode::SUCCESS } else { ExitCode::from(WORSE) })
}

/// By task and metric, as `xdl eval` has its figures.
fn by_task(differences: &[Difference]) -> Value {
    let mut tasks = json!({});
    for difference in differences {
        tasks[&difference.task][difference.metric.name()] = json!(difference);
    }
    tasks
}

fn as_json(flags: &Compare, comparison: &Comparison) -> Value {
    let mut runs = Vec::new();
    for (path, run) in flags.runs.iter().zip(&comparison.runs) {
        let mut slices = Vec::new();
        for slice in &run.slices {
            let eval = by_task(&slice.differences);
            slices.push(json!({ "value": slice.value, "rows": slice.rows, "eval": eval }));
        }
        runs.push(json!({
            "run": path.to_string_lossy(),
            "checkpoint": run.checkpoint,
            "verdict": run.verdict,
            "passed": flags.passes(run),
            "eval": by_task(&run.all),
            "slices": slices,
        }));
    }
    json!({
        "baseline": { "run": flags.baseline.to_string_lossy(), "checkpoint": comparison.baseline },
        "rows": comparison.rows,
        "unit": comparison.unit,
        "by": flags.by,
        "confidence": flags.confidence,
        "runs": runs,
    })
}

fn cells(own: &Difference) -> [String; 6] {
    let interval = |[low, high]: [f64; 2]| format!("{low:+.5} to {high:+.5}");
    [
        format!("{} {}", own.task, own.metric.name()),
        text::figure(own.baseline),
        text::figure(own.value),
        own.difference.map_or(String::new(), |difference| format!("{difference:+.5}")),
        own.joint_interval.map_or(String::new(), interval),
        own.verdict.name().into(),
    ]
}

/// `rows` is the number of all rows.
fn table(by: Option<&str>, rows: usize, run: &ComparedRun) -> String {
    const HEADER: [&str; 6] = ["metric", "baseline", "run", "difference", "interval", "verdict"];
    let Some(column) = by else { return text::table(HEADER, run.all.iter().map(cells)) };
    let mut lines = vec![[column, "rows"].into_iter().chain(HEADER).map(String::from).collect()];
    let mut add = |name: String, rows: usize, differences: &[Difference]| {
        for difference in differences {
            lines.push([name.clone(), count(rows)].into_iter().chain(cells(difference)).collect());
        }
    };
    add("(all)".into(), rows, &run.all);
    for slice in &run.slices {
        add(text::slice_name(slice.value.as_deref()), slice.rows, &slice.differences);
    }
    text::aligned(lines)
}

fn as_text(flags: &Compare, comparison: &Comparison) -> String {
    let mut parts = Vec::new();
    for (path, run) in flags.runs.iter().zip(&comparison.runs) {
        let verdict = match run.verdict {
            Verdict::Better => "is better than",
            Verdict::Worse => "is worse than",
            Verdict::Tolerated => "may be within the tolerance of",
            Verdict::Unclear | Verdict::Untested => "does not clearly differ from",
        };
        let table = table(flags.by.as_deref(), comparison.rows, run);
        parts.push(format!("{} {verdict} {}\n{table}", path.display(), flags.baseline.display()));
    }
    let unit = comparison.unit.as_ref().map_or("row".into(), |column| format!("value of {column}"));
    parts.push(format!(
        "{} rows, with each {unit} taken as independent. All intervals hold together with {}% confidence.",
        count(comparison.rows),
        (100.0 * flags.confidence) as f32
    ));
    parts.join("\n\n")
}
