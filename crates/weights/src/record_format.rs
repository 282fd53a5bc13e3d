//! The layout of a table's records, and how they are converted and written as files.

use xdl_batch::Precision;
use xdl_batch::id::{self, PARTITIONS};
use xdl_checkpoint::{Column, Folder, Manifest, Number, Part, PartKind, encode_rows};
use xdl_optim::{State, adopt, derives_weights};
use xdl_spec::Optimizer;
use xdl_table::{Records, SnapshotRows, Table};

use crate::Error;

/// Weights past this are on their way to overflow, and are no checkpoint to come back to.
pub(crate) const LARGEST_WEIGHT: f32 = 1e9;

/// The precision of a table's weights in a checkpoint of `spec`'s model.
pub fn stored_precision(manifest: &Manifest, spec: &xdl_spec::Table) -> Precision {
    let own = if spec.is_half { Precision::F16 } else { Precision::F32 };
    manifest.export.filter(|&rounded| rounded != Precision::F32).unwrap_or(own)
}

/// How a checkpoint holds a table's rows.
#[derive(Clone, Copy)]
pub struct StoredAs {
    pub precision: Precision,
    /// Whether the optimiser state is to be read too.
    pub with_state: bool,
}

/// The columns of a file of rows.
pub(crate) struct RecordColumns {
    pub weights: Vec<Column>,
    pub state: Vec<Column>,
    pub metadata: Vec<Column>,
}

/// The layout of a table's records: `| weights | optimiser state | row metadata |`.
#[derive(Clone)]
pub struct RecordFormat {
    pub name: String,
    pub dim: usize,
    pub precision: Precision,
    pub(crate) states: Vec<State>,
    /// An optimiser whose first state depends on the weights.
    pub(crate) adopter: Option<Optimizer>,
    pub(crate) metadata_words: usize,
    /// What follows the weights, where a file lacks it.
    pub(crate) blank_rest: Vec<f32>,
}

impl RecordFormat {
    pub fn of(name: &str, table: &Table) -> RecordFormat {
        let dim = table.dim();
        let precision = table.precision();
        RecordFormat {
            name: name.to_owned(),
            states: table.states().to_vec(),
            adopter: table.optimizer().filter(|optimizer| derives_weights(&optimizer.rule)),
            metadata_words: table.metadata_words(),
            blank_rest: table.blank_record().split_off(precision.words(dim)),
            dim,
            precision,
        }
    }

    pub fn words(&self) -> usize {
        self.precision.words(self.dim) + self.blank_rest.len()
    }

    pub(crate) fn metadata_columns(
        &self,
        first_word: usize,
    ) -> impl Iterator<Item = Column> + use<> {
        let names = ["last_seen", "count"].into_iter().take(self.metadata_words).zip(first_word..);
        names.map(|(name, word)| Column {
            name,
            number: Number::U32,
            length: None,
            offset: 4 * word,
        })
    }

    pub(crate) fn columns(&self) -> RecordColumns {
        let list = |name, number, length, word: usize| Column {
            name,
            number,
            length: Some(length),
            offset: 4 * word,
        };
        let weights = match self.precision {
            Precision::F32 => vec![list("embedding", Number::F32, self.dim, 0)],
            Precision::F16 => vec![list("embedding", Number::F16, self.dim, 0)],
            Precision::Int8 => vec![
                list("embedding", Number::I8, self.dim, 1),
                Column { name: "scale", number: Number::F32, length: None, offset: 0 },
            ],
        };
        let mut word = self.precision.words(self.dim);
        let mut states = Vec::new();
        for state in &self.states {
            states.push(list(state.name, Number::F32, state.width(self.dim), word));
            word += state.width(self.dim);
        }
        RecordColumns { weights, state: states, metadata: self.metadata_columns(word).collect() }
    }

    /// Writes the files of `like`'s partitions, with their ids in rising order.
    pub fn write(
        &self,
        folder: &Folder,
        like: &Part,
        contents: &SnapshotRows,
    ) -> Result<Vec<Part>, Error> {
        let weights = self.precision.words(self.dim);
        let state = self.blank_rest.len() - self.metadata_words;
        let is_sound = contents.rows.words.chunks_exact(self.words()).fold(true, |all, record| {
            all & self.precision.are_within(&record[..weights], LARGEST_WEIGHT)
                & Precision::F32.are_within(&record[weights..][..state], f32::MAX)
        });
        if !is_sound {
            return Err(Error::Diverged(self.name.clone()));
        }
        let removed = Records { ids: contents.removed.clone(), words: Vec::new() };
        let write = |kind: PartKind, records: &Records, columns: &[Column]| {
            let bytes = encode_rows(&records.ids, &records.words, &in_order(&records.ids), columns);
            Part { kind, table: Some(self.name.clone()), ..like.clone() }.write(folder, bytes)
        };
        let columns = self.columns();
        let columns = [columns.weights, columns.state, columns.metadata].concat();
        let mut files = vec![write(PartKind::Rows, &contents.rows, &columns)?];
        if !contents.pending.ids.is_empty() {
            let columns: Vec<Column> = self.metadata_columns(0).collect();
            files.push(write(PartKind::Pending, &contents.pending, &columns)?);
        }
        if !removed.ids.is_empty() {
            files.push(write(PartKind::Removed, &removed, &[])?);
        }
        Ok(files)
    }

    /// Makes `out` the records of weights that were `stored` otherwise, each with `rest` more words.
    pub fn convert(&self, stored: Precision, records: &[f32], rest: usize, out: &mut Vec<f32>) {
        let mut wide = vec![0.0; self.dim];
        let words = stored.words(self.dim);
        let blank = [&vec![0.0; self.precision.words(self.dim)], &self.blank_rest[..]].concat();
        out.clear();
        for record in records.chunks_exact(words + rest) {
            out.extend_from_slice(&blank);
            let start = out.len() - blank.len();
            let (weights, after) = out[start..].split_at_mut(self.precision.words(self.dim));
            stored.unpack(&record[..words], &mut wide);
            self.precision.pack(&wide, weights);
            after[..rest].copy_from_slice(&record[words..]);
        }
    }

    /// Makes the first state of these records stand for their weights, which were learnt elsewhere.
    pub fn adopt(&self, records: &mut [f32]) {
        let Some(optimizer) = &self.adopter else { return };
        let mut wide = vec![0.0; self.dim];
        for record in records.chunks_exact_mut(self.words()) {
            let (weights, state) = record.split_at_mut(self.precision.words(self.dim));
            self.precision.unpack(weights, &mut wide);
            adopt(optimizer, &wide, state);
        }
    }
}

/// The positions of the ids by partition and then by value, each id once.
fn in_order(ids: &[u64]) -> Vec<u32> {
    let mut by_partition = vec![Vec::new(); PARTITIONS];
    for (&id, at) in ids.iter().zip(0..) {
        by_partition[id::partition(id)].push((id as i64, at));
    }
    for all in &mut by_partition {
        all.sort_unstable_by_key(|&(id, _)| id);
        all.dedup_by_key(|&mut (id, _)| id);
    }
    by_partition.into_iter().flatten().map(|(_, at)| at).collect()
}
