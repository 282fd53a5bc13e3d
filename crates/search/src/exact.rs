//! Exact search: every query meets every item.
//!
//! ```text
//!             part 0        part 1
//!          +-----+-----+ +-----+---+    A thread takes one group of queries through one part of the
//!  group 0 |block|     | |     |   |    items, a block at a time, and reads the block's scores while
//!          +-----+-----+ +-----+---+    they are in cache. Few queries make many parts. A score is one
//!  group 1 |     |     | |     |   |    chain of multiply-adds wherever it falls, so no cut changes it.
//!          +-----+-----+ +-----+---+
//! ```

use std::ops::Range;

use xdl_batch::Dense;
use xdl_kernels::{Epilogue, Isa, Matrix, Packed, Pool, Rhs, View};

use crate::best::{Best, Scored};
use crate::query::{Answer, Query};

const BLOCK_ITEMS: usize = 512;
const GROUP_QUERIES: usize = 96;
/// More pieces of work than threads, so that a thread that starts late holds nobody up.
const PIECES_PER_THREAD: usize = 4;
/// Fewer blocks are not worth waking a thread for.
const MIN_PART_BLOCKS: usize = 4;

/// The vectors of a catalogue, laid out for products.
pub struct ItemVectors {
    blocks: Vec<Packed>,
    len: usize,
    width: usize,
    isa: Isa,
}

/// What one part of the items holds for one query.
struct Found {
    best: Best,
    before_target: u32,
}

impl ItemVectors {
    pub fn new(pool: &Pool, vectors: &Dense) -> ItemVectors {
        let width = vectors.width.max(1);
        let isa = pool.isa();
        let blocks =
            pool.map(vectors.values.chunks(BLOCK_ITEMS * width), |rows| pack(isa, rows, width));
        ItemVectors { blocks, len: vectors.values.len() / width, width, isa }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn width(&self) -> usize {
        self.width
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Each query's `top` best items, or all that it admits if they are fewer.
    pub fn search(&self, pool: &Pool, queries: &[Query], top: usize) -> Vec<Answer> {
        if queries.is_empty() {
            return Vec::new();
        }
        let top = top.min(self.len);
        let targets = pool.map(queries.chunks(GROUP_QUERIES), |group| {
            group.iter().map(|query| self.target_of(query)).collect::<Vec<_>>()
        });
        let parts = self.parts(pool.threads(), targets.len());
        let groups = queries.chunks(GROUP_QUERIES).zip(&targets);
        let pieces = groups.flat_map(|group| parts.iter().map(move |part| (group, part.clone())));
        let found =
            pool.map(pieces, |((group, targets), part)| self.scan(group, targets, part, top));

        let mut found = found.into_iter();
        let mut merged = Vec::with_capacity(queries.len());
        while let Some(mut whole) = found.next() {
            for part in found.by_ref().take(parts.len() - 1) {
                for (whole, part) in whole.iter_mut().zip(part) {
                    whole.best.merge(part.best);
                    whole.before_target += part.before_target;
                }
            }
            merged.push(whole);
        }
        let answers = pool.map(merged.into_iter().zip(&targets), |(group, targets)| {
            let answer = |(found, target): (Found, &Option<Scored>)| {
                found.best.into_answer(target.map(|_| found.before_target))
            };
            group.into_iter().zip(targets).map(answer).collect::<Vec<_>>()
        });
        answers.into_iter().flatten().collect()
    }

    /// Ranges of blocks. There is at least one.
    fn parts(&self, threads: usize, groups: usize) -> Vec<Range<usize>> {
        let blocks = self.blocks.len();
        let wanted = if threads == 1 { 1 } else { (threads * PIECES_PER_THREAD).div_ceil(groups) };
        let parts = wanted.min(blocks / MIN_PART_BLOCKS).max(1);
        (0..parts).map(|part| blocks * part / parts..blocks * (part + 1) / parts).collect()
    }

    fn target_of(&self, query: &Query) -> Option<Scored> {
        let place = query.target.filter(|&place| (place as usize) < self.len)?;
        if !query.admits(place) {
            return None;
        }
        Some(self.score(query.vector, &[place])[0])
    }

    pub(crate) fn copy_vector(&self, place: u32, vector: &mut [f32]) {
        let place = place as usize;
        self.blocks[place / BLOCK_ITEMS].copy_column(place % BLOCK_ITEMS, vector);
    }

    pub fn gather(&self, places: &[u32]) -> Dense {
        let mut values = vec![0.0; places.len() * self.width];
        for (&place, row) in places.iter().zip(values.chunks_mut(self.width)) {
            self.copy_vector(place, row);
        }
        Dense { width: self.width, values }
    }

    /// The scores that a search gives these items.
    pub(crate) fn score(&self, query: &[f32], places: &[u32]) -> Vec<Scored> {
        let query = View::from_shape((1, self.width), query).expect("a query as wide as the items");
        let mut scored = Vec::with_capacity(places.len());
        let mut scores = Matrix::default();
        for places in places.chunks(BLOCK_ITEMS) {
            let rows = self.gather(places).values;
            self.multiply(query, &pack(self.isa, &rows, self.width), &mut scores);
            for (&place, &score) in places.iter().zip(scores.row(0)) {
                scored.push(Scored { score: comparable(score), place });
            }
        }
        scored
    }

    fn multiply(&self, queries: View, block: &Packed, scores: &mut Matrix) {
        scores.resize(queries.nrows(), block.cols());
        self.isa.gemm(queries, Rhs::Packed(block), scores.view_mut(), Epilogue::default());
    }

    fn scan(
        &self,
        queries: &[Query],
        targets: &[Option<Scored>],
        blocks: Range<usize>,
        top: usize,
    ) -> Vec<Found> {
        let mut vectors = Matrix::default();
        vectors.resize(queries.len(), self.width);
        for (row, query) in queries.iter().enumerate() {
            vectors.row_mut(row).copy_from_slice(query.vector);
        }
        let nothing = |_| Found { best: Best::new(top), before_target: 0 };
        let mut found: Vec<Found> = queries.iter().map(nothing).collect();
        let mut scores = Matrix::default();
        for block in blocks {
            let first = block * BLOCK_ITEMS;
            self.multiply(vectors.view(), &self.blocks[block], &mut scores);
            self.isa.vectorize(
                #[inline(always)]
                || {
                    for (row, found) in found.iter_mut().enumerate() {
                        let scores = scores.row_mut(row);
                        leave_out(&queries[row], first, scores);
                        if let Some(target) = targets[row] {
                            found.before_target += count_before(target, first, scores);
                        }
                        found.best.scan(first, scores);
                    }
                },
            );
        }
        found
    }
}

fn pack(isa: Isa, rows: &[f32], width: usize) -> Packed {
    let rows = View::from_shape((rows.len() / width, width), rows).expect("whole rows");
    let mut packed = Packed::default();
    packed.pack(isa, rows.t());
    packed
}

#[inline(always)]
fn comparable(score: f32) -> f32 {
    if score.is_nan() { f32::NEG_INFINITY } else { score }
}

/// Afterwards, the items that the query leaves out are NaN, and no others are.
#[inline(always)]
fn leave_out(query: &Query, first: usize, scores: &mut [f32]) {
    let end = first + scores.len();
    match query.allowed {
        Some(allowed) => {
            for (score, &is_allowed) in scores.iter_mut().zip(&allowed[first..end]) {
                *score = if is_allowed { comparable(*score) } else { f32::NAN };
            }
        }
        None => {
            for score in scores.iter_mut() {
                *score = comparable(*score);
            }
        }
    }
    let skipped = query.excluded.partition_point(|&place| (place as usize) < first);
    for &place in query.excluded[skipped..].iter().take_while(|&&place| (place as usize) < end) {
        scores[place as usize - first] = f32::NAN;
    }
}

/// An equal score comes before the target only from an earlier place.
#[inline(always)]
fn count_before(target: Scored, first: usize, scores: &[f32]) -> u32 {
    let split = (target.place as usize).saturating_sub(first).min(scores.len());
    let (earlier, later) = scores.split_at(split);
    let mut count = 0u32;
    for &score in earlier {
        count = count.wrapping_add(u32::from(score >= target.score));
    }
    for &score in later {
        count = count.wrapping_add(u32::from(score > target.score));
    }
    count
}
