//! The calls that run a graph on a batch.

use std::sync::Arc;

use xdl_batch::Dense;
use xdl_graph::{Graph, LossFunction, NodeId, Op, TaskLoss};
use xdl_kernels::Pool;

use crate::bf16::may_round;
use crate::context::{Context, Mode};
use crate::error::Error;
use crate::id_blocks::IdBlocks;
use crate::inputs::{Gradients, Inputs};
use crate::plan::{Plan, PlanCache, Repetition};
use crate::program::{Program, cached_nodes};
use crate::reduce::Reducer;
use crate::weights::{Packing, Weights};
use crate::workspace::{Workspace, row_axes};

/// A mean loss that only runaway weights reach.
const DIVERGED_LOSS: f64 = 1e12;

/// A graph with its dense weights, and the buffers for one batch at a time.
///
/// Fill [`Executor::weights_mut`], and then call [`Executor::gradients`] or [`Executor::logits`].
/// Each call packs the weights for its matrix products, unless they are still packed for it.
pub struct Executor {
    graph: Arc<Graph>,
    pub(crate) weights: Arc<Weights>,
    fixed: Arc<FixedPlans>,
    scoring_plan: PlanCache,
    training_plan: PlanCache,
    /// The graph that the last batch went through.
    pub(crate) last_graph: Arc<Graph>,
    workspace: Workspace,
    pub(crate) id_blocks: IdBlocks,
    reducer: Reducer,
}

/// The plans that do not depend on the batch.
struct FixedPlans {
    logits: Plan,
    forward: Plan,
    backward: Plan,
    /// The nodes whose values `forward` puts out, and `backward` takes.
    cached_nodes: Vec<NodeId>,
}

impl Executor {
    /// It has no weights yet.
    pub fn new(graph: Arc<Graph>) -> Executor {
        let cached_nodes = cached_nodes(&graph);
        let fixed = FixedPlans {
            logits: Plan::flat(&graph, Program::forward(&graph, &graph.outputs)),
            forward: Plan::flat(&graph, Program::forward(&graph, &cached_nodes)),
            backward: Plan::flat(&graph, Program::backward(&graph, &cached_nodes)),
            cached_nodes,
        };
        Executor::with_new_buffers(graph, Arc::default(), Arc::new(fixed))
    }

    fn with_new_buffers(
        graph: Arc<Graph>,
        weights: Arc<Weights>,
        fixed: Arc<FixedPlans>,
    ) -> Executor {
        Executor {
            weights,
            fixed,
            scoring_plan: PlanCache::default(),
            training_plan: PlanCache::default(),
            last_graph: graph.clone(),
            workspace: Workspace::default(),
            id_blocks: IdBlocks::new(&graph),
            reducer: Reducer::default(),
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
        Executor::with_new_buffers(self.graph.clone(), self.weights.clone(), self.fixed.clone())
    }

    /// Each task's logits. A row's depend neither on the other rows nor on what it shares with them.
    pub fn logits(&mut self, pool: &Pool, inputs: Inputs) -> Result<Vec<Dense>, Error> {
        self.pack(pool, Packing::Scoring);
        if let Some(shared) = inputs.shared {
            let repetition = Repetition::new(Some(shared), &[]);
            let plan = self.scoring_plan.get(repetition, || Plan::scoring(&self.graph, shared));
            self.run(pool, &plan, inputs, Mode::Scoring, None)?;
        } else {
            self.run(pool, &self.fixed.clone().logits, inputs, Mode::Scoring, None)?;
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
        let per_id = self.id_blocks.fields.choose(pool, &self.graph, inputs);
        let repetition = Repetition::new(inputs.shared, &per_id);
        let new_plan = || Plan::training(&self.graph, inputs.shared, &per_id);
        let plan = self.training_plan.get(repetition, new_plan);
        self.gradients_by(pool, &plan, inputs, batch_number, gradients)
    }

    pub(crate) fn gradients_by(
        &mut self,
        pool: &Pool,
        plan: &Plan,
        inputs: Inputs,
        batch_number: u64,
        gradients: &mut Gradients,
    ) -> Result<Vec<f64>, Error> {
        let packing = Packing::Step { is_bf16: may_round(&self.graph, inputs) };
        Arc::make_mut(&mut self.weights).pack(pool, &plan.graph, packing);
        self.run(pool, plan, inputs, Mode::Training { batch_number }, Some(gradients))?;
        self.write_batch_statistics(&mut gradients.dense);
        if let [TaskLoss { function: LossFunction::NextItem(softmax), .. }] =
            &plan.graph.task_losses[..]
        {
            let negatives = &inputs.unique.items.negatives;
            let d_items = &mut gradients.tables[softmax.table];
            self.workspace.next_item.add_item_gradients(pool.isa(), negatives, d_items);
        }

        let statistics = &gradients.dense[self.graph.layout.trained_floats()..];
        let losses = self.workspace.losses();
        if pool.isa().all_finite(statistics) && are_losses_sound(&self.graph, &losses) {
            Ok(losses)
        } else {
            Err(Error::Diverged)
        }
    }

    /// The logits that the last call of [`Executor::logits`] or [`Executor::gradients`] computed.
    pub fn last_logits(&self) -> Vec<Dense> {
        self.workspace.values(&self.last_graph, &self.last_graph.outputs)
    }

    /// A value of the last batch that its program has kept.
    #[cfg(test)]
    pub(crate) fn last_values(&self, node: NodeId) -> Dense {
        self.workspace.values(&self.last_graph, &[node]).remove(0)
    }

    /// The nodes whose values [`Executor::forward`] returns, in order: the vectors that linear ops,
    /// activations and L2 normalisation put out.
    pub fn cached_nodes(&self) -> &[NodeId] {
        &self.fixed.cached_nodes
    }

    /// The first half of training a graph whose outputs' gradients come from elsewhere, and later.
    /// Returns the values of the [`Executor::cached_nodes`], each `[rows, width]`.
    ///
    /// The graph must have no dropout, batch norm or auxiliary loss.
    pub fn forward(&mut self, pool: &Pool, inputs: Inputs) -> Result<Vec<Dense>, Error> {
        self.pack_for_given_gradients(pool);
        self.run(pool, &self.fixed.clone().forward, inputs, Mode::Scoring, None)?;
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
        self.run(pool, &self.fixed.clone().backward, inputs, mode, Some(gradients))
    }

    /// Takes the batch through a plan, for which the weights are packed.
    fn run(
        &mut self,
        pool: &Pool,
        plan: &Plan,
        inputs: Inputs,
        mode: Mode,
        gradients: Option<&mut Gradients>,
    ) -> Result<(), Error> {
        self.last_graph = plan.graph.clone();
        let axes = row_axes(&self.graph, plan, inputs);
        let context = Context::new(pool.isa(), &plan.graph, &self.weights, inputs, &axes, mode);
        self.workspace.cut(&self.graph, context)?;
        self.id_blocks.forward(pool, &plan.graph, &self.weights, inputs);
        let context = Context { id_blocks: Some(&self.id_blocks), ..context };
        self.workspace.run(pool, context, plan);
        if let Some(gradients) = gradients
            && !self.reducer.run(pool, context, self.workspace.frames(), gradients)
        {
            return Err(Error::Diverged);
        }
        Ok(())
    }

    /// Both halves use one packing, so that calls of them can alternate at no cost.
    fn pack_for_given_gradients(&mut self, pool: &Pool) {
        assert!(
            !self.graph.differs_in_training() && self.graph.auxiliary_losses.is_empty(),
            "this graph can only be trained on its own losses"
        );
        self.pack(pool, Packing::GivenGradients);
    }

    fn pack(&mut self, pool: &Pool, packing: Packing) {
        if !self.weights.is_packed_for(packing) {
            Arc::make_mut(&mut self.weights).pack(pool, &self.graph, packing);
        }
    }

    /// In place of a gradient, each running statistic gets the value that the batch showed for it.
    fn write_batch_statistics(&self, gradient: &mut [f32]) {
        let layout = &self.graph.layout;
        for (id, node) in self.last_graph.nodes.iter().enumerate() {
            if let Op::BatchNorm(op) = &node.op {
                let moments = self.workspace.moments(id);
                gradient[layout.range(op.running_mean)].copy_from_slice(&moments.observed_means);
                gradient[layout.range(op.running_variance)]
                    .copy_from_slice(&moments.observed_variances);
            }
        }
    }
}

/// Whether no task's loss shows that training has diverged.
pub fn are_losses_sound(graph: &Graph, losses: &[f64]) -> bool {
    graph.task_losses.iter().zip(losses).all(|(task, &loss)| loss < loss_limit(task))
}

/// The loss from which a task counts as diverged. A squared error is as large as its labels make it.
fn loss_limit(task: &TaskLoss) -> f64 {
    if let LossFunction::Mse { .. } = task.function { f64::INFINITY } else { DIVERGED_LOSS }
}
