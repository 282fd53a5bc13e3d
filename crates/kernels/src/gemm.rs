//! Matrix products: `C = activation(A B + bias)`, or `C += A B`.
//!
//! ```text
//!              B, in panels
//!              +----+----+--+     One tile of C is six rows by one panel. It stays in registers
//!            k |    |    |  |     while k runs: a row of the panel is loaded, and six values of
//!              +----+----+--+     A are broadcast against it.
//!   +-------+  +----+----+--+
//! 6 | strip |  |tile|    |  |     Each element is one chain of multiply-adds in the order of k,
//!   +-------+  +----+----+--+     wherever the tiles fall, so a row's result does not depend on
//!       A            C            its neighbours or on how the caller cuts the work.
//! ```

use crate::isa::dispatch;
use crate::matrix::{Aligned, LINE_FLOATS, Rows};
use crate::simd::{Simd, for_vectors};
use crate::{Activation, Isa, View, ViewMut, prefetch};

pub(crate) const STRIP_ROWS: usize = 6;
/// Rows of A that meet every panel before the next rows do, so that they stay in cache.
pub(crate) const BLOCK_ROWS: usize = 16 * STRIP_ROWS;

/// A right-hand side laid out in panels, for one that is used many times.
#[derive(Default)]
pub struct Packed {
    pub(crate) data: Aligned,
    pub(crate) rows: usize,
    pub(crate) cols: usize,
    pub(crate) panel_cols: usize,
    /// The distance between a panel's rows. It is less than `panel_cols` if B is that narrow, since
    /// rows with gaps between them would crowd into a few of the cache's sets.
    pub(crate) row_floats: usize,
    /// Whether each of its rows holds two of B's, in `bf16`.
    pub(crate) is_paired: bool,
}

/// What happens around the product.
#[derive(Clone, Copy, Default)]
pub struct Epilogue<'a> {
    /// Start from C's contents. It excludes `bias`.
    pub accumulate: bool,
    pub bias: Option<&'a [f32]>,
    pub activation: Activation,
}

impl Epilogue<'_> {
    pub fn accumulate(accumulate: bool) -> Self {
        Epilogue { accumulate, ..Epilogue::default() }
    }
}

impl Packed {
    /// Lays out `b`, which may be a transposed view.
    pub fn pack(&mut self, isa: Isa, b: View) {
        self.resize(isa, b.nrows(), b.ncols());
        if b.strides()[1] == 1 {
            return self.pack_rows(isa, 0, b);
        }
        let Packed { rows, panel_cols, row_floats, .. } = *self;
        for first in (0..self.cols).step_by(panel_cols) {
            let cols = panel_cols.min(self.cols - first);
            let panel = &mut self.data[first * rows..][..row_floats * rows];
            let panel = ViewMut::from_shape((rows, row_floats), panel).expect("sized above");
            let columns = b.slice(ndarray::s![.., first..first + cols]);
            isa.transpose(columns.t(), panel.slice_move(ndarray::s![.., ..cols]));
        }
    }

    /// Reads one of B's columns back. It must not have been rounded to `bf16`.
    pub fn copy_column(&self, col: usize, out: &mut [f32]) {
        assert!(col < self.cols && out.len() == self.rows && !self.is_paired);
        let within = col % self.panel_cols;
        let column = &self.data[(col - within) * self.rows + within..];
        for (value, row) in out.iter_mut().zip(column.chunks(self.row_floats)) {
            *value = row[0];
        }
    }

    pub(crate) fn resize(&mut self, isa: Isa, rows: usize, cols: usize) {
        self.rows = rows;
        self.cols = cols;
        self.panel_cols = isa.panel_cols();
        self.row_floats = self.panel_cols.min(cols.max(1).next_multiple_of(isa.lanes()));
        self.is_paired = false;
        self.data.fit(self.floats());
    }

    pub(crate) fn floats(&self) -> usize {
        self.rows * self.cols.next_multiple_of(self.row_floats)
    }

    /// Fills the rows from `first` on.
    pub(crate) fn pack_rows(&mut self, isa: Isa, first: usize, b: View) {
        assert!(first + b.nrows() <= self.rows && b.ncols() == self.cols);
        assert_eq!(self.panel_cols, isa.panel_cols());
        let from = Rows::of(&b);
        let to = self.data.as_mut_ptr();
        let Packed { rows: depth, row_floats, .. } = *self;
        // SAFETY: reads stay inside `b`; `resize` made room for whole panels of `depth` rows.
        unsafe {
            dispatch!(isa, S => {
                let panel_cols = S::LANES * S::TILE_VECTORS;
                for row in 0..b.nrows() {
                    for_vectors!(S, b.ncols(), |at, n| {
                        let within = at % panel_cols;
                        let to = to.add((at - within) * depth + (first + row) * row_floats + within);
                        S::load_up_to(from.at(row, at), n).store(to);
                    });
                }
            })
        }
    }

    pub(crate) fn panels(&self, isa: Isa) -> Panels {
        assert_eq!(self.panel_cols, isa.panel_cols(), "packed for another instruction set");
        Panels {
            start: self.data.as_ptr(),
            row: self.row_floats,
            panel: self.panel_cols * self.rows,
        }
    }
}

/// Where A's elements lie: the distances between rows, columns and strips of six rows.
#[derive(Clone, Copy)]
pub(crate) struct Strips {
    pub start: *const f32,
    pub row: usize,
    pub col: usize,
    pub strip: usize,
}

/// Where B's elements lie: the distances between rows and between panels.
#[derive(Clone, Copy)]
pub(crate) struct Panels {
    pub start: *const f32,
    pub row: usize,
    pub panel: usize,
}

/// A product whose operands cover `rows x depth`, `depth x cols` and `rows x cols`.
pub(crate) struct Product {
    pub a: Strips,
    pub b: Panels,
    pub c: Rows,
    /// Null, or for each row of the product, the row of C that it goes to.
    pub c_rows: *const usize,
    pub rows: usize,
    pub cols: usize,
    pub depth: usize,
    pub accumulate: bool,
    /// Null, or `cols` floats.
    pub bias: *const f32,
    pub activation: Activation,
}

impl Isa {
    /// # Safety
    ///
    /// The operands must be valid for the product's shape, and C must alias neither A nor B.
    pub(crate) unsafe fn multiply(self, product: &Product) {
        // SAFETY: the caller's promise.
        unsafe { dispatch!(self, S => multiply::<S>(product)) }
    }

    /// How many floats a vector has.
    #[inline]
    pub fn lanes(self) -> usize {
        #[allow(unused_unsafe)]
        // SAFETY: no memory is touched.
        unsafe {
            dispatch!(self, S => S::LANES)
        }
    }

    #[inline]
    pub(crate) fn panel_cols(self) -> usize {
        #[allow(unused_unsafe)]
        // SAFETY: no memory is touched.
        unsafe {
            dispatch!(self, S => S::LANES * S::TILE_VECTORS)
        }
    }
}

#[inline(always)]
pub(crate) unsafe fn multiply<S: Simd>(p: &Product) {
    let panel_cols = S::LANES * S::TILE_VECTORS;
    for first in (0..p.rows).step_by(BLOCK_ROWS) {
        let end = p.rows.min(first + BLOCK_ROWS);
        // SAFETY: every tile lies within the product's shape, which the caller vouches for.
        unsafe {
            for col in (0..p.cols).step_by(panel_cols) {
                let cols = panel_cols.min(p.cols - col);
                macro_rules! panel_of {
                    ($($vectors:literal)*) => {
                        match (cols.div_ceil(S::LANES), cols % S::LANES) {
                            $(($vectors, 0) if $vectors <= S::TILE_VECTORS => {
                                panel::<S, $vectors, false>(p, first, end, col)
                            }
                            ($vectors, _) if $vectors <= S::TILE_VECTORS => {
                                panel::<S, $vectors, true>(p, first, end, col)
                            })*
                            _ => unreachable!("a panel has at most four vectors"),
                        }
                    };
                }
                panel_of!(1 2 3 4);
            }
            // ReLU was applied in registers. The others need too many, so they run from cache.
            if !matches!(p.activation, Activation::Identity | Activation::Relu) {
                p.activation.apply_rows::<S>(p.c, p.c, first..end, p.cols);
            }
        }
    }
}

/// All tiles of one panel, for the rows `first..end`.
#[inline(always)]
unsafe fn panel<S: Simd, const VECTORS: usize, const TAIL: bool>(
    p: &Product,
    first: usize,
    end: usize,
    col: usize,
) {
    let whole = end - (end - first) % STRIP_ROWS;
    // Packed weights come from a far cache, so each tile asks for a share of the next panel.
    let panel_cols = S::LANES * S::TILE_VECTORS;
    let is_far = p.b.panel > panel_cols && first == 0 && col + panel_cols < p.cols;
    let lines_each = if is_far {
        (p.depth * panel_cols / LINE_FLOATS).div_ceil((whole / STRIP_ROWS).max(1))
    } else {
        0
    };
    let mut ahead = p.b.start.wrapping_add((col / panel_cols + 1) * p.b.panel);
    // SAFETY: each tile has as many rows as are left.
    unsafe {
        for row in (first..whole).step_by(STRIP_ROWS) {
            for _ in 0..lines_each {
                prefetch(ahead);
                ahead = ahead.wrapping_add(LINE_FLOATS);
            }
            tile::<S, STRIP_ROWS, VECTORS, TAIL>(p, row, col);
        }
        match end - whole {
            1 => tile::<S, 1, VECTORS, TAIL>(p, whole, col),
            2 => tile::<S, 2, VECTORS, TAIL>(p, whole, col),
            3 => tile::<S, 3, VECTORS, TAIL>(p, whole, col),
            4 => tile::<S, 4, VECTORS, TAIL>(p, whole, col),
            5 => tile::<S, 5, VECTORS, TAIL>(p, whole, col),
            _ => {}
        }
    }
}

/// One tile. With `TAIL`, its last vector is cut at the end of the row.
#[inline(always)]
#[allow(clippy::needless_range_loop, clippy::erasing_op, clippy::identity_op)]
unsafe fn tile<S: Simd, const ROWS: usize, const VECTORS: usize, const TAIL: bool>(
    p: &Product,
    row: usize,
    col: usize,
) {
    let tail = p.cols % S::LANES;
    let lanes = |v: usize| if TAIL && v == VECTORS - 1 { tail } else { S::LANES };
    let mut a = p.a.start.wrapping_add(row / STRIP_ROWS * p.a.strip);
    let mut b = p.b.start.wrapping_add(col / (S::LANES * S::TILE_VECTORS) * p.b.panel);
    // SAFETY: the tile lies within the product, and `lanes` stops each access at the row's end.
    unsafe {
        let c = |r: usize, v: usize| {
            let row = if p.c_rows.is_null() { row + r } else { p.c_rows.add(row + r).read() };
            p.c.at(row, col + v * S::LANES)
        };
        let zero = S::splat(0.0);
        let mut sums = [[zero; VECTORS]; ROWS];
        if p.accumulate {
            for r in 0..ROWS {
                for v in 0..VECTORS {
                    sums[r][v] = S::load_up_to(c(r, v), lanes(v));
                }
            }
        } else if !p.bias.is_null() {
            for v in 0..VECTORS {
                let bias = S::load_up_to(p.bias.add(col + v * S::LANES), lanes(v));
                for r in 0..ROWS {
                    sums[r][v] = bias;
                }
            }
        }
        macro_rules! step {
            ($k:expr, $row:expr, $col:expr) => {
                let mut panel_row = [zero; VECTORS];
                for v in 0..VECTORS {
                    panel_row[v] = S::load_up_to(b.add($k * p.b.row + v * S::LANES), lanes(v));
                }
                for r in 0..ROWS {
                    let x = S::splat(a.add(r * $row + $k * $col).read());
                    for v in 0..VECTORS {
                        sums[r][v] = x.product_add(panel_row[v], sums[r][v]);
                    }
                }
            };
        }
        let mut left = p.depth;
        // Whole tiles of the two common layouts are unrolled. With one of A's strides a constant,
        // their addresses cost next to no instructions.
        macro_rules! unrolled {
            ($row:expr, $col:expr) => {
                while left >= 4 {
                    step!(0, $row, $col);
                    step!(1, $row, $col);
                    step!(2, $row, $col);
                    step!(3, $row, $col);
                    a = a.wrapping_add(4 * $col);
                    b = b.wrapping_add(4 * p.b.row);
                    left -= 4;
                }
            };
        }
        let is_whole = ROWS >= 4 && (!TAIL || VECTORS <= 2);
        if is_whole && p.a.col == 1 {
            unrolled!(p.a.row, 1);
        } else if is_whole && !TAIL && p.a.row == 1 {
            unrolled!(1, p.a.col);
        }
        for _ in 0..left {
            step!(0, p.a.row, p.a.col);
            a = a.wrapping_add(p.a.col);
            b = b.wrapping_add(p.b.row);
        }
        let floor =
            S::splat(if p.activation == Activation::Relu { 0.0 } else { f32::NEG_INFINITY });
        for r in 0..ROWS {
            for v in 0..VECTORS {
                floor.max(sums[r][v]).store_up_to(c(r, v), lanes(v));
            }
        }
    }
}
