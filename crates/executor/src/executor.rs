//! The calls that run a graph on a batch.

use std::sync::Arc;

use xdl_batch::{Dense, Shared};
use xdl_graph::{Graph, LossFunction, NodeId, Op, TaskLoss};
use xdl_kernels::Pool;

use crate::bf16::may_round;
use crate::context::{Context, Mode};
use crate::error::Error;
use crate::inputs::{Gradients, Inputs};
use crate::program::{Program, cached_nodes};
use crate::reduce::reduce;
use crate::weights::{Packing, Weights};
use crate::workspace::Workspace;

/// A mean loss that only runaway weights reach.
const DIVERGED_LOSS: f64 = 1e12;

/// A graph with its dense weights, and the buffers for one batch at a time.
///
/// Fill [`Executor::weights_mut`], and then call [`Executor::gradients`] or [`Executor::logits`].
/// Each call packs the weights for its matrix products, unless they are still packed for it.
pub struct Executor {
    graph: Arc<Graph>,
    pub(crate) weights: Arc<Weights>,
    programs: Arc<Programs>,
    workspace: Workspace,
}

struct Programs {
    logits: Program,
    gradients: Program,
    forward: Program,
    backward: Program,
    /// The nodes whose values `forward` puts out, and `backward` takes.
    cached_nodes: Vec<NodeId>,
}

impl Executor {
    /// It has no weights yet.
    pub fn new(graph: Arc<Graph>) -> Executor {
        let cached_nodes = cached_nodes(&graph);
        let programs = Programs {
            logits: Program::forward(&graph, &graph.outputs),
            gradients: Program::training(&graph),
            forward: Program::forward(&graph, &cached_nodes),
            backward: Program::backward(&graph, &cached_nodes),
            cached_nodes,
        };
        Executor {
            weights: Arc::default(),
            programs: Arc::new(programs),
            workspace: Workspace::new(&graph),
            graph,
        }
    }

    /// The flat vector that the graph's layout describes.
    pub fn weights(&self) -> &[f32] {
        self.weights.flat()
    }

    /// The flat vector, to fill or to change.
    pub fn weights_mut(&mut self) -> &mut Vec<f32> {
        Arc::make_mut(&mut self.weights).flat_mut()
    }

    /// Sets the weights and packs them for [`Executor::logits`] at once, so that all executors from
    /// [`Executor::share`] use that one packed copy.
    pub fn load_for_scoring(&mut self, pool: &Pool, weights: Vec<f32>) {
        *self.weights_mut() = weights;
        self.pack(pool, Packing::Scoring);
    }

    /// An executor for another thread, with buffers of its own. The two share their weights until
    /// one of them changes or repacks them.
    pub fn share(&self) -> Executor {
        Executor {
            graph: self.graph.clone(),
            weights: self.weights.clone(),
            programs: self.programs.clone(),
            workspace: Workspace::new(&self.graph),
        }
    }

    /// Each task's logits. A row's do not depend on the other rows. `shared` says which features a
    /// ranking request gives only once for each group of rows.
    pub fn logits(
        &mut self,
        pool: &Pool,
        inputs: Inputs,
        shared: Option<&Shared>,
    ) -> Result<Vec<Dense>, Error> {
        self.pack(pool, Packing::Scoring);
        let context = Context::new(pool.isa(), &self.graph, &self.weights, inputs, Mode::Scoring);
        match shared {
            Some(shared) => self.workspace.run_shared(pool, context, shared)?,
            None => self.workspace.run(pool, context, &self.programs.logits)?,
        }
        Ok(self.last_logits())
    }

    /// Fills `gradients` from the batch's targets. Returns each task's loss, and then each auxiliary
    /// loss. `batch_number` seeds dropout.
    pub fn gradients(
        &mut self,
        pool: &Pool,
        inputs: Inputs,
        batch_number: u64,
        gradients: &mut Gradients,
    ) -> Result<Vec<f64>, Error> {
        self.pack(pool, Packing::Training { is_bf16: may_round(&self.graph, inputs) });
        let mode = Mode::Training { batch_number };
        let context = Context::new(pool.isa(), &self.graph, &self.weights, inputs, mode);
        self.workspace.run(pool, context, &self.programs.gradients)?;
        let is_finite = reduce(pool, context, self.workspace.frames(), gradients);
        self.write_batch_statistics(&mut gradients.dense);

        let statistics = &gradients.dense[self.graph.layout.trained_floats()..];
        let losses = self.workspace.losses();
        let mut tasks = self.graph.task_losses.iter().zip(&losses);
        let are_losses_sound = tasks.all(|(task, &loss)| loss < loss_limit(task));
        if is_finite && pool.isa().all_finite(statistics) && are_losses_sound {
            Ok(losses)
        } else {
            Err(Error::Diverged)
        }
    }

    /// The logits that the last call of [`Executor::logits`] or [`Executor::gradients`] computed.
    pub fn last_logits(&self) -> Vec<Dense> {
        self.workspace.values(&self.graph, &self.graph.outputs)
    }

    /// The nodes whose values [`Executor::forward`] returns, in order: the vectors that linear ops,
    /// activations and L2 normalisation put out.
    pub fn cached_nodes(&self) -> &[NodeId] {
        &self.programs.cached_nodes
    }

    /// The first half of training a graph whose outputs' gradients come from elsewhere, and later.
    /// Returns the values of the [`Executor::cached_nodes`], each `[rows, width]`.
    ///
    /// The graph must have no dropout, batch norm or auxiliary loss.
    pub fn forward(&mut self, pool: &Pool, inputs: Inputs) -> Result<Vec<Dense>, Error> {
        self.pack_for_given_gradients(pool);
        let context = Context::new(pool.isa(), &self.graph, &self.weights, inputs, Mode::Scoring);
        self.workspace.run(pool, context, &self.programs.forward)?;
        Ok(self.workspace.values(&self.graph, self.cached_nodes()))
    }

    /// The second half: fills `gradients` from `d_outputs`, the gradient of each output.
    ///
    /// `cached_values` has what [`Executor::forward`] returned for each of these rows under the same
    /// weights. The rows may come from several of its calls, in any order.
    pub fn backward(
        &mut self,
        pool: &Pool,
        inputs: Inputs,
        cached_values: &[Dense],
        d_outputs: &[Dense],
        gradients: &mut Gradients,
    ) -> Result<(), Error> {
        assert_eq!(d_outputs.len(), self.graph.outputs.len(), "a gradient for each output");
        self.pack_for_given_gradients(pool);
        let mode = Mode::Backward { cached_values, d_outputs };
        let context = Context::new(pool.isa(), &self.graph, &self.weights, inputs, mode);
        self.workspace.run(pool, context, &self.programs.backward)?;
        let is_finite = reduce(pool, context, self.workspace.frames(), gradients);
        if is_finite { Ok(()) } else { Err(Error::Diverged) }
    }

    /// Both halves use one packing, so that calls of them can alternate at no cost.
    fn pack_for_given_gradients(&mut self, pool: &Pool) {
        assert!(
            !self.graph.differs_in_training() && self.graph.auxiliary_losses.is_empty(),
            "this graph can only be trained on its own losses"
        );
        self.pack(pool, Packing::Training { is_bf16: false });
    }

    fn pack(&mut self, pool: &Pool, packing: Packing) {
        if !self.weights.is_packed_for(packing) {
            Arc::make_mut(&mut self.weights).pack(pool, &self.graph, packing);
        }
    }

    /// In place of a gradient, each running statistic gets the value that the batch showed for it.
    fn write_batch_statistics(&self, gradient: &mut [f32]) {
        let layout = &self.graph.layout;
        for (id, node) in self.graph.nodes.iter().enumerate() {
            if let Op::BatchNorm(op) = &node.op {
                let moments = self.workspace.moments(id);
                gradient[layout.range(op.running_mean)].copy_from_slice(&moments.observed_means);
                gradient[layout.range(op.running_variance)]
                    .copy_from_slice(&moments.observed_variances);
            }
        }
    }
}

/// The loss from which a task counts as diverged. A squared error is as large as its labels make it.
fn loss_limit(task: &TaskLoss) -> f64 {
    if let LossFunction::Mse { .. } = task.function { f64::INFINITY } else { DIVERGED_LOSS }
}
