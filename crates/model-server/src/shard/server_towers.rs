//! A shard's side of an update of the server towers.
//!
//! Each server sums its own partitions of every server's gradient, and then gathers the others'
//! sums. A shard that is the only one applies its own gradient.

use std::ops::Range;

use xdl_protocol::{TowerUpdate, Version};

use crate::{Error, ServerTowerStore, Shard, server_tower_span};

impl ServerTowerStore for Shard {
    fn update_towers(&self, version: &Version, update: &TowerUpdate) -> Result<(), Error> {
        self.apply_tower_sum(version, update, None)
    }
}

impl Shard {
    pub fn tower_names(&self) -> impl Iterator<Item = &str> {
        self.model.server_towers.iter().map(|tower| tower.name.as_str())
    }

    /// The part of this server's gradient that the server of `partitions` sums.
    pub fn tower_gradient(
        &self,
        version: &Version,
        update: &TowerUpdate,
        partitions: Range<usize>,
    ) -> Result<Vec<f32>, Error> {
        let span = server_tower_span(&self.model, &self.graph.server_towers, partitions);
        let state = self.caught_up_state(version)?;
        let mut towers = state.parameters().towers();
        Ok(towers.sealed(update)?[span].to_vec())
    }

    /// This server's part of the sum, which `computed` sets if it is not there yet.
    pub fn tower_sum(
        &self,
        version: &Version,
        update: &TowerUpdate,
        computed: Option<Vec<f32>>,
    ) -> Result<Vec<f32>, Error> {
        let state = self.caught_up_state(version)?;
        let mut towers = state.parameters().towers();
        towers.sealed(update)?;
        if towers.summed.is_none() {
            towers.summed = computed;
        }
        towers
            .summed
            .clone()
            .ok_or_else(|| Error::Lost("it lacks the summed gradient of the server towers".into()))
    }

    /// Applies all servers' summed gradient. Without `sum`, this server is the only one.
    pub fn apply_tower_sum(
        &self,
        version: &Version,
        update: &TowerUpdate,
        sum: Option<&[f32]>,
    ) -> Result<(), Error> {
        let state = self.caught_up_state(version)?;
        state.parameters().towers().apply(&self.pool, update, state.total_steps, sum)
    }
}
