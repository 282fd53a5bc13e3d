//! Sums of wide rows that lie anywhere in memory.

use crate::isa::dispatch;
use crate::matrix::Rows;
use crate::simd::{Simd, for_vectors};
use crate::{Isa, ViewMut};

/// Vectors of a sum that stay in registers while its terms go by.
const VECTORS: usize = 8;

/// The terms of some sums, one sum after another.
#[derive(Default)]
pub struct RowSums<'a> {
    terms: Vec<&'a [f32]>,
    ends: Vec<usize>,
}

impl<'a> RowSums<'a> {
    pub fn with_capacity(sums: usize, terms: usize) -> RowSums<'a> {
        RowSums { terms: Vec::with_capacity(terms), ends: Vec::with_capacity(sums) }
    }

    /// Adds a term to the sum that [`RowSums::end_sum`] will close.
    #[inline]
    pub fn push(&mut self, term: &'a [f32]) {
        self.terms.push(term);
    }

    #[inline]
    pub fn end_sum(&mut self) {
        self.ends.push(self.terms.len());
    }

    pub fn clear(&mut self) {
        self.terms.clear();
        self.ends.clear();
    }
}

impl Isa {
    /// Fills each row of `out` with a sum, whose terms are added in their order.
    pub fn sum_rows(self, sums: &RowSums, mut out: ViewMut) {
        let cols = out.ncols();
        assert!(sums.ends.len() == out.nrows() && sums.terms.iter().all(|term| term.len() == cols));
        let to = Rows::of_mut(&mut out);
        // SAFETY: each term is as long as a row of `out`, which has a row for each sum.
        unsafe {
            dispatch!(self, S => {
                let mut start = 0;
                for (row, &end) in sums.ends.iter().enumerate() {
                    sum_row::<S>(&sums.terms[start..end], to.at(row, 0), cols);
                    start = end;
                }
            })
        }
    }
}

#[inline(always)]
unsafe fn sum_row<S: Simd>(terms: &[&[f32]], to: *mut f32, cols: usize) {
    let mut col = 0;
    // SAFETY: the caller vouches for `cols` floats in each term and at `to`.
    unsafe {
        while col + VECTORS * S::LANES <= cols {
            sum_vectors::<S, VECTORS>(terms, to, col);
            col += VECTORS * S::LANES;
        }
        while col + 2 * S::LANES <= cols {
            sum_vectors::<S, 2>(terms, to, col);
            col += 2 * S::LANES;
        }
        for_vectors!(S, cols - col, |at, n| {
            let mut sum = S::splat(0.0);
            for term in terms {
                sum = sum.add(S::load_up_to(term.as_ptr().add(col + at), n));
            }
            sum.store_up_to(to.add(col + at), n);
        });
    }
}

#[inline(always)]
unsafe fn sum_vectors<S: Simd, const N: usize>(terms: &[&[f32]], to: *mut f32, col: usize) {
    // SAFETY: the caller vouches for `N` vectors from `col` on.
    unsafe {
        let mut sums = [S::splat(0.0); N];
        for term in terms {
            for (v, sum) in sums.iter_mut().enumerate() {
                *sum = sum.add(S::load(term.as_ptr().add(col + v * S::LANES)));
            }
        }
        for (v, sum) in sums.iter().enumerate() {
            sum.store(to.add(col + v * S::LANES));
        }
    }
}
