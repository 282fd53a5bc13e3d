//! Passes a version's rows from one process to another, a page at a time and bit for bit.

use std::sync::Arc;

use ahash::AHashSet;
use xdl_batch::Precision;
use xdl_kernels::Isa;
use xdl_spec::Model;
use xdl_table::{Records, Table};
use xdl_weights::Error;

use super::{ServingTables, TableVersion};

const PAGE_BYTES: usize = if cfg!(test) { 256 } else { 32 << 20 };

/// Some rows of one partition of one table, by rising id.
pub struct RowPage {
    pub rows: Records,
    /// Where the next page begins, unless this is the last.
    pub next_id: Option<u64>,
}

impl TableVersion {
    /// How each table holds its rows.
    pub fn precisions(&self) -> Vec<Precision> {
        self.stack.layers()[0].tables.iter().map(Table::precision).collect()
    }

    /// The rows from `first_id` on. Pages go by id, since a fold between two calls moves the rows.
    pub fn page(&self, table: usize, partition: usize, first_id: u64) -> RowPage {
        let all = self.stack.layers();
        let layers = self.own(&all);
        let words = layers[0].tables[table].record_words();
        let mut ids = Vec::new();
        for layer in layers {
            layer.tables[table].scan(partition, |id, _| {
                if id >= first_id {
                    ids.push(id);
                }
            });
        }
        ids.sort_unstable();
        ids.dedup();
        let most_ids = PAGE_BYTES.div_ceil(size_of::<u64>() + words * size_of::<f32>());
        let next_id = ids.get(most_ids).copied();
        ids.truncate(most_ids);

        // A higher layer has the last word.
        let mut records = vec![0.0; ids.len() * words];
        let mut has_row = vec![false; ids.len()];
        for layer in layers {
            layer.tables[table].scan(partition, |id, row| {
                let Ok(at) = ids.binary_search(&id) else { return };
                has_row[at] = row.is_some();
                if let Some(row) = row {
                    records[at * words..][..words].copy_from_slice(row);
                }
            });
        }
        drop(all);

        let mut rows = Records::default();
        for (at, record) in records.chunks(words).enumerate().filter(|(at, _)| has_row[*at]) {
            rows.ids.push(ids[at]);
            rows.words.extend_from_slice(record);
        }
        RowPage { rows, next_id }
    }
}

impl ServingTables {
    /// Loads the version with this fingerprint from `page`, which stands for another process's
    /// [`TableVersion::page`]. As from a checkpoint, it keeps only what differs from the newest version.
    pub fn copy(
        &self,
        isa: Isa,
        model: &Model,
        precisions: &[Precision],
        fingerprint: &str,
        page: impl Fn(usize, usize, u64) -> Result<RowPage, Error>,
    ) -> Result<Arc<TableVersion>, Error> {
        let mut layer = self.next_layer(model, precisions);
        for (index, table) in layer.tables.iter_mut().enumerate() {
            let full = |_| Error::Full(layer.names[index].clone());
            for partition in self.partitions.clone() {
                let mut range = table.partition_range(partition..partition + 1);
                let mut staying = AHashSet::new();
                let mut next = Some(0);
                while let Some(first_id) = next {
                    let RowPage { mut rows, next_id } = page(index, partition, first_id)?;
                    if let Some(stack) = &layer.stack {
                        staying.extend(&rows.ids);
                        rows = stack.difference(isa, index, &rows.ids, &rows.words).changed;
                    }
                    range.set_rows(&rows.ids, &rows.words).map_err(full)?;
                    next = next_id;
                }
                if let Some(stack) = &layer.stack {
                    let gone = stack.ids_without(index, partition..partition + 1, &staying);
                    range.set_rowless(&gone, &[]).map_err(full)?;
                }
            }
        }
        Ok(self.publish(layer, fingerprint.to_owned()))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use xdl_batch::Random;
    use xdl_batch::id::{PARTITIONS, partition};

    use super::*;
    use crate::Tables;

    const MODEL: &str = r#"
        data.train = "rows.parquet"
        sparse.user = { dim = 1 }
        layers.logit = { type = "mlp", inputs = ["user"], output_units = 1 }
        tasks.click = {}
    "#;

    fn page_of(rows: &BTreeMap<u64, f32>, wanted: usize) -> RowPage {
        let own = rows.iter().filter(|(id, _)| partition(**id) == wanted);
        let (ids, words) = own.map(|(&id, &weight)| (id, weight)).unzip();
        RowPage { rows: Records { ids, words }, next_id: None }
    }

    fn rows_of(version: &TableVersion) -> BTreeMap<u64, f32> {
        let mut all = BTreeMap::new();
        for partition in 0..PARTITIONS {
            let mut next = Some(0);
            while let Some(first_id) = next {
                let RowPage { rows, next_id } = version.page(0, partition, first_id);
                all.extend(rows.ids.into_iter().zip(rows.words));
                next = next_id;
            }
        }
        all
    }

    #[test]
    fn copies_of_layered_versions_equal_plain_maps_before_and_after_a_fold() {
        let model = Model::parse_stored(MODEL, "model.toml".as_ref()).unwrap();
        let copy = |into: &ServingTables, page: &dyn Fn(usize, u64) -> RowPage| {
            let page = |_, partition, first_id| Ok(page(partition, first_id));
            into.copy(Isa::best(), &model, &[Precision::F32], "", page).unwrap()
        };
        let giver = ServingTables::new(0..PARTITIONS);
        let taker = ServingTables::new(0..PARTITIONS);
        let mut random = Random::new(1, "test");
        let mut kept = Vec::new();
        for _ in 0..4 {
            let mut row = |_| (random.bits() % 20_000, (random.bits() % 3) as f32);
            let rows: BTreeMap<u64, f32> = (0..20_000).map(&mut row).collect();
            let given = copy(&giver, &|partition, _| page_of(&rows, partition));
            assert!(given.page(0, 0, 0).next_id.is_some());
            let taken = copy(&taker, &|partition, first_id| given.page(0, partition, first_id));
            kept.push((rows, given, taken));
        }
        while !kept.is_empty() {
            for (rows, given, taken) in &kept {
                assert!(rows_of(given) == *rows && rows_of(taken) == *rows);
            }
            kept.remove(kept.len() / 3);
            giver.tidy().unwrap();
            taker.tidy().unwrap();
        }
    }
}
