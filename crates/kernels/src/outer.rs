//! A weight gradient: `C = sum of transpose(A) B` over a batch that lies in several buffers.

use std::ptr;

use ndarray::s;

use crate::gemm::{Product, STRIP_ROWS, Strips};
use crate::matrix::{Aligned, LINE_FLOATS, Rows};
use crate::{Activation, Isa, Packed, View, ViewMut, prefetch, tally};

/// Rows packed at a time: one panel of them fills half of a first-level cache.
const DEPTH: usize = 256;

/// Reusable room for [`Isa::sum_outer_products`].
#[derive(Default)]
pub struct OuterScratch {
    strips: Aligned,
    panels: Packed,
}

impl Isa {
    /// Overwrites `c`, which is `[m, n]`. Each part is a pair of `[rows, m]` and `[rows, n]`.
    /// `is_bf16` rounds them to that, if the instruction set has it.
    pub fn sum_outer_products<'a>(
        self,
        parts: impl Iterator<Item = (View<'a>, View<'a>)>,
        mut c: ViewMut,
        is_bf16: bool,
        scratch: &mut OuterScratch,
    ) {
        let parts = parts.inspect(|(a, b)| tally::add(a.len() * b.ncols()));
        if is_bf16 && self.has_bf16() {
            // SAFETY: the CPU has it.
            #[cfg(target_arch = "x86_64")]
            return unsafe { crate::bf16::sum_outer_products(parts, c) };
        }
        let (rows, cols) = c.dim();
        scratch.strips.fit(rows.next_multiple_of(STRIP_ROWS) * DEPTH);
        scratch.panels.resize(self, DEPTH, cols);
        let mut accumulate = false;
        let mut flush = |scratch: &OuterScratch, depth: usize| {
            let start = scratch.strips.as_ptr();
            let product = Product {
                a: Strips { start, row: 1, col: STRIP_ROWS, strip: STRIP_ROWS * DEPTH },
                b: scratch.panels.panels(self),
                c: Rows::of_mut(&mut c),
                c_rows: ptr::null(),
                rows,
                cols,
                depth,
                accumulate: std::mem::replace(&mut accumulate, true),
                bias: ptr::null(),
                activation: Activation::Identity,
            };
            // SAFETY: the scratch was sized above for `rows`, `cols` and up to `DEPTH`.
            unsafe { self.multiply(&product) }
        };

        let mut depth = 0;
        for (a, b) in parts {
            assert_eq!((a.ncols(), b.dim()), (rows, (a.nrows(), cols)), "shapes of a product");
            let mut first = 0;
            while first < a.nrows() {
                if depth == DEPTH {
                    flush(scratch, DEPTH);
                    depth = 0;
                }
                let end = a.nrows().min(first + DEPTH - depth);
                pack_strips(a.slice(s![first..end, ..]), depth, &mut scratch.strips);
                scratch.panels.pack_rows(self, depth, b.slice(s![first..end, ..]));
                depth += end - first;
                first = end;
            }
        }
        flush(scratch, depth);
    }
}

/// Copies `a` into strips of six columns, from each strip's row `depth` on.
fn pack_strips(a: View, depth: usize, strips: &mut [f32]) {
    const BAND: usize = 16;
    let from = Rows::of(&a);
    let whole = a.ncols() / STRIP_ROWS;
    assert!(
        depth + a.nrows() <= DEPTH
            && a.ncols().next_multiple_of(STRIP_ROWS) * DEPTH <= strips.len()
    );
    let strips = strips.as_mut_ptr();
    // Strips lie a multiple of 2 KiB apart, so each gets a band of rows before the next is begun.
    for band in (0..a.nrows()).step_by(BAND) {
        let rows = band..a.nrows().min(band + BAND);
        for row in rows.end..a.nrows().min(rows.end + BAND) {
            (0..a.ncols()).step_by(LINE_FLOATS).for_each(|col| prefetch(from.at(row, col)));
        }
        let copy = |strip: usize, cols: usize| {
            for row in rows.clone() {
                // SAFETY: the columns exist in `a`, and the assertion above covers the strips.
                unsafe {
                    let to = strips.add((strip * DEPTH + depth + row) * STRIP_ROWS);
                    to.copy_from_nonoverlapping(from.at(row, strip * STRIP_ROWS), cols);
                }
            }
        };
        (0..whole).for_each(|strip| copy(strip, STRIP_ROWS));
        if !a.ncols().is_multiple_of(STRIP_ROWS) {
            copy(whole, a.ncols() % STRIP_ROWS);
        }
    }
}
