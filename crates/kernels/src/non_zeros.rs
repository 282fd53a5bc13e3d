//! Where a matrix is not zero, as one bit for each number.

use crate::isa::dispatch;
use crate::matrix::Rows;
use crate::simd::{Simd, for_vectors};
use crate::{Isa, View};

/// How many numbers one word stands for.
pub(crate) const WORD: usize = u64::BITS as usize;

/// The places of a matrix's non-zeros. A NaN is one of them.
#[derive(Default)]
pub struct NonZeros {
    rows: usize,
    cols: usize,
    count: usize,
    /// `[cols / WORD, rows]`: each word is a piece of one row.
    words: Vec<u64>,
}

impl NonZeros {
    /// Finds those of `x`.
    pub fn find(&mut self, isa: Isa, x: View) {
        let (rows, cols) = x.dim();
        self.resize(rows, cols);
        let from = Rows::of(&x);
        let words = &mut self.words[..];
        // SAFETY: each load stops at the end of its row.
        self.count = unsafe {
            dispatch!(isa, S => {
                let mut count = 0;
                for row in 0..rows {
                    for first in (0..cols).step_by(WORD) {
                        let mut word = 0;
                        for_vectors!(S, WORD.min(cols - first), |at, n| {
                            let lanes = S::load_up_to(from.at(row, first + at), n).non_zero_lanes();
                            word |= lanes << at;
                        });
                        words[first / WORD * rows + row] = word;
                        count += word.count_ones() as usize;
                    }
                }
                count
            })
        };
    }

    /// Makes these the non-zeros of the transpose of `other`'s matrix.
    pub fn transpose(&mut self, other: &NonZeros) {
        self.resize(other.cols, other.rows);
        self.count = other.count;
        for first_col in (0..other.cols).step_by(WORD) {
            for (block, words) in other.words_from(first_col).chunks(WORD).enumerate() {
                let mut square = [0; WORD];
                square[..words.len()].copy_from_slice(words);
                transpose_bits(&mut square);
                let len = WORD.min(other.cols - first_col);
                self.words[block * self.rows + first_col..][..len].copy_from_slice(&square[..len]);
            }
        }
    }

    /// Makes them those of an empty matrix.
    pub fn clear(&mut self) {
        self.resize(0, 0);
        self.count = 0;
    }

    pub fn count(&self) -> usize {
        self.count
    }

    /// The shape of the matrix.
    pub fn dim(&self) -> (usize, usize) {
        (self.rows, self.cols)
    }

    /// For each row, the word that begins at this column, which is a multiple of [`WORD`].
    pub(crate) fn words_from(&self, col: usize) -> &[u64] {
        &self.words[col / WORD * self.rows..][..self.rows]
    }

    fn resize(&mut self, rows: usize, cols: usize) {
        self.rows = rows;
        self.cols = cols;
        self.words.resize(rows * cols.div_ceil(WORD), 0);
    }
}

/// Swaps the two off-diagonal quarters of the square, then those of each quarter, and so on.
fn transpose_bits(square: &mut [u64; WORD]) {
    swap_quarters::<32>(square);
    swap_quarters::<16>(square);
    swap_quarters::<8>(square);
    swap_quarters::<4>(square);
    swap_quarters::<2>(square);
    swap_quarters::<1>(square);
}

#[inline(always)]
fn swap_quarters<const SIDE: usize>(square: &mut [u64; WORD]) {
    // Runs of `SIDE` ones and `SIDE` zeros, in turn.
    let left = u64::MAX / ((1 << SIDE) + 1);
    for band in square.chunks_exact_mut(2 * SIDE) {
        let (upper, lower) = band.split_at_mut(SIDE);
        for (upper, lower) in upper.iter_mut().zip(lower) {
            let differences = (*upper >> SIDE ^ *lower) & left;
            *upper ^= differences << SIDE;
            *lower ^= differences;
        }
    }
}
