//! What a run that has ended prints.

use std::path::Path;
use std::process::ExitCode;

use xdl_job::Summary;

use crate::error::{Error, WORSE};
use crate::text::{self, count};
use crate::warnings::{warn_of_empty_tables, warn_of_idle_features};

pub fn print_result(output: &Path, summary: &Summary) -> Result<ExitCode, Error> {
    text::print(result_lines(output, summary).join("\n"))?;
    Ok(if summary.held_back().is_some() { ExitCode::from(WORSE) } else { ExitCode::SUCCESS })
}

/// It also logs the warnings that the summary calls for.
pub fn result_lines(output: &Path, summary: &Summary) -> Vec<String> {
    warn_of_idle_features(&summary.features);
    warn_of_empty_tables(&summary.tables);
    let mut lines = vec![format!(
        "{} after {} steps: {} samples in {:.1} s, {} samples/s",
        if summary.stopped_early { "stopped early" } else { "finished" },
        count(summary.steps),
        count(summary.samples),
        summary.train_seconds,
        count(summary.samples_per_second as u64),
    )];
    for (task, &rows) in &summary.null_labels {
        if rows > 0 {
            lines.push(format!("{task}: {} rows had a null label and were left out", count(rows)));
        }
    }
    if summary.skipped_rows > 0 {
        lines.push(format!("{} rows of bad messages were skipped", count(summary.skipped_rows)));
    }
    for (tower, counts) in &summary.server_towers {
        if counts.ids_without_content > 0 {
            let times = count(counts.ids_without_content);
            lines.push(format!("{tower}: {times} times an id had no content, and read as zeros"));
        }
    }
    lines.extend(text::metrics(&summary.eval));
    lines.extend(text::metrics(&summary.test).iter().map(|line| format!("test {line}")));
    if let Some(checkpoint) = &summary.checkpoint {
        let is_best = summary.best_step.is_some() && summary.held_back().is_none();
        let which = if is_best { "best checkpoint" } else { "checkpoint" };
        lines.push(format!("{which}: {}", output.join(checkpoint).display()));
    }
    if summary.checkpoint.is_some() || summary.gate.is_some() {
        lines.push(format!("report: {}", output.join("report.html").display()));
    }
    lines.extend(summary.held_back().map(|held| held.notice(&output.to_string_lossy())));
    lines
}
