//! A shard's weights at a generation's start: the run's own, another run's, or the first ones.

use std::sync::Arc;

use xdl_batch::Precision;
use xdl_batch::id::PARTITIONS;
use xdl_checkpoint::{Checkpoint, RunFolder, Starts};
use xdl_kernels::Pool;
use xdl_spec::{Bounds, Model, Vectors};
use xdl_table::Table;

use crate::files::{Form, stored_precision};
use crate::load::{Target, load_dense, load_tables};
use crate::{DenseWeights, Error, Held, Inheritance, Parameters, check_content_checksum};

/// Takes ids with their vectors, and returns the place of one that it has been given before.
pub type TakeVectors<'a> = dyn FnMut(&[u64], Vec<f32>) -> Result<Option<usize>, Error> + 'a;
type ReadVectors = dyn Fn(&Vectors, &mut TakeVectors) -> Result<(), Error> + Send + Sync;

/// What a shard has from the user's files, which it cannot read itself.
pub struct Supplies {
    /// By server tower.
    pub towers: Vec<Arc<Held>>,
    /// Reads those of a table's first values that are this shard's.
    pub read_vectors: Box<ReadVectors>,
}

impl Parameters {
    /// Makes first weights those of `step`, and returns whether they are from a checkpoint of `run`.
    pub(crate) fn restore(
        &mut self,
        pool: &Pool,
        run: &RunFolder,
        step: u64,
        supplies: &Supplies,
    ) -> Result<bool, Error> {
        self.tables.iter_mut().for_each(|table| table.step = step);
        let origin = match &self.model.train.init_from {
            Some(path) if run.checkpoint(step)?.is_none() => {
                Some(Checkpoint::at(path.as_ref(), step))
            }
            _ if step > 0 => {
                return self.resume(pool, &run.required(step)?, supplies).map(|()| true);
            }
            _ => None,
        };
        let mut is_filled = vec![false; self.tables.len()];
        if let Some(origin) = origin {
            // Damage to another run's checkpoint is no reason to set one of this run's aside.
            let inherited = origin
                .map_err(Error::from)
                .and_then(|origin| self.inherit(pool, &origin, supplies));
            is_filled =
                inherited.map_err(|error| Error::Failed(format!("train.init_from: {error}")))?;
        }
        self.pretrain(supplies, &is_filled).map(|()| false)
    }

    fn resume(
        &mut self,
        pool: &Pool,
        checkpoint: &Checkpoint,
        supplies: &Supplies,
    ) -> Result<(), Error> {
        for (tower, held) in self.model.server_towers.iter().zip(&supplies.towers) {
            check_content_checksum(checkpoint, tower, held.checksum)?;
        }
        if let Some(origin) = &checkpoint.manifest.origin {
            self.set_starts(&origin.starts);
        }
        let mut all = vec![&mut self.dense];
        for tower in self.towers.get_mut().expect("a panic in another thread").states() {
            // The counts are summed over the servers, so one carries those of the past.
            let stored = checkpoint.manifest.server_towers.get(tower.name).copied();
            *tower.counts = stored.filter(|_| self.partitions.start == 0).unwrap_or_default();
            all.push(tower.dense);
        }
        load_dense(checkpoint, all)?;
        let stored = |spec: &xdl_spec::Table| {
            spec.tower.is_none().then(|| (stored_precision(&checkpoint.manifest, spec), true))
        };
        let stored: Vec<_> = self.model.tables.iter().map(stored).collect();
        self.load_tables(pool, checkpoint, &stored)?;
        self.keep_pretrained(checkpoint, &stored, supplies)
    }

    /// Returns which tables it has filled.
    fn inherit(
        &mut self,
        pool: &Pool,
        origin: &Checkpoint,
        supplies: &Supplies,
    ) -> Result<Vec<bool>, Error> {
        let inheritance = Inheritance::new(&self.model, origin)
            .map_err(|error| Error::Failed(error.to_string()))?;
        self.set_starts(&inheritance.starts);
        inheritance.load_dense(origin, self.all_dense())?;
        if !inheritance.keeps_dense_state {
            let optimizer = self.model.optimizer.dense;
            self.all_dense().for_each(|dense| dense.adopt(&optimizer));
        }
        self.load_tables(pool, origin, &inheritance.tables)?;
        self.keep_pretrained(origin, &inheritance.tables, supplies)?;
        Ok(inheritance.tables.iter().map(Option::is_some).collect())
    }

    /// The server towers' weights, and the network's.
    fn all_dense(&mut self) -> impl Iterator<Item = &mut DenseWeights> {
        let towers = self.towers.get_mut().expect("a panic in another thread").states();
        towers.map(|tower| tower.dense).chain([&mut self.dense])
    }

    fn set_starts(&mut self, starts: &Starts) {
        self.all_dense().for_each(|dense| dense.set_starts(starts));
        self.starts = starts.clone();
    }

    /// `stored` says for each table how the checkpoint holds it, if it is to be read.
    fn load_tables(
        &mut self,
        pool: &Pool,
        checkpoint: &Checkpoint,
        stored: &[Option<(Precision, bool)>],
    ) -> Result<(), Error> {
        let all = self.tables.iter_mut().zip(&self.model.tables).zip(stored);
        let mut targets: Vec<_> = all
            .filter_map(|((table, spec), stored)| {
                let keeps_pending = spec.bounds.admit_after.is_some();
                Some(Target {
                    form: Form::of(&spec.name, table),
                    stored: (*stored)?,
                    table,
                    keeps_pending,
                })
            })
            .collect();
        load_tables(pool, &checkpoint.chain(None)?, &mut targets, self.partitions.clone(), true)
    }

    /// Takes up the user's vectors for a new run. Tables that have not been filled get their
    /// `pretrained` values, as rows that last.
    pub fn pretrain(&mut self, supplies: &Supplies, is_filled: &[bool]) -> Result<(), Error> {
        if let Some(gap) = supplies.towers.iter().find_map(|held| held.gap.clone()) {
            return Err(Error::Failed(gap));
        }
        for ((table, spec), _) in
            self.tables.iter_mut().zip(&self.model.tables).zip(is_filled).filter(|(_, is)| !**is)
        {
            let Some(vectors) = &spec.pretrained else { continue };
            let form = Form::of(&spec.name, table);
            let mut records = Vec::new();
            let mut rows = 0;
            (supplies.read_vectors)(vectors, &mut |ids, weights| {
                form.convert(Precision::F32, &weights, 0, &mut records);
                form.adopt(&mut records);
                let set = table.share(self.partitions.clone()).set_rows(ids, &records);
                let twice = set.map_err(|_| Error::Full(spec.name.clone()))?;
                make_lasting(table, &spec.name, ids)?;
                rows += ids.len();
                if twice.is_none() && table.rows_in(self.partitions.clone()) < rows {
                    let message = "the table's `max_rows` leaves no room for all of these vectors";
                    let help = "raise it to well above their number, since each 256th of the ids has a 256th of it";
                    let error = self.model.error(&vectors.vector.key, message).help(help);
                    return Err(Error::Failed(error.to_string()));
                }
                Ok(twice)
            })?;
        }
        Ok(())
    }

    /// An export, or a table that had no bounds, does not say which rows were pretrained. Where that
    /// matters now, their file does.
    fn keep_pretrained(
        &mut self,
        checkpoint: &Checkpoint,
        stored: &[Option<(Precision, bool)>],
        supplies: &Supplies,
    ) -> Result<(), Error> {
        for ((table, spec), stored) in self.tables.iter_mut().zip(&self.model.tables).zip(stored) {
            let Some(vectors) = &spec.pretrained else { continue };
            let loses_rows =
                spec.bounds.expire_after_steps.is_some() || spec.bounds.max_rows.is_some();
            if stored.is_some() && loses_rows && !has_notes(checkpoint, &spec.name) {
                (supplies.read_vectors)(vectors, &mut |ids, _| {
                    make_lasting(table, &spec.name, ids).map(|()| None)
                })?;
            }
        }
        Ok(())
    }
}

/// Whether a checkpoint says when each of a table's rows was last trained on.
fn has_notes(checkpoint: &Checkpoint, table: &str) -> bool {
    let is_bounded = |own: &xdl_spec::Table| own.name == table && own.bounds != Bounds::default();
    let model = Model::parse(&checkpoint.manifest.model, "model.toml".as_ref(), &[]);
    checkpoint.manifest.export.is_none()
        && model.is_ok_and(|model| model.tables.iter().any(is_bounded))
}

fn make_lasting(table: &mut Table, name: &str, ids: &[u64]) -> Result<(), Error> {
    if table.note_words() == 0 {
        return Ok(());
    }
    let held: Vec<u64> = ids.iter().copied().filter(|&id| table.contains(id)).collect();
    table.share(0..PARTITIONS).make_lasting(&held).map_err(|_| Error::Full(name.to_owned()))
}
