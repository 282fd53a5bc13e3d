//! AVX2 and AVX-512.

use std::arch::x86_64::*;

use super::Simd;

#[derive(Clone, Copy)]
pub(crate) struct Avx2(__m256);

/// Eight lanes read from `8 - n` on mask the first `n`.
static MASKS: [i32; 16] = [-1, -1, -1, -1, -1, -1, -1, -1, 0, 0, 0, 0, 0, 0, 0, 0];

impl Simd for Avx2 {
    const LANES: usize = 8;
    const TILE_VECTORS: usize = 2;

    methods! {
        fn splat(x: f32) -> Self { Self(_mm256_set1_ps(x)) }
        fn load(from: *const f32) -> Self { Self(_mm256_loadu_ps(from)) }
        fn load_first(from: *const f32, n: usize) -> Self {
            // A masked load cannot take its value from a store that is still under way.
            if n == 1 {
                Self(_mm256_zextps128_ps256(_mm_load_ss(from)))
            } else {
                Self(_mm256_maskload_ps(from, _mm256_loadu_si256(MASKS.as_ptr().add(8 - n).cast())))
            }
        }
        fn store(self, to: *mut f32) { _mm256_storeu_ps(to, self.0) }
        fn store_first(self, to: *mut f32, n: usize) {
            // A masked store is microcoded on AMD, and far slower than these.
            if n == 8 {
                return self.store(to);
            }
            let mut lanes = _mm256_castps256_ps128(self.0);
            if n & 4 != 0 {
                _mm_storeu_ps(to, lanes);
                lanes = _mm256_extractf128_ps::<1>(self.0);
            }
            if n & 2 != 0 {
                _mm_storeu_si64(to.add(n & 4).cast(), _mm_castps_si128(lanes));
                lanes = _mm_movehl_ps(lanes, lanes);
            }
            if n & 1 != 0 {
                to.add(n - 1).write(_mm_cvtss_f32(lanes));
            }
        }
        fn add(self, b: Self) -> Self { Self(_mm256_add_ps(self.0, b.0)) }
        fn sub(self, b: Self) -> Self { Self(_mm256_sub_ps(self.0, b.0)) }
        fn mul(self, b: Self) -> Self { Self(_mm256_mul_ps(self.0, b.0)) }
        fn div(self, b: Self) -> Self { Self(_mm256_div_ps(self.0, b.0)) }
        fn mul_add(self, b: Self, c: Self) -> Self { Self(_mm256_fmadd_ps(self.0, b.0, c.0)) }
        fn max(self, b: Self) -> Self { Self(_mm256_max_ps(self.0, b.0)) }
        fn min(self, b: Self) -> Self { Self(_mm256_min_ps(self.0, b.0)) }
        fn if_positive(self, yes: Self, no: Self) -> Self {
            let positive = _mm256_cmp_ps::<_CMP_GT_OQ>(self.0, _mm256_setzero_ps());
            Self(_mm256_blendv_ps(no.0, yes.0, positive))
        }
        fn low_bits_as_exponent(self) -> Self {
            Self(_mm256_castsi256_ps(_mm256_slli_epi32::<23>(_mm256_castps_si256(self.0))))
        }
        fn sum(self) -> f32 {
            let four = _mm_add_ps(_mm256_castps256_ps128(self.0), _mm256_extractf128_ps::<1>(self.0));
            let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
        }
        fn non_zero_lanes(self) -> u64 {
            _mm256_movemask_ps(_mm256_cmp_ps::<_CMP_NEQ_UQ>(self.0, _mm256_setzero_ps())) as u64
        }
    }
}

/// With `PAIRS`, each lane of a product's operands holds two `bf16`, which needs AVX-512 BF16.
#[derive(Clone, Copy)]
pub(crate) struct Avx512<const PAIRS: bool = false>(pub __m512);

#[inline(always)]
fn first(n: usize) -> __mmask16 {
    ((1u32 << n) - 1) as __mmask16
}

impl<const PAIRS: bool> Simd for Avx512<PAIRS> {
    const LANES: usize = 16;
    const TILE_VECTORS: usize = 4;

    methods! {
        fn splat(x: f32) -> Self { Self(_mm512_set1_ps(x)) }
        fn load(from: *const f32) -> Self { Self(_mm512_loadu_ps(from)) }
        fn load_first(from: *const f32, n: usize) -> Self { Self(_mm512_maskz_loadu_ps(first(n), from)) }
        fn store(self, to: *mut f32) { _mm512_storeu_ps(to, self.0) }
        fn store_first(self, to: *mut f32, n: usize) { _mm512_mask_storeu_ps(to, first(n), self.0) }
        fn add(self, b: Self) -> Self { Self(_mm512_add_ps(self.0, b.0)) }
        fn sub(self, b: Self) -> Self { Self(_mm512_sub_ps(self.0, b.0)) }
        fn mul(self, b: Self) -> Self { Self(_mm512_mul_ps(self.0, b.0)) }
        fn div(self, b: Self) -> Self { Self(_mm512_div_ps(self.0, b.0)) }
        fn mul_add(self, b: Self, c: Self) -> Self { Self(_mm512_fmadd_ps(self.0, b.0, c.0)) }
        fn product_add(self, b: Self, c: Self) -> Self {
            let [a_pairs, b_pairs] = std::mem::transmute::<[__m512; 2], [__m512bh; 2]>([self.0, b.0]);
            if PAIRS { Self(_mm512_dpbf16_ps(c.0, a_pairs, b_pairs)) } else { self.mul_add(b, c) }
        }
        fn max(self, b: Self) -> Self { Self(_mm512_max_ps(self.0, b.0)) }
        fn min(self, b: Self) -> Self { Self(_mm512_min_ps(self.0, b.0)) }
        fn if_positive(self, yes: Self, no: Self) -> Self {
            let positive = _mm512_cmp_ps_mask::<_CMP_GT_OQ>(self.0, _mm512_setzero_ps());
            Self(_mm512_mask_blend_ps(positive, no.0, yes.0))
        }
        fn low_bits_as_exponent(self) -> Self {
            Self(_mm512_castsi512_ps(_mm512_slli_epi32::<23>(_mm512_castps_si512(self.0))))
        }
        fn sum(self) -> f32 { _mm512_reduce_add_ps(self.0) }
        fn non_zero_lanes(self) -> u64 {
            _mm512_cmp_ps_mask::<_CMP_NEQ_UQ>(self.0, _mm512_setzero_ps()).into()
        }
    }
}

/// # Safety
///
/// It needs AVX2, and eight rows of eight floats at each pointer, with these distances between rows.
#[inline(always)]
pub(crate) unsafe fn transpose_8_by_8(
    from: *const f32,
    from_row: usize,
    to: *mut f32,
    to_row: usize,
) {
    // SAFETY: the caller's promise.
    unsafe {
        for col in [0, 4] {
            let [a, b, c, d] = [0, 1, 2, 3].map(|row| from.add(row * from_row + col));
            let (a, b) = (
                _mm256_loadu2_m128(a.add(4 * from_row), a),
                _mm256_loadu2_m128(b.add(4 * from_row), b),
            );
            let (c, d) = (
                _mm256_loadu2_m128(c.add(4 * from_row), c),
                _mm256_loadu2_m128(d.add(4 * from_row), d),
            );
            let low = (_mm256_unpacklo_ps(a, b), _mm256_unpacklo_ps(c, d));
            let high = (_mm256_unpackhi_ps(a, b), _mm256_unpackhi_ps(c, d));
            for (at, (first, second)) in [(col, low), (col + 2, high)] {
                _mm256_storeu_ps(to.add(at * to_row), _mm256_shuffle_ps::<0x44>(first, second));
                _mm256_storeu_ps(
                    to.add((at + 1) * to_row),
                    _mm256_shuffle_ps::<0xee>(first, second),
                );
            }
        }
    }
}
