//! The list of files and rows that a run reads, checked against the model before any is trained on.

use std::collections::{BTreeMap, HashSet};

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use arrow_array::RecordBatch;
use serde::{Deserialize, Serialize};
use xdl_batch::Batch;
use xdl_kernels::Pool;
use xdl_spec::{Model, nearest};
use xdl_storage::{WAITERS, is_url};

use crate::encode::Need;
use crate::reader::Footer;
use crate::{Encoder, Error};

/// The rows that are tried out of each kind of file.
const SAMPLE_ROWS: usize = 256;
/// Smaller row groups are read together, so that a footer is parsed once for a worthwhile read.
const LEAST_SPAN_BYTES: u64 = 2 << 20;
/// A file's fingerprint covers this many stretches of this length, evenly spread up to its end.
const FINGERPRINT: (u64, u64) = (8, 32 << 10);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    pub files: Vec<DataFile>,
    /// The type of each column that the features read, where some file gives it one.
    #[serde(default)]
    pub columns: BTreeMap<String, String>,
    /// In the order of the files and of their rows.
    pub(crate) spans: Vec<Span>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DataFile {
    pub path: PathBuf,
    pub bytes: u64,
    pub rows: u64,
    /// A hash of samples of the file, among them its footer's end.
    pub fingerprint: String,
}

/// Rows that are read in one go: a row group, or several small ones.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Span {
    pub file: usize,
    pub rows: Range<u64>,
    /// About what one row takes once decoded.
    pub row_bytes: u64,
}

impl Span {
    pub fn len(&self) -> u64 {
        self.rows.end - self.rows.start
    }
}

impl Plan {
    /// Reads each file's footer, and the first rows of each file whose columns are of a new kind.
    pub fn new(pool: &Pool, files: &[PathBuf], encoder: &Encoder) -> Result<Plan, Error> {
        let (needs, kinds) = (encoder.needs(), Mutex::new(HashSet::new()));
        // An object store's files take round trips, not processor time.
        let waiters = files.iter().filter(|file| is_url(file)).count().min(WAITERS);
        let wider =
            (waiters > pool.threads()).then(|| Pool::new(waiters, pool.isa()).ok()).flatten();
        let outlines = wider.as_ref().unwrap_or(pool).map(files, |path| {
            let footer = Footer::open(path)?;
            if let Some(need) = needs
                .iter()
                .find(|need| footer.rows() > 0 && !need.optional && !footer.has(need.column))
            {
                return Ok(Err((need, footer.column_names())));
            }
            let lacks = (0..needs.len())
                .filter(|&at| needs[at].optional && !footer.has(needs[at].column))
                .collect();
            let outline = Outline { lacks, ..Outline::new(footer, encoder)? };
            kinds.lock().expect("no panic under the lock").insert(outline.kind.clone());
            Ok::<_, Error>(Ok(outline))
        });
        let outlines = outlines.into_iter().collect::<Result<Vec<_>, _>>()?;
        if let Some((path, Err((need, names)))) =
            files.iter().zip(&outlines).find(|(_, outline)| outline.is_err())
        {
            let in_no_file = outlines.iter().all(|outline| {
                outline.as_ref().map_or_else(
                    |(other, _)| other.column == need.column,
                    |outline| outline.file.rows == 0,
                )
            });
            return Err(missing_column(&encoder.model, need, path, names, in_no_file));
        }

        let (mut plan, mut sampled_row_bytes) = (Plan::default(), 1);
        let mut untried = kinds.into_inner().expect("no panic under the lock");
        let outlines: Vec<_> = outlines.into_iter().flatten().collect();
        for (at, need) in needs.iter().enumerate() {
            if outlines.iter().all(|outline| outline.lacks.contains(&at)) {
                tracing::warn!(
                    "{}: no file has the optional column \"{}\", so it is null in every row",
                    need.key,
                    need.column
                );
            }
        }
        for outline in
            outlines.iter().filter(|outline| outline.file.rows > 0 && untried.remove(&outline.kind))
        {
            sampled_row_bytes =
                sampled_row_bytes.max(sample(&outline.file.path, encoder, &mut plan.columns)?);
        }
        for (file, outline) in outlines.into_iter().enumerate() {
            for (rows, row_bytes) in outline.groups {
                // The footer cannot know what `separator` and `cross` make of a value.
                plan.add(Span { file, rows, row_bytes: row_bytes.max(sampled_row_bytes) });
            }
            plan.files.push(outline.file);
        }
        Ok(plan)
    }

    /// The plan of a command, which has no files. `first` are its first rows.
    pub fn of_command(encoder: &Encoder, first: &RecordBatch) -> Plan {
        let mut plan = Plan::default();
        encoder.note_types(first, &mut plan.columns);
        plan
    }

    fn add(&mut self, span: Span) {
        match self.spans.last_mut() {
            Some(last)
                if last.file == span.file
                    && last.len().saturating_mul(last.row_bytes) < LEAST_SPAN_BYTES =>
            {
                (last.rows.end, last.row_bytes) =
                    (span.rows.end, last.row_bytes.max(span.row_bytes));
            }
            _ => self.spans.push(span),
        }
    }

    pub fn rows(&self) -> u64 {
        self.spans.iter().map(Span::len).sum()
    }

    /// The plan of only these of its rows, counted across all files.
    pub fn slice(&self, wanted: Range<u64>) -> Plan {
        self.with_spans(self.spans_of(wanted))
    }

    fn with_spans(&self, spans: Vec<Span>) -> Plan {
        Plan { files: self.files.clone(), columns: self.columns.clone(), spans }
    }

    pub(crate) fn spans_of(&self, wanted: Range<u64>) -> Vec<Span> {
        let mut first = 0;
        let spans = self.spans.iter().filter_map(|span| {
            let [start, end] = [wanted.start, wanted.end]
                .map(|row| span.rows.start + row.saturating_sub(first).min(span.len()));
            first += span.len();
            (start < end).then(|| Span { rows: start..end, ..span.clone() })
        });
        spans.collect()
    }

    /// Cuts the rows into equal parts, and returns their beginnings, and this share from each one's end.
    pub fn hold_out(&self, share: f64, parts: u64) -> [Plan; 2] {
        let (rows, mut sides) = (self.rows(), [Vec::new(), Vec::new()]);
        let held = |before: u64| (before as f64 * share).round() as u64;
        for part in 0..parts {
            let [start, end] = [part, part + 1]
                .map(|part| (u128::from(rows) * u128::from(part) / u128::from(parts)) as u64);
            let cut = end - (held(end) - held(start));
            sides[0].extend(self.spans_of(start..cut));
            sides[1].extend(self.spans_of(cut..end));
        }
        sides.map(|spans| self.with_spans(spans))
    }

    /// Whether every span lies within its file, as a plan read from storage must show.
    pub fn is_consistent(&self) -> bool {
        let fits = |span: &Span| {
            self.files
                .get(span.file)
                .is_some_and(|file| span.rows.start < span.rows.end && span.rows.end <= file.rows)
        };
        self.spans.iter().all(|span| fits(span) && span.row_bytes > 0)
    }
}

/// What a file's footer says.
struct Outline {
    file: DataFile,
    /// Each row group that has rows, with an estimate of a decoded row's bytes.
    groups: Vec<(Range<u64>, u64)>,
    /// The names and types of the columns that are read.
    kind: String,
    /// The optional columns that it does not have, by their place among the needs.
    lacks: Vec<usize>,
}

impl Outline {
    fn new(footer: Footer, encoder: &Encoder) -> Result<Outline, Error> {
        let path = footer.path.clone();
        let leaves: Vec<_> =
            encoder.columns.iter().flat_map(|column| footer.leaves(column)).collect();
        let columns = encoder.model.sparse.iter().flat_map(|feature| &feature.columns);
        let cut: Vec<_> = columns
            .filter(|column| column.separator.is_some())
            .filter_map(|column| column.name.split('.').next())
            .collect();
        let groups = footer.groups().filter(|(rows, _)| !rows.is_empty()).map(|(rows, group)| {
            let values =
                leaves.iter().filter_map(|&leaf| group.columns().get(leaf)).map(|column| {
                    // Text that is cut at a separator gives about an id for every four bytes.
                    let is_cut = cut.contains(&column.column_descr().path().parts()[0].as_str());
                    let pieces = if is_cut {
                        column
                            .unencoded_byte_array_data_bytes()
                            .unwrap_or(column.uncompressed_size())
                            / 4
                    } else {
                        0
                    };
                    column.num_values().max(pieces).max(0) as u64
                });
            let row_bytes = values.fold(0, u64::saturating_add).saturating_mul(8)
                / (rows.end - rows.start)
                + 4 * leaves.len() as u64;
            (rows, row_bytes)
        });
        let groups = groups.collect();

        let (bytes, (most, length)) = (footer.file.bytes, FINGERPRINT);
        let count = most.min(bytes.div_ceil(length));
        let starts = (1..=count).map(|stretch| (bytes * stretch / count).saturating_sub(length));
        let stretches = starts.map(|start| start..bytes.min(start + length));
        footer.file.expect(stretches.clone(), count as usize);
        let samples =
            stretches.map(|range| footer.file.read(range)).collect::<Result<Vec<_>, _>>()?;
        let fingerprint = format!("{:016x}", xxhash_rust::xxh3::xxh3_64(&samples.concat()));
        let rows = footer.rows();
        let kind = footer
            .read(&encoder.columns, 0..0, 1)?
            .next(0)?
            .schema()
            .fields()
            .iter()
            .map(|field| format!("{}:{},", field.name(), field.data_type()))
            .collect();
        Ok(Outline {
            file: DataFile { path, bytes, rows, fingerprint },
            groups,
            kind,
            lacks: Vec::new(),
        })
    }
}

/// Encodes a file's first rows, notes their types, and returns the bytes that one takes.
fn sample(
    path: &Path,
    encoder: &Encoder,
    types: &mut BTreeMap<String, String>,
) -> Result<u64, Error> {
    let footer = Footer::open(path)?;
    let rows = 0..footer.rows().min(SAMPLE_ROWS as u64);
    let rows = footer.read(&encoder.columns, rows, SAMPLE_ROWS)?.next(u64::MAX)?;
    encoder.note_types(&rows, types);
    let Batch { rows, sparse, dense, .. } =
        encoder.encode(&rows).map_err(|fault| fault.in_file(&encoder.model, path, 0))?;
    let words = sparse
        .iter()
        .map(|sparse| 2 * sparse.ids.len() + sparse.values.len() + rows)
        .chain(dense.iter().map(|dense| dense.values.len()));
    Ok((4 * words.sum::<usize>() / rows.max(1)) as u64)
}

pub(crate) fn missing_column(
    model: &Model,
    need: &Need,
    path: &Path,
    names: &[String],
    in_no_file: bool,
) -> Error {
    let has = match nearest(need.column, names.iter().map(String::as_str)) {
        Some(near) => format!("the file has \"{near}\""),
        None => format!(
            "the file has {:?}{}",
            &names[..names.len().min(20)],
            if names.len() > 20 { " and more" } else { "" }
        ),
    };
    let mend = if need.key.starts_with("tasks.") {
        ""
    } else {
        "; for a column that only some files have, set `optional = true`"
    };
    let error = model
        .error(&need.key, format!("column \"{}\" is not in {}", need.column, path.display()))
        .help(has + mend);
    if in_no_file { Error::Model(error) } else { Error::Data(error.to_string()) }
}
