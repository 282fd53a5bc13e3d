//! Reads the dense weights out of a checkpoint, however many servers wrote it.

use std::collections::HashMap;
use std::sync::Arc;

use xdl_batch::id::PARTITIONS;
use xdl_checkpoint::{Checked, Checkpoint, Tensor};
use xdl_graph::Layout;

use crate::{DenseWeights, Error, TensorKind, incomplete, parts_of};

/// All servers' dense tensors.
pub struct Tensors(HashMap<String, Vec<f32>>);

impl Tensors {
    pub fn read(checkpoint: &Checkpoint) -> Result<Tensors, Error> {
        let mut pieces = HashMap::new();
        for part in parts_of(checkpoint, None)? {
            let tensors = Tensor::decode(&checkpoint.read(part)?)
                .map_err(|reason| checkpoint.folder.damaged(&part.path(), reason))?;
            pieces.extend(tensors.into_iter().map(|tensor| (tensor.name, tensor.values)));
        }
        Ok(Tensors(pieces))
    }

    /// One tensor, if its pieces come to `len` values.
    pub fn take(&mut self, name: &str, len: usize) -> Option<Vec<f32>> {
        let mut values = self.0.remove(name).unwrap_or_default();
        while let Some(piece) = self.0.remove(&format!("{name}[{}]", values.len())) {
            values.extend(piece);
        }
        (values.len() == len).then_some(values)
    }
}

/// Fills each of `all` from the checkpoint's dense files.
pub fn load_dense<'a>(
    checkpoint: &Checkpoint,
    all: impl IntoIterator<Item = &'a mut DenseWeights>,
) -> Result<(), Error> {
    let mut tensors = Tensors::read(checkpoint)?;
    for dense in all {
        dense.set(|parameter, name, kind| match tensors.take(name, parameter.range.len()) {
            None if kind != TensorKind::LastWeights => Err(incomplete(checkpoint, name)),
            found => Ok(found),
        })?;
    }
    Ok(())
}

impl DenseWeights {
    /// A checkpoint's whole flat vector.
    pub fn stored(layout: Arc<Layout>, checkpoint: &Checkpoint) -> Result<Vec<f32>, Error> {
        let mut dense = DenseWeights::new(layout, 0..PARTITIONS, Vec::new());
        let mut flat = Vec::new();
        load_dense(checkpoint, [&mut dense])?;
        dense.export(false, &mut flat);
        Ok(flat)
    }
}
