//! One server tower with its content and its forward cache.
//!
//! Until the weights change, each id goes forward only once, however many workers ask for it. The
//! cache keeps every layer's value, so that the backward pass needs no forward pass of its own.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use ahash::AHashMap;
use xdl_batch::Dense;
use xdl_checkpoint::TowerCounts;
use xdl_executor::Gradients;
use xdl_kernels::Pool;
use xdl_table::Absent;
use xdl_weights::{LoadedContent, ServerTowerNetwork};

use crate::Error;

/// How much content goes through a server tower at a time.
const BLOCK_FLOATS: usize = 4 << 20;
/// Past this, the cache starts afresh. Only a long evaluation fills it.
const CACHE_FLOATS: usize = 1 << 27;
/// How much content one thread reads at a time.
const IDS_AT_A_TIME: usize = 64;

pub(crate) struct CachedServerTower {
    pub name: String,
    pub loaded: Arc<LoadedContent>,
    pub network: ServerTowerNetwork,
    /// What [`LoadedContent::counts`] counts, but through all generations.
    pub counts: TowerCounts,
    /// Each cached id's row of `values`.
    rows: AHashMap<u64, u32>,
    /// The value of each layer. The last is the output.
    values: Vec<Dense>,
}

/// An id that has content.
struct CachedId {
    /// Its place among the ids that were asked for.
    position: usize,
    /// Its row of the cache.
    row: usize,
}

impl CachedServerTower {
    pub fn new(
        name: String,
        loaded: Arc<LoadedContent>,
        network: ServerTowerNetwork,
    ) -> CachedServerTower {
        let empty = |width| Dense { width, values: Vec::new() };
        let values = network.value_widths().map(empty).collect();
        let counts = TowerCounts::default();
        CachedServerTower { name, loaded, network, counts, rows: AHashMap::new(), values }
    }

    /// Fills `out`, which is `[ids, outputs]`. An id with no content reads as `absent` says.
    pub fn read(
        &mut self,
        pool: &Pool,
        ids: &[u64],
        absent: Absent,
        out: &mut [f32],
    ) -> Result<(), Error> {
        let cached = self.fill_cache(pool, ids)?;
        let outputs = self.values.last().expect("it has a layer");
        for row in out.chunks_mut(outputs.width) {
            absent.fill(row);
        }
        for id in &cached {
            let output = outputs.samples(id.row..id.row + 1);
            out[id.position * outputs.width..][..outputs.width].copy_from_slice(output);
        }
        let without_content = (ids.len() - cached.len()) as u64;
        self.counts.ids_without_content += without_content;
        self.loaded.counts.ids.fetch_add(ids.len() as u64, Ordering::Relaxed);
        self.loaded.counts.ids_without_content.fetch_add(without_content, Ordering::Relaxed);
        Ok(())
    }

    /// Takes the gradients of distinct ids' outputs, `[ids, outputs]`, back through the server tower
    /// in the ids' order. Adds `scale` times its weights' gradient to `sums`.
    pub fn backward(
        &mut self,
        pool: &Pool,
        ids: &[u64],
        d_outputs: &[f32],
        scale: f32,
        sums: &mut [f32],
    ) -> Result<(), Error> {
        let cached = self.fill_cache(pool, ids)?;
        let output_width = d_outputs.len() / ids.len().max(1);
        let mut gradients = Gradients::default();
        for block in cached.chunks(self.block_ids()) {
            let positions = block.iter().map(|id| id.position);
            let block_ids: Vec<u64> = positions.clone().map(|position| ids[position]).collect();
            let content = self.content(pool, &block_ids);
            let d_output = gather(d_outputs, output_width, positions);
            let mut values = Vec::new();
            for layer in &self.values {
                values.push(gather(&layer.values, layer.width, block.iter().map(|id| id.row)));
            }
            self.network
                .backward(pool, content, &values, d_output, &mut gradients)
                .map_err(|_| Error::Diverged(self.name.clone()))?;
            for (sum, gradient) in sums.iter_mut().zip(&gradients.dense) {
                *sum += scale * gradient;
            }
        }
        Ok(())
    }

    /// Forgets all that was computed with the earlier weights.
    pub fn weights_changed(&mut self) {
        self.network.weights_changed();
        self.clear_cache();
    }

    fn clear_cache(&mut self) {
        self.rows.clear();
        for layer in &mut self.values {
            layer.values.clear();
        }
    }

    /// Runs the server tower for those of `ids` that have content and are not in the cache yet.
    /// Returns all that have content, in order.
    fn fill_cache(&mut self, pool: &Pool, ids: &[u64]) -> Result<Vec<CachedId>, Error> {
        if self.values.iter().map(|layer| layer.values.len()).sum::<usize>() > CACHE_FLOATS {
            self.clear_cache();
        }
        let mut cached = Vec::new();
        let mut missing = Vec::new();
        for (position, &id) in ids.iter().enumerate() {
            if !self.loaded.content.table().contains(id) {
                continue;
            }
            let next_row = self.rows.len() as u32;
            let row = *self.rows.entry(id).or_insert(next_row);
            if row == next_row {
                missing.push(id);
            }
            cached.push(CachedId { position, row: row as usize });
        }
        for block in missing.chunks(self.block_ids()) {
            let content = self.content(pool, block);
            let computed = match self.network.forward(pool, content) {
                Ok(computed) => computed,
                Err(error) => {
                    // The missing ids have rows, but no values.
                    self.clear_cache();
                    return Err(error.into());
                }
            };
            for (layer, more) in self.values.iter_mut().zip(computed) {
                layer.values.extend(more.values);
            }
        }
        self.counts.runs += missing.len() as u64;
        self.loaded.counts.runs.fetch_add(missing.len() as u64, Ordering::Relaxed);
        Ok(cached)
    }

    /// How many ids go through at a time.
    fn block_ids(&self) -> usize {
        let value_floats: usize = self.network.value_widths().sum();
        BLOCK_FLOATS.div_ceil(self.loaded.content.table().dim().max(value_floats))
    }

    /// The content vectors of these ids.
    fn content(&self, pool: &Pool, ids: &[u64]) -> Dense {
        let table = self.loaded.content.table();
        let width = table.dim();
        let mut values = vec![0.0; ids.len() * width];
        let pieces = ids.chunks(IDS_AT_A_TIME).zip(values.chunks_mut(IDS_AT_A_TIME * width));
        pool.map(pieces, |(ids, out)| table.read(pool.isa(), ids, Absent::Zeros, out));
        Dense { width, values }
    }
}

/// Some `rows` of a matrix that is `width` wide.
fn gather(matrix: &[f32], width: usize, rows: impl ExactSizeIterator<Item = usize>) -> Dense {
    let mut values = Vec::with_capacity(rows.len() * width);
    for row in rows {
        values.extend_from_slice(&matrix[row * width..][..width]);
    }
    Dense { width, values }
}
