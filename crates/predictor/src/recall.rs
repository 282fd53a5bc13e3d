//! `recall@K`: whether a row's candidate is among its query's best of all distinct candidates.

use std::collections::HashMap;

use xdl_batch::Batch;
use xdl_kernels::{Epilogue, Isa, Matrix, Packed, Rhs, View};

/// The scores that are held at a time.
const SCORES: usize = 1 << 22;

/// Where the candidate of one row stands among all.
pub(crate) struct Rank {
    weight: f64,
    better: usize,
    /// Itself included.
    tied: usize,
}

/// A candidate's vector is that of its first row. The rows' logits are `[query, candidate]`.
pub(crate) fn ranks(Batch { rows, dense, weights, groups, .. }: &Batch, task: usize) -> Vec<Rank> {
    let (isa, mut places, mut vectors, mut asked) =
        (Isa::best(), HashMap::new(), Vec::new(), Vec::new());
    let Some(dim) = dense.get(task).map(|pairs| pairs.width / 2) else { return Vec::new() };
    for row in 0..*rows {
        let Some(at) = groups[task].span(row..row + 1).next() else { continue };
        let (query, candidate) = dense[task].samples(row..row + 1).split_at(dim);
        let place = *places.entry(groups[task].ids[at]).or_insert_with(|| {
            vectors.extend_from_slice(candidate);
            vectors.len() / dim - 1
        });
        let weight = weights[task].values.get(row).map_or(1.0, |&weight| f64::from(weight));
        asked.extend((weight > 0.0).then_some((query, place, weight)));
    }
    let (mut candidates, mut queries, mut scores, mut all) =
        (Packed::default(), Matrix::default(), Matrix::default(), Vec::new());
    candidates.pack(isa, View::from_shape((places.len(), dim), &vectors).expect("whole rows").t());
    for block in asked.chunks((SCORES / places.len().max(1)).clamp(6, 48)) {
        queries.resize(block.len(), dim);
        scores.resize(block.len(), places.len());
        block
            .iter()
            .enumerate()
            .for_each(|(row, (query, ..))| queries.row_mut(row).copy_from_slice(query));
        isa.gemm(queries.view(), Rhs::Packed(&candidates), scores.view_mut(), Epilogue::default());
        all.extend(block.iter().enumerate().map(|(row, &(_, place, weight))| {
            let (scores, own) = (scores.row(row), scores.row(row)[place]);
            let better = scores.iter().filter(|&&other| other > own).count();
            Rank { weight, better, tied: scores.iter().filter(|&&other| other == own).count() }
        }));
    }
    all
}

/// Ties count as they would on average if they were broken at random.
pub(crate) fn recall(ranks: &[Rank], k: usize) -> f64 {
    let found = |rank: &Rank| {
        rank.weight * k.saturating_sub(rank.better).min(rank.tied) as f64 / rank.tied as f64
    };
    ranks.iter().map(found).sum::<f64>() / ranks.iter().map(|rank| rank.weight).sum::<f64>()
}
