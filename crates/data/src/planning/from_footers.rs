//! Makes a [`Plan`] from the files' footers, and checks them against the model before any is read.

use std::collections::HashSet;
use std::ops::{ControlFlow, Range};

use xdl_batch::Batch;
use xdl_kernels::Pool;
use xdl_spec::Model;

use super::plan::{Plan, Span};
use super::scan::for_files;
use crate::encoding::{Encoder, NeededColumn, Purpose, check_absent, missing_column};
use crate::error::Error;
use crate::files::{ListedFile, Stamp};
use crate::frames::is_remote;
use crate::inferring::{TrainingRows, refuse_one_class, warn_of_one_class};
use crate::joins::RouteStep;
use crate::reading::Footer;
use crate::values::is_padded;

/// The rows that are tried out of each kind of file.
const SAMPLE_ROWS: usize = 256;
/// Local files up to this size in all are hashed whole, which takes about a second.
const HASHED_BYTES: u64 = 4 << 30;
/// A column's dictionary and one page of it, as the usual writers cut them.
const DICTIONARY_AND_PAGE_BYTES: u64 = 3 << 19;
/// What a value takes in a page, as a rule.
const USUAL_VALUE_BYTES: u64 = 3;

/// What a file's footer says.
struct FileSummary {
    rows: u64,
    stamp: Stamp,
    /// The row groups that have rows.
    groups: Vec<RowGroupSize>,
    reader_bytes: u64,
    usual_reader_bytes: u64,
    /// A hash of the names and types of the columns that are read.
    schema_hash: u64,
    /// The needed columns that the file does not have, by their index.
    lacks: Vec<usize>,
    /// If it lacks any, its columns that the model does not read, which may be misspellings.
    unread: Vec<String>,
}

struct RowGroupSize {
    rows: Range<u64>,
    /// An estimate of the bytes that a row takes once decoded.
    row_bytes: u64,
}

impl Plan {
    /// Reads each file's footer, and the first rows of each file whose columns are of a new kind.
    pub fn new(pool: &Pool, files: &[ListedFile], encoder: &Encoder) -> Result<Plan, Error> {
        let needs = encoder.needed_columns();
        // A followed run's workers wait while a round is planned.
        let most_hashed = if encoder.model.data.follow { HASHED_BYTES / 4 } else { HASHED_BYTES };
        let is_thorough = encoder.purpose != Purpose::Score
            && files.iter().map(|file| file.bytes).sum::<u64>() <= most_hashed;
        let has_remote = files.iter().any(|file| is_remote(&file.path));
        let summaries = for_files(pool, has_remote, files.iter().collect(), |file| {
            FileSummary::new(Footer::open(file)?, encoder, &needs, is_thorough)
        });
        let summaries = summaries.into_iter().collect::<Result<Vec<_>, _>>()?;
        check_columns(&encoder.model, &needs, files, &summaries)?;

        let mut plan = Plan::default();
        let mut sampled_row_bytes = 1;
        let mut tried = HashSet::new();
        for (file, summary) in files.iter().zip(&summaries) {
            if summary.rows > 0 && tried.insert(summary.schema_hash) {
                sampled_row_bytes = sampled_row_bytes.max(plan.sample(file, encoder)?);
            }
        }
        match encoder.purpose {
            Purpose::Score => {}
            Purpose::Train if encoder.model.data.follow => {
                warn_of_one_class(&encoder.model, TrainingRows::Files(files))
            }
            _ => refuse_one_class(&encoder.model, TrainingRows::Files(files))?,
        }
        for (file, (listed, summary)) in files.iter().zip(summaries).enumerate() {
            for RowGroupSize { rows, row_bytes } in summary.groups {
                // The footer cannot know what `separator` and `cross` make of a value.
                let row_bytes = row_bytes.max(sampled_row_bytes);
                plan.add_span(Span { file, rows, row_bytes, stratum: 0 });
            }
            plan.reader_bytes = plan.reader_bytes.max(summary.reader_bytes);
            plan.usual_reader_bytes = plan.usual_reader_bytes.max(summary.usual_reader_bytes);
            let file = plan.data_file(listed, summary.rows, summary.stamp);
            plan.files.push(file);
        }
        Ok(plan)
    }

    /// Encodes a file's first rows, notes their types, and returns the bytes that one takes.
    fn sample(&mut self, file: &ListedFile, encoder: &Encoder) -> Result<u64, Error> {
        let footer = Footer::open(file)?;
        let rows = 0..footer.rows().min(SAMPLE_ROWS as u64);
        encoder.joins.load(&encoder.route(&|column| footer.has(column)))?;
        let gives_without = |one: &str, other: &str| footer.has(one) && !footer.has(other);
        encoder
            .check_paired(&gives_without)
            .map_err(|fault| fault.in_file(&encoder.model, &file.path, 0))?;
        // A request needs the types of keys that only scoring looks up.
        let mut columns = encoder.columns_of(&footer);
        columns.extend(encoder.joins.steps.iter().flat_map(|step| &step.inputs).cloned());
        columns.sort_unstable();
        columns.dedup();
        let rows = footer.read(&columns, rows, SAMPLE_ROWS)?.next(u64::MAX)?;
        encoder.note_types(&rows, &mut self.columns, &mut self.spellings);
        encoder.request_ids(&rows).map_err(|fault| fault.in_file(&encoder.model, &file.path, 0))?;
        let mut words = 0;
        let encoded = encoder.encode_parts(&rows, &mut |Batch { rows, sparse, dense, .. }| {
            words +=
                sparse.iter().map(|own| 2 * own.ids.len() + own.values.len() + rows).sum::<usize>();
            words += dense.iter().map(|own| own.values.len()).sum::<usize>();
            ControlFlow::Continue(())
        });
        let _ = encoded.map_err(|fault| fault.in_file(&encoder.model, &file.path, 0))?;
        Ok((4 * words / rows.num_rows().max(1)) as u64)
    }
}

/// The leaves of the columns that are encoded. A column that a join makes has the leaf of its key,
/// with as many values, so that the rows are shuffled as those of the joined file would be. `None`
/// stands for one value in each row.
fn encoded_leaves(footer: &Footer, encoder: &Encoder) -> Vec<Option<usize>> {
    let mut leaves: Vec<_> =
        encoder.columns.iter().flat_map(|column| footer.leaves(column)).map(Some).collect();
    for RouteStep { step, outputs, .. } in encoder.route(&|column| footer.has(column)) {
        let is_repeated =
            |&leaf: &usize| footer.described.schema_descr().column(leaf).max_rep_level() > 0;
        let of_list = step.key_inputs().iter().flat_map(|key| footer.leaves(key)).find(is_repeated);
        let encoded = outputs.iter().filter(|&&output| encoder.reads(&step.outputs[output]));
        leaves.extend(encoded.map(|_| of_list));
    }
    leaves
}

impl FileSummary {
    fn new(
        footer: Footer,
        encoder: &Encoder,
        needs: &[NeededColumn],
        is_thorough: bool,
    ) -> Result<FileSummary, Error> {
        encoder.check_origins(&footer)?;
        let read = encoder.columns_of(&footer);
        let read_leaves: Vec<_> = read.iter().flat_map(|column| footer.leaves(column)).collect();
        let leaves = encoded_leaves(&footer, encoder);
        let columns = encoder.model.sparse.iter().flat_map(|feature| &feature.columns);
        let cut: HashSet<_> = columns
            .filter(|column| column.is_cut())
            .flat_map(|column| footer.leaves(&column.name))
            .collect();
        let mut groups = Vec::new();
        let mut reader_bytes = 0;
        let mut usual_reader_bytes = 0;
        for (rows, group) in footer.groups().filter(|(rows, _)| !rows.is_empty()) {
            let mut values = 0u64;
            let mut usually_held = 0;
            for &leaf in &leaves {
                let own = match leaf.and_then(|leaf| Some((leaf, group.columns().get(leaf)?))) {
                    Some((leaf, chunk)) => {
                        // Text that is cut at a separator gives about an id for every four bytes.
                        let text = chunk.unencoded_byte_array_data_bytes();
                        let text = text.unwrap_or(chunk.uncompressed_size());
                        let pieces = if cut.contains(&leaf) { text / 4 } else { 0 };
                        chunk.num_values().max(pieces).max(0) as u64
                    }
                    None => group.num_rows() as u64,
                };
                values = values.saturating_add(own);
                usually_held +=
                    DICTIONARY_AND_PAGE_BYTES.min(own.saturating_mul(USUAL_VALUE_BYTES));
            }
            let row_bytes = values.saturating_mul(8) / group.num_rows() as u64;
            groups.push(RowGroupSize { rows, row_bytes: row_bytes + 4 * leaves.len() as u64 });
            let chunks = read_leaves.iter().filter_map(|&leaf| group.columns().get(leaf));
            let held =
                chunks.map(|chunk| DICTIONARY_AND_PAGE_BYTES.min(chunk.uncompressed_size() as u64));
            reader_bytes = reader_bytes.max(held.sum());
            usual_reader_bytes = usual_reader_bytes.max(usually_held);
        }

        let rows = footer.rows();
        let lacks = encoder.lacking(needs, &|column| footer.has(column));
        let mut unread = if lacks.is_empty() { Vec::new() } else { footer.column_names() };
        unread.retain(|name| !encoder.model_reads(name));
        let stamp = footer.stamp(is_thorough)?;
        let schema = footer.read(&read, 0..0, 1)?.next(0)?.schema();
        let kinds = schema.fields().iter().map(|field| {
            let mark = field.extension_type_name();
            format!("{}:{}:{mark:?}:{},", field.name(), field.data_type(), is_padded(field))
        });
        let schema_hash = xdl_batch::id::of_bytes(kinds.collect::<String>().as_bytes());
        Ok(FileSummary {
            rows,
            stamp,
            groups,
            reader_bytes,
            usual_reader_bytes,
            schema_hash,
            lacks,
            unread,
        })
    }
}

/// Every file that has rows needs each column that is not optional.
fn check_columns(
    model: &Model,
    needs: &[NeededColumn],
    files: &[ListedFile],
    summaries: &[FileSummary],
) -> Result<(), Error> {
    let with_rows = || files.iter().zip(summaries).filter(|(_, summary)| summary.rows > 0);
    let is_in_no_file =
        |need: usize| with_rows().all(|(_, summary)| summary.lacks.binary_search(&need).is_ok());
    for (file, summary) in with_rows() {
        if let Some(&at) = summary.lacks.iter().find(|&&at| !needs[at].optional) {
            let names = Footer::open(file)?.column_names();
            return Err(missing_column(model, &needs[at], &file.path, &names, is_in_no_file(at)));
        }
    }
    let mut seen = HashSet::new();
    for (file, summary) in with_rows() {
        if !seen.insert((&summary.lacks, &summary.unread)) {
            continue;
        }
        for &at in &summary.lacks {
            check_absent(model, &needs[at], &file.path, &summary.unread)?;
        }
    }
    for (at, need) in needs.iter().enumerate() {
        if need.optional && is_in_no_file(at) {
            tracing::warn!(
                "{}: no file has the optional column \"{}\", so it is null in every row",
                need.key,
                need.column
            );
        }
    }
    Ok(())
}
