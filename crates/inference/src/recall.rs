//! `recall@K`: whether a row's candidate is among its query's best of all distinct candidates.
//!
//! A row meets the candidates a tile at a time, the longest vectors first. It is done once K are better
//! than its own, or once the rest are too short to match it. That is exact, and only a row that is
//! found can need all candidates. Where even that would take minutes, a random sample of the rows
//! stands for all.

use std::collections::HashMap;

use xdl_batch::{Batch, id};
use xdl_kernels::{Epilogue, Isa, Matrix, Packed, Rhs, View};

const TILE_CANDIDATES: usize = 512;
/// The rows of one product.
const BLOCK_ROWS: usize = 48;
/// The rows that pass a tile while it is in cache.
const GROUP_ROWS: usize = 32 * BLOCK_ROWS;
/// Covers the rounding of a dot product and of two lengths.
const SLACK: f64 = 1.001;

/// When to stop: once both as many scores have been computed and as many rows ranked.
#[derive(Clone, Copy)]
struct Enough {
    scores: u64,
    rows: usize,
}

/// The standard error of a share of this many rows is at most 0.001.
const ENOUGH: Enough = Enough { scores: 1 << 36, rows: 250_000 };

/// Where the candidate of one row stands among all. Once `better` reaches the deepest K, both
/// counts stop.
pub(crate) struct Rank {
    pub row: usize,
    weight: f64,
    better: usize,
    /// Itself included.
    tied: usize,
}

struct Row<'a> {
    number: usize,
    query: &'a [f32],
    candidate: &'a [f32],
    weight: f64,
}

struct Tile {
    vectors: Packed,
    candidates: usize,
    /// No vector here or in a later tile is longer.
    longest: f64,
}

/// A row that is being ranked.
struct Search<'a> {
    query: &'a [f32],
    length: f64,
    own_score: f32,
    rank: Rank,
}

struct Ranker {
    isa: Isa,
    dim: usize,
    queries: Matrix,
    scores: Matrix,
    /// How many scores it has computed.
    computed: u64,
}

fn length(vector: &[f32]) -> f64 {
    vector.iter().map(|&x| f64::from(x).powi(2)).sum::<f64>().sqrt()
}

/// A candidate's vector is that of its first row. The rows' logits are `[query, candidate]`.
pub(crate) fn ranks(batch: &Batch, task: usize, deepest: usize) -> Vec<Rank> {
    let Batch { rows, dense, targets, .. } = batch;
    let Some(dim) = dense.get(task).map(|pairs| pairs.width / 2) else { return Vec::new() };
    let mut by_id = HashMap::new();
    let mut candidates = Vec::new();
    let mut asked = Vec::new();
    for row in 0..*rows {
        let Some(id) = targets[task].candidates().ids.first_id(row) else { continue };
        let (query, vector) = dense[task].samples(row..row + 1).split_at(dim);
        let candidate = *by_id.entry(id).or_insert_with(|| {
            candidates.push(vector);
            vector
        });
        let weight = f64::from(targets[task].weight(row));
        if weight > 0.0 {
            asked.push(Row { number: row, query, candidate, weight });
        }
    }
    Ranker::new(dim).rank(asked, &candidates, deepest, ENOUGH)
}

impl Ranker {
    fn new(dim: usize) -> Ranker {
        Ranker {
            isa: Isa::best(),
            dim,
            queries: Matrix::default(),
            scores: Matrix::default(),
            computed: 0,
        }
    }

    fn rank(
        &mut self,
        mut rows: Vec<Row>,
        candidates: &[&[f32]],
        deepest: usize,
        enough: Enough,
    ) -> Vec<Rank> {
        let mut by_length: Vec<_> =
            candidates.iter().map(|&vector| (length(vector), vector)).collect();
        by_length.sort_by(|one, other| other.0.total_cmp(&one.0));
        let tile = |chunk: &[(f64, &[f32])]| Tile {
            vectors: self.pack(chunk.iter().map(|&(_, vector)| vector)),
            candidates: chunk.len(),
            longest: chunk[0].0,
        };
        let tiles: Vec<_> = by_length.chunks(TILE_CANDIDATES).map(tile).collect();

        // Shuffled, so that the first rows are a random sample.
        if rows.len() > enough.rows {
            for last in 1..rows.len() {
                rows.swap(last, (id::of_pair(0, last as u64) % (last as u64 + 1)) as usize);
            }
        }
        let mut ranks = Vec::new();
        for group in rows.chunks(GROUP_ROWS) {
            if self.computed >= enough.scores && ranks.len() >= enough.rows {
                break;
            }
            let mut searches = self.begin(group);
            for tile in &tiles {
                let is_done = |search: &mut Search| {
                    let best_left =
                        search.length * tile.longest * SLACK + f64::from(f32::MIN_POSITIVE);
                    search.rank.better >= deepest || best_left < f64::from(search.own_score)
                };
                ranks.extend(searches.extract_if(.., is_done).map(|search| search.rank));
                if searches.is_empty() {
                    break;
                }
                for block in searches.chunks_mut(BLOCK_ROWS) {
                    self.compare(block, tile);
                }
            }
            ranks.extend(searches.into_iter().map(|search| search.rank));
        }
        ranks
    }

    fn pack<'a>(&self, vectors: impl Iterator<Item = &'a [f32]>) -> Packed {
        let flat: Vec<f32> = vectors.flatten().copied().collect();
        let view = View::from_shape((flat.len() / self.dim, self.dim), &flat).expect("whole rows");
        let mut packed = Packed::default();
        packed.pack(self.isa, view.t());
        packed
    }

    /// Fills `scores` with `[queries, candidates]`.
    fn multiply<'a>(
        &mut self,
        queries: impl ExactSizeIterator<Item = &'a [f32]>,
        vectors: &Packed,
        candidates: usize,
    ) {
        self.computed += (queries.len() * candidates) as u64;
        self.queries.resize(queries.len(), self.dim);
        self.scores.resize(queries.len(), candidates);
        for (row, query) in queries.enumerate() {
            self.queries.row_mut(row).copy_from_slice(query);
        }
        let queries = self.queries.view();
        let scores = self.scores.view_mut();
        self.isa.gemm(queries, Rhs::Packed(vectors), scores, Epilogue::default());
    }

    /// A row's own score comes from the same product as the others, so that equal vectors tie.
    fn begin<'a>(&mut self, rows: &[Row<'a>]) -> Vec<Search<'a>> {
        let mut searches = Vec::with_capacity(rows.len());
        for block in rows.chunks(BLOCK_ROWS) {
            let own = self.pack(block.iter().map(|row| row.candidate));
            self.multiply(block.iter().map(|row| row.query), &own, block.len());
            searches.extend(block.iter().enumerate().map(|(at, row)| Search {
                query: row.query,
                length: length(row.query),
                own_score: self.scores.row(at)[at],
                rank: Rank { row: row.number, weight: row.weight, better: 0, tied: 0 },
            }));
        }
        searches
    }

    fn compare(&mut self, block: &mut [Search], tile: &Tile) {
        self.multiply(block.iter().map(|search| search.query), &tile.vectors, tile.candidates);
        self.isa.vectorize(
            #[inline(always)]
            || {
                for (row, search) in block.iter_mut().enumerate() {
                    let mut better = 0u32;
                    let mut tied = 0u32;
                    for &score in self.scores.row(row) {
                        better = better.wrapping_add(u32::from(score > search.own_score));
                        tied = tied.wrapping_add(u32::from(score == search.own_score));
                    }
                    search.rank.better += better as usize;
                    search.rank.tied += tied as usize;
                }
            },
        );
    }
}

impl Rank {
    /// How far it is among the best `k`. Ties count as they would on average if they were broken at random.
    pub fn found(&self, k: usize) -> f64 {
        match k.saturating_sub(self.better) {
            0 => 0.0,
            places => places.min(self.tied) as f64 / self.tied as f64,
        }
    }
}

pub(crate) fn recall(ranks: &[Rank], k: usize) -> f64 {
    let found = |rank: &Rank| rank.weight * rank.found(k);
    ranks.iter().map(found).sum::<f64>() / ranks.iter().map(|rank| rank.weight).sum::<f64>()
}

#[cfg(test)]
mod tests {
    use super::*;

    const DIM: usize = 7;

    /// Every fifth candidate has its neighbour's vector. A query is its candidate times `skill`,
    /// and noise.
    fn draw(count: usize, skill: f32) -> [Vec<f32>; 2] {
        let mut random = xdl_batch::Random::new(1, "recall");
        let mut vectors: Vec<f32> = (0..count * DIM).map(|_| random.uniform(1.0)).collect();
        for twin in (1..count).step_by(5) {
            vectors.copy_within((twin - 1) * DIM..twin * DIM, twin * DIM);
        }
        let queries = vectors.iter().map(|x| skill * x + random.uniform(1.0)).collect();
        [queries, vectors]
    }

    /// The ranks, and how many scores they took.
    fn rank([queries, vectors]: &[Vec<f32>; 2], enough: Enough) -> (Vec<Rank>, u64) {
        let candidates: Vec<_> = vectors.chunks(DIM).collect();
        let rows = queries.chunks(DIM).zip(&candidates);
        let rows = rows.map(|(query, candidate)| Row { number: 0, query, candidate, weight: 1.0 });
        let mut ranker = Ranker::new(DIM);
        (ranker.rank(rows.collect(), &candidates, 50, enough), ranker.computed)
    }

    #[test]
    fn it_equals_the_count_over_all_candidates() {
        for skill in [0.0, 2.0, 20.0] {
            let drawn = draw(2001, skill);
            let dot = |one: &[f32], other: &[f32]| -> f64 {
                one.iter().zip(other).map(|(&x, &y)| f64::from(x) * f64::from(y)).sum()
            };
            let plain = |(row, query): (usize, &[f32])| {
                let scores: Vec<_> = drawn[1].chunks(DIM).map(|other| dot(query, other)).collect();
                let better = scores.iter().filter(|&&score| score > scores[row]).count();
                let tied = scores.iter().filter(|&&score| score == scores[row]).count();
                Rank { row: 0, weight: 1.0, better, tied }
            };
            let want: Vec<_> = drawn[0].chunks(DIM).enumerate().map(plain).collect();
            let (got, _) = rank(&drawn, ENOUGH);
            for k in [1, 10, 50] {
                assert!((recall(&got, k) - recall(&want, k)).abs() < 1e-12, "{skill} {k}");
            }
        }
    }

    #[test]
    fn ten_times_the_rows_and_candidates_take_under_twenty_times_the_scores() {
        let [few, many] = [3_000, 30_000].map(|count| rank(&draw(count, 0.3), ENOUGH).1);
        assert!(many < 20 * few, "{few} {many}");
    }

    #[test]
    fn past_the_budget_a_random_sample_stands_for_all() {
        // Only the first half of the rows can be found.
        let [mut queries, vectors] = draw(12_000, 20.0);
        queries[6_000 * DIM..].iter_mut().for_each(|x| *x = -*x);
        let drawn = [queries, vectors];
        let (all, _) = rank(&drawn, ENOUGH);
        let (sample, _) = rank(&drawn, Enough { scores: 1, rows: 3_000 });
        assert_eq!((all.len(), sample.len()), (12_000, 2 * GROUP_ROWS));
        assert!(recall(&all, 50) > 0.1 && (recall(&sample, 50) - recall(&all, 50)).abs() < 0.02);
    }
}
