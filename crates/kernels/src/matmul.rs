//! Where a matrix product begins: its shapes are checked, and it goes to the `f32` tiles in `gemm`,
//! or to `bf16` if its right-hand side has been rounded.

use std::ptr;

use crate::gemm::{Epilogue, Packed, Panels, Product, STRIP_ROWS, Strips};
use crate::matrix::Rows;
use crate::{Activation, Isa, View, ViewMut, tally};

/// A transposed A is walked down its columns, so fewer of its rows fit in the first-level cache.
const TRANSPOSED_DEPTH: usize = 64;

/// The right-hand side of a product.
#[derive(Clone, Copy)]
pub enum Rhs<'a> {
    Packed(&'a Packed),
    /// Must have contiguous rows.
    View(View<'a>),
}

impl Packed {
    pub fn cols(&self) -> usize {
        self.cols
    }

    /// Whether its products are computed in `bf16`.
    pub fn is_bf16(&self) -> bool {
        self.is_paired
    }

    /// Makes the products with it round both operands to `bf16`, if `isa` has that. Sums stay `f32`.
    pub fn round_to_bf16(&mut self, isa: Isa) {
        if isa.has_bf16() && !self.is_paired {
            // SAFETY: the CPU has it.
            #[cfg(target_arch = "x86_64")]
            unsafe {
                crate::bf16::pair_panels(self)
            };
        }
    }
}

impl Isa {
    /// `c[rows[r]] += a[r] b`, in `f32`. `rows` must rise.
    pub fn gemm_into_rows(self, a: View, b: &Packed, rows: &[usize], mut c: ViewMut) {
        assert_eq!((a.dim(), c.ncols()), ((rows.len(), b.rows), b.cols), "shapes of a product");
        assert!(rows.is_sorted_by(|a, b| a < b) && rows.last() < Some(&c.nrows()) && !b.is_paired);
        tally::add(a.len() * b.cols);
        let row = Rows::of(&a).stride;
        let product = Product {
            a: Strips { start: a.as_ptr(), row, col: 1, strip: STRIP_ROWS * row },
            b: b.panels(self),
            c: Rows::of_mut(&mut c),
            c_rows: rows.as_ptr(),
            rows: rows.len(),
            cols: b.cols,
            depth: b.rows,
            accumulate: true,
            bias: ptr::null(),
            activation: Activation::Identity,
        };
        // SAFETY: the shapes were checked above, and each of `rows` is one of C's.
        unsafe { self.multiply(&product) };
    }

    /// `a` may be a transposed view, unless `b` has been rounded to `bf16`.
    pub fn gemm(self, a: View, b: Rhs, mut c: ViewMut, epilogue: Epilogue) {
        tally::add(a.len() * c.ncols());
        #[cfg(target_arch = "x86_64")]
        if let Rhs::Packed(b @ Packed { is_paired: true, .. }) = b {
            // SAFETY: only a CPU that has it makes pairs.
            return unsafe { crate::bf16::gemm(a, b.panels(self), (b.rows, b.cols), c, epilogue) };
        }
        let (rows, depth) = a.dim();
        let cols = c.ncols();
        let (b, b_shape) = match b {
            Rhs::Packed(b) => (b.panels(self), (b.rows, b.cols)),
            Rhs::View(b) => {
                let row = Rows::of(&b).stride;
                (Panels { start: b.as_ptr(), row, panel: self.panel_cols() }, b.dim())
            }
        };
        assert_eq!((c.nrows(), b_shape), (rows, (depth, cols)), "shapes of a product");
        assert!(epilogue.bias.is_none_or(|bias| bias.len() == cols && !epilogue.accumulate));
        let [row, col] = [0, 1].map(|i| usize::try_from(a.strides()[i]).expect("a reversed view"));

        let block = if col > 1 { TRANSPOSED_DEPTH } else { depth };
        let mut first = 0;
        loop {
            let end = depth.min(first + block);
            let start = a.as_ptr().wrapping_add(first * col);
            let product = Product {
                a: Strips { start, row, col, strip: STRIP_ROWS * row },
                b: Panels { start: b.start.wrapping_add(first * b.row), ..b },
                c: Rows::of_mut(&mut c),
                c_rows: ptr::null(),
                rows,
                cols,
                depth: end - first,
                accumulate: epilogue.accumulate || first > 0,
                bias: epilogue.bias.map_or(ptr::null(), <[f32]>::as_ptr),
                activation: if end == depth { epilogue.activation } else { Activation::Identity },
            };
            // SAFETY: the shapes were checked above, and `first..end` lies within the depth.
            unsafe { self.multiply(&product) };
            if end == depth {
                break;
            }
            first = end;
        }
    }
}
