//! Ranking: what depends only on shared features is computed once for each group of rows.
//!
//! ```text
//! once, a row for each group     shared nodes, and the shared columns of mixed concatenations
//! then, chunk by chunk           all other nodes, with those values spread over their rows
//! ```
//!
//! Each row goes through the same arithmetic as it would unshared, so its score has the same bits.

use std::ops::Range;

use xdl_batch::{Batch, Shared};
use xdl_kernels::ViewMut;

use crate::Graph;
use crate::chunk::Chunk;
use crate::frame::{Frame, Instruction, Program};
use crate::ops::{Op, Pass, Source};

/// A graph's nodes, divided by what they depend on.
pub(crate) struct Split<'a> {
    pub shared: &'a Shared,
    nodes: Vec<bool>,
}

/// Which of the two passes is running.
#[derive(Clone, Copy)]
pub(crate) struct Sharing<'a> {
    pub split: &'a Split<'a>,
    /// What the first has computed, during the second.
    pub once: Option<&'a Frame>,
}

impl<'a> Split<'a> {
    pub fn new(graph: &Graph, shared: &'a Shared) -> Split<'a> {
        let mut split = Split { shared, nodes: Vec::with_capacity(graph.nodes.len()) };
        for node in &graph.nodes {
            let is_shared = match &node.op {
                Op::Assemble(op) => op.parts.iter().all(|part| split.shares(part.source)),
                op => op.inputs().iter().all(|&input| split.nodes[input]),
            };
            split.nodes.push(is_shared);
        }
        split
    }

    pub fn shares(&self, source: Source) -> bool {
        match source {
            Source::Sparse { feature, .. } => self.shared.sparse[feature],
            Source::Dense { feature } => self.shared.dense[feature],
            Source::Node(node) => self.nodes[node],
        }
    }

    /// The programs of the two passes.
    pub fn programs(&self, graph: &Graph) -> [Program; 2] {
        let mut is_read = vec![false; graph.nodes.len()];
        graph.heads.iter().for_each(|head| is_read[head.logits] = true);
        let (mut once, mut each) = (Vec::new(), Vec::new());
        let needed = graph.needed(false);
        for (index, node) in
            graph.nodes.iter().enumerate().rev().filter(|(index, _)| needed[*index])
        {
            match &node.op {
                _ if self.nodes[index] => {
                    once.push(Instruction::Forward(index));
                    each.extend(is_read[index].then_some(Instruction::Spread(index)));
                    continue;
                }
                Op::Assemble(op) if op.parts.iter().any(|part| self.shares(part.source)) => {
                    once.push(Instruction::Forward(index))
                }
                Op::Assemble(_) => {}
                op => op.inputs().into_iter().for_each(|input| is_read[input] = true),
            }
            each.push(Instruction::Forward(index));
        }
        once.reverse();
        each.reverse();
        [Program::keeping_all(once), Program::of(graph, each, false)]
    }

    /// A shared sequence's segments, as they would be with a copy of it in each row.
    pub fn spread_segments(&self, batch: &Batch, axis: usize) -> Vec<u32> {
        let lengths =
            self.shared.groups.iter().map(|&group| {
                batch.sparse[axis].span(group as usize..group as usize + 1).len() as u32
            });
        let ends = lengths.scan(0u32, |end, length| {
            *end = end.saturating_add(length);
            Some(*end)
        });
        [0].into_iter().chain(ends).collect()
    }
}

/// Gives each of a chunk's samples these columns of its group's value of a node.
pub(crate) fn spread(
    pass: Pass,
    chunk: &Chunk,
    node: usize,
    columns: Range<usize>,
    mut out: ViewMut,
) {
    let Some(Sharing { split, once: Some(once) }) = pass.sharing else {
        unreachable!("only the second pass spreads")
    };
    let is_sequence = pass.graph.nodes[node].axis.is_some();
    for &group in &split.shared.groups[chunk.samples.clone()] {
        let mut rows = group as usize..group as usize + 1;
        if is_sequence {
            let bounds = once.chunk.bounds(pass.graph, node);
            rows = bounds[rows.start] as usize..bounds[rows.end] as usize;
        }
        let (own, rest) = out.split_at(ndarray::Axis(0), rows.len());
        if !rows.is_empty() {
            pass.isa.assign(once.values[node].block(rows, columns.clone()), own, false);
        }
        out = rest;
    }
}
