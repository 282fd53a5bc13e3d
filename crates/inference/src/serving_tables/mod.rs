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

mod copying;

use std::ops::Range;
use std::sync::{Arc, Mutex, RwLock, RwLockReadGuard, Weak};

use ahash::AHashSet;
use xdl_batch::id::PARTITIONS;
use xdl_batch::{Distinct, Precision};
use xdl_checkpoint::Checkpoint;
use xdl_kernels::{Isa, Pool};
use xdl_spec::Model;
use xdl_table::{Records, Table};
use xdl_weights::{Error, Piece, TableToLoad, each_piece, load_tables, stored_precision};

use crate::layer_changes::{LayerChanges, load_changes};
use crate::{Found, Lookup, Tables};

pub use copying::RowPage;

const POISONED: &str = "a panic in another thread";
/// Work for one thread at a time: enough to outweigh the handing over.
const IDS_AT_A_TIME: usize = 1024;

/// Some partitions of a model's tables, held in this process.
pub struct ServingTables {
    partitions: Range<usize>,
    newest: Mutex<Weak<VersionStack>>,
}

/// Versions whose tables have the same names and shapes, with a layer for each.
struct VersionStack {
    names: Vec<String>,
    layers: RwLock<Vec<VersionDelta>>,
}

/// What one version has changed in the versions below it.
struct VersionDelta {
    number: u64,
    fingerprint: String,
    tables: Vec<Table>,
    readers: Weak<TableVersion>,
}

/// One version of the tables, which can be read for as long as this lives.
pub struct TableVersion {
    stack: Arc<VersionStack>,
    number: u64,
}

/// A layer that is being filled.
struct NextLayer {
    names: Vec<String>,
    tables: Vec<Table>,
    /// What it will go on top of. Without that, it must get all rows.
    stack: Option<Arc<VersionStack>>,
}

/// How some rows compare with the newest version's.
#[derive(Default)]
struct Difference {
    changed: Records,
    /// How many of their ids have a row there.
    known: usize,
}

fn read_layers(
    isa: Isa,
    layers: &[VersionDelta],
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

fn have_same_bits(one: &[f32], other: &[f32]) -> bool {
    bytemuck::cast_slice::<_, u32>(one) == bytemuck::cast_slice::<_, u32>(other)
}

impl VersionStack {
    fn layers(&self) -> RwLockReadGuard<'_, Vec<VersionDelta>> {
        self.layers.read().expect(POISONED)
    }

    /// Whether a version with these tables can go on top of it.
    fn fits(&self, names: &[String], tables: &[Table]) -> bool {
        let shape = |table: &Table| (table.dim(), table.precision());
        self.names == names
            && self.layers()[0].tables.iter().map(shape).eq(tables.iter().map(shape))
    }

    fn difference(&self, isa: Isa, table: usize, ids: &[u64], records: &[f32]) -> Difference {
        let layers = self.layers();
        let dim = layers[0].tables[table].dim();
        let precision = layers[0].tables[table].precision();
        let mut held = vec![0.0; ids.len() * dim];
        let mut unseen = vec![false; ids.len()];
        read_layers(isa, &layers, table, ids, &mut held, &mut unseen);
        drop(layers);

        let mut difference = Difference::default();
        let mut weights = vec![0.0; dim];
        let rows = records.chunks(precision.words(dim)).zip(held.chunks(dim));
        for (at, (record, held)) in rows.enumerate() {
            precision.unpack(record, &mut weights);
            difference.known += usize::from(!unseen[at]);
            if unseen[at] || !have_same_bits(&weights, held) {
                difference.changed.ids.push(ids[at]);
                difference.changed.words.extend_from_slice(record);
            }
        }
        difference
    }

    /// The ids that some layer has in these partitions, but for those that are `staying`.
    fn ids_without(
        &self,
        table: usize,
        partitions: Range<usize>,
        staying: &AHashSet<u64>,
    ) -> Vec<u64> {
        let mut gone = Vec::new();
        for layer in self.layers().iter() {
            for partition in partitions.clone() {
                layer.tables[table].scan(partition, |id, _| {
                    if !staying.contains(&id) {
                        gone.push(id);
                    }
                });
            }
        }
        // In the order of their hashes they would crowd the front of a growing index.
        gone.sort_unstable();
        gone
    }

    /// Loads as much of a full checkpoint as differs from the newest version.
    fn load_difference(&self, isa: Isa, table: usize, mut piece: Piece) -> Result<(), Error> {
        let format = piece.format;
        let file = piece.open_rows()?;
        let full = |_| Error::Full(format.name.clone());
        let mut all_known = 0;
        file.rows(format, piece.stored, |ids, records| {
            let Difference { changed, known } = self.difference(isa, table, ids, records);
            all_known += known;
            piece.range.set_rows(&changed.ids, &changed.words).map_err(full)?;
            Ok(())
        })?;
        let partitions = piece.range.partitions();
        if let [only] = self.layers().as_slice()
            && all_known == only.tables[table].rows_in(partitions.clone())
        {
            return Ok(());
        }
        let gone = self.ids_without(table, partitions, &AHashSet::from_iter(file.ids()));
        piece.range.set_rowless(&gone, &[]).map_err(full)
    }

    /// The lowest layer that nobody reads, unless that is the top one.
    fn idle_layer(&self) -> Option<usize> {
        self.layers().windows(2).position(|pair| pair[0].readers.strong_count() == 0)
    }

    /// Folds the layer above `at` into it.
    fn fold(&self, at: usize) -> Result<(), Error> {
        for (table, name) in self.names.iter().enumerate() {
            for partition in 0..PARTITIONS {
                let changes = LayerChanges::of(&self.layers()[at + 1].tables[table], partition);
                for slice in 0..changes.slices() {
                    let mut layers = self.layers.write().expect(POISONED);
                    let applied = changes.apply(slice, &mut layers[at].tables[table], at == 0);
                    drop(layers);
                    applied.map_err(|_| Error::Full(name.clone()))?;
                    // Lets the readers that have waited in.
                    std::thread::yield_now();
                }
            }
        }
        let mut layers = self.layers.write().expect(POISONED);
        let VersionDelta { number, fingerprint, tables: folded, readers } = layers.remove(at + 1);
        let tables = std::mem::take(&mut layers[at].tables);
        layers[at] = VersionDelta { number, fingerprint, tables, readers };
        // Readers need not wait while the folded tables are freed.
        drop(layers);
        drop(folded);
        Ok(())
    }
}

impl ServingTables {
    pub fn new(partitions: Range<usize>) -> ServingTables {
        ServingTables { partitions, newest: Mutex::default() }
    }

    fn newest(&self) -> Option<Arc<VersionStack>> {
        self.newest.lock().expect(POISONED).upgrade()
    }

    /// `precisions` has one for each of the model's tables.
    fn next_layer(&self, model: &Model, precisions: &[Precision]) -> NextLayer {
        let names: Vec<_> = model.tables.iter().map(|spec| spec.name.clone()).collect();
        let empty = |(spec, &precision)| Table::for_scoring(spec, precision);
        let tables: Vec<_> = model.tables.iter().zip(precisions).map(empty).collect();
        let stack = self.newest().filter(|stack| stack.fits(&names, &tables));
        NextLayer { names, tables, stack }
    }

    /// Makes a filled layer the newest version.
    fn publish(&self, layer: NextLayer, fingerprint: String) -> Arc<TableVersion> {
        let NextLayer { names, tables, stack } = layer;
        let stack =
            stack.unwrap_or_else(|| Arc::new(VersionStack { names, layers: RwLock::default() }));
        let number = stack.layers().last().map_or(0, |top| top.number + 1);
        let version = Arc::new(TableVersion { stack: stack.clone(), number });
        let readers = Arc::downgrade(&version);
        let layer = VersionDelta { number, fingerprint, tables, readers };
        stack.layers.write().expect(POISONED).push(layer);
        *self.newest.lock().expect(POISONED) = Arc::downgrade(&stack);
        version
    }

    /// As [`Tables::hold`], for a caller that lets others copy the version.
    pub fn load(
        &self,
        pool: &Pool,
        model: &Model,
        checkpoint: &Checkpoint,
    ) -> Result<Arc<TableVersion>, Error> {
        let manifest = &checkpoint.manifest;
        let precisions: Vec<_> =
            model.tables.iter().map(|spec| stored_precision(manifest, spec)).collect();
        let mut layer = self.next_layer(model, &precisions);

        let mut places = Vec::new();
        let mut targets = Vec::new();
        for (place, (table, spec)) in layer.tables.iter_mut().zip(&model.tables).enumerate() {
            // Only an export holds a server tower's outputs.
            if spec.tower.is_none() || manifest.export.is_some() {
                places.push(place);
                targets.push(TableToLoad::for_scoring(table, spec, checkpoint));
            }
        }
        if let Some(stack) = &layer.stack {
            let top = stack.layers().last().expect("a stack has a layer").fingerprint.clone();
            for link in &checkpoint.chain(Some(&top))? {
                let load = |piece: Piece| match link.manifest.parent {
                    Some(_) => load_changes(piece),
                    None => stack.load_difference(pool.isa(), places[piece.target], piece),
                };
                each_piece(pool, link, &mut targets, self.partitions.clone(), load)?;
            }
        } else {
            let chain = checkpoint.chain(None)?;
            load_tables(pool, &chain, &mut targets, self.partitions.clone(), false)?;
        }
        Ok(self.publish(layer, manifest.fingerprint()))
    }
}

impl Tables for ServingTables {
    fn hold(
        &self,
        pool: &Pool,
        model: &Model,
        checkpoint: &Checkpoint,
    ) -> Result<Arc<dyn Lookup>, Error> {
        Ok(self.load(pool, model, checkpoint)?)
    }

    fn tidy(&self) -> Result<(), Error> {
        let Some(stack) = self.newest() else { return Ok(()) };
        while let Some(at) = stack.idle_layer() {
            stack.fold(at)?;
        }
        Ok(())
    }
}

impl TableVersion {
    /// Those of the stack's layers that make up this version.
    fn own<'a>(&self, all: &'a [VersionDelta]) -> &'a [VersionDelta] {
        &all[..all.partition_point(|layer| layer.number <= self.number)]
    }
}

impl Lookup for TableVersion {
    fn read(&self, pool: &Pool, ids: &[Distinct], found: &mut Found) -> Result<(), Error> {
        let all = self.stack.layers();
        let layers = self.own(&all);
        found.rows.resize_with(ids.len(), Vec::new);
        found.unseen.resize_with(ids.len(), Vec::new);
        let mut work = Vec::new();
        for (table, (rows, unseen)) in found.rows.iter_mut().zip(&mut found.unseen).enumerate() {
            let ids = &ids[table].ids;
            let dim = layers[0].tables[table].dim();
            rows.resize(ids.len() * dim, 0.0);
            unseen.resize(ids.len(), false);
            let outs = rows.chunks_mut(IDS_AT_A_TIME * dim).zip(unseen.chunks_mut(IDS_AT_A_TIME));
            work.extend(ids.chunks(IDS_AT_A_TIME).zip(outs).map(|(ids, out)| (table, ids, out)));
        }
        pool.for_each(&mut work, |_, (table, ids, (out, unseen))| {
            read_layers(pool.isa(), layers, *table, ids, out, unseen)
        });
        Ok(())
    }
}
