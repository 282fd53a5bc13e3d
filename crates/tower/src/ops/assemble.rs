//! Concatenation. Embeddings are pooled straight into their columns, with no buffer between.

use std::ops::Range;

use xdl_kernels::{Bags, Pooling};

use super::{Backward, Forward, Pass, matrix};
use crate::chunk::Chunk;
use crate::sharing;

pub(crate) struct Assemble {
    pub parts: Vec<Part>,
}

#[derive(PartialEq)]
pub(crate) struct Part {
    pub source: Source,
    pub columns: Range<usize>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Source {
    /// With no pooling, a row for each position.
    Sparse {
        feature: usize,
        table: usize,
        pooling: Option<Pooling>,
    },
    Dense {
        feature: usize,
    },
    Node(usize),
}

impl Pass<'_> {
    /// How a chunk's rows of one sparse feature are made from its table's pulled rows.
    pub fn bags(
        &self,
        chunk: &Chunk,
        feature: usize,
        pooling: Option<Pooling>,
    ) -> (Pooling, Bags<'_>) {
        let (sparse, slots) =
            (&self.inputs.batch.sparse[feature], &self.inputs.unique.slots[feature]);
        match pooling {
            Some(pooling) => {
                let bounds = &sparse.segments[chunk.samples.start..=chunk.samples.end];
                (
                    pooling,
                    Bags { bounds: Some(bounds), slots: Some(slots), weights: &sparse.values },
                )
            }
            None => {
                let span = sparse.span(chunk.samples.clone());
                let weights = sparse.values.get(span.clone()).unwrap_or(&[]);
                (Pooling::Sum, Bags { bounds: None, slots: Some(&slots[span]), weights })
            }
        }
    }
}

impl Assemble {
    pub fn reads_tables(&self) -> bool {
        self.parts.iter().any(|part| matches!(part.source, Source::Sparse { .. }))
    }

    /// The parts that are other nodes.
    pub fn nodes(&self) -> impl Iterator<Item = (usize, Range<usize>)> {
        self.parts.iter().filter_map(|part| match part.source {
            Source::Node(node) => Some((node, part.columns.clone())),
            _ => None,
        })
    }

    pub fn forward(&self, Forward { pass, chunk, node, values, out, .. }: Forward) {
        for part in &self.parts {
            let out = out.block_mut(0..out.rows(), part.columns.clone());
            match pass.sharing.map(|both| (both.once.is_some(), both.split.shares(part.source))) {
                Some((false, false)) => continue,
                Some((true, true)) => {
                    sharing::spread(pass, chunk, node, part.columns.clone(), out);
                    continue;
                }
                _ => {}
            }
            match part.source {
                Source::Sparse { feature, table, pooling } => {
                    let (pooling, bags) = pass.bags(chunk, feature, pooling);
                    pass.isa.pool(pooling, bags, pass.rows(table), out);
                }
                Source::Dense { feature } => {
                    let dense = &pass.inputs.batch.dense[feature];
                    pass.isa.assign(
                        matrix(dense.samples(chunk.samples.clone()), dense.width),
                        out,
                        false,
                    );
                }
                Source::Node(node) => pass.isa.assign(values[node].view(), out, false),
            }
        }
    }

    /// The embeddings' columns stay in `d_out`, to be summed by table once all chunks are done.
    pub fn backward(&self, Backward { d_out, mut d_inputs, .. }: Backward) {
        for (node, columns) in self.nodes() {
            d_inputs.add(node, d_out.block(0..d_out.rows(), columns));
        }
    }
}
