//! The graph as it is rewritten for what repeats in one batch, with the programs that run it.

use std::sync::Arc;

use xdl_batch::Shared;
use xdl_graph::Graph;
use xdl_graph::passes::{SharedNodes, share_requests, split_linears, unordered_sequences};

use crate::program::Program;

pub(crate) struct Plan {
    pub graph: Arc<Graph>,
    /// For the chunks of the rows.
    pub rows: Program,
    /// For the chunks of the requests, if the rows share any node. Its first stage runs before the
    /// rows, and in training its second runs after them.
    pub requests: Option<Program>,
}

impl Plan {
    /// A plan in which nothing is shared.
    pub fn flat(graph: &Arc<Graph>, rows: Program) -> Plan {
        Plan { graph: graph.clone(), rows, requests: None }
    }

    /// Each row keeps its arithmetic, so a score does not depend on what is shared.
    pub fn scoring(graph: &Graph, shared: &Shared) -> Plan {
        let graph = share_requests(graph, &SharedNodes::new(graph, shared, false));
        Plan {
            rows: Program::forward(&graph, &graph.outputs),
            requests: Some(Program::scoring_requests(&graph)),
            graph: Arc::new(graph),
        }
    }

    /// `per_id` says for each sparse feature whether it is multiplied once for each distinct id.
    pub fn training(graph: &Graph, shared: Option<&Shared>, per_id: &[bool]) -> Plan {
        let shared_nodes = shared.map(|shared| SharedNodes::new(graph, shared, true));
        let mut graph = split_linears(graph, shared_nodes.as_ref(), per_id);
        let mut requests = None;
        if let Some(shared) = shared {
            graph = share_requests(&graph, &SharedNodes::new(&graph, shared, true));
            requests = Some(Program::training_requests(&graph));
        }
        let merged_sequences = unordered_sequences(&graph);
        let rows = Program { merged_sequences, ..Program::training(&graph) };
        Plan { rows, requests, graph: Arc::new(graph) }
    }
}

/// All that a plan depends on, besides the graph.
#[derive(PartialEq)]
pub(crate) struct Repetition {
    /// For each sparse and then each dense feature, whether it is shared. Empty without requests.
    shared: Vec<bool>,
    per_id: Vec<bool>,
}

impl Repetition {
    pub fn new(shared: Option<&Shared>, per_id: &[bool]) -> Repetition {
        let shared = shared.map(|shared| [&shared.sparse[..], &shared.dense[..]].concat());
        Repetition { shared: shared.unwrap_or_default(), per_id: per_id.to_vec() }
    }
}

/// Keeps the last plan, since most batches repeat in the same way as the one before.
#[derive(Default)]
pub(crate) struct PlanCache(Option<(Repetition, Arc<Plan>)>);

impl PlanCache {
    pub fn get(&mut self, repetition: Repetition, make: impl FnOnce() -> Plan) -> Arc<Plan> {
        if let Some((last, plan)) = &self.0
            && *last == repetition
        {
            return plan.clone();
        }
        let plan = Arc::new(make());
        self.0 = Some((repetition, plan.clone()));
        plan
    }
}
