//! What scoring a request takes, known before any of it is computed.

use xdl_batch::{Batch, Request};

use crate::graph::{Graph, Node};
use crate::passes::SharedNodes;

/// About how many multiply-adds go into one number that a layer puts out.
const MULTIPLY_ADDS: usize = 128;

#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    /// How many numbers are looked up or put out. They take memory.
    pub floats: usize,
    /// The time that it takes, in such numbers. Self-attention adds its pairs of positions.
    pub work: usize,
}

#[derive(Clone, Debug)]
pub struct RequestCost {
    /// The cost of all that is computed once for each group of rows.
    pub shared: Cost,
    /// Each row's own cost.
    pub rows: Vec<Cost>,
}

/// How a sample's cost depends on the lengths of its features.
#[derive(Clone)]
struct Rates {
    per_sample: usize,
    /// For each sparse feature, the numbers for each of its positions.
    per_position: Vec<usize>,
    /// For each sparse feature, the multiply-adds for each pair of its positions.
    per_pair: Vec<usize>,
}

impl Rates {
    fn new(features: usize) -> Rates {
        Rates { per_sample: 0, per_position: vec![0; features], per_pair: vec![0; features] }
    }

    fn add_value(&mut self, node: &Node) {
        match node.axis {
            Some(axis) => self.per_position[axis] += node.width,
            None => self.per_sample += node.width,
        }
    }

    /// The costs of `count` rows or groups. `sample_of(feature, index)` says which of the feature's
    /// samples in the batch belongs to one of them.
    fn costs(
        &self,
        batch: &Batch,
        count: usize,
        sample_of: impl Fn(usize, usize) -> usize,
    ) -> Vec<Cost> {
        let mut costs = vec![Cost { floats: self.per_sample, work: self.per_sample }; count];
        for (feature, &per_position) in self.per_position.iter().enumerate() {
            if per_position == 0 {
                continue;
            }
            let per_pair = self.per_pair[feature];
            for (index, cost) in costs.iter_mut().enumerate() {
                let sample = sample_of(feature, index);
                let positions = batch.sparse[feature].span(sample..sample + 1).len();
                let floats = per_position * positions;
                cost.floats += floats;
                cost.work += floats + per_pair * positions * positions / MULTIPLY_ADDS;
            }
        }
        costs
    }
}

impl Graph {
    /// What a request costs. `dims` has the width of each sparse feature's embeddings.
    pub fn costs(&self, request: &Request, dims: &[usize]) -> RequestCost {
        let shared = request.shared.as_ref();
        let shared_nodes = shared.map(|shared| SharedNodes::new(self, shared, false));
        let is_shared_node = |node| shared_nodes.as_ref().is_some_and(|all| all.has_node(node));
        let is_shared_feature = |feature: usize| shared.is_some_and(|all| all.sparse[feature]);

        let mut row_rates = Rates::new(dims.len());
        let mut group_rates = Rates::new(dims.len());
        for (feature, &dim) in dims.iter().enumerate() {
            let rates = if is_shared_feature(feature) { &mut group_rates } else { &mut row_rates };
            rates.per_position[feature] += dim;
        }
        for (id, node) in self.nodes.iter().enumerate() {
            let rates = if is_shared_node(id) { &mut group_rates } else { &mut row_rates };
            rates.add_value(node);
            if let Some(axis) = node.axis.filter(|_| node.op.is_attention()) {
                rates.per_pair[axis] += 2 * node.width;
            }
            // A shared value is copied into each row that reads it.
            for input in node.op.inputs() {
                if is_shared_node(input) && !is_shared_node(id) {
                    row_rates.add_value(&self.nodes[input]);
                }
            }
        }

        let batch = &request.batch;
        let groups = shared.map_or(0, |shared| shared.group_count());
        let mut all_groups = Cost::default();
        for group in group_rates.costs(batch, groups, |_, group| group) {
            all_groups.floats += group.floats;
            all_groups.work += group.work;
        }
        let rows = row_rates.costs(batch, batch.rows, |feature, row| match shared {
            Some(shared) if shared.sparse[feature] => shared.groups[row] as usize,
            _ => row,
        });
        RequestCost { shared: all_groups, rows }
    }
}
