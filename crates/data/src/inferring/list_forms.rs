//! Finds what a model file leaves open about its lists: which are spelt as text, and their padding.

use std::ops::Range;

use arrow_array::RecordBatch;
use xdl_spec::{IdColumn, Lists, Model, padding_to_toml};

use super::label_checks::TrainingRows;
use super::padding_signs::{IdLists, find_padding};
use super::raw::RawColumn;
use crate::files::ListedFile;
use crate::reading::Footer;
use crate::values::{Budget, Cells, Indexed};

const STRETCHES: usize = 4;
const BLOCK_ROWS: usize = 256;
const STRETCH_ROWS: u64 = 1024;
const STRETCH_BYTES: usize = 8 << 20;

/// Stretches from all over the files. Rows that do not read are left for training to report.
fn sample(files: &[ListedFile], columns: &[String]) -> Vec<RecordBatch> {
    let mut blocks = Vec::new();
    let mut read = |stretch: usize| {
        let place = stretch * files.len();
        let mut footers = files[place / STRETCHES..].iter().map(Footer::open);
        let footer = footers.find(|own| !own.as_ref().is_ok_and(|own| own.rows() == 0))?.ok()?;
        let first = footer.rows() * (place % STRETCHES) as u64 / STRETCHES as u64;
        let share = (footer.rows() * files.len() as u64).div_ceil(STRETCHES as u64);
        let rows = first..footer.rows().min(first + share.min(STRETCH_ROWS));
        let may_hold_lists = |column: &&String| footer.may_hold_lists(column);
        let columns: Vec<_> = columns.iter().filter(may_hold_lists).cloned().collect();
        if columns.is_empty() {
            return None;
        }
        let mut reader = footer.read(&columns, rows, BLOCK_ROWS).ok()?;
        let mut bytes = 0;
        while !reader.rows.is_empty() && bytes < STRETCH_BYTES {
            let block = reader.next(u64::MAX).ok()?;
            bytes += block.get_array_memory_size();
            blocks.push(block);
        }
        Some(())
    };
    for stretch in 0..STRETCHES {
        read(stretch);
    }
    blocks
}

/// One column's lists in the sample.
struct Sampled<'a> {
    column: &'a IdColumn,
    are_text: bool,
    blocks: Vec<RawColumn>,
    spans: Vec<Range<usize>>,
    ids: Vec<Option<u64>>,
}

impl<'a> Sampled<'a> {
    /// `None` if it holds no lists.
    fn of(column: &'a IdColumn, blocks: &[Indexed]) -> Option<Sampled<'a>> {
        if !blocks.iter().any(|rows| Cells::has(rows, &column.name)) {
            return None;
        }
        let cells = blocks.iter().map(|rows| Cells::of(rows, &column.name).ok());
        let cells: Vec<_> = cells.collect::<Option<_>>()?;
        let are_text =
            column.lists.are_text.unwrap_or_else(|| cells.iter().any(Cells::look_like_text_lists));
        if !are_text && column.separator.is_none() && !cells.iter().any(Cells::is_list) {
            return None;
        }
        let mut sampled =
            Sampled { column, are_text, blocks: Vec::new(), spans: Vec::new(), ids: Vec::new() };
        for cells in cells {
            let rows = cells.rows;
            let first = sampled.ids.len();
            let budget = Budget::new(STRETCH_BYTES);
            let cut = cells.cut(are_text, column.separator.as_deref(), &budget).ok();
            let raw = cut.filter(Cells::is_list).map(RawColumn::new);
            let Some((ids, raw)) = raw.and_then(|raw| Some((raw.ids_or_others()?, raw))) else {
                sampled.spans.extend(std::iter::repeat_n(0..0, rows));
                continue;
            };
            let spans = (0..rows).map(|row| raw.span(row));
            sampled.spans.extend(spans.map(|span| first + span.start..first + span.end));
            sampled.ids.extend(ids);
            sampled.blocks.push(raw);
        }
        Some(sampled)
    }
}

/// What the sample shows of each column that holds lists.
fn found<'a>(columns: &'a [IdColumn], blocks: &[RecordBatch]) -> Vec<(&'a IdColumn, Lists)> {
    let blocks: Vec<_> = blocks.iter().map(Indexed::new).collect();
    let sampled: Vec<_> = columns.iter().filter_map(|own| Sampled::of(own, &blocks)).collect();
    let lists: Vec<_> =
        sampled.iter().map(|own| IdLists { spans: &own.spans, ids: &own.ids }).collect();
    let may_follow = |own: usize, guide: usize| {
        let own = &sampled[own];
        let guide = &sampled[guide];
        own.are_text == guide.are_text
            && own.column.separator == guide.column.separator
            && own.column.optional == guide.column.optional
            && guide.column.lists.padding.as_ref().is_none_or(|values| !values.is_empty())
    };
    let mut all = Vec::new();
    for (own, padding) in sampled.iter().zip(find_padding(&lists, may_follow)) {
        let mut lists = Lists { are_text: Some(own.are_text), ..own.column.lists.clone() };
        if lists.padding.is_none()
            && let Some((guide, padding)) = padding
        {
            let guide = &sampled[guide];
            let text_of = |id| guide.blocks.iter().find_map(|raw| raw.text_of(id));
            lists.padding = Some(padding.texts(text_of));
            lists.padding_column =
                Some(guide.column.name.clone()).filter(|name| *name != own.column.name);
        }
        all.push((own.column, lists));
    }
    all
}

/// The keys of `found` that the model file has left open, as it would spell them.
fn new_keys(column: &IdColumn, found: &Lists) -> Vec<String> {
    let mut keys = Vec::new();
    if column.lists.are_text.is_none() && found.are_text == Some(true) {
        keys.push("`text_lists = true`".into());
    }
    if column.lists.padding.is_none()
        && let Some(values) = &found.padding
    {
        keys.push(format!("`padding = {}`", padding_to_toml(values)));
        if let Some(name) = &found.padding_column {
            keys.push(format!("`padding_column = {name:?}`"));
        }
    }
    keys
}

/// Has the features that `earlier` also has read their lists as they did there.
pub fn inherit_list_forms(model: &mut Model, earlier: &Model) {
    let before: ahash::AHashMap<_, _> = earlier.sparse.iter().map(|own| (&own.name, own)).collect();
    for feature in model.sparse.clone() {
        let Some(theirs) = before.get(&feature.name) else { continue };
        for (own, theirs) in feature.columns.iter().zip(&theirs.columns) {
            let lists = Lists {
                entry: own.lists.entry.clone(),
                are_text: theirs.lists.are_text.or(Some(false)),
                padding: theirs.lists.padding.clone().or(Some(Vec::new())),
                padding_column: theirs.lists.padding_column.clone(),
            };
            model.settle_lists(&own.name, &lists);
        }
    }
}

/// Settles `text_lists` and `padding` where the model file has not: as they were in `earlier`, the
/// model whose weights these begin from, and otherwise as a sample of the data shows them.
pub fn infer_list_forms(model: &mut Model, data: TrainingRows, earlier: Option<&Model>) {
    let mut columns: Vec<IdColumn> =
        model.sparse.iter().flat_map(|feature| feature.columns.clone()).collect();
    columns.sort_by(|a, b| (&a.name, &a.lists.entry).cmp(&(&b.name, &b.lists.entry)));
    columns.dedup_by(|a, b| a.name == b.name && a.lists.entry == b.lists.entry);
    let blocks = match data {
        TrainingRows::Rows(rows) => vec![rows.clone()],
        TrainingRows::Files(files) => {
            let mut names: Vec<_> = columns.iter().map(|own| own.name.clone()).collect();
            names.dedup();
            sample(files, &names)
        }
    };
    if let Some(earlier) = earlier {
        inherit_list_forms(model, earlier);
    }
    for (column, lists) in found(&columns, &blocks) {
        let keys = new_keys(column, &lists).join(" and ");
        if keys.is_empty() {
            continue;
        }
        model.settle_lists(&column.name, &lists);
        let mut all = model.sparse.iter().flat_map(|feature| &feature.columns);
        let now = all.find(|own| own.name == column.name && own.lists.entry == lists.entry);
        let now = &now.expect("it is one of the model's").lists;
        let entry = &lists.entry;
        let name = &column.name;
        let is_unheeded = (lists.is_padded() && !now.is_padded())
            || (lists.are_text == Some(true) && now.are_text != Some(true));
        if is_unheeded {
            tracing::warn!(
                "{entry}: \"{name}\" seems to need {keys}, but is read without it, because the stored weights were trained that way; a new run can set it"
            );
        } else {
            tracing::info!("{entry}: a sample of \"{name}\" shows {keys}; `false` turns that off");
        }
    }
}
