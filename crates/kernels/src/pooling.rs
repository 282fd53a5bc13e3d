//! From a batch's distinct embedding rows to one vector for each sample or position, and back.

use crate::isa::dispatch;
use crate::matrix::Rows;
use crate::simd::{Simd, for_vectors};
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
    fn entries(&self, bag: usize) -> std::ops::Range<usize> {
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
        let weights = self.entries(bag).map(|entry| self.weight(entry));
        let divisor = match pooling {
            Pooling::Sum | Pooling::Max => return 1.0,
            Pooling::Mean => weights.sum::<f32>(),
            Pooling::Sqrtn => weights.map(|weight| weight * weight).sum::<f32>().sqrt(),
        };
        if divisor == 0.0 { 0.0 } else { 1.0 / divisor }
    }
}

impl Isa {
    /// `out[b] = pooling of weight[i] * rows[slot[i]]` over the entries `i` of bag `b`.
    pub fn pool(self, pooling: Pooling, bags: Bags, rows: View, mut out: ViewMut) {
        assert_eq!(rows.ncols(), out.ncols());
        let (count, from, to) = (out.nrows(), Rows::of(&rows), Rows::of_mut(&mut out));
        if let Some(slots) = bags.plain_slots(pooling, count) {
            // SAFETY: each slot is checked, and both views have rows of this length.
            return unsafe {
                dispatch!(self, S => for (bag, &slot) in slots.iter().enumerate() {
                    assert!((slot as usize) < rows.nrows(), "a bag names a row that does not exist");
                    slots.get(bag + 8).inspect(|&&ahead| prefetch(from.at(ahead as usize, 0)));
                    for_vectors!(S, rows.ncols(), |at, n| {
                        // Adding 0 turns -0 into 0, as the general sum does.
                        S::load_up_to(from.at(slot as usize, at), n).add(S::splat(0.0)).store_up_to(to.at(bag, at), n);
                    });
                })
            };
        }
        // SAFETY: `Bags::row` checks each row's number, and both views have rows of this length.
        unsafe {
            dispatch!(self, S => for bag in 0..count {
                let scale = S::splat(bags.scale(pooling, bag));
                for_vectors!(S, rows.ncols(), |at, n| {
                    let (mut pooled, mut first) = (S::splat(0.0), true);
                    for entry in bags.entries(bag).filter(|&entry| bags.weight(entry) != 0.0) {
                        let row = S::load_up_to(from.at(bags.row(entry, rows.nrows()), at), n);
                        let row = row.mul(S::splat(bags.weight(entry)));
                        pooled = match pooling {
                            Pooling::Max if first => row,
                            Pooling::Max => pooled.max(row),
                            _ => pooled.add(row),
                        };
                        first = false;
                    }
                    pooled.mul(scale).store_up_to(to.at(bag, at), n);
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
        mut d_rows: ViewMut,
    ) {
        assert!(rows.dim() == d_rows.dim() && rows.ncols() == d_out.ncols());
        if pooling == Pooling::Max {
            return max_backward(bags, rows, d_out, d_rows);
        }
        let (from, to) = (Rows::of(&d_out), Rows::of_mut(&mut d_rows));
        if let Some(slots) = bags.plain_slots(pooling, d_out.nrows()) {
            // SAFETY: each slot is checked, and both views have rows of this length.
            return unsafe {
                dispatch!(self, S => {
                    (0..slots.len()).for_each(|bag| prefetch(from.at(bag, 0)));
                    for (bag, &slot) in slots.iter().enumerate() {
                        assert!((slot as usize) < rows.nrows(), "a bag names a row that does not exist");
                        for_vectors!(S, rows.ncols(), |at, n| {
                            let sum = to.at(slot as usize, at);
                            S::load_up_to(from.at(bag, at), n).add(S::load_up_to(sum, n)).store_up_to(sum, n);
                        });
                    }
                })
            };
        }
        // SAFETY: `Bags::row` checks each row's number, and both views have rows of this length.
        unsafe {
            dispatch!(self, S => for bag in 0..d_out.nrows() {
                // The gradients are a narrow column of a wide matrix, written by another core.
                prefetch(from.at(bag + 8, 0));
                let scale = bags.scale(pooling, bag);
                for entry in bags.entries(bag).filter(|&entry| bags.weight(entry) != 0.0) {
                    let (row, weight) = (bags.row(entry, rows.nrows()), S::splat(scale * bags.weight(entry)));
                    for_vectors!(S, rows.ncols(), |at, n| {
                        let sum = S::load_up_to(to.at(row, at), n);
                        S::load_up_to(from.at(bag, at), n).mul_add(weight, sum).store_up_to(to.at(row, at), n);
                    });
                }
            })
        }
    }
}

/// Each element's gradient goes to the first entry that holds its maximum.
fn max_backward(bags: Bags, rows: View, d_out: View, mut d_rows: ViewMut) {
    for ((bag, col), gradient) in d_out.indexed_iter() {
        let present = bags.entries(bag).filter(|&entry| bags.weight(entry) != 0.0);
        let candidates = present.map(|entry| (bags.row(entry, rows.nrows()), bags.weight(entry)));
        let value = |(row, weight): (usize, f32)| weight * rows[(row, col)];
        if let Some((row, weight)) =
            candidates.reduce(|a, b| if value(b) > value(a) { b } else { a })
        {
            d_rows[(row, col)] += weight * gradient;
        }
    }
}
