//! Between a table's records and its files.

use std::ops::Range;

use xdl_batch::Precision;
use xdl_batch::id::{self, PARTITIONS};
use xdl_checkpoint::{
    Checked, Checkpoint, Column, Folder, Manifest, Number, Part, PartKind, RowFile, encode_rows,
};
use xdl_optim::{State, adopt, derives_weights};
use xdl_spec::Optimizer;
use xdl_table::{Contents, Records, Table};

use crate::Error;

/// Weights past this are on their way to overflow, and are no checkpoint to come back to.
const LARGEST_WEIGHT: f32 = 1e9;
/// What a file holds at most, unless one partition alone is larger.
const PART_BYTES: usize = 4 << 20;

pub(crate) fn check(name: &str, values: &[f32], are_weights: bool) -> Result<(), Error> {
    let is_sound =
        Precision::F32.are_within(values, if are_weights { LARGEST_WEIGHT } else { f32::MAX });
    is_sound.then_some(()).ok_or_else(|| Error::Diverged(name.to_owned()))
}

/// That of a table's weights in a checkpoint of `spec`'s model.
pub(crate) fn stored_precision(manifest: &Manifest, spec: &xdl_spec::Table) -> Precision {
    let own = if spec.is_half { Precision::F16 } else { Precision::F32 };
    manifest.export.filter(|&rounded| rounded != Precision::F32).unwrap_or(own)
}

/// Cuts a table's partitions into the runs that each make a file, and gives each one's size.
pub(crate) fn parts(
    table: &Table,
    partitions: Range<usize>,
    is_full: bool,
) -> Vec<(Range<usize>, usize)> {
    let mut parts: Vec<(Range<usize>, usize)> = Vec::new();
    for partition in partitions {
        let bytes = table.cut_bytes(partition, is_full);
        match parts.last_mut().filter(|(_, before)| before + bytes <= PART_BYTES) {
            Some((run, before)) => (run.end, *before) = (partition + 1, *before + bytes),
            None => parts.push((partition..partition + 1, bytes)),
        }
    }
    parts
}

/// The layout of a table's records: `| weights | optimiser state | note |`.
#[derive(Clone)]
pub(crate) struct Form {
    pub name: String,
    pub dim: usize,
    pub precision: Precision,
    states: Vec<State>,
    /// An optimiser whose first state depends on the weights.
    adopter: Option<Optimizer>,
    note_words: usize,
    /// What follows the weights, where a file lacks it.
    pub blank_rest: Vec<f32>,
}

impl Form {
    pub fn of(name: &str, table: &Table) -> Form {
        let (dim, precision) = (table.dim(), table.precision());
        Form {
            name: name.to_owned(),
            states: table.states().to_vec(),
            adopter: table.optimizer().filter(|optimizer| derives_weights(&optimizer.rule)),
            note_words: table.note_words(),
            blank_rest: table.blank_record().split_off(precision.words(dim)),
            dim,
            precision,
        }
    }

    pub fn words(&self) -> usize {
        self.precision.words(self.dim) + self.blank_rest.len()
    }

    fn note_columns(&self, first_word: usize) -> impl Iterator<Item = Column> + use<> {
        let names = ["last_seen", "count"].into_iter().take(self.note_words).zip(first_word..);
        names.map(|(name, word)| Column {
            name,
            number: Number::U32,
            length: None,
            offset: 4 * word,
        })
    }

    /// Those of the weights, of the state, and of the note.
    fn columns(&self) -> [Vec<Column>; 3] {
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
        let (mut word, mut states) = (self.precision.words(self.dim), Vec::new());
        for state in &self.states {
            states.push(list(state.name, Number::F32, state.width(self.dim), word));
            word += state.width(self.dim);
        }
        [weights, states, self.note_columns(word).collect()]
    }

    /// Writes the files of `like`'s partitions, with their ids in rising order.
    pub fn write(
        &self,
        folder: &Folder,
        like: &Part,
        contents: &Contents,
    ) -> Result<Vec<Part>, Error> {
        let (weights, state) =
            (self.precision.words(self.dim), self.blank_rest.len() - self.note_words);
        let is_sound = contents.rows.words.chunks_exact(self.words()).fold(true, |all, record| {
            all & self.precision.are_within(&record[..weights], LARGEST_WEIGHT)
                & Precision::F32.are_within(&record[weights..][..state], f32::MAX)
        });
        if !is_sound {
            return Err(Error::Diverged(self.name.clone()));
        }
        let removed = Records { ids: contents.removed.clone(), words: Vec::new() };
        let all = [
            (PartKind::Rows, &contents.rows, self.columns().concat()),
            (PartKind::Pending, &contents.pending, self.note_columns(0).collect()),
            (PartKind::Removed, &removed, Vec::new()),
        ];
        let write = |(kind, Records { ids, words }, columns): (PartKind, &Records, Vec<Column>)| {
            let bytes = encode_rows(ids, words, &in_order(ids), &columns);
            Ok(Part { kind, table: Some(self.name.clone()), ..like.clone() }
                .write(folder, bytes)?)
        };
        all.into_iter()
            .filter(|(kind, records, _)| *kind == PartKind::Rows || !records.ids.is_empty())
            .map(write)
            .collect()
    }

    /// Makes `out` the records of weights that were `stored` otherwise.
    pub fn convert(&self, stored: Precision, records: &[f32], rest: usize, out: &mut Vec<f32>) {
        let (mut wide, words) = (vec![0.0; self.dim], stored.words(self.dim));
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
    ids.iter().zip(0..).for_each(|(&id, at)| by_partition[id::partition(id)].push((id as i64, at)));
    for all in &mut by_partition {
        all.sort_unstable_by_key(|&(id, _)| id);
        all.dedup_by_key(|&mut (id, _)| id);
    }
    by_partition.into_iter().flatten().map(|(_, at)| at).collect()
}

/// One of a table's files, of which only the ids in `partitions` count.
pub(crate) struct Opened<'a> {
    checkpoint: &'a Checkpoint,
    part: &'a Part,
    file: RowFile,
    partitions: Range<usize>,
}

impl<'a> Opened<'a> {
    pub fn new(
        checkpoint: &'a Checkpoint,
        part: &'a Part,
        partitions: Range<usize>,
    ) -> Result<Opened<'a>, Error> {
        let file = RowFile::open(checkpoint.read(part)?)
            .map_err(|why| checkpoint.folder.damaged(&part.path(), why))?;
        Ok(Opened { checkpoint, part, file, partitions })
    }

    fn owns(&self, id: u64) -> bool {
        self.partitions.contains(&id::partition(id))
    }

    pub fn ids(&self) -> Vec<u64> {
        self.file.ids.iter().copied().filter(|&id| self.owns(id)).collect()
    }

    fn read(
        &self,
        columns: &[Column],
        blank: &[f32],
        mut visit: impl FnMut(&[u64], &[f32]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let read = self.file.read(columns, blank, |ids, records| {
            if ids.iter().all(|&id| self.owns(id)) {
                return visit(ids, records);
            }
            let mut own = Records::default();
            for (at, &id) in ids.iter().enumerate().filter(|(_, id)| self.owns(**id)) {
                own.ids.push(id);
                own.words.extend_from_slice(&records[at * blank.len()..][..blank.len()]);
            }
            visit(&own.ids, &own.words)
        });
        read.map_err(|why| self.checkpoint.folder.damaged(&self.part.path(), why))?
    }

    /// Its rows as records of `form`. The optimiser state is read only `with_state`.
    pub fn rows(
        &self,
        form: &Form,
        (stored, with_state): (Precision, bool),
        mut visit: impl FnMut(&[u64], &[f32]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let [mut columns, states, notes] = Form { precision: stored, ..form.clone() }.columns();
        columns.extend(states.into_iter().filter(|_| with_state));
        columns.extend(notes.into_iter().filter(|column| self.file.has(column)));
        let (blank, mut converted) =
            ([&vec![0.0; stored.words(form.dim)], &form.blank_rest[..]].concat(), Vec::new());
        let adopts = !with_state && form.adopter.is_some();
        self.read(&columns, &blank, |ids, records| {
            if stored == form.precision && !adopts {
                return visit(ids, records);
            }
            form.convert(stored, records, form.blank_rest.len(), &mut converted);
            if adopts {
                form.adopt(&mut converted);
            }
            visit(ids, &converted)
        })
    }

    /// Its ids with their notes.
    pub fn notes(
        &self,
        form: &Form,
        visit: impl FnMut(&[u64], &[f32]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.read(&form.note_columns(0).collect::<Vec<_>>(), &vec![0.0; form.note_words], visit)
    }
}
