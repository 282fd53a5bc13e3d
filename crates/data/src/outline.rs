//! Makes a [`Plan`] from the files' footers, and checks them against the model before any is read.

use std::collections::HashSet;
use std::ops::{ControlFlow, Range};
use std::path::Path;

use xdl_batch::Batch;
use xdl_kernels::Pool;
use xdl_spec::{Model, near_miss, nearest};
use xdl_storage::{WAITERS, is_url};

use crate::encode::Need;
use crate::footer::Footer;
use crate::label_checks::{refuse_one_class, warn_of_one_class};
use crate::plan::Span;
use crate::spelling::is_padded;
use crate::{Encoder, Error, Listed, Plan, Purpose, Stamp, TrainingRows};

/// The rows that are tried out of each kind of file.
const SAMPLE_ROWS: usize = 256;
/// Local files up to this size in all are hashed whole, which takes about a second.
const HASHED_BYTES: u64 = 4 << 30;
/// A column's dictionary and one page of it, as the usual writers cut them.
const DICTIONARY_AND_PAGE_BYTES: u64 = 3 << 19;

/// Runs `work` for each file. An object store's files take round trips, not processor time.
pub(crate) fn for_files<I: Send, T: Send>(
    pool: &Pool,
    is_remote: bool,
    items: Vec<I>,
    work: impl Fn(I) -> T + Sync,
) -> Vec<T> {
    let waiters = if is_remote { items.len().min(WAITERS) } else { 0 };
    let wider = (waiters > pool.threads()).then(|| Pool::new(waiters, pool.isa()).ok()).flatten();
    wider.as_ref().unwrap_or(pool).map(items, work)
}

/// What a file's footer says.
struct Outline {
    rows: u64,
    stamp: Stamp,
    /// Each row group that has rows, with an estimate of a decoded row's bytes.
    groups: Vec<(Range<u64>, u64)>,
    reader_bytes: u64,
    /// A hash of the names and types of the columns that are read.
    kind: u64,
    /// The columns that it does not have, by their place among the needs; and if there are any, its
    /// columns that the model does not read.
    lacks: Vec<usize>,
    unread: Vec<String>,
}

impl Plan {
    /// Reads each file's footer, and the first rows of each file whose columns are of a new kind.
    pub fn new(pool: &Pool, files: &[Listed], encoder: &Encoder) -> Result<Plan, Error> {
        let needs = encoder.needs();
        // A followed run's workers wait while a round is planned.
        let most_hashed = if encoder.model.data.follow { HASHED_BYTES / 4 } else { HASHED_BYTES };
        let is_thorough = encoder.purpose != Purpose::Score
            && files.iter().map(|file| file.bytes).sum::<u64>() <= most_hashed;
        let is_remote = files.iter().any(|file| is_url(&file.path));
        let outlines = for_files(pool, is_remote, files.iter().collect(), |file| {
            Outline::new(Footer::open(file)?, encoder, &needs, is_thorough)
        });
        let outlines = outlines.into_iter().collect::<Result<Vec<_>, _>>()?;
        check_columns(&encoder.model, &needs, files, &outlines)?;

        let mut plan = Plan::default();
        let mut sampled_row_bytes = 1;
        let mut tried = HashSet::new();
        for (file, outline) in files.iter().zip(&outlines) {
            if outline.rows > 0 && tried.insert(outline.kind) {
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
        for (file, (listed, outline)) in files.iter().zip(outlines).enumerate() {
            for (rows, row_bytes) in outline.groups {
                // The footer cannot know what `separator` and `cross` make of a value.
                let row_bytes = row_bytes.max(sampled_row_bytes);
                plan.add_span(Span { file, rows, row_bytes, stratum: 0 });
            }
            plan.reader_bytes = plan.reader_bytes.max(outline.reader_bytes);
            let file = plan.data_file(listed, outline.rows, outline.stamp);
            plan.files.push(file);
        }
        Ok(plan)
    }

    /// Encodes a file's first rows, notes their types, and returns the bytes that one takes.
    fn sample(&mut self, file: &Listed, encoder: &Encoder) -> Result<u64, Error> {
        let footer = Footer::open(file)?;
        let rows = 0..footer.rows().min(SAMPLE_ROWS as u64);
        let rows = footer.read(&encoder.columns, rows, SAMPLE_ROWS)?.next(u64::MAX)?;
        encoder.note_types(&rows, &mut self.columns, &mut self.spellings);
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

impl Outline {
    fn new(
        footer: Footer,
        encoder: &Encoder,
        needs: &[Need],
        is_thorough: bool,
    ) -> Result<Outline, Error> {
        let leaves: Vec<_> =
            encoder.columns.iter().flat_map(|column| footer.leaves(column)).collect();
        let columns = encoder.model.sparse.iter().flat_map(|feature| &feature.columns);
        let cut: HashSet<_> = columns
            .filter(|column| column.is_cut())
            .flat_map(|column| footer.leaves(&column.name))
            .collect();
        let mut groups = Vec::new();
        let mut reader_bytes = 0;
        for (rows, group) in footer.groups().filter(|(rows, _)| !rows.is_empty()) {
            let mut values = 0u64;
            let mut held = 0;
            for &leaf in &leaves {
                let Some(chunk) = group.columns().get(leaf) else { continue };
                // Text that is cut at a separator gives about an id for every four bytes.
                let text = chunk.unencoded_byte_array_data_bytes();
                let text = text.unwrap_or(chunk.uncompressed_size());
                let pieces = if cut.contains(&leaf) { text / 4 } else { 0 };
                values = values.saturating_add(chunk.num_values().max(pieces).max(0) as u64);
                held += DICTIONARY_AND_PAGE_BYTES.min(chunk.uncompressed_size() as u64);
            }
            let row_bytes = values.saturating_mul(8) / group.num_rows() as u64;
            groups.push((rows, row_bytes + 4 * leaves.len() as u64));
            reader_bytes = held.max(reader_bytes);
        }

        let rows = footer.rows();
        let lacks: Vec<_> = (0..needs.len()).filter(|&at| !footer.has(needs[at].column)).collect();
        let mut unread = if lacks.is_empty() { Vec::new() } else { footer.column_names() };
        unread.retain(|name| !encoder.model_reads(name));
        let stamp = Stamp::of(&footer.file, is_thorough)?;
        let schema = footer.read(&encoder.columns, 0..0, 1)?.next(0)?.schema();
        let kinds = schema.fields().iter().map(|field| {
            let mark = field.extension_type_name();
            format!("{}:{}:{mark:?}:{},", field.name(), field.data_type(), is_padded(field))
        });
        let kind = xdl_batch::id::of_bytes(kinds.collect::<String>().as_bytes());
        Ok(Outline { rows, stamp, groups, reader_bytes, kind, lacks, unread })
    }
}

/// Every file that has rows needs each column that is not optional.
fn check_columns(
    model: &Model,
    needs: &[Need],
    files: &[Listed],
    outlines: &[Outline],
) -> Result<(), Error> {
    let with_rows = || files.iter().zip(outlines).filter(|(_, outline)| outline.rows > 0);
    let is_in_no_file =
        |need: usize| with_rows().all(|(_, outline)| outline.lacks.binary_search(&need).is_ok());
    for (file, outline) in with_rows() {
        if let Some(&at) = outline.lacks.iter().find(|&&at| !needs[at].optional) {
            let names = Footer::open(file)?.column_names();
            return Err(missing_column(model, &needs[at], &file.path, &names, is_in_no_file(at)));
        }
    }
    let mut seen = HashSet::new();
    for (file, outline) in with_rows().filter(|(_, own)| seen.insert((&own.lacks, &own.unread))) {
        for &at in &outline.lacks {
            check_absent(model, &needs[at], &file.path, &outline.unread)?;
        }
    }
    for (_, need) in needs.iter().enumerate().filter(|(at, _)| is_in_no_file(*at)) {
        if need.optional {
            tracing::warn!(
                "{}: no file has the optional column \"{}\", so it is null in every row",
                need.key,
                need.column
            );
        }
    }
    Ok(())
}

/// An optional column that is absent must not be there under another spelling. A name that is one
/// letter away may be another column, which users could not get rid of.
pub(crate) fn check_absent(
    model: &Model,
    need: &Need,
    path: &Path,
    unread: &[String],
) -> Result<(), Error> {
    let Some(near) = near_miss(need.column, unread.iter().map(String::as_str)) else {
        return Ok(());
    };
    let message = format!(
        "the optional column \"{}\" is not in {}, which has \"{near}\"",
        need.column,
        path.display()
    );
    let letters = |name: &str| name.to_lowercase().replace(|own: char| !own.is_alphanumeric(), "");
    if letters(near) != letters(need.column) {
        tracing::warn!("{}: {message}; it is null there", need.key);
        return Ok(());
    }
    let help = "it would be null in every row there; give the column one spelling in all files, and name that with `column`";
    Err(Error::Data(model.error(&need.key, message).help(help).to_string()))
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
