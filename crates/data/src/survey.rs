//! How often each feature has a value, in a sample of the rows.

use std::ops::ControlFlow;

use ahash::AHashSet;
use arrow_array::RecordBatch;
use xdl_batch::Batch;
use xdl_spec::limits;

use crate::encoding::Encoder;
use crate::error::Error;
use crate::planning::{Plan, slice_spans};
use crate::reading::Footer;
use crate::values::{self, Budget, Cells, Indexed, State};

/// Larger data is sampled in this many evenly spread stretches.
const STRETCHES: u64 = 8;
const MOST_READS: u64 = 128;
const MOST_ROWS: u64 = 1 << 17;
const MOST_BYTES: u64 = 32 << 20;
const BLOCK_ROWS: usize = 2048;

#[derive(Default)]
pub struct Survey {
    pub rows: u64,
    /// For each sparse feature and then each dense one: the rows with no value, and all values.
    pub counts: Vec<[u64; 2]>,
    /// For each dense feature, the rows that read as its default.
    pub defaults: Vec<u64>,
    /// For each sparse feature, each row's last id, in the order of the rows.
    last_ids: Vec<Vec<u64>>,
}

impl Survey {
    /// Rows that do not read are left for training to report, when it comes to them.
    pub fn of_files(plan: &Plan, encoder: &Encoder) -> Survey {
        let widest = plan.spans.iter().map(|span| span.row_bytes).max().unwrap_or(1);
        let each = (MOST_BYTES / widest).clamp(STRETCHES, MOST_ROWS) / STRETCHES;
        let mut survey = Survey::default();
        let stretches = if plan.rows() <= each * STRETCHES { 1 } else { STRETCHES };
        for stretch in 0..stretches {
            let first = plan.rows() / stretches * stretch;
            let spans = slice_spans(&plan.spans, first..first + each * STRETCHES / stretches);
            for spans in spans
                .chunk_by(|a, b| (a.file, a.rows.end) == (b.file, b.rows.start))
                .take((MOST_READS / stretches) as usize)
            {
                let rows = spans[0].rows.start..spans[spans.len() - 1].rows.end;
                let Ok(footer) = Footer::open(&plan.listed(spans[0].file)) else { continue };
                let columns = encoder.columns_of(&footer);
                let Ok(mut reader) = footer.read(&columns, rows, BLOCK_ROWS) else { continue };
                while !reader.rows.is_empty()
                    && let Ok(rows) = reader.next(u64::MAX)
                {
                    let Ok(rows) = encoder.join(&rows, &Budget::new(limits::BATCH_IDS)) else {
                        break;
                    };
                    let mut first = 0;
                    let _ = encoder.encode_parts(&rows, &mut |batch| {
                        survey.add(encoder, &rows.slice(first, batch.rows), &batch);
                        first += batch.rows;
                        ControlFlow::Continue(())
                    });
                }
            }
        }
        survey
    }

    pub fn of_command(first: &RecordBatch, encoder: &Encoder) -> Result<Survey, Error> {
        let mut survey = Survey::default();
        // What is wrong with the rows is named as they are encoded.
        let first =
            encoder.join(first, &Budget::new(limits::BATCH_IDS)).unwrap_or_else(|_| first.clone());
        survey.add(encoder, &first, &encoder.encode_stream(&first, 0, 0)?);
        Ok(survey)
    }

    /// For each sparse feature: how many of the ids in the last quarter of the rows the first half
    /// lacks. It is near 0 for items, and near 1 for sessions.
    pub fn new_id_shares(&self) -> Vec<f64> {
        let share = |ids: &Vec<u64>| {
            let early: AHashSet<_> = ids[..ids.len() / 2].iter().collect();
            let late = &ids[ids.len() * 3 / 4..];
            let new = late.iter().filter(|id| !early.contains(id)).count();
            new as f64 / late.len().max(1) as f64
        };
        self.last_ids.iter().map(share).collect()
    }

    pub(crate) fn add(&mut self, encoder: &Encoder, rows: &RecordBatch, batch: &Batch) {
        self.rows += batch.rows as u64;
        self.counts.resize(batch.sparse.len() + batch.dense.len(), [0; 2]);
        self.defaults.resize(batch.dense.len(), 0);
        for (at, feature) in encoder.model.dense.iter().enumerate() {
            self.defaults[at] += batch.dense[at].samples_of_only(feature.encode(None)) as u64;
        }
        if encoder.model.data.follow || encoder.model.train.init_from.is_some() {
            self.last_ids.resize(batch.sparse.len(), Vec::new());
            for (ids, sparse) in self.last_ids.iter_mut().zip(&batch.sparse) {
                ids.extend(
                    (0..batch.rows).filter_map(|row| sparse.ids[sparse.span(row..row + 1)].last()),
                );
            }
        }
        let mut count = |feature: usize, length: &dyn Fn(usize) -> usize| {
            let [empty, values] = &mut self.counts[feature];
            for length in (0..batch.rows).map(length) {
                *empty += u64::from(length == 0);
                *values += length as u64;
            }
        };
        for (feature, sparse) in batch.sparse.iter().enumerate() {
            count(feature, &|row| {
                sparse.span(row..row + 1).filter(|&at| sparse.value(at) != 0.0).count()
            });
        }
        let rows = &Indexed::new(rows);
        for (feature, dense) in (batch.sparse.len()..).zip(&encoder.model.dense) {
            let Ok(cells) = Cells::of_numbers(rows, &dense.column) else { continue };
            let Ok(numbers) = values::numbers(&cells.values) else { continue };
            count(feature, &|row| {
                cells.span(row).filter(|&at| numbers.state(at) == State::Present).count()
            });
        }
    }
}
