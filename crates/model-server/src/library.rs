//! Tables for scoring, in several versions at once, with no second copy.
//!
//! ```text
//! version 3   the rows that changed, and the ids that lost theirs      a read goes upwards,
//! version 2   the same                                                 as far as its version
//! version 1   all rows
//! ```
//!
//! Once nobody reads the lowest version, the next is folded into it, a little at a time. Whoever
//! reads meanwhile sees no change, since the layer above still has the last word.

use std::ops::Range;
use std::sync::{Arc, Mutex, RwLock, RwLockReadGuard, Weak};

use ahash::AHashSet;
use xdl_batch::Distinct;
use xdl_batch::id::PARTITIONS;
use xdl_checkpoint::{Checkpoint, PartKind};
use xdl_kernels::{Isa, Pool};
use xdl_spec::Model;
use xdl_table::{Full, Records, Table};

use crate::Error;
use crate::files::stored_precision;
use crate::load::{Piece, Target, each_piece, load_tables};
use crate::parameters::IDS_AT_A_TIME;

const POISONED: &str = "a panic in another thread";

/// For each table: `[ids, dim]`, and for each id whether it has no row and so reads as zeros.
#[derive(Default)]
pub struct Found {
    pub rows: Vec<Vec<f32>>,
    pub unseen: Vec<Vec<bool>>,
}

/// One checkpoint's tables.
pub trait Lookup: Send + Sync {
    fn read(&self, pool: &Pool, ids: &[Distinct], found: &mut Found) -> Result<(), Error>;

    /// Whether a read is likely to succeed.
    fn is_available(&self) -> bool {
        true
    }
}

/// Where tables are kept for scoring. One thread at a time may call it.
pub trait Tables: Send + Sync {
    /// Those of `model`, which is the checkpoint's or a part of that. They stay until the result is dropped.
    fn hold(
        &self,
        pool: &Pool,
        model: &Model,
        checkpoint: &Checkpoint,
    ) -> Result<Arc<dyn Lookup>, Error>;

    /// Frees what only dropped versions have needed.
    fn tidy(&self) -> Result<(), Error> {
        Ok(())
    }
}

/// Some partitions, in this process.
pub struct Library {
    partitions: Range<usize>,
    newest: Mutex<Weak<Shelf>>,
}

/// Versions whose tables have the same names and shapes.
struct Shelf {
    names: Vec<String>,
    layers: RwLock<Vec<Layer>>,
}

struct Layer {
    number: u64,
    fingerprint: String,
    tables: Vec<Table>,
    readers: Weak<Version>,
}

struct Version(Arc<Shelf>, u64);

fn read_layers(
    isa: Isa,
    layers: &[Layer],
    table: usize,
    ids: &[u64],
    out: &mut [f32],
    unseen: &mut [bool],
) {
    for (depth, layer) in layers.iter().enumerate() {
        let below = if depth == 0 { Vec::new() } else { unseen.to_vec() };
        unseen.fill(false);
        layer.tables[table].look_up(isa, ids, out, |at, has_lost_row, out| {
            unseen[at] = depth == 0 || has_lost_row || below[at];
            if unseen[at] {
                out.fill(0.0);
            }
        });
    }
}

impl Shelf {
    fn layers(&self) -> RwLockReadGuard<'_, Vec<Layer>> {
        self.layers.read().expect(POISONED)
    }

    /// Loads as much of a full checkpoint as differs from the newest version.
    fn load_difference(&self, isa: Isa, table: usize, mut piece: Piece) -> Result<(), Error> {
        let (form, file) =
            (piece.form, piece.open(PartKind::Rows)?.expect("its partitions are that file's"));
        let (full, mut known) = (|_| Error::Full(form.name.clone()), 0);
        file.rows(form, piece.stored, |ids, records| {
            let (mut held, mut unseen) = (vec![0.0; ids.len() * form.dim], vec![false; ids.len()]);
            read_layers(isa, &self.layers(), table, ids, &mut held, &mut unseen);
            let (mut changed, mut weights) = (Records::default(), vec![0.0; form.dim]);
            for (at, (record, held)) in
                records.chunks(form.words()).zip(held.chunks(form.dim)).enumerate()
            {
                form.precision.unpack(record, &mut weights);
                known += usize::from(!unseen[at]);
                if unseen[at]
                    || bytemuck::cast_slice::<_, u32>(&weights)
                        != bytemuck::cast_slice::<_, u32>(held)
                {
                    changed.ids.push(ids[at]);
                    changed.words.extend_from_slice(record);
                }
            }
            piece.share.set_rows(&changed.ids, &changed.words).map(drop).map_err(full)
        })?;
        let layers = self.layers();
        if layers.len() == 1 && known == layers[0].tables[table].rows_in(piece.share.partitions()) {
            return Ok(());
        }
        let (staying, mut gone) = (AHashSet::from_iter(file.ids()), Vec::new());
        for (layer, partition) in
            layers.iter().flat_map(|layer| piece.share.partitions().map(move |at| (layer, at)))
        {
            layer.tables[table]
                .scan(partition, |id, _| gone.extend((!staying.contains(&id)).then_some(id)));
        }
        // In the order of their hashes they would crowd the front of a growing index.
        gone.sort_unstable();
        piece.share.set_rowless(&gone, &[]).map_err(full)
    }

    /// Folds the layer above `at` into it.
    fn fold(&self, at: usize) -> Result<(), Error> {
        for (table, name) in self.names.iter().enumerate() {
            for partition in 0..PARTITIONS {
                let changes = Changes::of(&self.layers()[at + 1].tables[table], partition);
                for slice in 0..changes.slices() {
                    let done = changes.apply(
                        slice,
                        &mut self.layers.write().expect(POISONED)[at].tables[table],
                        at == 0,
                    );
                    done.map_err(|_| Error::Full(name.clone()))?;
                    // Lets the readers that have waited in.
                    std::thread::yield_now();
                }
            }
        }
        let mut layers = self.layers.write().expect(POISONED);
        let Layer { number, fingerprint, tables: folded, readers } = layers.remove(at + 1);
        layers[at] =
            Layer { number, fingerprint, readers, tables: std::mem::take(&mut layers[at].tables) };
        drop((layers, folded));
        Ok(())
    }
}

/// One partition of an upper layer.
#[derive(Default)]
pub(crate) struct Changes {
    rows: Records,
    gone: Vec<u64>,
}

impl Changes {
    pub fn of(table: &Table, partition: usize) -> Changes {
        let mut changes = Changes::default();
        table.scan(partition, |id, row| match row {
            Some(row) => {
                changes.rows.ids.push(id);
                changes.rows.words.extend_from_slice(row);
            }
            None => changes.gone.push(id),
        });
        changes
    }

    pub fn slices(&self) -> usize {
        (self.rows.ids.len() + self.gone.len()).div_ceil(IDS_AT_A_TIME)
    }

    /// A slice takes every so many ids, since neighbours would crowd one stretch of the index.
    pub fn apply(&self, slice: usize, table: &mut Table, is_lowest: bool) -> Result<(), Full> {
        let (words, mut own) = (table.record_words(), Records::default());
        for (&id, row) in self
            .rows
            .ids
            .iter()
            .zip(self.rows.words.chunks(words))
            .skip(slice)
            .step_by(self.slices())
        {
            own.ids.push(id);
            own.words.extend_from_slice(row);
        }
        let mut share = table.share(0..PARTITIONS);
        let gone: Vec<_> = self.gone.iter().copied().skip(slice).step_by(self.slices()).collect();
        // An upper layer must go on hiding the rows below it.
        if is_lowest {
            share.remove(&gone)
        } else {
            share.set_rowless(&gone, &[])?
        }
        share.set_rows(&own.ids, &own.words).map(drop)
    }
}

/// Loads an increment into an upper layer.
pub(crate) fn load_changes(mut piece: Piece) -> Result<(), Error> {
    let (form, gone) = (piece.form, piece.ids(&[PartKind::Removed, PartKind::Pending])?);
    let full = |_| Error::Full(form.name.clone());
    piece.share.set_rowless(&gone, &[]).map_err(full)?;
    let file = piece.open(PartKind::Rows)?.expect("its partitions are that file's");
    file.rows(form, piece.stored, |ids, records| {
        piece.share.set_rows(ids, records).map(drop).map_err(full)
    })
}

impl Library {
    pub fn new(partitions: Range<usize>) -> Library {
        Library { partitions, newest: Mutex::default() }
    }

    fn newest(&self) -> Option<Arc<Shelf>> {
        self.newest.lock().expect(POISONED).upgrade()
    }
}

impl Tables for Library {
    fn hold(
        &self,
        pool: &Pool,
        model: &Model,
        checkpoint: &Checkpoint,
    ) -> Result<Arc<dyn Lookup>, Error> {
        let (manifest, partitions) = (&checkpoint.manifest, || self.partitions.clone());
        let names: Vec<_> = model.tables.iter().map(|spec| spec.name.clone()).collect();
        let mut tables: Vec<_> = model
            .tables
            .iter()
            .map(|spec| Table::for_scoring(spec, stored_precision(manifest, spec)))
            .collect();
        let shapes = |tables: &[Table]| {
            tables.iter().map(|table| (table.dim(), table.precision())).collect::<Vec<_>>()
        };
        let shelf = self.newest().filter(|shelf| {
            shelf.names == names && shapes(&shelf.layers()[0].tables) == shapes(&tables)
        });
        // Only an export holds a server tower's outputs.
        let stored = tables
            .iter_mut()
            .zip(&model.tables)
            .enumerate()
            .filter(|(_, (_, spec))| spec.tower.is_none() || manifest.export.is_some());
        let (places, mut targets): (Vec<_>, Vec<_>) = stored
            .map(|(at, (table, spec))| (at, Target::for_scoring(table, spec, checkpoint)))
            .unzip();
        let top = shelf.as_ref().and_then(|shelf| {
            shelf.layers().last().map(|top| (top.number, top.fingerprint.clone()))
        });
        let chain = checkpoint.chain(top.as_ref().map(|(_, fingerprint)| &**fingerprint))?;
        match &shelf {
            None => load_tables(pool, &chain, &mut targets, partitions(), false)?,
            Some(shelf) => chain.iter().try_for_each(|link| {
                each_piece(pool, link, &mut targets, partitions(), |piece| {
                    match link.manifest.parent {
                        Some(_) => load_changes(piece),
                        None => shelf.load_difference(pool.isa(), places[piece.target], piece),
                    }
                })
            })?,
        }
        let shelf = shelf.unwrap_or_else(|| Arc::new(Shelf { names, layers: RwLock::default() }));
        let version = Arc::new(Version(shelf.clone(), top.map_or(0, |(number, _)| number + 1)));
        let layer = Layer {
            number: version.1,
            fingerprint: manifest.fingerprint(),
            tables,
            readers: Arc::downgrade(&version),
        };
        shelf.layers.write().expect(POISONED).push(layer);
        *self.newest.lock().expect(POISONED) = Arc::downgrade(&shelf);
        Ok(version)
    }

    fn tidy(&self) -> Result<(), Error> {
        let Some(shelf) = self.newest() else { return Ok(()) };
        let idle =
            || shelf.layers().windows(2).position(|pair| pair[0].readers.strong_count() == 0);
        while let Some(at) = idle() {
            shelf.fold(at)?;
        }
        Ok(())
    }
}

impl Lookup for Version {
    fn read(
        &self,
        pool: &Pool,
        ids: &[Distinct],
        Found { rows, unseen }: &mut Found,
    ) -> Result<(), Error> {
        let (all, mut jobs) = (self.0.layers(), Vec::new());
        let layers = &all[..all.partition_point(|layer| layer.number <= self.1)];
        rows.resize_with(ids.len(), Vec::new);
        unseen.resize_with(ids.len(), Vec::new);
        for (table, ((Distinct { ids }, rows), unseen)) in
            ids.iter().zip(rows).zip(unseen).enumerate()
        {
            let dim = layers[0].tables[table].dim();
            rows.resize(ids.len() * dim, 0.0);
            unseen.resize(ids.len(), false);
            let outs = rows.chunks_mut(IDS_AT_A_TIME * dim).zip(unseen.chunks_mut(IDS_AT_A_TIME));
            jobs.extend(ids.chunks(IDS_AT_A_TIME).zip(outs).map(|(ids, out)| (table, ids, out)));
        }
        pool.for_each(&mut jobs, |_, (table, ids, (out, unseen))| {
            read_layers(pool.isa(), layers, *table, ids, out, unseen)
        });
        Ok(())
    }
}
