//! One server tower's weights, ready to run: from content vectors to outputs, and back.

use std::sync::Arc;

use xdl_batch::{Batch, Dense, Unique};
use xdl_executor::{Executor, Gradients, Inputs};
use xdl_graph::Graph;
use xdl_kernels::Pool;

use crate::{DenseWeights, Error};

pub struct ServerTowerNetwork {
    /// After changing them, call [`ServerTowerNetwork::weights_changed`].
    pub dense: DenseWeights,
    graph: Arc<Graph>,
    executor: Executor,
    /// Whether the executor has a copy of the weights as they are now.
    is_loaded: bool,
}

impl ServerTowerNetwork {
    pub fn new(graph: Arc<Graph>, dense: DenseWeights) -> ServerTowerNetwork {
        let executor = Executor::new(graph.clone());
        assert_eq!(executor.cached_nodes().last(), graph.outputs.last(), "it is a perceptron");
        ServerTowerNetwork { dense, graph, executor, is_loaded: false }
    }

    pub fn weights_changed(&mut self) {
        self.is_loaded = false;
    }

    /// The width of each value that [`ServerTowerNetwork::forward`] returns.
    pub fn value_widths(&self) -> impl Iterator<Item = usize> {
        self.executor.cached_nodes().iter().map(|&node| self.graph.nodes[node].width)
    }

    /// The value of each of its layers for these content vectors. The last is the output.
    pub fn forward(&mut self, pool: &Pool, content: Dense) -> Result<Vec<Dense>, Error> {
        self.load_weights();
        let inputs = Inputs {
            batch: &batch_of(content),
            unique: &Unique::default(),
            rows: &[],
            shared: None,
        };
        self.executor.forward(pool, inputs).map_err(|error| Error::Failed(error.to_string()))
    }

    /// Fills `gradients` from the gradient of the output. `values` are those that
    /// [`ServerTowerNetwork::forward`] returned for the same content.
    pub fn backward(
        &mut self,
        pool: &Pool,
        content: Dense,
        values: &[Dense],
        d_output: Dense,
        gradients: &mut Gradients,
    ) -> Result<(), xdl_executor::Error> {
        self.load_weights();
        let inputs = Inputs {
            batch: &batch_of(content),
            unique: &Unique::default(),
            rows: &[],
            shared: None,
        };
        self.executor.backward(pool, inputs, values, &[d_output], gradients)
    }

    fn load_weights(&mut self) {
        if !self.is_loaded {
            self.dense.export(false, self.executor.weights_mut());
            self.is_loaded = true;
        }
    }
}

/// The content is the graph's only feature.
fn batch_of(content: Dense) -> Batch {
    Batch { rows: content.values.len() / content.width, dense: vec![content], ..Batch::default() }
}
