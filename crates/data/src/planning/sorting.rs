//! Looks at how data is sorted, and decides how an epoch must read it to mix it all the same.
//!
//! | The rows are sorted by | Each window gets |
//! |---|---|
//! | anything, such as time | rows from several *lanes*, which read on from places all over the data |
//! | label | its exact share of each *stratum*: the long runs of one label |
//! | user, or another id | some rows of every id, since the epoch reads the data in several *passes* |

use std::sync::Arc;

use ahash::AHashMap;
use xdl_batch::Batch;
use xdl_kernels::Pool;
use xdl_spec::Model;

use super::mixing::{MOST_LANES, MOST_PASSES, MOST_STRETCH_ROWS, SHUFFLED_WINDOW_BYTES};
use super::plan::{Plan, slice_spans};
use super::scan::for_files;
use super::strata::label_hashes;
use crate::encoding::{Encoder, Purpose};
use crate::sharing::requests_in;

/// Lanes are as many as have readers that fit this memory, from `FEWEST_LANES` to `MOST_LANES`.
const USUAL_READERS_BYTES: u64 = 64 << 20;
/// Only to keep their readers within this memory are there fewer lanes than `FEWEST_LANES`.
const MOST_READERS_BYTES: u64 = 512 << 20;
const FEWEST_LANES: u64 = 8;
/// A probe is a stretch of rows that is read to see how the data is sorted.
const PROBES: u64 = 32;
const PROBE_ROWS: u64 = 2048;
/// An id is spread well enough if its rows lie in this many places.
const ENOUGH_PLACES: f64 = 8.0;

/// The first and the last probe that have an id, and its rows in all of them.
struct Sighting {
    first: usize,
    last: usize,
    rows: usize,
}

#[derive(Default)]
struct Probe {
    rows: Batch,
    /// Each row's request.
    requests: Vec<u64>,
}

impl Probe {
    /// Each request's first row. An id that repeats only within a request shows no sorting.
    fn first_rows(&self) -> Batch {
        let requests = requests_in(&self.requests);
        if requests.len() == self.rows.rows {
            return self.rows.clone();
        }
        let mut firsts = Batch::default();
        for rows in requests {
            firsts.append(&self.rows, rows.start..rows.start + 1);
        }
        firsts
    }
}

/// A stretch about twice as long as a request leaves half of the requests whole.
fn stretch_rows(probes: &[Probe], firsts: &[Batch]) -> u64 {
    let rows: usize = probes.iter().map(|probe| probe.rows.rows).sum();
    let requests: usize = firsts.iter().map(|firsts| firsts.rows).sum();
    ((2 * rows / requests.max(1)) as u64).clamp(2, MOST_STRETCH_ROWS + 1) - 1
}

impl Encoder {
    /// An encoder that reads only the labels, and `with_ids` the features that have one id in a row.
    fn narrowed(&self, plan: &Plan, with_ids: bool) -> Encoder {
        let mut model = Model::clone(&self.model);
        model.dense.clear();
        model.data.follow = false;
        model.data.request_column.take_if(|_| !with_ids);
        model.sparse.retain(|feature| {
            let [column] = &feature.columns[..] else { return false };
            let is_single = plan.columns.get(&column.name).is_some_and(|kind| !kind.contains('<'));
            with_ids && is_single && !column.is_cut() && column.boundaries.is_none()
        });
        Encoder::new(Arc::new(model), Purpose::Train, &[], self.label_widths.clone())
            .with_joins(self.joins.clone())
            .for_training_files()
    }
}

impl Plan {
    fn windows(&self) -> u64 {
        let bytes = self.spans.iter().map(|span| span.len().saturating_mul(span.row_bytes));
        bytes.fold(0, u64::saturating_add).div_ceil(SHUFFLED_WINDOW_BYTES)
    }

    /// Finds how the rows are sorted. `encoder` is one that reads labels. Rows that do not read are
    /// left for training to report, when it comes to them.
    pub fn detect_sorting(&mut self, pool: &Pool, encoder: &Encoder) {
        let model = &encoder.model;
        let windows = self.windows();
        let must_mix = model.data.shuffle && windows > 1;
        if self.rows() == 0 || !(must_mix || model.data.holdout.is_some()) {
            return;
        }
        let probing = encoder.narrowed(self, must_mix);
        let probes = if windows > 1 { self.probes(pool, &probing) } else { Vec::new() };
        if must_mix {
            let usual_lanes = USUAL_READERS_BYTES / self.usual_reader_bytes.max(1);
            let most_lanes = MOST_READERS_BYTES / self.reader_bytes.max(1);
            self.mixing.lanes = usual_lanes.clamp(FEWEST_LANES, MOST_LANES).min(most_lanes.max(2));
            let firsts: Vec<_> = probes.iter().map(Probe::first_rows).collect();
            let mut features = probing.model.sparse.iter().enumerate();
            if let Some((_, feature)) = features.find(|(at, _)| self.is_grouped_by(&firsts, *at)) {
                self.mixing.passes = windows.min(MOST_PASSES);
                self.mixing.stretch_rows = stretch_rows(&probes, &firsts);
                tracing::info!(
                    "the rows are grouped by \"{}\", so each epoch mixes them in {} passes",
                    feature.columns[0].name,
                    self.mixing.passes
                );
            }
        }
        let has_long_run = |probe: &Batch, task: usize| {
            let labels: Vec<_> = label_hashes(probe, task).collect();
            (1..=2).contains(&labels.chunk_by(PartialEq::eq).count())
        };
        // The labels of one window are quickly read.
        let suspect = |&task: &usize| {
            model.tasks[task].candidate.is_none()
                && (windows <= 1 || probes.iter().any(|probe| has_long_run(&probe.rows, task)))
        };
        let tasks: Vec<_> = (0..model.tasks.len()).filter(suspect).collect();
        if !tasks.is_empty() {
            // A shorter run lies with others in what a lane gives to one window.
            let least = (self.rows() / windows / MOST_LANES / 8).max(1);
            self.stratify(pool, &encoder.narrowed(self, false), &tasks, least);
        }
    }

    /// Evenly spread stretches of rows, from the first row to the last.
    fn probes(&self, pool: &Pool, encoder: &Encoder) -> Vec<Probe> {
        const MOST_FILES: usize = 4;
        let rows = PROBE_ROWS.min(self.rows().div_ceil(PROBES));
        for_files(pool, self.is_remote(), (0..PROBES).collect(), |probe| {
            let first = (self.rows() - rows) * probe / (PROBES - 1);
            let mut all = Probe::default();
            for span in slice_spans(&self.spans, first..first + rows).iter().take(MOST_FILES) {
                self.visit_rows(span, encoder, |batch, requests| {
                    all.rows.append(&batch, 0..batch.rows);
                    all.requests.extend_from_slice(requests);
                });
            }
            all
        })
    }

    /// Whether the feature has many ids, each with several rows that lie together in few places.
    fn is_grouped_by(&self, probes: &[Batch], feature: usize) -> bool {
        let mut sightings = AHashMap::<u64, Sighting>::new();
        let mut rows = 0;
        for (at, probe) in probes.iter().enumerate().filter(|(_, probe)| probe.rows > 0) {
            rows += probe.rows;
            for &id in &probe.sparse[feature].ids {
                let seen = sightings.entry(id).or_insert(Sighting { first: at, last: at, rows: 0 });
                seen.last = at;
                seen.rows += 1;
            }
        }
        // A popular id repeats within a probe too, but is then in others as well.
        let local = || sightings.values().filter(|seen| seen.last <= seen.first + 1);
        let repeats: usize = local().map(|seen| seen.rows - 1).sum();
        // The few that recur by chance show in how many places the others lie.
        let recurring_share = 1.0 - local().count() as f64 / sightings.len() as f64;
        let probed_share = (PROBES * PROBE_ROWS) as f64 / self.rows() as f64;
        let places = 1.0 + 2.0 * recurring_share / probed_share.min(1.0);
        sightings.len() >= PROBES as usize && repeats * 10 >= rows && places < ENOUGH_PLACES
    }
}
