//! Looks at how data is sorted, and decides how an epoch must read it to mix it all the same.
//!
//! | The rows are sorted by | Each window gets |
//! |---|---|
//! | anything, such as time | rows from several *lanes*, which read on from places all over the data |
//! | label | its exact share of each *stratum*: the long runs of one label |
//! | user, or another id | some rows of every id, since the epoch reads the data in several *passes* |

use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use ahash::AHashMap;
use serde::{Deserialize, Serialize};
use xdl_batch::{Batch, id};
use xdl_kernels::Pool;
use xdl_spec::Model;
use xdl_storage::is_url;

use crate::epoch::SHUFFLED_WINDOW_BYTES;
use crate::footer::Footer;
use crate::outline::for_files;
use crate::plan::{Span, slice};
use crate::{Encoder, Plan, Purpose};

/// Lanes are as many as fit the first amount of memory, within these bounds. Only to stay within
/// the second are there fewer.
const LANES: Range<u64> = 8..32;
const LANES_BYTES: [u64; 2] = [64 << 20, 512 << 20];
/// Each pass decodes all of the data, and what sorting costs a model falls as their number rises.
const MOST_PASSES: u64 = 16;
const PROBES: u64 = 32;
const PROBE_ROWS: u64 = 2048;
const SCAN_ROWS: usize = 16_384;
const MOST_STRATA: usize = 16;
/// A run of one label counts as sorting if chance would give it less often than e to minus this.
const SURPRISE: f64 = 40.0;
/// An id is spread well enough if its rows lie in this many places.
const ENOUGH_PLACES: f64 = 8.0;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Mixing {
    pub lanes: u64,
    pub passes: u64,
}

/// For data that fits one window.
impl Default for Mixing {
    fn default() -> Mixing {
        Mixing { lanes: 1, passes: 1 }
    }
}

impl Mixing {
    pub fn is_consistent(&self) -> bool {
        (1..=LANES.end).contains(&self.lanes) && (1..=MOST_PASSES).contains(&self.passes)
    }
}

/// Rows of the plan that all have one label.
struct Run {
    rows: Range<u64>,
    label: u64,
}

/// What one task's labels are like in some rows.
#[derive(Default)]
struct Labels {
    runs: Vec<Run>,
    /// Each label's rows, while there are few labels.
    counts: Vec<(u64, u64)>,
}

impl Labels {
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
        if let Some((_, count)) = self.counts.iter_mut().find(|(own, _)| *own == label) {
            *count += rows;
        } else if self.counts.len() < MOST_STRATA {
            self.counts.push((label, rows));
        }
    }
}

/// Each row's label for a task, as one number.
fn labels(batch: &Batch, task: usize) -> impl Iterator<Item = u64> {
    let labels = &batch.labels[task];
    labels.values.chunks(labels.width).map(|row| {
        let bits = row.iter().map(|label| u64::from(label.to_bits()));
        bits.reduce(id::of_pair).unwrap_or(0)
    })
}

impl Encoder {
    /// One that reads less: the labels, and with `ids` the features that have one id in a row.
    fn narrowed(&self, plan: &Plan, with_ids: bool) -> Encoder {
        let mut model = Model::clone(&self.model);
        model.dense.clear();
        model.data.follow = false;
        model.sparse.retain(|feature| {
            let [column] = &feature.columns[..] else { return false };
            let is_single = plan.columns.get(&column.name).is_some_and(|kind| !kind.contains('<'));
            with_ids && is_single && column.separator.is_none() && column.boundaries.is_none()
        });
        Encoder::new(Arc::new(model), Purpose::Train, &[], self.label_widths.clone())
    }
}

impl Plan {
    fn windows(&self) -> u64 {
        let bytes = self.spans.iter().map(|span| span.len().saturating_mul(span.row_bytes));
        bytes.fold(0, u64::saturating_add).div_ceil(SHUFFLED_WINDOW_BYTES)
    }

    fn is_remote(&self) -> bool {
        self.files.iter().any(|file| is_url(&file.path))
    }

    /// Finds how the rows are sorted. `encoder` is one that reads labels. Rows that do not read are
    /// left for training to report, when it comes to them.
    pub fn study_order(&mut self, pool: &Pool, encoder: &Encoder) {
        let model = &encoder.model;
        let windows = if model.data.shuffle { self.windows() } else { 1 };
        if self.rows() == 0 || (windows <= 1 && model.data.holdout.is_none()) {
            return;
        }
        let probing = encoder.narrowed(self, windows > 1);
        let probes = self.probes(pool, &probing);
        if windows > 1 {
            let fitting = LANES_BYTES.map(|bytes| bytes / self.reader_bytes.max(1));
            self.mixing.lanes = fitting[0].clamp(LANES.start, LANES.end).min(fitting[1].max(2));
            let mut features = probing.model.sparse.iter().enumerate();
            if let Some((_, feature)) = features.find(|(at, _)| self.is_grouped_by(&probes, *at)) {
                self.mixing.passes = windows.min(MOST_PASSES);
                tracing::info!(
                    "the rows are grouped by \"{}\", so each epoch mixes them in {} passes",
                    feature.columns[0].name,
                    self.mixing.passes
                );
            }
        }
        let is_constant = |probe: &Batch, task: usize| {
            let first = labels(probe, task).next();
            labels(probe, task).all(|label| Some(label) == first)
        };
        let suspect = |&task: &usize| {
            model.tasks[task].candidate.is_none()
                && probes.iter().any(|probe| probe.rows > 0 && is_constant(probe, task))
        };
        let tasks: Vec<_> = (0..model.tasks.len()).filter(suspect).collect();
        if !tasks.is_empty() {
            // A shorter run lies with others in what a lane gives to one window.
            let least = (self.rows() / windows / LANES.end / 8).max(1);
            self.stratify(pool, &encoder.narrowed(self, false), &tasks, least);
        }
    }

    fn visit_rows(
        &self,
        span: &Span,
        encoder: &Encoder,
        mut visit: impl FnMut(Batch),
    ) -> Option<()> {
        let footer = Footer::open(&self.listed(span.file)).ok()?;
        let mut reader = footer.read(&encoder.columns, span.rows.clone(), SCAN_ROWS).ok()?;
        while !reader.rows.is_empty() {
            let rows = reader.next(u64::MAX).ok()?;
            let mut visit = |batch| {
                visit(batch);
                ControlFlow::Continue(())
            };
            let _ = encoder.encode_parts(&rows, &mut visit).ok()?;
        }
        Some(())
    }

    /// Evenly spread stretches of rows, from the first row to the last.
    fn probes(&self, pool: &Pool, encoder: &Encoder) -> Vec<Batch> {
        const MOST_FILES: usize = 4;
        let rows = PROBE_ROWS.min(self.rows().div_ceil(PROBES));
        for_files(pool, self.is_remote(), (0..PROBES).collect(), |probe| {
            let first = (self.rows() - rows) * probe / (PROBES - 1);
            let mut all = Batch::default();
            for span in slice(&self.spans, first..first + rows).iter().take(MOST_FILES) {
                self.visit_rows(span, encoder, |batch| all.append(&batch, 0..batch.rows));
            }
            all
        })
    }

    /// Whether the feature has many ids, each with several rows that lie together in few places.
    fn is_grouped_by(&self, probes: &[Batch], feature: usize) -> bool {
        // For each id, the last probe that had it.
        let mut last_probes = AHashMap::<u64, usize>::new();
        let (mut ids, mut repeats, mut recurrences) = (0, 0, 0);
        for (at, probe) in probes.iter().enumerate().filter(|(_, probe)| probe.rows > 0) {
            for &id in &probe.sparse[feature].ids {
                ids += 1;
                match last_probes.insert(id, at) {
                    Some(last) if last == at => repeats += 1,
                    Some(last) if last + 1 < at => recurrences += 1,
                    _ => {}
                }
            }
        }
        let distinct = last_probes.len() as f64;
        let probed_share = (PROBES * PROBE_ROWS) as f64 / self.rows() as f64;
        // One id, such as that of users who are not signed in, may be everywhere.
        let recurrences = (recurrences as u64).saturating_sub(u64::from(distinct > 1e3) * PROBES);
        let places = 1.0 + 2.0 * recurrences as f64 / distinct / probed_share.min(1.0);
        distinct >= PROBES as f64 && repeats * 10 >= ids && places < ENOUGH_PLACES
    }

    /// Reads all labels, and makes strata of the long runs of the first of `tasks` that has any.
    fn stratify(&mut self, pool: &Pool, encoder: &Encoder, tasks: &[usize], least: u64) {
        let firsts = self
            .spans
            .iter()
            .scan(0, |next, span| Some((span, std::mem::replace(next, *next + span.len()))));
        let scanned = for_files(pool, self.is_remote(), firsts.collect(), |(span, mut first)| {
            let mut found: Vec<_> = tasks.iter().map(|_| Labels::default()).collect();
            self.visit_rows(span, encoder, |batch| {
                for (own, &task) in found.iter_mut().zip(tasks) {
                    for (row, label) in (first..).zip(labels(&batch, task)) {
                        own.add(Run { rows: row..row + 1, label }, least);
                        own.count(label, 1);
                    }
                }
                first += batch.rows as u64;
            });
            found
        });
        let mut all: Vec<_> = tasks.iter().map(|_| Labels::default()).collect();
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
        for Labels { runs, counts } in all {
            let stratum = |run: Run| {
                let place = counts.iter().position(|(label, _)| *label == run.label)?;
                let share = counts[place].1 as f64 / self.rows() as f64;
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
        let (first, end) = (row, row + span.len());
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
