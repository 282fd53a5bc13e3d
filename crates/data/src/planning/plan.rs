//! The list of files and rows that a run reads.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ahash::{AHashMap, AHashSet};
use arrow_array::RecordBatch;
use serde::{Deserialize, Serialize};
use xdl_spec::{Model, Spellings};

use super::mixing::Mixing;
use crate::encoding::Encoder;
use crate::files::{DeltaFile, ListedFile, Stamp};
use crate::frames::is_remote;

/// Smaller row groups are read together, so that a footer is parsed once for a worthwhile read.
const LEAST_SPAN_BYTES: u64 = 2 << 20;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    pub files: Vec<DataFile>,
    /// The Delta tables that files belong to, each at the version that is read.
    #[serde(default)]
    pub tables: Vec<Arc<xdl_delta::Table>>,
    /// The type of each column that the features read, where some file gives it one.
    #[serde(default)]
    pub columns: BTreeMap<String, String>,
    #[serde(default)]
    pub spellings: Spellings,
    /// In the order of the files and of their rows.
    pub(crate) spans: Vec<Span>,
    /// About what a reader holds while it is in the middle of a row group.
    #[serde(default)]
    pub(crate) reader_bytes: u64,
    /// The same for a usual writer's file of these rows. It does not depend on how they are encoded.
    #[serde(default)]
    pub(crate) usual_reader_bytes: u64,
    #[serde(default)]
    pub(crate) mixing: Mixing,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DataFile {
    pub path: PathBuf,
    pub rows: u64,
    #[serde(flatten)]
    pub stamp: Stamp,
    /// Its table among the plan's, and its entry in that one's log.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) delta: Option<(usize, xdl_delta::Entry)>,
    /// Its rows keep their places in the batches, and are left out of them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_gone: bool,
}

impl DataFile {
    /// Whether this is the same file as `planned`, wherever it lies now.
    pub fn has_rows_of(&self, planned: &DataFile) -> bool {
        let is_rewritten = self.path == planned.path
            && planned.stamp.is_outdated_object(&self.path, &self.stamp.version);
        self.rows == planned.rows && self.stamp.has_bytes_of(&planned.stamp) && !is_rewritten
    }
}

/// Rows that are read in one go: a row group, or several small ones.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Span {
    pub file: usize,
    pub rows: Range<u64>,
    /// About what one row takes once decoded.
    pub row_bytes: u64,
    /// In data that is sorted by label: which label all of its rows have, counting from 1.
    #[serde(default)]
    pub stratum: u8,
}

impl Span {
    pub fn len(&self) -> u64 {
        self.rows.end - self.rows.start
    }
}

/// Only these of the spans' rows, counted across all of them.
pub(crate) fn slice_spans(spans: &[Span], wanted: Range<u64>) -> Vec<Span> {
    let mut first = 0;
    let mut sliced = Vec::new();
    for span in spans {
        let in_file = |row: u64| span.rows.start + row.saturating_sub(first).min(span.len());
        let rows = in_file(wanted.start)..in_file(wanted.end);
        if !rows.is_empty() {
            sliced.push(Span { rows, ..span.clone() });
        }
        first += span.len();
    }
    sliced
}

pub(crate) fn rows_of(spans: &[Span]) -> u64 {
    spans.iter().map(Span::len).sum()
}

impl Plan {
    /// The plan of a command, which has no files. `first` are its first rows.
    pub fn of_command(encoder: &Encoder, first: &RecordBatch) -> Plan {
        let mut plan = Plan::default();
        encoder.note_types(first, &mut plan.columns, &mut plan.spellings);
        plan
    }

    pub(crate) fn add_span(&mut self, span: Span) {
        match self.spans.last_mut() {
            Some(last)
                if last.file == span.file
                    && last.len().saturating_mul(last.row_bytes) < LEAST_SPAN_BYTES =>
            {
                last.rows.end = span.rows.end;
                last.row_bytes = last.row_bytes.max(span.row_bytes);
            }
            _ => self.spans.push(span),
        }
    }

    pub(crate) fn data_file(&mut self, listed: &ListedFile, rows: u64, stamp: Stamp) -> DataFile {
        let delta = listed.delta.as_ref().map(|DeltaFile { table, entry, .. }| {
            let is_it = |known: &Arc<xdl_delta::Table>| Arc::ptr_eq(known, table) || known == table;
            let place = self.tables.iter().position(is_it).unwrap_or_else(|| {
                self.tables.push(table.clone());
                self.tables.len() - 1
            });
            (place, entry.clone())
        });
        DataFile { path: listed.path.clone(), rows, stamp, delta, is_gone: false }
    }

    /// Has the rows of file `at` read from a file of another plan, which has as many.
    pub fn replace_file(&mut self, at: usize, other: &Plan, theirs: usize) {
        let DataFile { rows, stamp, .. } = other.files[theirs].clone();
        self.files[at] = self.data_file(&other.listed(theirs), rows, stamp);
    }

    /// One of its files, which opens only while it holds what it did.
    pub fn listed(&self, file: usize) -> ListedFile {
        let DataFile { path, stamp, delta, .. } = &self.files[file];
        let delta = delta.as_ref().map(|(table, entry)| DeltaFile {
            commit: None,
            table: self.tables[*table].clone(),
            entry: entry.clone(),
        });
        ListedFile { delta, planned: Some(stamp.clone()), ..ListedFile::at(path.clone()) }
    }

    pub fn all_listed(&self) -> Vec<ListedFile> {
        (0..self.files.len()).map(|file| self.listed(file)).collect()
    }

    /// Its files that are copies of some of `other`'s, each with that one.
    pub fn copies_of(&self, other: &Plan, model: &Model) -> Vec<(usize, usize)> {
        let of_features = model.sparse.iter().flat_map(|feature| &feature.columns);
        let mut read: AHashSet<_> = of_features.map(|column| &column.name).collect();
        read.extend(model.dense.iter().map(|feature| &feature.column));
        read.extend(model.lookups.iter().flat_map(|lookup| lookup.on.iter().chain(&lookup.time)));
        read.extend(model.elapsed.iter().flat_map(|elapsed| [&elapsed.from, &elapsed.to]));
        read.extend(model.tasks.iter().map(|task| &task.label));
        let mut by_fingerprint = AHashMap::<&str, Vec<usize>>::new();
        for (at, file) in other.files.iter().enumerate().filter(|(_, file)| file.rows > 0) {
            by_fingerprint.entry(&file.stamp.fingerprint).or_default().push(at);
        }
        let original = |(at, file): (usize, &DataFile)| {
            let mut alike = by_fingerprint.get(&*file.stamp.fingerprint)?.iter().copied();
            // A folder's value is part of the rows only if the model reads it.
            let mut ours = self.listed(at).partition();
            ours.retain(|(key, _)| read.contains(key));
            let is_copy = |&theirs: &usize| {
                let values = other.listed(theirs).partition();
                let differs = |(key, value): &(String, Option<String>)| {
                    ours.iter().any(|(own_key, own)| own_key == key && own != value)
                };
                file.stamp.has_bytes_of(&other.files[theirs].stamp) && !values.iter().any(differs)
            };
            Some((at, alike.find(is_copy)?))
        };
        self.files.iter().enumerate().filter_map(original).collect()
    }

    /// Leaves out the files at these rising places.
    pub fn remove_files(&mut self, places: &[usize]) {
        self.spans.retain_mut(|span| match places.binary_search(&span.file) {
            Ok(_) => false,
            Err(before) => {
                span.file -= before;
                true
            }
        });
        let files = std::mem::take(&mut self.files).into_iter().enumerate();
        let kept = files.filter(|(at, _)| places.binary_search(at).is_err());
        self.files = kept.map(|(_, file)| file).collect();
    }

    pub(crate) fn is_remote(&self) -> bool {
        self.files.iter().any(|file| is_remote(&file.path))
    }

    pub fn rows(&self) -> u64 {
        rows_of(&self.spans)
    }

    /// The file of one of its rows, counted across all files, and that row's number there.
    pub fn locate(&self, row: u64) -> (&Path, u64) {
        let spans = slice_spans(&self.spans, row..row + 1);
        let span = spans.first().expect("a row of the plan");
        (&self.files[span.file].path, span.rows.start)
    }

    /// The plan of only these of its rows, counted across all files.
    pub fn slice(&self, wanted: Range<u64>) -> Plan {
        Plan { spans: slice_spans(&self.spans, wanted), ..self.clone() }
    }

    /// The spans of each stratum.
    pub(crate) fn strata(&self) -> Vec<Vec<Span>> {
        let mut strata = BTreeMap::<u8, Vec<Span>>::new();
        for span in &self.spans {
            strata.entry(span.stratum).or_default().push(span.clone());
        }
        strata.into_values().collect()
    }

    /// Cuts the rows into equal parts, and returns their beginnings, and this share from each one's
    /// end. Data that is sorted by label gives that share of each label.
    pub fn hold_out(&self, share: f64, parts: u64) -> [Plan; 2] {
        let sorted = self.spans.iter().filter(|span| span.stratum > 0).map(Span::len);
        let ends_sorted = self.spans.last().is_some_and(|span| span.stratum > 0);
        let is_sorted = ends_sorted || sorted.sum::<u64>() > self.rows() / 2;
        let strata = if is_sorted { self.strata() } else { vec![self.spans.clone()] };
        let mut training = Vec::new();
        let mut held_out = Vec::new();
        let held = |before: u64| (before as f64 * share).round() as u64;
        for spans in strata {
            let rows = rows_of(&spans);
            let part_start =
                |part: u64| (u128::from(rows) * u128::from(part) / u128::from(parts)) as u64;
            for part in 0..parts {
                let start = part_start(part);
                let end = part_start(part + 1);
                let cut = end - (held(end) - held(start));
                training.extend(slice_spans(&spans, start..cut));
                held_out.extend(slice_spans(&spans, cut..end));
            }
        }
        [training, held_out].map(|mut spans| {
            spans.sort_by_key(|span| (span.file, span.rows.start));
            Plan { spans, ..self.clone() }
        })
    }

    /// Whether every span lies within its file, as a plan read from storage must show.
    pub fn is_consistent(&self) -> bool {
        let fits = |span: &Span| {
            self.files
                .get(span.file)
                .is_some_and(|file| span.rows.start < span.rows.end && span.rows.end <= file.rows)
        };
        let mut tables = self.files.iter().filter_map(|file| Some(file.delta.as_ref()?.0));
        self.spans.iter().all(|span| fits(span) && span.row_bytes > 0)
            && tables.all(|table| table < self.tables.len())
            && self.mixing.is_consistent()
    }
}
