//! Products of `bf16` operands with `f32` sums, on AVX-512 BF16.
//!
//! One instruction takes two steps along the depth. So two neighbours along it are rounded into one
//! 32-bit lane, and the `f32` product's own tiles then run on half the depth.
//!
//! Every function here is unsafe to call on a CPU that lacks the instructions.

use std::arch::x86_64::*;
use std::cell::RefCell;
use std::ptr;

use crate::gemm::{BLOCK_ROWS, Panels, Product, STRIP_ROWS, Strips, multiply};
use crate::matrix::{Aligned, Rows};
use crate::simd::{Avx512, Simd, for_vectors};
use crate::{Activation, Epilogue, Matrix, Packed, View, ViewMut};

type Pairs = Avx512<true>;
const LANES: usize = Pairs::LANES;
const PANEL_COLS: usize = LANES * Pairs::TILE_VECTORS;
/// Pairs of rows that a weight gradient takes at a time: one panel of them fills half of a first-level cache.
const DEPTH: usize = 64;

thread_local! {
    static SCRATCH: RefCell<(Matrix, Aligned)> = RefCell::default();
}

/// 32 floats, rounded, in their order.
#[inline]
#[target_feature(enable = "avx512f,avx512bw,avx512bf16")]
fn rounded(first: Pairs, second: Pairs) -> __m512i {
    // SAFETY: both are 512 plain bits.
    unsafe { std::mem::transmute::<__m512bh, __m512i>(_mm512_cvtne2ps_pbh(second.0, first.0)) }
}

/// Each lane gets that of `upper` and that of `lower`.
#[inline]
#[target_feature(enable = "avx512f,avx512bw,avx512bf16")]
fn paired(upper: Pairs, lower: Pairs) -> Pairs {
    let lanes = _mm512_set_epi32(15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0);
    let order = _mm512_add_epi32(
        _mm512_or_si512(lanes, _mm512_slli_epi32::<16>(lanes)),
        _mm512_set1_epi32(16 << 16),
    );
    Avx512(_mm512_castsi512_ps(_mm512_permutexvar_epi16(order, rounded(upper, lower))))
}

#[target_feature(enable = "avx512f,avx512bw,avx512bf16")]
unsafe fn multiply_pairs(product: &Product) {
    // SAFETY: the caller vouches for the operands.
    unsafe { multiply::<Pairs>(product) }
}

/// In place: the first half of each panel's rows then holds all of them.
#[target_feature(enable = "avx512f,avx512bw,avx512bf16")]
pub(crate) fn pair_panels(b: &mut Packed) {
    assert_eq!(b.panel_cols, PANEL_COLS);
    let Packed { rows, row_floats, .. } = *b;
    let len = b.floats();
    for panel in b.data[..len].chunks_exact_mut(rows.max(1) * row_floats).map(<[f32]>::as_mut_ptr) {
        for row in (0..rows).step_by(2) {
            for col in (0..row_floats).step_by(LANES) {
                // SAFETY: each row lies in the panel, and is read before it is overwritten.
                unsafe {
                    let at = |row: usize| panel.add(row * row_floats + col);
                    let lower =
                        if row + 1 < rows { Pairs::load(at(row + 1)) } else { Pairs::splat(0.0) };
                    paired(Pairs::load(at(row)), lower).store(at(row / 2));
                }
            }
        }
    }
    b.is_paired = true;
}

/// `b` must be the panels of a paired matrix of that shape. `a` must have contiguous rows.
#[target_feature(enable = "avx512f,avx512bw,avx512bf16")]
pub(crate) unsafe fn gemm(
    a: View,
    b: Panels,
    b_shape: (usize, usize),
    mut c: ViewMut,
    epilogue: Epilogue,
) {
    let ((rows, depth), cols) = (a.dim(), c.ncols());
    assert_eq!((c.nrows(), b_shape), (rows, (depth, cols)), "shapes of a product");
    assert!(epilogue.bias.is_none_or(|bias| bias.len() == cols && !epilogue.accumulate));
    let (from, (mut block, other)) = (Rows::of(&a), SCRATCH.take());
    for (first, mut c) in
        (0..).step_by(BLOCK_ROWS).zip(c.axis_chunks_iter_mut(ndarray::Axis(0), BLOCK_ROWS))
    {
        block.resize(c.nrows(), depth.div_ceil(2 * LANES) * LANES);
        let to = Rows::of_mut(&mut block.view_mut());
        // SAFETY: the loads stop at each row's end, and the block has whole vectors for all of them.
        unsafe {
            for row in 0..c.nrows() {
                for col in (0..depth).step_by(2 * LANES) {
                    let load = |col: usize| {
                        Pairs::load_up_to(
                            from.at(first + row, col),
                            depth.saturating_sub(col).min(LANES),
                        )
                    };
                    _mm512_storeu_si512(
                        to.at(row, col / 2).cast(),
                        rounded(load(col), load(col + LANES)),
                    );
                }
            }
            multiply_pairs(&Product {
                a: Strips {
                    start: to.at(0, 0),
                    row: to.stride,
                    col: 1,
                    strip: STRIP_ROWS * to.stride,
                },
                b,
                rows: c.nrows(),
                c: Rows::of_mut(&mut c),
                c_rows: ptr::null(),
                cols,
                depth: depth.div_ceil(2),
                accumulate: epilogue.accumulate,
                bias: epilogue.bias.map_or(ptr::null(), <[f32]>::as_ptr),
                activation: epilogue.activation,
            });
        }
    }
    SCRATCH.set((block, other));
}

/// As [`crate::Isa::sum_outer_products`].
#[target_feature(enable = "avx512f,avx512bw,avx512bf16")]
pub(crate) fn sum_outer_products<'a>(
    parts: impl Iterator<Item = (View<'a>, View<'a>)>,
    mut c: ViewMut,
) {
    let ((rows, cols), (mut left, mut panels)) = (c.dim(), SCRATCH.take());
    left.resize(DEPTH, rows.next_multiple_of(LANES));
    panels.fit(DEPTH * cols.next_multiple_of(PANEL_COLS));
    let (a, b) = (Rows::of_mut(&mut left.view_mut()), panels.as_mut_ptr());
    let mut product = Product {
        a: Strips { start: a.at(0, 0), row: 1, col: a.stride, strip: STRIP_ROWS },
        b: Panels { start: b, row: PANEL_COLS, panel: DEPTH * PANEL_COLS },
        c: Rows::of_mut(&mut c),
        c_rows: ptr::null(),
        rows,
        cols,
        depth: 0,
        accumulate: false,
        bias: ptr::null(),
        activation: Activation::Identity,
    };
    // SAFETY: the loads stay within the parts, whose shapes are checked, and both scratch buffers have
    // whole vectors for `DEPTH` pairs of rows.
    unsafe {
        for (one, other) in parts {
            assert_eq!(
                (one.ncols(), other.dim()),
                (rows, (one.nrows(), cols)),
                "shapes of a product"
            );
            for row in (0..one.nrows()).step_by(2) {
                if product.depth == DEPTH {
                    multiply_pairs(&product);
                    (product.depth, product.accumulate) = (0, true);
                }
                let pair = |from: Rows, at: usize, n: usize| {
                    let lower = if row + 1 < one.nrows() { n } else { 0 };
                    paired(
                        Pairs::load_up_to(from.at(row, at), n),
                        Pairs::load_up_to(from.at(row + 1, at), lower),
                    )
                };
                let (from_one, from_other, depth) =
                    (Rows::of(&one), Rows::of(&other), product.depth);
                for_vectors!(Pairs, rows, |at, n| {
                    pair(from_one, at, n).store(a.at(depth, at));
                });
                for_vectors!(Pairs, cols, |at, n| {
                    pair(from_other, at, n).store(
                        b.add((at / PANEL_COLS * DEPTH + depth) * PANEL_COLS + at % PANEL_COLS),
                    );
                });
                product.depth += 1;
            }
        }
        multiply_pairs(&product);
    }
    SCRATCH.set((left, panels));
}
