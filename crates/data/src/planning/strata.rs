//! Finds the long runs of one label in a plan's rows, and marks its spans with them.

use std::collections::BTreeMap;
use std::ops::Range;

use xdl_batch::{Batch, id};
use xdl_kernels::Pool;

use super::plan::{Plan, Span};
use super::scan::for_files;
use crate::encoding::Encoder;

const MOST_STRATA: usize = u8::MAX as usize;
/// A run of one label counts as sorting if chance would give it less often than e to minus this.
const SURPRISE: f64 = 40.0;

/// Rows of the plan that all have one label.
struct Run {
    rows: Range<u64>,
    label: u64,
}

/// What one task's labels are like in some rows.
#[derive(Default)]
struct LabelRuns {
    runs: Vec<Run>,
    /// Each label's rows, while there are few labels.
    counts: BTreeMap<u64, u64>,
}

impl LabelRuns {
    /// Adds the next rows. A run that ends shorter than `least` is dropped.
    fn add(&mut self, run: Run, least: u64) {
        let is_first = self.runs.len() < 2;
        match self.runs.last_mut() {
            Some(last) if last.label == run.label && last.rows.end == run.rows.start => {
                last.rows.end = run.rows.end
            }
            // The first may go on from the rows before these.
            _ if is_first => self.runs.push(run),
            _ => {
                self.runs.pop_if(|last| last.rows.end - last.rows.start < least);
                self.runs.push(run);
            }
        }
    }

    fn count(&mut self, label: u64, rows: u64) {
        if self.counts.len() < MOST_STRATA || self.counts.contains_key(&label) {
            *self.counts.entry(label).or_default() += rows;
        }
    }
}

/// Each row's label for a task, as one number.
pub(crate) fn label_hashes(batch: &Batch, task: usize) -> impl Iterator<Item = u64> {
    let labels = batch.targets[task].labels();
    labels.values.chunks(labels.width).map(|row| {
        let bits = row.iter().map(|label| u64::from(label.to_bits()));
        bits.reduce(id::of_pair).unwrap_or(0)
    })
}

impl Plan {
    /// Reads all labels, and makes strata of the long runs of the first of `tasks` that has any.
    pub(crate) fn stratify(&mut self, pool: &Pool, encoder: &Encoder, tasks: &[usize], least: u64) {
        let mut firsts = Vec::with_capacity(self.spans.len());
        let mut next_row = 0;
        for span in &self.spans {
            firsts.push((span, next_row));
            next_row += span.len();
        }
        let scanned = for_files(pool, self.is_remote(), firsts, |(span, mut first)| {
            let mut found: Vec<_> = tasks.iter().map(|_| LabelRuns::default()).collect();
            self.visit_rows(span, encoder, |batch, _| {
                for (own, &task) in found.iter_mut().zip(tasks) {
                    for (row, label) in (first..).zip(label_hashes(&batch, task)) {
                        own.add(Run { rows: row..row + 1, label }, least);
                        own.count(label, 1);
                    }
                }
                first += batch.rows as u64;
            });
            found
        });
        let mut all: Vec<_> = tasks.iter().map(|_| LabelRuns::default()).collect();
        for of_span in scanned {
            for (all, own) in all.iter_mut().zip(of_span) {
                for run in own.runs {
                    all.add(run, least);
                }
                for (label, rows) in own.counts {
                    all.count(label, rows);
                }
            }
        }
        for LabelRuns { runs, counts } in all {
            let stratum = |run: Run| {
                let place = counts.keys().position(|label| *label == run.label)?;
                let share = counts[&run.label] as f64 / self.rows() as f64;
                let rows = run.rows.end - run.rows.start;
                let is_sorted = rows >= least && rows as f64 * -share.ln() > SURPRISE;
                is_sorted.then_some((run.rows, place as u8 + 1))
            };
            let strata: Vec<_> = runs.into_iter().filter_map(stratum).collect();
            if !strata.is_empty() {
                self.spans = cut(&self.spans, &strata);
                return;
            }
        }
    }
}

/// Cuts the spans where these rising ranges of their rows begin and end.
fn cut(spans: &[Span], strata: &[(Range<u64>, u8)]) -> Vec<Span> {
    let mut pieces = Vec::new();
    let mut row = 0;
    for span in spans {
        let first = row;
        let end = row + span.len();
        while row < end {
            let next = strata.get(strata.partition_point(|(rows, _)| rows.end <= row));
            let (until, stratum) = match next {
                Some((rows, stratum)) if rows.start <= row => (rows.end.min(end), *stratum),
                Some((rows, _)) => (rows.start.min(end), 0),
                None => (end, 0),
            };
            let rows = span.rows.start + row - first..span.rows.start + until - first;
            pieces.push(Span { rows, stratum, ..span.clone() });
            row = until;
        }
    }
    pieces
}
