//! The files of rows: one for each part of the split, and those in `_sequences` for next-item models.

use std::path::PathBuf;
use std::sync::Arc;

use arrow_array::{BooleanArray, RecordBatch};
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use arrow_select::filter::{filter, filter_record_batch};
use xdl_spec::{CONTINUES_COLUMN, HISTORY_PREFIX, SEQUENCES_FOLDER};
use xdl_storage::Folder;

use super::latest::OutputFile;
use super::options::Sequences;
use super::output::{Additions, labels_of_events};
use super::roles::Roles;
use crate::Error;
use crate::next_item_rows::NextItemRows;

pub(super) struct RowFiles {
    parts: Vec<OutputFile>,
    windows: OutputFile,
    /// The columns of the log that `windows` begins with. [`CONTINUES_COLUMN`], the histories and any label follow.
    window_columns: Vec<String>,
    has_label: bool,
    /// The targets alone of each part after the first, if no one column tells them from other rows.
    targets: Vec<OutputFile>,
    description: NextItemRows,
    sequences: Folder,
}

/// The rows that are `wanted`.
fn write_some(
    file: &mut OutputFile,
    rows: &RecordBatch,
    wanted: impl Iterator<Item = bool>,
) -> Result<(), Error> {
    let own = filter_record_batch(rows, &BooleanArray::from_iter(wanted.map(Some)))?;
    file.write(own.columns().to_vec())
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
        let create = |folder: &Folder, names: &[&str]| -> Result<Vec<OutputFile>, Error> {
            names.iter().map(|name| OutputFile::create(folder.path(name), schema.clone())).collect()
        };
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
        let window_schema = Arc::new(Schema::new(fields));

        let weight_column = label.or(roles.when.as_ref().filter(|_| is_when_a_flag));
        let needs_targets = roles.when.is_some() && (label.is_some() || !is_when_a_flag);
        let sequences = Folder::create(&folder.path(SEQUENCES_FOLDER))?;
        Ok(RowFiles {
            parts: create(folder, &names)?,
            windows: OutputFile::create(sequences.path(names[0]), window_schema)?,
            window_columns,
            has_label: label.is_some(),
            targets: create(&sequences, if needs_targets { &names[1..] } else { &[] })?,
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
            is_target.push(added.is_target.value(row));
            is_target.resize(parts.len(), false);
        }
        for (part, file) in (0..).zip(&mut self.parts) {
            write_some(file, joined, parts.iter().map(|own| *own == part))?;
        }
        for (part, file) in (1..).zip(&mut self.targets) {
            let wanted = parts.iter().zip(&is_target).map(|(own, is)| *own == part && *is);
            write_some(file, joined, wanted)?;
        }

        let mut columns = Vec::new();
        for values in self.window_columns.iter().map(|name| &rows[name]).chain(added.windows) {
            columns.push(filter(values, added.ends_window)?);
        }
        if self.has_label {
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
        let files = self.parts.into_iter().chain([self.windows]).chain(self.targets);
        let written = files.map(OutputFile::finish).collect::<Result<_, _>>()?;
        self.description.write(&self.sequences)?;
        Ok(written)
    }
}
