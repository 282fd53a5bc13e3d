//! Finds what the numbers of each time column count, so that every later row is read alike.

use std::collections::BTreeMap;

use arrow_array::RecordBatch;
use xdl_spec::{Model, TimeScale};

use super::label_checks::TrainingRows;
use crate::error::Error;
use crate::files::ListedFile;
use crate::joins::{Step, StepKind, TableSource, TableSources, ordered_steps};
use crate::reading::Footer;
use crate::values::{Cells, TimeSpan};

const SAMPLE_ROWS: u64 = 4096;

/// The first and the last rows of the first and the last file. Rows that do not read are left for
/// training to report.
fn ends_of(files: &[ListedFile], columns: &[String]) -> Vec<RecordBatch> {
    let has_rows = |file: &&ListedFile| Footer::open(file).is_ok_and(|footer| footer.rows() > 0);
    let read = |file: &ListedFile, from_end: bool| {
        let footer = Footer::open(file).ok()?;
        let count = footer.rows().min(SAMPLE_ROWS);
        let first = if from_end { footer.rows() - count } else { 0 };
        footer.read(columns, first..first + count, count as usize).ok()?.next(count).ok()
    };
    let ends = files.iter().find(has_rows).into_iter().chain(files.iter().rfind(has_rows));
    ends.flat_map(|file| [read(file, false), read(file, true)]).flatten().collect()
}

/// What a column of the step's table holds. What is wrong with a value is named as the table is loaded.
fn span_in_table(source: &TableSource, step: &Step, column: &String) -> Result<TimeSpan, Error> {
    let mut span = TimeSpan::default();
    let mut reader = source.open(&step.entry, std::slice::from_ref(column))?;
    while let Some(block) = reader.next(usize::MAX)? {
        let _ = Cells::of(&block, column).and_then(|cells| span.add(&cells));
    }
    Ok(span)
}

/// What the column `name` holds: in the table that gives it to training, or else in `blocks`.
fn span_of(
    model: &Model,
    steps: &[Step],
    sources: &TableSources,
    blocks: &[RecordBatch],
    name: &String,
) -> Result<TimeSpan, Error> {
    let mut span = TimeSpan::default();
    for step in steps {
        let StepKind::Join { lookup, columns, .. } = &step.kind else { continue };
        let lookup = &model.lookups[*lookup];
        let Some(at) = step.outputs.iter().position(|output| output == name) else { continue };
        if let Some(source) = sources.get(&lookup.name)
            && !lookup.scoring_only
        {
            return span_in_table(source, step, &columns[at]);
        }
    }
    for block in blocks {
        let _ = Cells::of(block, name).and_then(|cells| span.add(&cells));
    }
    Ok(span)
}

/// Settles `[times]` where the model file has not, and refuses a time between a date and a count.
pub fn infer_time_scales(
    model: &mut Model,
    data: TrainingRows,
    sources: &TableSources,
) -> Result<(), Error> {
    let mut steps = ordered_steps(&model.lookups, &model.elapsed).steps;
    // Two columns side by side show more than one alone.
    steps.sort_by_key(|step| step.lookup().is_some());
    let mut open: Vec<_> = steps.iter().flat_map(Step::time_inputs).cloned().collect();
    open.retain(|name| !model.times.contains_key(name));
    open.sort_unstable();
    open.dedup();
    let blocks = match data {
        _ if open.is_empty() => Vec::new(),
        TrainingRows::Files(files) => ends_of(files, &open),
        TrainingRows::Rows(rows) => vec![rows.clone()],
    };
    let mut spans = BTreeMap::new();
    for name in &open {
        spans.insert(name, span_of(model, &steps, sources, &blocks, name)?);
    }

    for step in &steps {
        let names = step.time_inputs();
        for (name, other) in names.iter().zip(names.iter().rev()) {
            let Some(span) = spans.get(name) else { continue };
            let others = spans.get(other).copied().unwrap_or_default();
            let scale = span.scale_beside(&others).or(model.times.get(other).copied());
            let scale = match scale {
                _ if span.has_whole_days() => TimeScale::WholeDays,
                None | Some(TimeScale::WholeDays) => TimeScale::Dates,
                Some(TimeScale::Count) if span.has_small_numbers() => TimeScale::SmallCount,
                Some(scale) => scale,
            };
            model.settle_time_scale(name, scale);
            if scale.is_count() {
                refuse_dated_versions(model, step, sources, span)?;
            }
        }
        refuse_mixed_clocks(model, step)?;
    }
    Ok(())
}

/// The data's time only counts, as `span` shows, and so must the `valid_from` of the step's table.
fn refuse_dated_versions(
    model: &Model,
    step: &Step,
    sources: &TableSources,
    span: &TimeSpan,
) -> Result<(), Error> {
    let Some(lookup) = step.lookup().map(|at| &model.lookups[at]) else { return Ok(()) };
    let Some(valid_from) = &lookup.valid_from else { return Ok(()) };
    let Some(source) = sources.get(&lookup.name) else { return Ok(()) };
    let starts = span_in_table(source, step, valid_from)?;
    if starts.is_on_clock_of(span) || starts.scale().is_none_or(TimeScale::is_count) {
        return Ok(());
    }
    let time = &step.time_inputs()[0];
    let message = format!("\"{valid_from}\" holds dates, and the data's \"{time}\" only counts");
    let help = format!(
        "write both as timestamps; if both only count, say so under `[times]` with `{time:?} = \"count\"`"
    );
    Err(model.error(&step.entry, message).help(help).into())
}

fn refuse_mixed_clocks(model: &Model, step: &Step) -> Result<(), Error> {
    let counts = |name: &&String| model.times[*name].is_count();
    let Some(count) = step.time_inputs().iter().find(counts) else { return Ok(()) };
    let Some(date) = step.time_inputs().iter().find(|name| !counts(name)) else { return Ok(()) };
    let message = format!("\"{date}\" holds dates, and \"{count}\" only counts");
    let help = format!(
        "write both as timestamps, and mend any value of \"{count}\" that should be a date and is none; or say under `[times]` what its numbers count"
    );
    Err(model.error(&step.entry, message).help(help).into())
}
