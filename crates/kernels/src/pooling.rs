//! From a batch's distinct embedding rows to one vector for each sample or position, and back.

use std::ops::Range;

use crate::isa::dispatch;
use crate::matrix::Rows;
use crate::simd::Simd;
use crate::{Isa, View, ViewMut, prefetch};

/// How a bag of weighted rows becomes one. An empty bag gives zeros.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pooling {
    Sum,
    /// The sum over the sum of the weights.
    Mean,
    /// The sum over the root of the sum of the squared weights.
    Sqrtn,
    Max,
}

/// Which rows go into each output row.
#[derive(Clone, Copy)]
pub struct Bags<'a> {
    /// Bag `b` holds the entries `bounds[b]..bounds[b + 1]`. Without it, each entry is a bag.
    pub bounds: Option<&'a [u32]>,
    /// Each entry's row. Without it, entry `bounds[0] + r` is row `r`.
    pub slots: Option<&'a [u32]>,
    /// Each entry's weight, or nothing when all are 1. An entry of weight 0 is not there.
    pub weights: &'a [f32],
}

impl Bags<'_> {
    #[inline(always)]
    fn entries(&self, bag: usize) -> Range<usize> {
        self.bounds.map_or(bag..bag + 1, |bounds| bounds[bag] as usize..bounds[bag + 1] as usize)
    }

    #[inline(always)]
    fn weight(&self, entry: usize) -> f32 {
        if self.weights.is_empty() { 1.0 } else { self.weights[entry] }
    }

    /// The row of an entry, checked against the number of `rows`.
    #[inline(always)]
    fn row(&self, entry: usize, rows: usize) -> usize {
        let first = || self.bounds.map_or(0, |bounds| bounds[0] as usize);
        let row = self.slots.map_or_else(|| entry - first(), |slots| slots[entry] as usize);
        assert!(row < rows, "a bag names a row that does not exist");
        row
    }

    /// The slots, if each of `count` bags is one unweighted entry, so that pooling is a copy.
    fn plain_slots(&self, pooling: Pooling, count: usize) -> Option<&[u32]> {
        let first = self.bounds.map_or(0, |bounds| bounds[0]);
        let is_single = self
            .bounds
            .is_none_or(|bounds| bounds.iter().copied().eq(first..=first + count as u32));
        let is_plain = is_single && self.weights.is_empty() && pooling != Pooling::Max;
        self.slots.filter(|_| is_plain)?.get(first as usize..first as usize + count)
    }

    #[inline(always)]
    fn scale(&self, pooling: Pooling, bag: usize) -> f32 {
        let entries = self.entries(bag);
        let weights = entries.clone().map(|entry| self.weight(entry));
        let divisor = match pooling {
            Pooling::Sum | Pooling::Max => return 1.0,
            Pooling::Mean if self.weights.is_empty() => entries.len() as f32,
            Pooling::Mean => weights.sum::<f32>(),
            Pooling::Sqrtn => weights.map(|weight| weight * weight).sum::<f32>().sqrt(),
        };
        if divisor == 0.0 { 0.0 } else { 1.0 / divisor }
    }
}

/// The gradient of some neighbouring rows. What a bag gives to any other row is left out.
pub struct RowGradients<'a> {
    pub first_row: usize,
    pub values: ViewMut<'a>,
}

/// Entries that are sorted into own and others' at a time.
const SIEVED_ENTRIES: usize = 64;

/// Picks a range's own entries with no branch on each, so that the others' cost it next to nothing.
struct Sieve([usize; SIEVED_ENTRIES]);

impl Sieve {
    fn new() -> Sieve {
        Sieve([0; SIEVED_ENTRIES])
    }

    /// Looks at no more than the first `SIEVED_ENTRIES`.
    #[inline(always)]
    fn pass(&mut self, entries: Range<usize>, is_own: impl Fn(usize) -> bool) -> &[usize] {
        let mut count = 0;
        for entry in entries.start..entries.end.min(entries.start + SIEVED_ENTRIES) {
            self.0[count % SIEVED_ENTRIES] = entry;
            count += usize::from(is_own(entry));
        }
        &self.0[..count]
    }
}

/// Runs `$body` for each piece of a row of `$len` floats. A piece starts at `$at` and has
/// `$vectors` vectors, which is a constant, each of `$n` floats.
macro_rules! for_pieces {
    ($simd:ty, $len:expr, |$at:ident, $vectors:ident, $n:ident| $body:block) => {{
        let (len, mut $at) = ($len, 0);
        for_pieces!(@whole 4, $simd, len, $at, $vectors, $n, $body);
        for_pieces!(@whole 2, $simd, len, $at, $vectors, $n, $body);
        while $at < len {
            const $vectors: usize = 1;
            let $n = <$simd>::LANES.min(len - $at);
            $body
            $at += $n;
        }
    }};
    (@whole $count:literal, $simd:ty, $len:ident, $at:ident, $vectors:ident, $n:ident, $body:block) => {
        while $at + $count * <$simd>::LANES <= $len {
            const $vectors: usize = $count;
            let $n = <$simd>::LANES;
            $body
            $at += $count * <$simd>::LANES;
        }
    };
}

impl Isa {
    /// `out[b] = pooling of weight[i] * rows[slot[i]]` over the entries `i` of bag `b`.
    pub fn pool(self, pooling: Pooling, bags: Bags, rows: View, mut out: ViewMut) {
        assert_eq!(rows.ncols(), out.ncols());
        let count = out.nrows();
        let (known_rows, dim) = rows.dim();
        let from = Rows::of(&rows);
        let to = Rows::of_mut(&mut out);
        if let Some(slots) = bags.plain_slots(pooling, count) {
            check_slots(slots, known_rows);
            // SAFETY: the slots are checked, and both views have rows of this length.
            return unsafe {
                dispatch!(self, S => for_pieces!(S, dim, |at, VECTORS, n| {
                    for (bag, &slot) in slots.iter().enumerate() {
                        if let Some(&ahead) = slots.get(bag + 8) {
                            prefetch(from.at(ahead as usize, at));
                        }
                        for at in (0..VECTORS).map(|v| at + v * S::LANES) {
                            let row = S::load_up_to(from.at(slot as usize, at), n);
                            // Adding 0 turns -0 into 0, as the general sum does.
                            row.add(S::splat(0.0)).store_up_to(to.at(bag, at), n);
                        }
                    }
                }))
            };
        }
        // SAFETY: `Bags::row` checks each row's number, and both views have rows of this length.
        unsafe {
            dispatch!(self, S => for bag in 0..count {
                let scale = S::splat(bags.scale(pooling, bag));
                for_pieces!(S, dim, |at, VECTORS, n| {
                    let mut pooled = [S::splat(0.0); VECTORS];
                    let mut is_first = true;
                    for entry in bags.entries(bag) {
                        let weight = bags.weight(entry);
                        if weight == 0.0 {
                            continue;
                        }
                        let row = from.at(bags.row(entry, known_rows), at);
                        for (v, pooled) in pooled.iter_mut().enumerate() {
                            let term = S::load_up_to(row.add(v * S::LANES), n).mul(S::splat(weight));
                            *pooled = match pooling {
                                Pooling::Max if is_first => term,
                                Pooling::Max => pooled.max(term),
                                _ => pooled.add(term),
                            };
                        }
                        is_first = false;
                    }
                    for (v, pooled) in pooled.iter().enumerate() {
                        pooled.mul(scale).store_up_to(to.at(bag, at + v * S::LANES), n);
                    }
                });
            })
        }
    }

    /// Adds to `d_rows` what the gradient `d_out` of [`Isa::pool`]'s output gives each row.
    pub fn pool_backward(
        self,
        pooling: Pooling,
        bags: Bags,
        rows: View,
        d_out: View,
        mut d_rows: RowGradients,
    ) {
        let (known_rows, dim) = rows.dim();
        assert_eq!([d_rows.values.ncols(), d_out.ncols()], [dim; 2]);
        if pooling == Pooling::Max {
            return max_backward(bags, rows, d_out, d_rows);
        }
        if let Some(slots) = bags.plain_slots(pooling, d_out.nrows()) {
            check_slots(slots, known_rows);
            return self.add_to_rows(slots, d_out, d_rows);
        }
        let first_row = d_rows.first_row;
        let own_rows = d_rows.values.nrows();
        let from = Rows::of(&d_out);
        let to = Rows::of_mut(&mut d_rows.values);
        let mut sieve = Sieve::new();
        // SAFETY: only the entries of rows in `d_rows` pass the sieve, and the shapes are checked.
        unsafe {
            dispatch!(self, S => for bag in 0..d_out.nrows() {
                // The gradients are a narrow column of a wide matrix, written by another core.
                prefetch(from.at(bag + 8, 0));
                let entries = bags.entries(bag);
                let mut scale = None;
                for first in entries.clone().step_by(SIEVED_ENTRIES) {
                    let row_of = |entry: usize| bags.row(entry, known_rows).wrapping_sub(first_row);
                    let own = sieve.pass(first..entries.end, |entry| {
                        bags.weight(entry) != 0.0 && row_of(entry) < own_rows
                    });
                    if own.is_empty() {
                        continue;
                    }
                    let scale = *scale.get_or_insert_with(|| bags.scale(pooling, bag));
                    for_pieces!(S, dim, |at, VECTORS, n| {
                        let mut gradient = [S::splat(0.0); VECTORS];
                        for (v, gradient) in gradient.iter_mut().enumerate() {
                            *gradient = S::load_up_to(from.at(bag, at + v * S::LANES), n);
                        }
                        for &entry in own {
                            let sums = to.at(row_of(entry), at);
                            let weight = S::splat(scale * bags.weight(entry));
                            for (v, gradient) in gradient.iter().enumerate() {
                                let sum = sums.add(v * S::LANES);
                                gradient.mul_add(weight, S::load_up_to(sum, n)).store_up_to(sum, n);
                            }
                        }
                    });
                }
            })
        }
    }

    /// `d_rows[slots[r]] += d_out[r]`.
    fn add_to_rows(self, slots: &[u32], d_out: View, mut d_rows: RowGradients) {
        assert_eq!(d_out.dim(), (slots.len(), d_rows.values.ncols()));
        let first_row = d_rows.first_row;
        let (own_rows, dim) = d_rows.values.dim();
        let from = Rows::of(&d_out);
        let to = Rows::of_mut(&mut d_rows.values);
        let mut sieve = Sieve::new();
        // SAFETY: only the entries of rows in `d_rows` pass the sieve, and the shapes are checked.
        unsafe {
            dispatch!(self, S => for first in (0..slots.len()).step_by(SIEVED_ENTRIES) {
                let own = sieve.pass(first..slots.len(), |entry| {
                    (slots[entry] as usize).wrapping_sub(first_row) < own_rows
                });
                for &entry in own {
                    prefetch(from.at(entry, 0));
                }
                for_pieces!(S, dim, |at, VECTORS, n| {
                    for &entry in own {
                        let row = slots[entry] as usize - first_row;
                        for at in (0..VECTORS).map(|v| at + v * S::LANES) {
                            let sum = S::load_up_to(to.at(row, at), n);
                            S::load_up_to(from.at(entry, at), n).add(sum).store_up_to(to.at(row, at), n);
                        }
                    }
                });
            })
        }
    }
}

fn check_slots(slots: &[u32], rows: usize) {
    let highest = slots.iter().fold(0, |highest, &slot| slot.max(highest));
    assert!(slots.is_empty() || (highest as usize) < rows, "a bag names a row that does not exist");
}

/// Each element's gradient goes to the first entry that holds its maximum.
fn max_backward(bags: Bags, rows: View, d_out: View, mut d_rows: RowGradients) {
    for ((bag, col), gradient) in d_out.indexed_iter() {
        let present = bags.entries(bag).filter(|&entry| bags.weight(entry) != 0.0);
        let candidates = present.map(|entry| (bags.row(entry, rows.nrows()), bags.weight(entry)));
        let value = |(row, weight): (usize, f32)| weight * rows[(row, col)];
        if let Some((row, weight)) =
            candidates.reduce(|a, b| if value(b) > value(a) { b } else { a })
            && let Some(own) = row.checked_sub(d_rows.first_row)
            && let Some(sum) = d_rows.values.get_mut((own, col))
        {
            *sum += weight * gradient;
        }
    }
}
