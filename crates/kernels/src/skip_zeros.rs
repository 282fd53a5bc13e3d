//! Matrix products that skip the zeros of their left-hand side, such as a ReLU leaves.
//!
//! ```text
//!                     a band of B          A piece of one row of C stays in registers. For each set
//!                   +-------------+        bit of the row's word, that row of B is multiplied in.
//!                64 |  in cache   |        All rows of A meet these 64 rows of B before the next 64.
//!      64           +-------------+
//!   +---------+     +-------------+        The terms that are left are added in the order of k, as
//!   |0x00xx0x0|     |    sums     |        in `gemm`, so both give the same numbers, and which of
//!   +---------+     +-------------+        the two runs shows only if B is not finite.
//!   a row of A       a row of C
//! ```

use std::cell::RefCell;
use std::ops::Range;

use ndarray::{ArrayView1, s};

use crate::gemm::{Epilogue, Packed, Panels};
use crate::isa::dispatch;
use crate::matrix::{LINE_FLOATS, Rows};
use crate::non_zeros::{NonZeros, WORD};
use crate::simd::Simd;
use crate::{
    Activation, Isa, Matrix, Rhs, View, ViewMut, prefetch, prefetch_to_second_level, tally,
};

/// Rows of C whose sums wait in cache between two words.
const BLOCK_ROWS: usize = 64;
/// What a sum starts from, for the widest band.
static ZEROS: [f32; 160] = [0.0; 160];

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

/// `to = max(floor, from + A B)`, over at most one word of the depth and one band of the columns.
struct Block<'a> {
    /// For each row of A, which of its numbers are not zero.
    words: &'a [u64],
    a: *const f32,
    a_row: usize,
    a_col: usize,
    /// Its rows are padded to whole vectors, as are those of `from` and `to`.
    b: Panels,
    /// The next block's B, which is in a far cache.
    next_b: Panels,
    from: Rows,
    to: Rows,
    floor: f32,
    cols: usize,
}

/// Some rows and one band of the columns of a product.
struct Band<'a, 'b> {
    a: View<'b>,
    non_zeros: &'a NonZeros,
    rows: Range<usize>,
    b: &'a Packed,
    first_col: usize,
}

fn count_ones(isa: Isa, words: &[u64]) -> usize {
    isa.vectorize(
        #[inline(always)]
        || words.iter().map(|word| word.count_ones() as usize).sum(),
    )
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
        if depth == 0 {
            return self.gemm(a, Rhs::Packed(b), c, epilogue);
        }
        let (mut padded, other) = SCRATCH.take();
        for first_row in (0..rows).step_by(BLOCK_ROWS) {
            let rows = first_row..rows.min(first_row + BLOCK_ROWS);
            for band in self.bands(b.cols) {
                let bias = epilogue.bias.map(|bias| &bias[band.clone()]);
                let epilogue = Epilogue { bias, ..epilogue };
                let product = Band { a, non_zeros, rows: rows.clone(), b, first_col: band.start };
                let mut c = c.slice_mut(s![rows.clone(), band.clone()]);
                if band.len().is_multiple_of(self.lanes()) {
                    self.multiply_band(&product, c, epilogue);
                    continue;
                }
                // A ragged edge goes through a copy, so that the kernel meets only whole vectors.
                padded.resize_zeroed(rows.len(), band.len().next_multiple_of(self.lanes()));
                let unpadded = padded.block_mut(0..rows.len(), 0..band.len());
                if let Some(bias) = bias.map(ArrayView1::from) {
                    self.assign(
                        bias.broadcast(c.dim()).expect("one for each column"),
                        unpadded,
                        false,
                    );
                } else if epilogue.accumulate {
                    self.assign(c.view(), unpadded, false);
                }
                let in_place = Epilogue { accumulate: true, bias: None, ..epilogue };
                self.multiply_band(&product, padded.view_mut(), in_place);
                self.assign(padded.block(0..rows.len(), 0..band.len()), c.view_mut(), false);
            }
        }
        SCRATCH.set((padded, other));
        if !matches!(epilogue.activation, Activation::Identity | Activation::Relu) {
            self.activate_in_place(epilogue.activation, c);
        }
    }

    /// `c` is the band's own rows and columns, and has whole vectors. Of the activations, only a
    /// ReLU is applied.
    fn multiply_band(self, band: &Band, mut c: ViewMut, epilogue: Epilogue) {
        let depth = band.a.ncols();
        let cols = c.ncols();
        let a = Rows::of(&band.a);
        let panels = band.b.panels(self);
        let b_from = |k: usize, col: usize| {
            let at = col / band.b.panel_cols * panels.panel + k * panels.row;
            Panels { start: panels.start.wrapping_add(at), ..panels }
        };
        let to = Rows::of_mut(&mut c);
        let start = match epilogue.bias {
            Some(bias) => Rows::repeating(&bias[..cols]),
            None if epilogue.accumulate => to,
            None => Rows::repeating(&ZEROS[..cols]),
        };
        for first in (0..depth).step_by(WORD) {
            let is_last = first + WORD >= depth;
            let is_rectified = is_last && epilogue.activation == Activation::Relu;
            let block = Block {
                words: &band.non_zeros.words_from(first)[band.rows.clone()],
                a: a.at(band.rows.start, first),
                a_row: a.stride,
                a_col: 1,
                b: b_from(first, band.first_col),
                next_b: if is_last {
                    b_from(0, band.first_col + cols)
                } else {
                    b_from(first + WORD, band.first_col)
                },
                from: if first == 0 { start } else { to },
                to,
                floor: if is_rectified { 0.0 } else { f32::NEG_INFINITY },
                cols,
            };
            // SAFETY: no bit is set beyond the depth, which `a` and `b` share. Panels have whole
            // vectors, and so do `c` and what it starts from.
            unsafe { self.add_block(&block) };
        }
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
            let mut parts = parts.clone().peekable();
            while let Some(part) = parts.next() {
                assert_eq!((part.a.ncols(), part.b.ncols()), c.dim(), "shapes of a product");
                let next_b = parts.peek().map_or(part.b, |next| next.b);
                self.add_outer_product(&part, next_b, band.clone(), &mut packed, &mut sums);
            }
            let band_sums = sums.block(0..c.nrows(), 0..band.len());
            self.assign(band_sums, c.slice_mut(s![.., band]), false);
        }
        SCRATCH.set((sums, packed));
    }

    fn add_outer_product(
        self,
        part: &SparseOuterPart,
        next_b: View,
        band: Range<usize>,
        packed: &mut Packed,
        sums: &mut Matrix,
    ) {
        let depth = part.a.nrows();
        assert_eq!([part.b.nrows(), part.non_zeros.dim().1], [depth; 2]);
        let a = Rows::of(&part.a);
        let to = Rows::of_mut(&mut sums.view_mut());
        for first in (0..depth).step_by(WORD) {
            let end = depth.min(first + WORD);
            packed.pack(self, part.b.slice(s![first..end, band.clone()]));
            let (next_b, next_row) =
                if end < depth { (&part.b.view(), end) } else { (&next_b.view(), 0) };
            let next_b = Rows::of(next_b);
            let block = Block {
                words: &part.non_zeros.words_from(first)[part.first_column..][..sums.rows()],
                a: a.at(first, 0),
                a_row: 1,
                a_col: a.stride,
                b: packed.panels(self),
                next_b: Panels {
                    start: next_b.at(next_row, band.start),
                    row: next_b.stride,
                    panel: packed.panel_cols,
                },
                from: to,
                to,
                floor: f32::NEG_INFINITY,
                cols: band.len(),
            };
            // SAFETY: no bit is set beyond the depth, `a` has a column for each row of `sums`, and
            // panels and `sums` have whole vectors.
            unsafe { self.add_block(&block) };
            tally::add(count_ones(self, block.words) * band.len());
        }
    }

    /// The bands that so many columns are taken in: whole panels, and as even as can be.
    pub fn bands(self, cols: usize) -> impl Iterator<Item = Range<usize>> {
        // 64 rows of a band must fit in a first-level cache. AVX-512 has registers to spare, so
        // its last band takes in a small rest, which would cost as much as a whole one.
        let (most_vectors, rest_vectors) = if self.lanes() > 8 { (8, 2) } else { (12, 0) };
        let but_rest = cols.saturating_sub(rest_vectors * self.lanes()).max(1);
        let count = but_rest.div_ceil(most_vectors * self.lanes());
        let width = but_rest.div_ceil(count).next_multiple_of(self.panel_cols());
        let end = move |start: usize| if start + width < but_rest { start + width } else { cols };
        (0..but_rest.min(cols)).step_by(width).map(move |start| start..end(start))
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
    let Block { words, a, a_row, a_col, b, next_b, from, to, floor, .. } = *block;
    let panel_cols = S::LANES * S::TILE_VECTORS;
    // Only a B that is narrower than a panel has its rows closer, and a constant is quicker.
    let row_floats = if VECTORS < S::TILE_VECTORS { b.row } else { panel_cols };
    let is_in_place = from.at(0, 0) == to.at(0, 0) && floor == f32::NEG_INFINITY;
    for (row, &word) in words.iter().enumerate() {
        // A transposed A comes from a far cache, and each row asks for a share of its next lines.
        if a_row == 1 {
            const SHARE: usize = WORD / LINE_FLOATS;
            for k in 0..SHARE {
                let k = row % LINE_FLOATS * SHARE + k;
                prefetch(a.wrapping_add(k * a_col + row + LINE_FLOATS));
            }
        }
        if row < WORD {
            for col in (0..VECTORS * S::LANES).step_by(LINE_FLOATS) {
                let at = row * next_b.row + col / panel_cols * next_b.panel + col % panel_cols;
                prefetch_to_second_level(next_b.start.wrapping_add(at));
            }
        }
        if word == 0 && is_in_place {
            continue;
        }
        // SAFETY: the caller's promise.
        unsafe {
            let mut sums = [S::splat(0.0); VECTORS];
            for v in 0..VECTORS {
                sums[v] = S::load(from.at(row, v * S::LANES));
            }
            let a = a.add(row * a_row);
            let mut left = word;
            while left != 0 {
                let k = left.trailing_zeros() as usize;
                left &= left - 1;
                let x = S::splat(a.add(k * a_col).read());
                let b_row = b.start.add(k * row_floats);
                for v in 0..VECTORS {
                    let at = v / S::TILE_VECTORS * b.panel + v % S::TILE_VECTORS * S::LANES;
                    sums[v] = x.mul_add(S::load(b_row.add(at)), sums[v]);
                }
            }
            for v in 0..VECTORS {
                S::splat(floor).max(sums[v]).store(to.at(row, v * S::LANES));
            }
        }
    }
}
