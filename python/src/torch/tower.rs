//! A `Tower` of `xdl/_torch/tower.py`, as a back end.

use std::sync::Arc;

use numpy::{PyArray1, PyReadonlyArray1, PyReadwriteArray1};
use pyo3::prelude::*;
use xdl_backend::{Backend, Placement};
use xdl_batch::Dense;
use xdl_executor::{Error, Gradients, Inputs, are_losses_sound, check_size, may_round};
use xdl_graph::Graph;
use xdl_kernels::Pool;

use super::calls::{entry_points, in_python};
use super::packing::{BatchShape, PackedBatch, stacks};

/// All that is needed to make one more tower.
pub struct Recipe {
    pub description: String,
    pub graph: Arc<Graph>,
    pub feature_tables: Vec<usize>,
    pub placement: Placement,
}

impl Recipe {
    pub fn build(&self, py: Python) -> PyResult<Py<PyAny>> {
        let Placement { worker, threads } = self.placement;
        Ok(entry_points(py)?
            .call_method1("new_tower", (&self.description, worker, threads))?
            .unbind())
    }
}

pub struct TorchTower {
    recipe: Arc<Recipe>,
    /// One that is shared gets its own at its first batch.
    tower: Option<Py<PyAny>>,
    weights: Arc<Vec<f32>>,
    home: Home,
}

/// Where the weights are trained.
#[derive(Clone, Copy, PartialEq)]
enum Home {
    Host { is_uploaded: bool },
    Device,
}

/// What `Tower.gradients` returns.
#[derive(FromPyObject)]
struct Computed<'py> {
    losses: Vec<f64>,
    is_finite: bool,
    stacks: Vec<PyReadonlyArray1<'py, f32>>,
    dense: Option<PyReadonlyArray1<'py, f32>>,
}

impl TorchTower {
    pub fn with_host_weights(recipe: Arc<Recipe>, tower: Py<PyAny>) -> TorchTower {
        let home = Home::Host { is_uploaded: false };
        TorchTower { recipe, tower: Some(tower), weights: Arc::default(), home }
    }

    pub fn with_device_weights(recipe: Arc<Recipe>, tower: Py<PyAny>) -> TorchTower {
        TorchTower { home: Home::Device, ..TorchTower::with_host_weights(recipe, tower) }
    }

    /// The Python tower, with the current weights.
    fn ready<'py>(&mut self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let tower = match &mut self.tower {
            Some(tower) => tower,
            unbuilt => unbuilt.insert(self.recipe.build(py)?),
        };
        if let Home::Host { is_uploaded: is_uploaded @ false } = &mut self.home {
            tower.call_method1(py, "load", (PyArray1::from_slice(py, &self.weights),))?;
            *is_uploaded = true;
        }
        Ok(tower.bind(py).clone())
    }

    fn logits_of(&self, arrays: Bound<PyAny>) -> PyResult<Vec<Dense>> {
        let arrays: Vec<PyReadonlyArray1<f32>> = arrays.extract()?;
        let outputs = arrays.iter().zip(self.recipe.graph.output_widths());
        outputs
            .map(|(array, width)| Ok(Dense { width, values: array.as_slice()?.into() }))
            .collect()
    }

    /// Cuts each stack's gradient into its tables'.
    fn take_gradients(
        &self,
        computed: &Computed,
        inputs: Inputs,
        gradients: &mut Gradients,
    ) -> PyResult<()> {
        gradients.tables.resize_with(inputs.rows.len(), Vec::new);
        for (tables, stack) in stacks(&self.recipe.graph).into_iter().zip(&computed.stacks) {
            let mut rest = stack.as_slice()?;
            for table in tables {
                let own =
                    rest.split_off(..inputs.rows[table].len()).expect("as large as its stack");
                own.clone_into(&mut gradients.tables[table]);
            }
        }
        gradients.dense.clear();
        if let Some(dense) = &computed.dense {
            gradients.dense.extend_from_slice(dense.as_slice()?);
        }
        Ok(())
    }
}

/// Copies the batch into the tower's staging buffers, which are pinned on a GPU.
fn stage(tower: &Bound<PyAny>, packed: PackedBatch) -> PyResult<BatchShape> {
    let floats: usize = packed.floats.iter().map(|piece| piece.len()).sum();
    let buffers = tower.call_method1("stage", (packed.integers.len(), floats))?;
    let (mut integers, mut floats): (PyReadwriteArray1<i64>, PyReadwriteArray1<f32>) =
        buffers.extract()?;
    integers.as_slice_mut()?.copy_from_slice(&packed.integers);
    let mut rest = floats.as_slice_mut()?;
    for piece in &packed.floats {
        rest.split_off_mut(..piece.len()).expect("sized above").copy_from_slice(piece);
    }
    Ok(packed.shape)
}

impl Backend for TorchTower {
    fn weights(&self) -> &[f32] {
        &self.weights
    }

    fn weights_mut(&mut self) -> &mut Vec<f32> {
        if let Home::Host { is_uploaded } = &mut self.home {
            *is_uploaded = false;
        }
        Arc::make_mut(&mut self.weights)
    }

    fn load_for_scoring(&mut self, _: &Pool, weights: Vec<f32>) {
        *self.weights_mut() = weights;
    }

    fn share(&self) -> Box<dyn Backend> {
        Box::new(TorchTower {
            recipe: self.recipe.clone(),
            tower: None,
            weights: self.weights.clone(),
            home: Home::Host { is_uploaded: false },
        })
    }

    fn logits(&mut self, _: &Pool, inputs: Inputs) -> Result<Vec<Dense>, Error> {
        let Recipe { graph, feature_tables, .. } = &*self.recipe;
        check_size(graph, inputs)?;
        let packed = PackedBatch::new(graph, feature_tables, inputs);
        in_python(|py| {
            let tower = self.ready(py)?;
            self.logits_of(tower.call_method1("logits", (stage(&tower, packed)?,))?)
        })
    }

    fn gradients(
        &mut self,
        _: &Pool,
        inputs: Inputs,
        batch_number: u64,
        gradients: &mut Gradients,
    ) -> Result<Vec<f64>, Error> {
        let Recipe { graph, feature_tables, .. } = &*self.recipe;
        check_size(graph, inputs)?;
        let mut packed = PackedBatch::new(graph, feature_tables, inputs);
        packed.add_targets(graph, inputs, batch_number);
        let rounds = may_round(graph, inputs);
        let wants_dense = self.home != Home::Device;
        let finite_losses = in_python(|py| {
            let tower = self.ready(py)?;
            let arguments = (stage(&tower, packed)?, batch_number, rounds, wants_dense);
            let computed: Computed = tower.call_method1("gradients", arguments)?.extract()?;
            self.take_gradients(&computed, inputs, gradients)?;
            Ok(computed.is_finite.then_some(computed.losses))
        })?;
        finite_losses
            .filter(|losses| are_losses_sound(&self.recipe.graph, losses))
            .ok_or(Error::Diverged)
    }

    fn last_logits(&self) -> Result<Vec<Dense>, Error> {
        let tower = self.tower.as_ref().expect("it has computed a batch");
        in_python(|py| self.logits_of(tower.bind(py).call_method0("last_logits")?))
    }
}
