//! Reads some partitions out of a checkpoint, however many servers wrote it.

use std::collections::HashMap;
use std::ops::Range;

use xdl_batch::{Precision, id};
use xdl_checkpoint::{Checked, Checkpoint, Part, PartKind, Tensor};
use xdl_kernels::Pool;
use xdl_table::{Share, Table};

use crate::dense::Holds;
use crate::files::{Form, Opened, stored_precision};
use crate::{DenseWeights, Error};

/// The files of a table's rows, or of the dense weights, in order, if they hold each partition once.
pub(crate) fn covering<'a>(files: &'a [Part], table: Option<&str>) -> Option<Vec<&'a Part>> {
    let is_wanted = |part: &&Part| part.table.as_deref() == table && part.kind == PartKind::Rows;
    let mut parts: Vec<&Part> = files.iter().filter(is_wanted).collect();
    parts.sort_by_key(|part| part.partitions.start);
    let follows = |end, part: &&Part| {
        (part.partitions.start == end && !part.partitions.is_empty()).then_some(part.partitions.end)
    };
    (parts.iter().try_fold(0, follows) == Some(id::PARTITIONS)).then_some(parts)
}

pub(crate) fn incomplete(checkpoint: &Checkpoint, what: &str) -> Error {
    let reason = format!("its files do not hold all of `{what}`");
    checkpoint.folder.damaged("manifest.json", reason).into()
}

pub(crate) fn parts_of<'a>(
    checkpoint: &'a Checkpoint,
    table: Option<&str>,
) -> Result<Vec<&'a Part>, Error> {
    covering(&checkpoint.manifest.files, table)
        .ok_or_else(|| incomplete(checkpoint, table.unwrap_or("dense")))
}

/// All servers' dense tensors.
pub(crate) struct Tensors(HashMap<String, Vec<f32>>);

impl Tensors {
    pub fn read(checkpoint: &Checkpoint) -> Result<Tensors, Error> {
        let mut pieces = HashMap::new();
        for part in parts_of(checkpoint, None)? {
            let tensors = Tensor::decode(&checkpoint.read(part)?)
                .map_err(|reason| checkpoint.folder.damaged(&part.path(), reason))?;
            pieces.extend(tensors.into_iter().map(|tensor| (tensor.name, tensor.values)));
        }
        Ok(Tensors(pieces))
    }

    /// One tensor, if its pieces come to `len` values.
    pub fn take(&mut self, name: &str, len: usize) -> Option<Vec<f32>> {
        let mut values = self.0.remove(name).unwrap_or_default();
        while let Some(piece) = self.0.remove(&format!("{name}[{}]", values.len())) {
            values.extend(piece);
        }
        (values.len() == len).then_some(values)
    }
}

/// Fills each of `all` from the checkpoint's dense files.
pub(crate) fn load_dense<'a>(
    checkpoint: &Checkpoint,
    all: impl IntoIterator<Item = &'a mut DenseWeights>,
) -> Result<(), Error> {
    let mut tensors = Tensors::read(checkpoint)?;
    all.into_iter().try_for_each(|dense| {
        dense.set(|parameter, name, holds| match tensors.take(name, parameter.range.len()) {
            None if holds != Holds::LastWeights => Err(incomplete(checkpoint, name)),
            found => Ok(found),
        })
    })
}

/// A table to fill, and how the checkpoint holds it.
pub(crate) struct Target<'a> {
    pub table: &'a mut Table,
    pub form: Form,
    /// The weights' precision, and whether the optimiser state is to be read.
    pub stored: (Precision, bool),
    pub keeps_pending: bool,
}

impl<'a> Target<'a> {
    /// One of weights only.
    pub fn for_scoring(
        table: &'a mut Table,
        spec: &xdl_spec::Table,
        checkpoint: &Checkpoint,
    ) -> Target<'a> {
        let stored = (stored_precision(&checkpoint.manifest, spec), false);
        Target { form: Form::of(&spec.name, table), table, stored, keeps_pending: false }
    }
}

/// Some partitions of one table, with one checkpoint's files for them.
pub(crate) struct Piece<'a> {
    /// Its table's place among the targets.
    pub target: usize,
    pub share: Share<'a>,
    pub form: &'a Form,
    pub stored: (Precision, bool),
    keeps_pending: bool,
    checkpoint: &'a Checkpoint,
    first_partition: usize,
}

impl<'a> Piece<'a> {
    pub fn open(&self, kind: PartKind) -> Result<Option<Opened<'a>>, Error> {
        let is_it = |part: &&Part| {
            (part.kind, part.partitions.start, part.table.as_ref())
                == (kind, self.first_partition, Some(&self.form.name))
        };
        let part = self.checkpoint.manifest.files.iter().find(is_it);
        part.map(|part| Opened::new(self.checkpoint, part, self.share.partitions())).transpose()
    }

    /// The ids that its files of these kinds name.
    pub fn ids(&self, kinds: &[PartKind]) -> Result<Vec<u64>, Error> {
        let mut ids = Vec::new();
        for &kind in kinds {
            ids.extend(self.open(kind)?.iter().flat_map(Opened::ids));
        }
        Ok(ids)
    }

    fn load(mut self, will_grow: bool) -> Result<(), Error> {
        let (form, is_full) = (self.form, self.checkpoint.manifest.parent.is_none());
        let full = |_| Error::Full(form.name.clone());
        if !is_full {
            // An id that awaits admission again has lost its row.
            let gone = self.ids(if self.keeps_pending {
                &[PartKind::Removed]
            } else {
                &[PartKind::Removed, PartKind::Pending]
            })?;
            self.share.remove(&gone);
        }
        let pending =
            self.keeps_pending.then(|| self.open(PartKind::Pending)).transpose()?.flatten();
        let rows = self.open(PartKind::Rows)?.expect("its partitions are that file's");
        if is_full {
            let ids: Vec<_> = pending.iter().chain([&rows]).flat_map(Opened::ids).collect();
            self.share.expect(&ids, will_grow).map_err(full)?;
        }
        if let Some(pending) = pending {
            pending.notes(form, |ids, notes| self.share.set_rowless(ids, notes).map_err(full))?;
        }
        rows.rows(form, self.stored, |ids, records| {
            self.share.set_rows(ids, records).map(drop).map_err(full)
        })
    }
}

/// Calls `load` with every piece of the targets' `partitions`, on all threads.
pub(crate) fn each_piece(
    pool: &Pool,
    checkpoint: &Checkpoint,
    targets: &mut [Target],
    partitions: Range<usize>,
    load: impl Fn(Piece) -> Result<(), Error> + Sync,
) -> Result<(), Error> {
    let mut pieces = Vec::new();
    for (target, Target { table, form, stored, keeps_pending }) in targets.iter_mut().enumerate() {
        let (mut rest, form, stored, keeps_pending) =
            (table.share(partitions.clone()), &*form, *stored, *keeps_pending);
        rest.is_stored = true;
        for part in parts_of(checkpoint, Some(&form.name))? {
            let (share, first_partition) =
                (rest.split_off(part.partitions.end), part.partitions.start);
            if !share.partitions().is_empty() {
                pieces.push(Piece {
                    target,
                    share,
                    form,
                    stored,
                    keeps_pending,
                    checkpoint,
                    first_partition,
                });
            }
        }
    }
    pool.map(pieces, load).into_iter().collect()
}

/// Fills tables that are still empty from a full checkpoint and any increments on it.
pub(crate) fn load_tables(
    pool: &Pool,
    chain: &[Checkpoint],
    targets: &mut [Target],
    partitions: Range<usize>,
    will_grow: bool,
) -> Result<(), Error> {
    chain.iter().try_for_each(|link| {
        each_piece(pool, link, targets, partitions.clone(), |piece| piece.load(will_grow))
    })
}
