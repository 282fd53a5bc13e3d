//! What scoring a request takes, known before any of it is computed.

use xdl_batch::Request;

use crate::Graph;
use crate::ops::Op;
use crate::sharing::Split;

/// About how many multiply-adds go into one number that a layer puts out.
const MULTIPLY_ADDS: usize = 128;

#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    /// The numbers that are looked up or put out, which take memory.
    pub floats: usize,
    /// Those, and as many again as take the time of self-attention's pairs of positions.
    pub work: usize,
}

impl Cost {
    fn add_floats(&mut self, floats: usize) {
        self.floats += floats;
        self.work += floats;
    }
}

impl Graph {
    /// The cost of what a request's rows share, and then that of each row. `dims` has the width of
    /// each sparse feature's rows.
    pub fn costs(&self, Request { batch, shared }: &Request, dims: &[usize]) -> (Cost, Vec<Cost>) {
        let split = shared.as_ref().map(|shared| Split::new(self, shared));
        let shares_node =
            |node| split.as_ref().is_some_and(|split| split.shares(crate::ops::Source::Node(node)));
        let groups = |feature: usize| {
            shared.as_ref().filter(|shared| shared.sparse[feature]).map(|shared| &shared.groups)
        };
        let length =
            |feature: usize, sample: usize| batch.sparse[feature].span(sample..sample + 1).len();
        let group_count = shared.as_ref().map_or(0, |shared| shared.group_count());

        // Numbers for each row, for each position of a feature, and for each pair of its positions.
        #[derive(Clone)]
        struct Rates {
            flat: usize,
            along: Vec<[usize; 2]>,
        }
        let mut own = Rates { flat: 0, along: vec![[0; 2]; dims.len()] };
        let mut once = own.clone();
        for (feature, &dim) in dims.iter().enumerate() {
            let rates = if groups(feature).is_some() { &mut once } else { &mut own };
            rates.along[feature][0] += dim;
        }
        let count = |rates: &mut Rates, node: usize| match self.nodes[node].axis {
            Some(axis) => rates.along[axis][0] += self.nodes[node].width,
            None => rates.flat += self.nodes[node].width,
        };
        for (index, node) in self.nodes.iter().enumerate() {
            let rates = if shares_node(index) { &mut once } else { &mut own };
            count(rates, index);
            if let (Op::SelfAttention(_), Some(axis)) = (&node.op, node.axis) {
                rates.along[axis][1] += 2 * node.width;
            }
            // A shared value is copied into each row that reads it.
            for input in node.op.inputs() {
                if shares_node(input) && !shares_node(index) {
                    count(&mut own, input);
                }
            }
        }

        let costs = |rates: &Rates, samples: usize, are_rows: bool| {
            let mut costs = vec![Cost { floats: rates.flat, work: rates.flat }; samples];
            for (feature, &[each, each_pair]) in rates.along.iter().enumerate() {
                if each == 0 {
                    continue;
                }
                let groups = groups(feature).filter(|_| are_rows);
                for (at, cost) in costs.iter_mut().enumerate() {
                    let positions =
                        length(feature, groups.map_or(at, |groups| groups[at] as usize));
                    cost.add_floats(each * positions);
                    cost.work += each_pair * positions * positions / MULTIPLY_ADDS;
                }
            }
            costs
        };
        let mut all_groups = Cost::default();
        for group in costs(&once, group_count, false) {
            all_groups.floats += group.floats;
            all_groups.work += group.work;
        }
        (all_groups, costs(&own, batch.rows, true))
    }
}
