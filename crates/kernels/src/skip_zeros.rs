//! Matrix products that skip the zeros of their left-hand side, such as a ReLU leaves.
//!
//! ```text
//!                     a band of B          A piece of one row of C stays in registers. For each set
//!                   +-------------+        bit of the row's word, that row of B is multiplied in.
//!                64 |  in cache   |        All rows of A meet these 64 rows of B before the next 64.
//!      64           +-------------+
//!   +---------+     +-------------+        The terms that are left are added in the order of k, as
//!   |0x00xx0x0|     |    sums     |        in `gemm`, so both give the same numbers, and which of
//!   +---------+     +-------------+        the two runs can never show.
//!   a row of A       a row of C
//! ```

use std::cell::RefCell;
use std::ops::Range;

use ndarray::s;

use crate::gemm::{Epilogue, Packed, Panels};
use crate::isa::dispatch;
use crate::matrix::{LINE_FLOATS, Rows};
use crate::non_zeros::{NonZeros, WORD};
use crate::simd::Simd;
use crate::{Isa, Matrix, View, ViewMut, prefetch, tally};

/// Rows of C whose sums wait in cache between two words.
const BLOCK_ROWS: usize = 64;

thread_local! {
    static SCRATCH: RefCell<(Matrix, Packed)> = RefCell::default();
}

/// One chunk's share of a weight gradient, `transpose(a) b`.
pub struct SparseOuterPart<'a> {
    /// `[rows, m]`.
    pub a: View<'a>,
    /// Those of the transpose of a matrix of which `a` is the columns from `first_column` on.
    pub non_zeros: &'a NonZeros,
    pub first_column: usize,
    /// `[rows, n]`.
    pub b: View<'a>,
}

/// `sums += A B`, over at most one word of the depth and one band of the columns.
struct Block<'a> {
    /// For each row of A, which of its numbers are not zero.
    words: &'a [u64],
    a: *const f32,
    a_row: usize,
    a_col: usize,
    /// Its rows are padded to whole vectors.
    b: Panels,
    /// Its rows are padded to whole vectors.
    sums: Rows,
    cols: usize,
}

impl Isa {
    /// Whether a product with `cols` columns is faster if it skips the zeros of a left-hand side
    /// that has `non_zeros` among its `numbers`.
    pub fn gains_from_skipping(self, non_zeros: usize, numbers: usize, cols: usize) -> bool {
        // Times are counted in multiply-adds of one vector. Each of them now needs a load of its
        // own, and a narrow band waits for its last sum.
        const LATENCY: usize = 10;
        const FOR_EACH_WORD: usize = 60;
        let mut skipping = 0;
        for band in self.bands(cols) {
            let vectors = band.len().div_ceil(self.lanes());
            skipping += non_zeros * LATENCY.max(vectors + 2) + numbers / WORD * FOR_EACH_WORD;
        }
        skipping < numbers * cols.div_ceil(self.lanes())
    }

    /// As [`Isa::gemm`] with an `f32` right-hand side. `non_zeros` must be those of `a`.
    pub fn gemm_skipping_zeros(
        self,
        a: View,
        non_zeros: &NonZeros,
        b: &Packed,
        mut c: ViewMut,
        epilogue: Epilogue,
    ) {
        let (rows, depth) = a.dim();
        assert_eq!((b.rows, b.cols, c.nrows()), (depth, c.ncols(), rows), "shapes of a product");
        assert!(non_zeros.dim() == a.dim() && !b.is_paired);
        tally::add(non_zeros.count() * b.cols);
        let from = Rows::of(&a);
        let panels = b.panels(self);
        let (mut sums, other) = SCRATCH.take();
        for first_row in (0..rows).step_by(BLOCK_ROWS) {
            let block_rows = first_row..rows.min(first_row + BLOCK_ROWS);
            for band in self.bands(b.cols) {
                let c = c.slice_mut(s![block_rows.clone(), band.clone()]);
                self.start_sums(&mut sums, c.view(), band.clone(), epilogue);
                let first_panel = band.start / b.panel_cols * panels.panel;
                for first in (0..depth).step_by(WORD) {
                    let start = panels.start.wrapping_add(first_panel + first * panels.row);
                    let block = Block {
                        words: &non_zeros.words_from(first)[block_rows.clone()],
                        a: from.at(first_row, first),
                        a_row: from.stride,
                        a_col: 1,
                        b: Panels { start, ..panels },
                        sums: Rows::of_mut(&mut sums.view_mut()),
                        cols: band.len(),
                    };
                    // SAFETY: no bit is set beyond the depth, which `a` and `b` share. Panels and
                    // `sums` have whole vectors.
                    unsafe { self.add_block(&block) };
                }
                self.activate(epilogue.activation, sums.block(0..c.nrows(), 0..band.len()), c);
            }
        }
        SCRATCH.set((sums, other));
    }

    /// As [`Isa::sum_outer_products`] in `f32`, skipping the zeros of each part's `a`.
    pub fn sum_outer_products_skipping_zeros<'a>(
        self,
        parts: impl Iterator<Item = SparseOuterPart<'a>> + Clone,
        mut c: ViewMut,
    ) {
        let (mut sums, mut packed) = SCRATCH.take();
        for band in self.bands(c.ncols()) {
            sums.resize_zeroed(c.nrows(), band.len().next_multiple_of(self.lanes()));
            for part in parts.clone() {
                assert_eq!((part.a.ncols(), part.b.ncols()), c.dim(), "shapes of a product");
                self.add_outer_product(&part, band.clone(), &mut packed, &mut sums);
            }
            let band_sums = sums.block(0..c.nrows(), 0..band.len());
            self.assign(band_sums, c.slice_mut(s![.., band]), false);
        }
        SCRATCH.set((sums, packed));
    }

    fn add_outer_product(
        self,
        part: &SparseOuterPart,
        band: Range<usize>,
        packed: &mut Packed,
        sums: &mut Matrix,
    ) {
        let depth = part.a.nrows();
        assert_eq!([part.b.nrows(), part.non_zeros.dim().1], [depth; 2]);
        let from = Rows::of(&part.a);
        for first in (0..depth).step_by(WORD) {
            packed.pack(self, part.b.slice(s![first..depth.min(first + WORD), band.clone()]));
            let block = Block {
                words: &part.non_zeros.words_from(first)[part.first_column..][..sums.rows()],
                a: from.at(first, 0),
                a_row: 1,
                a_col: from.stride,
                b: packed.panels(self),
                sums: Rows::of_mut(&mut sums.view_mut()),
                cols: band.len(),
            };
            let count: u32 = block.words.iter().map(|word| word.count_ones()).sum();
            tally::add(count as usize * band.len());
            // SAFETY: no bit is set beyond the depth, `a` has a column for each row of `sums`, and
            // panels and `sums` have whole vectors.
            unsafe { self.add_block(&block) };
        }
    }

    /// The width of the bands that these columns are taken in: whole panels, and as even as can be.
    pub fn band_cols(self, cols: usize) -> usize {
        // 64 rows of a band must fit in a first-level cache.
        let most_vectors = if self.lanes() > 8 { 8 } else { 12 };
        let bands = cols.div_ceil(most_vectors * self.lanes());
        cols.div_ceil(bands).next_multiple_of(self.panel_cols())
    }

    fn bands(self, cols: usize) -> impl Iterator<Item = Range<usize>> {
        let width = self.band_cols(cols);
        (0..cols).step_by(width).map(move |start| start..cols.min(start + width))
    }

    /// Fills `sums` with what the product is added to.
    fn start_sums(self, sums: &mut Matrix, c: View, band: Range<usize>, epilogue: Epilogue) {
        let padded = band.len().next_multiple_of(self.lanes());
        let bias = epilogue.bias.map(|bias| ndarray::ArrayView1::from(&bias[band]));
        let start = match &bias {
            Some(bias) => bias.broadcast(c.dim()).expect("a bias for each column"),
            None if epilogue.accumulate => c,
            None => return sums.resize_zeroed(c.nrows(), padded),
        };
        sums.resize(c.nrows(), padded);
        self.assign(start, sums.block_mut(0..c.nrows(), 0..c.ncols()), false);
    }

    /// # Safety
    ///
    /// The block's operands must be valid wherever its words have a bit.
    unsafe fn add_block(self, block: &Block) {
        macro_rules! band_of {
            ($simd:ty, $($vectors:literal)*) => {
                match block.cols.div_ceil(<$simd>::LANES) {
                    $($vectors => add_block::<$simd, $vectors>(block),)*
                    _ => unreachable!("a band has at most twelve vectors"),
                }
            };
        }
        // SAFETY: the caller's promise.
        unsafe { dispatch!(self, S => band_of!(S, 1 2 3 4 5 6 7 8 9 10 11 12)) }
    }
}

#[inline(always)]
#[allow(clippy::needless_range_loop)]
unsafe fn add_block<S: Simd, const VECTORS: usize>(block: &Block) {
    let Block { words, a, a_row, a_col, b, sums: to, .. } = *block;
    let panel_cols = S::LANES * S::TILE_VECTORS;
    for (row, &word) in words.iter().enumerate() {
        // A transposed A comes from a far cache, and each row asks for a share of its next lines.
        if a_row == 1 {
            const SHARE: usize = WORD / LINE_FLOATS;
            for k in 0..SHARE {
                let k = row % LINE_FLOATS * SHARE + k;
                prefetch(a.wrapping_add(k * a_col + row + LINE_FLOATS));
            }
        }
        if word == 0 {
            continue;
        }
        // SAFETY: the caller's promise.
        unsafe {
            let mut sums = [S::splat(0.0); VECTORS];
            for v in 0..VECTORS {
                sums[v] = S::load(to.at(row, v * S::LANES));
            }
            let a = a.add(row * a_row);
            let mut left = word;
            while left != 0 {
                let k = left.trailing_zeros() as usize;
                left &= left - 1;
                let x = S::splat(a.add(k * a_col).read());
                let b_row = b.start.add(k * panel_cols);
                for v in 0..VECTORS {
                    let at = v / S::TILE_VECTORS * b.panel + v % S::TILE_VECTORS * S::LANES;
                    sums[v] = x.mul_add(S::load(b_row.add(at)), sums[v]);
                }
            }
            for v in 0..VECTORS {
                sums[v].store(to.at(row, v * S::LANES));
            }
        }
    }
}
