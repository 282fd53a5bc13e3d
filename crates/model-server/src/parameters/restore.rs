//! A shard's weights at a generation's start: the run's own, another run's, or the first ones.

use xdl_batch::Precision;
use xdl_batch::id::PARTITIONS;
use xdl_checkpoint::{Checkpoint, OptimizerStarts, RunFolder};
use xdl_kernels::Pool;
use xdl_spec::{Bounds, Model};
use xdl_table::Table;
use xdl_weights::{
    DenseWeights, Error, RecordFormat, SideInputs, StoredAs, TableToLoad, check_content_checksum,
    load_dense, load_tables, stored_precision,
};

use crate::{Inheritance, Parameters};

impl Parameters {
    /// Makes first weights those of `step`, and returns whether they are from a checkpoint of `run`.
    pub(crate) fn restore(
        &mut self,
        pool: &Pool,
        run: &RunFolder,
        step: u64,
        side_inputs: &SideInputs,
    ) -> Result<bool, Error> {
        for table in &mut self.tables {
            table.step = step;
        }
        let origin = match &self.model.train.init_from {
            Some(path) if run.checkpoint(step)?.is_none() => {
                Some(Checkpoint::at(path.as_ref(), step))
            }
            _ if step > 0 => {
                self.resume(pool, &run.required(step)?, side_inputs)?;
                return Ok(true);
            }
            _ => None,
        };
        let mut is_filled = vec![false; self.tables.len()];
        if let Some(origin) = origin {
            // Damage to another run's checkpoint is no reason to set one of this run's aside.
            let inherited = origin
                .map_err(Error::from)
                .and_then(|origin| self.inherit(pool, &origin, side_inputs));
            is_filled =
                inherited.map_err(|error| Error::Failed(format!("train.init_from: {error}")))?;
        }
        self.pretrain(side_inputs, &is_filled)?;
        Ok(false)
    }

    fn resume(
        &mut self,
        pool: &Pool,
        checkpoint: &Checkpoint,
        side_inputs: &SideInputs,
    ) -> Result<(), Error> {
        for (tower, content) in self.model.server_towers.iter().zip(&side_inputs.towers) {
            check_content_checksum(checkpoint, tower, content.checksum)?;
        }
        if let Some(origin) = &checkpoint.manifest.origin {
            self.set_starts(&origin.starts);
        }
        let mut all = vec![&mut self.dense];
        for tower in self.towers.get_mut().expect("a panic in another thread").states() {
            // The counts are summed over the servers, so one carries those of the past.
            let stored = checkpoint.manifest.server_towers.get(tower.name).copied();
            *tower.counts = if self.partitions.start == 0 {
                stored.unwrap_or_default()
            } else {
                Default::default()
            };
            all.push(tower.dense);
        }
        load_dense(checkpoint, all)?;
        let stored = |spec: &xdl_spec::Table| {
            let precision = stored_precision(&checkpoint.manifest, spec);
            spec.tower.is_none().then_some(StoredAs { precision, with_state: true })
        };
        let stored: Vec<_> = self.model.tables.iter().map(stored).collect();
        self.load_tables(pool, checkpoint, &stored)?;
        self.keep_pretrained(checkpoint, &stored, side_inputs)
    }

    /// Warm-starts from another run's checkpoint, and returns which tables it has filled.
    fn inherit(
        &mut self,
        pool: &Pool,
        origin: &Checkpoint,
        side_inputs: &SideInputs,
    ) -> Result<Vec<bool>, Error> {
        let inheritance = Inheritance::new(&self.model, origin)
            .map_err(|error| Error::Failed(error.to_string()))?;
        self.set_starts(&inheritance.starts);
        inheritance.load_dense(origin, self.all_dense())?;
        if !inheritance.keeps_dense_state {
            let optimizer = self.model.optimizer.dense;
            for dense in self.all_dense() {
                dense.adopt(&optimizer);
            }
        }
        self.load_tables(pool, origin, &inheritance.tables)?;
        self.keep_pretrained(origin, &inheritance.tables, side_inputs)?;
        Ok(inheritance.tables.iter().map(Option::is_some).collect())
    }

    /// The server towers' weights, and the network's.
    fn all_dense(&mut self) -> impl Iterator<Item = &mut DenseWeights> {
        let towers = self.towers.get_mut().expect("a panic in another thread").states();
        towers.map(|tower| tower.dense).chain([&mut self.dense])
    }

    fn set_starts(&mut self, starts: &OptimizerStarts) {
        for dense in self.all_dense() {
            dense.set_starts(starts);
        }
        self.starts = starts.clone();
    }

    /// `stored` says for each table how the checkpoint holds it, if it is to be read.
    fn load_tables(
        &mut self,
        pool: &Pool,
        checkpoint: &Checkpoint,
        stored: &[Option<StoredAs>],
    ) -> Result<(), Error> {
        let all = self.tables.iter_mut().zip(&self.model.tables).zip(stored);
        let mut targets = Vec::new();
        for ((table, spec), stored) in all {
            let Some(stored) = *stored else { continue };
            let format = RecordFormat::of(&spec.name, table);
            let keeps_pending = spec.bounds.admit_after.is_some();
            targets.push(TableToLoad { table, format, stored, keeps_pending });
        }
        load_tables(pool, &checkpoint.chain(None)?, &mut targets, self.partitions.clone(), true)
    }

    /// Takes up the user's vectors for a new run. Tables that have not been filled get their
    /// `pretrained` values, as rows that last.
    pub fn pretrain(&mut self, side_inputs: &SideInputs, is_filled: &[bool]) -> Result<(), Error> {
        if let Some(gap) = side_inputs.towers.iter().find_map(|content| content.gap.clone()) {
            return Err(Error::Failed(gap));
        }
        for ((table, spec), &is_filled) in
            self.tables.iter_mut().zip(&self.model.tables).zip(is_filled)
        {
            if is_filled {
                continue;
            }
            let Some(vectors) = &spec.pretrained else { continue };
            let format = RecordFormat::of(&spec.name, table);
            let mut records = Vec::new();
            let mut rows = 0;
            (side_inputs.read_vectors)(vectors, &mut |ids, weights| {
                format.convert(Precision::F32, &weights, 0, &mut records);
                format.adopt(&mut records);
                let set = table.partition_range(self.partitions.clone()).set_rows(ids, &records);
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
        stored: &[Option<StoredAs>],
        side_inputs: &SideInputs,
    ) -> Result<(), Error> {
        for ((table, spec), stored) in self.tables.iter_mut().zip(&self.model.tables).zip(stored) {
            let Some(vectors) = &spec.pretrained else { continue };
            let loses_rows =
                spec.bounds.expire_after_steps.is_some() || spec.bounds.max_rows.is_some();
            if stored.is_some() && loses_rows && !has_row_metadata(checkpoint, &spec.name) {
                (side_inputs.read_vectors)(vectors, &mut |ids, _| {
                    make_lasting(table, &spec.name, ids).map(|()| None)
                })?;
            }
        }
        Ok(())
    }
}

/// Whether a checkpoint says when each of a table's rows was last trained on.
fn has_row_metadata(checkpoint: &Checkpoint, table: &str) -> bool {
    let is_bounded = |own: &xdl_spec::Table| own.name == table && own.bounds != Bounds::default();
    let model = Model::parse(&checkpoint.manifest.model, "model.toml".as_ref(), &[]);
    checkpoint.manifest.export.is_none()
        && model.is_ok_and(|model| model.tables.iter().any(is_bounded))
}

fn make_lasting(table: &mut Table, name: &str, ids: &[u64]) -> Result<(), Error> {
    if table.metadata_words() == 0 {
        return Ok(());
    }
    let present: Vec<u64> = ids.iter().copied().filter(|&id| table.contains(id)).collect();
    table
        .partition_range(0..PARTITIONS)
        .make_lasting(&present)
        .map_err(|_| Error::Full(name.to_owned()))
}
