//! The files of rows: one for each part of the split, and those in `_sequences` for next-item models.

use std::path::PathBuf;
use std::sync::Arc;

use arrow_array::{ArrayRef, BooleanArray, Int8Array, RecordBatch};
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use arrow_select::filter::{filter, filter_record_batch};
use xdl_spec::{CONTINUES_COLUMN, HISTORY_PREFIX, SEQUENCES_FOLDER};
use xdl_storage::Folder;

use super::latest::OutputFile;
use super::options::Sequences;
use super::output::{Additions, labels_of_events};
use super::roles::Roles;
use crate::Error;
use crate::next_item_rows::{NextItemRows, TARGET_COLUMN};

pub(super) struct RowFiles {
    parts: Vec<OutputFile>,
    windows: OutputFile,
    /// The columns of the log that `windows` begins with. [`CONTINUES_COLUMN`] and the histories follow.
    window_columns: Vec<String>,
    /// How many columns of ones it ends with: any label, and [`TARGET_COLUMN`] under `--when`.
    window_flags: usize,
    /// Whether the parts after the first end with [`TARGET_COLUMN`].
    marks_targets: bool,
    description: NextItemRows,
    sequences: Folder,
}

impl RowFiles {
    /// `schema` is that of the parts. `is_when_a_flag` if `--when` holds nothing but 0 and 1.
    pub fn create(
        folder: &Folder,
        schema: &SchemaRef,
        options: &Sequences,
        roles: &Roles,
        is_when_a_flag: bool,
    ) -> Result<RowFiles, Error> {
        let names = roles.files();
        let columns = &roles.carried[..roles.histories];
        let label = (options.negatives > 0).then_some(&options.label);
        let mut window_columns = Vec::new();
        for name in [&roles.by, &roles.clock.column].into_iter().chain(columns).chain(&roles.when) {
            if !window_columns.contains(name) {
                window_columns.push(name.clone());
            }
        }
        let mut all = window_columns.clone();
        all.extend(columns.iter().map(|name| format!("{HISTORY_PREFIX}{name}")));
        all.extend(label.cloned());
        let fields = all.iter().map(|name| schema.field_with_name(name).cloned());
        let mut fields = fields.collect::<Result<Vec<_>, _>>()?;
        fields.insert(window_columns.len(), Field::new(CONTINUES_COLUMN, DataType::Boolean, true));
        let target = Field::new(TARGET_COLUMN, DataType::Int8, true);
        fields.extend(roles.when.is_some().then(|| target.clone()));
        let window_schema = Arc::new(Schema::new(fields));

        // Otherwise the label or `--when` alone tells the targets from the other rows.
        let marks_targets = roles.when.is_some() && (label.is_some() || !is_when_a_flag);
        let weight_column =
            if marks_targets { Some(target.name()) } else { label.or(roles.when.as_ref()) };
        let mut parts = Vec::new();
        for (part, name) in names.iter().enumerate() {
            let mut fields = schema.fields().to_vec();
            fields.extend((marks_targets && part > 0).then(|| Arc::new(target.clone())));
            parts.push(OutputFile::create(folder.path(name), Arc::new(Schema::new(fields)))?);
        }
        let sequences = Folder::create(&folder.path(SEQUENCES_FOLDER))?;
        Ok(RowFiles {
            parts,
            windows: OutputFile::create(sequences.path(names[0]), window_schema)?,
            window_columns,
            window_flags: usize::from(label.is_some()) + usize::from(roles.when.is_some()),
            marks_targets,
            description: NextItemRows {
                by: roles.by.clone(),
                time: roles.clock.column.clone(),
                columns: columns.to_vec(),
                max_length: roles.max_length,
                weight_column: weight_column.cloned(),
            },
            sequences,
        })
    }

    /// `joined` has the log's `rows` with their additions, each followed by its negatives.
    pub fn write(
        &mut self,
        rows: &RecordBatch,
        added: &Additions,
        joined: &RecordBatch,
    ) -> Result<(), Error> {
        let mut parts = Vec::new();
        let mut is_target = Vec::new();
        for (row, length) in added.lengths().into_iter().enumerate() {
            parts.resize(parts.len() + length, added.parts.value(row));
            is_target.push(i8::from(added.is_target.value(row)));
            is_target.resize(parts.len(), 0);
        }
        let is_target: ArrayRef = Arc::new(Int8Array::from(is_target));
        for (part, file) in (0..).zip(&mut self.parts) {
            let is_own = BooleanArray::from_iter(parts.iter().map(|own| Some(*own == part)));
            let mut columns = filter_record_batch(joined, &is_own)?.columns().to_vec();
            if self.marks_targets && part > 0 {
                columns.push(filter(&is_target, &is_own)?);
            }
            file.write(columns)?;
        }

        let mut columns = Vec::new();
        for values in self.window_columns.iter().map(|name| &rows[name]).chain(added.windows) {
            columns.push(filter(values, added.ends_window)?);
        }
        for _ in 0..self.window_flags {
            columns.push(labels_of_events(added.ends_window.true_count()));
        }
        self.windows.write(columns)
    }

    /// How many rows the parts have together.
    pub fn rows(&self) -> u64 {
        self.parts.iter().map(|file| file.rows).sum()
    }

    /// Returns the path of each file, with its number of rows. The parts come first.
    pub fn finish(self) -> Result<Vec<(PathBuf, u64)>, Error> {
        let files = self.parts.into_iter().chain([self.windows]);
        let written = files.map(OutputFile::finish).collect::<Result<_, _>>()?;
        self.description.write(&self.sequences)?;
        Ok(written)
    }
}
