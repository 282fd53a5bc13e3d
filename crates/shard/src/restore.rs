//! A shard's weights at a generation's start: the run's own, another run's, or the first ones.

use std::sync::Arc;

use xdl_batch::Precision;
use xdl_checkpoint::{Checkpoint, RunFolder};
use xdl_kernels::Pool;
use xdl_spec::Vectors;

use crate::files::{Form, stored_precision};
use crate::load::{Target, load_dense, load_tables};
use crate::{Error, Held, Inheritance, Parameters};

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
            _ if step > 0 => return self.resume(pool, &run.required(step)?).map(|()| true),
            _ => None,
        };
        let mut is_filled = vec![false; self.tables.len()];
        if let Some(origin) = origin {
            // Damage to another run's checkpoint is no reason to set one of this run's aside.
            let inherited =
                origin.map_err(Error::from).and_then(|origin| self.inherit(pool, &origin));
            is_filled =
                inherited.map_err(|error| Error::Failed(format!("train.init_from: {error}")))?;
        }
        self.pretrain(supplies, &is_filled).map(|()| false)
    }

    fn resume(&mut self, pool: &Pool, checkpoint: &Checkpoint) -> Result<(), Error> {
        let mut all = vec![&mut self.dense];
        for (name, dense, counts) in
            self.towers.get_mut().expect("a panic in another thread").parts()
        {
            // The counts are summed over the servers, so one carries those of the past.
            let stored = checkpoint.manifest.server_towers.get(name).copied();
            *counts = stored.filter(|_| self.partitions.start == 0).unwrap_or_default();
            all.push(dense);
        }
        load_dense(checkpoint, all)?;
        let stored = |spec: &xdl_spec::Table| {
            spec.tower.is_none().then(|| (stored_precision(&checkpoint.manifest, spec), true))
        };
        self.load_tables(
            pool,
            checkpoint,
            &self.model.tables.iter().map(stored).collect::<Vec<_>>(),
        )
    }

    /// Returns which tables it has filled.
    fn inherit(&mut self, pool: &Pool, origin: &Checkpoint) -> Result<Vec<bool>, Error> {
        let inheritance = Inheritance::new(&self.model, &self.graph, origin)
            .map_err(|error| Error::Failed(error.to_string()))?;
        let towers = self
            .towers
            .get_mut()
            .expect("a panic in another thread")
            .parts()
            .map(|(_, dense, _)| dense);
        inheritance.load_dense(origin, towers.chain([&mut self.dense]))?;
        self.load_tables(pool, origin, &inheritance.tables)?;
        Ok(inheritance.tables.iter().map(Option::is_some).collect())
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

    /// Gives their `pretrained` values to the tables that have not been filled.
    pub fn pretrain(&mut self, supplies: &Supplies, is_filled: &[bool]) -> Result<(), Error> {
        for ((table, spec), _) in
            self.tables.iter_mut().zip(&self.model.tables).zip(is_filled).filter(|(_, is)| !**is)
        {
            let Some(vectors) = &spec.pretrained else { continue };
            let (form, mut records) = (Form::of(&spec.name, table), Vec::new());
            (supplies.read_vectors)(vectors, &mut |ids, weights| {
                form.convert(Precision::F32, &weights, 0, &mut records);
                let set = table.share(self.partitions.clone()).set_rows(ids, &records);
                set.map_err(|_| Error::Full(spec.name.clone()))
            })?;
        }
        Ok(())
    }
}
