//! A shard's side of the modes in which each worker trains a replica of the dense weights.

use xdl_protocol::Version;

use crate::{Contribution, Error, ReplicaStore, Shard};

impl ReplicaStore for Shard {
    fn fetch(&self, version: &Version, with_state: bool) -> Result<Vec<f32>, Error> {
        let state = self.caught_up_state(version)?;
        let dense = &state.parameters().dense;
        if self.model.train.uses_all_reduce() {
            return Ok(dense.export_whole());
        }
        let mut values = Vec::new();
        dense.export(with_state, &mut values);
        Ok(values)
    }

    fn contribute(&self, version: &Version, contribution: Contribution) -> Result<(), Error> {
        self.caught_up_state(version)?.replicas.hold(contribution)
    }
}
