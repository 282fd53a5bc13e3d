//! One table of a checkpoint, as plain ids and rows.

use xdl_batch::Dense;
use xdl_batch::id::PARTITIONS;
use xdl_checkpoint::Checkpoint;
use xdl_kernels::Pool;
use xdl_spec::nearest;
use xdl_table::{Absent, Table};
use xdl_weights::{TableToLoad, load_tables, stored_precision};

use crate::{Error, Network};

/// The rows that scoring looks up. A server tower's are its outputs.
pub struct StoredTable {
    /// In rising order, as signed numbers.
    pub ids: Vec<i64>,
    pub rows: Dense,
}

impl Network {
    /// The place of the table that has this name, or that the feature of this name reads.
    pub fn find_table(&self, name: &str) -> Result<usize, Error> {
        let model = &self.model;
        let tables = model.tables.iter().map(|table| table.name.as_str()).zip(0..);
        let features = model.all_sparse().map(|feature| (feature.name.as_str(), feature.table));
        if let Some((_, place)) = tables.chain(features).find(|(own, _)| *own == name) {
            return Ok(place);
        }
        let names: Vec<_> = model.tables.iter().map(|table| table.name.as_str()).collect();
        let help = match nearest(name, names.iter().copied()) {
            Some(near) => format!("did you mean `{near}`?"),
            None => format!("its tables are {names:?}"),
        };
        Err(Error::Usage(format!("the model has no table `{name}`\n  help: {help}")))
    }

    /// Loads the table at `place` and no other. This must be the checkpoint's own network.
    pub fn stored_table(
        &self,
        pool: &Pool,
        checkpoint: &Checkpoint,
        place: usize,
    ) -> Result<StoredTable, Error> {
        let _reading = checkpoint.mark_as_read();
        let table = self.load_table(pool, checkpoint, place)?;
        let mut ids = Vec::new();
        for partition in 0..PARTITIONS {
            table.scan(partition, |id, row| ids.extend(row.map(|_| id.cast_signed())));
        }
        ids.sort_unstable();
        let mut values = vec![0.0; ids.len() * table.dim()];
        table.read(pool.isa(), bytemuck::cast_slice(&ids), Absent::Marked, &mut values);
        Ok(StoredTable { ids, rows: Dense { width: table.dim(), values } })
    }

    fn load_table(
        &self,
        pool: &Pool,
        checkpoint: &Checkpoint,
        place: usize,
    ) -> Result<Table, Error> {
        let spec = &self.model.tables[place];
        // Only an export holds a server tower's outputs.
        if spec.tower.is_some() && checkpoint.manifest.export.is_none() {
            let mut all = self.tower_outputs(pool, checkpoint, &[])?.into_iter();
            return Ok(all.find(|outputs| outputs.place == place).expect("one for each").table);
        }
        let mut table = Table::for_scoring(spec, stored_precision(&checkpoint.manifest, spec));
        let target = TableToLoad::for_scoring(&mut table, spec, checkpoint);
        load_tables(pool, &checkpoint.chain(None)?, &mut [target], 0..PARTITIONS, false)?;
        Ok(table)
    }
}
