//! Sums of wide rows that lie anywhere in memory.

use crate::isa::dispatch;
use crate::matrix::Rows;
use crate::simd::{Simd, for_vectors};
use crate::{Isa, View, ViewMut};

/// Vectors of a sum that stay in registers while its terms go by.
const VECTORS: usize = 8;

/// A matrix, and for each sum which of its rows is a term. A pick beyond its last row adds nothing.
pub struct PickedRows<'a> {
    pub rows: View<'a>,
    pub picks: &'a [u32],
}

impl Isa {
    /// `out[r] = start[r] + the row that each of the sources picks for r`, added in that order.
    /// `start` may be a broadcast row.
    pub fn sum_picked_rows(self, start: Option<View>, sources: &[PickedRows], mut out: ViewMut) {
        let (rows, cols) = out.dim();
        let most_terms = sources.len() + 1;
        let mut terms = vec![std::ptr::null(); rows * most_terms];
        let mut counts = vec![usize::from(start.is_some()); rows];
        if let Some(start) = start {
            assert_eq!(start.dim(), out.dim());
            let from = Rows::of(&start);
            for (row, terms) in terms.chunks_exact_mut(most_terms).enumerate() {
                terms[0] = from.at(row, 0).cast_const();
            }
        }
        for source in sources {
            assert_eq!((source.picks.len(), source.rows.ncols()), out.dim());
            let from = Rows::of(&source.rows);
            let sums = terms.chunks_exact_mut(most_terms).zip(&mut counts);
            // A branch on the pick would be guessed wrong often, so a void one is overwritten.
            for ((terms, count), &pick) in sums.zip(source.picks) {
                terms[*count] = from.at(pick as usize, 0);
                *count += usize::from((pick as usize) < source.rows.nrows());
            }
        }
        let to = Rows::of_mut(&mut out);
        // SAFETY: each counted term is a row of a view that is as wide as `out`.
        unsafe {
            dispatch!(self, S => for (row, &count) in counts.iter().enumerate() {
                let terms = terms[row * most_terms..][..count].iter().copied();
                sum_row::<S>(terms, to.at(row, 0), cols);
            })
        }
    }

    /// `out[r]` is the sum of the `rows` that `picks[bounds[r]..bounds[r + 1]]` lists, in that order.
    pub fn sum_listed_rows(self, rows: &[&[f32]], picks: &[u32], bounds: &[u32], mut out: ViewMut) {
        assert_eq!(bounds.len(), out.nrows() + 1);
        let cols = out.ncols();
        let to = Rows::of_mut(&mut out);
        // SAFETY: each term is cut to the length of a row of `out`, which has a row for each sum.
        unsafe {
            dispatch!(self, S => for (row, pair) in bounds.windows(2).enumerate() {
                let picks = picks[pair[0] as usize..pair[1] as usize].iter();
                let terms = picks.map(|&pick| rows[pick as usize][..cols].as_ptr());
                sum_row::<S>(terms, to.at(row, 0), cols);
            })
        }
    }
}

#[inline(always)]
unsafe fn sum_row<S: Simd>(
    terms: impl Iterator<Item = *const f32> + Clone,
    to: *mut f32,
    cols: usize,
) {
    let mut col = 0;
    // SAFETY: the caller vouches for `cols` floats in each term and at `to`.
    unsafe {
        // Only AVX-512 has registers enough.
        while S::LANES > 8 && col + 2 * VECTORS * S::LANES <= cols {
            sum_vectors::<S, { 2 * VECTORS }>(terms.clone(), to, col);
            col += 2 * VECTORS * S::LANES;
        }
        while col + VECTORS * S::LANES <= cols {
            sum_vectors::<S, VECTORS>(terms.clone(), to, col);
            col += VECTORS * S::LANES;
        }
        while col + 2 * S::LANES <= cols {
            sum_vectors::<S, 2>(terms.clone(), to, col);
            col += 2 * S::LANES;
        }
        for_vectors!(S, cols - col, |at, n| {
            let mut sum = S::splat(0.0);
            for term in terms.clone() {
                sum = sum.add(S::load_up_to(term.add(col + at), n));
            }
            sum.store_up_to(to.add(col + at), n);
        });
    }
}

#[inline(always)]
unsafe fn sum_vectors<S: Simd, const N: usize>(
    terms: impl Iterator<Item = *const f32>,
    to: *mut f32,
    col: usize,
) {
    // SAFETY: the caller vouches for `N` vectors from `col` on.
    unsafe {
        let mut sums = [S::splat(0.0); N];
        for term in terms {
            for (v, sum) in sums.iter_mut().enumerate() {
                *sum = sum.add(S::load(term.add(col + v * S::LANES)));
            }
        }
        for (v, sum) in sums.iter().enumerate() {
            sum.store(to.add(col + v * S::LANES));
        }
    }
}
