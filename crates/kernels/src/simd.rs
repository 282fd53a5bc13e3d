//! One vector of `f32` on each instruction set.

/// The operations that kernels are written in.
///
/// # Safety
///
/// Every method needs a CPU with the implementation's instruction set. Pointers must be valid for
/// [`Simd::LANES`] floats, or for `n` floats where there is an `n`, which is at most `LANES`.
pub(crate) trait Simd: Copy {
    const LANES: usize;
    /// Vectors across one GEMM tile: as many as leave registers for its six rows.
    const TILE_VECTORS: usize;

    unsafe fn splat(x: f32) -> Self;
    unsafe fn load(from: *const f32) -> Self;
    /// Lanes from `n` on are zero.
    unsafe fn load_first(from: *const f32, n: usize) -> Self;
    unsafe fn store(self, to: *mut f32);
    unsafe fn store_first(self, to: *mut f32, n: usize);
    unsafe fn add(self, b: Self) -> Self;
    unsafe fn sub(self, b: Self) -> Self;
    unsafe fn mul(self, b: Self) -> Self;
    unsafe fn div(self, b: Self) -> Self;
    /// `self * b + c`.
    unsafe fn mul_add(self, b: Self, c: Self) -> Self;
    /// Gives `b` where either is NaN, so `limit.max(x)` lets a NaN in `x` through.
    unsafe fn max(self, b: Self) -> Self;
    /// Gives `b` where either is NaN.
    unsafe fn min(self, b: Self) -> Self;
    /// `yes` where `self > 0`, else `no`.
    unsafe fn if_positive(self, yes: Self, no: Self) -> Self;
    /// Shifts each lane's bits left by 23, which moves its low bits into the exponent.
    unsafe fn low_bits_as_exponent(self) -> Self;
    unsafe fn sum(self) -> f32;

    /// Loads a whole vector when `n` is `LANES`, and the first `n` lanes otherwise.
    #[inline(always)]
    unsafe fn load_up_to(from: *const f32, n: usize) -> Self {
        // SAFETY: the caller's promise covers `n` floats, and no more are read.
        unsafe { if n == Self::LANES { Self::load(from) } else { Self::load_first(from, n) } }
    }

    #[inline(always)]
    unsafe fn store_up_to(self, to: *mut f32, n: usize) {
        // SAFETY: the caller's promise covers `n` floats, and no more are written.
        unsafe { if n == Self::LANES { self.store(to) } else { self.store_first(to, n) } }
    }
}

/// Runs `$body` for each vector of a row of `$len` floats, with `$at` its start and `$n` its
/// length. The body is compiled twice, so that whole vectors pay nothing for the tail.
macro_rules! for_vectors {
    ($simd:ty, $len:expr, |$at:ident, $n:ident| $body:block) => {{
        let (len, mut $at) = ($len, 0);
        while $at + <$simd>::LANES <= len {
            let $n = <$simd>::LANES;
            $body
            $at += <$simd>::LANES;
        }
        if $at < len {
            let $n = len - $at;
            $body
        }
    }};
}
pub(crate) use for_vectors;

/// Writes each `fn` as an inlined method of [`Simd`].
macro_rules! methods {
    ($(fn $name:ident $args:tt $(-> $out:ty)? $body:block)*) => {$(
        #[inline(always)]
        #[allow(unused_unsafe)]
        unsafe fn $name $args $(-> $out)? {
            // SAFETY: the trait's contract gives the instruction set and the pointers' reach.
            unsafe { $body }
        }
    )*};
}

/// Plain arrays, which the compiler maps onto whatever the target has. `T` is `TILE_VECTORS`.
#[derive(Clone, Copy)]
pub(crate) struct Portable<const N: usize, const T: usize>([f32; N]);

impl<const N: usize, const T: usize> Portable<N, T> {
    #[inline(always)]
    fn lanes(lane: impl Fn(usize) -> f32) -> Self {
        Self(std::array::from_fn(lane))
    }
}

impl<const N: usize, const T: usize> Simd for Portable<N, T> {
    const LANES: usize = N;
    const TILE_VECTORS: usize = T;

    methods! {
        fn splat(x: f32) -> Self { Self([x; N]) }
        fn load(from: *const f32) -> Self { Self(from.cast::<[f32; N]>().read()) }
        fn load_first(from: *const f32, n: usize) -> Self {
            Self::lanes(|i| if i < n { from.add(i).read() } else { 0.0 })
        }
        fn store(self, to: *mut f32) { to.cast::<[f32; N]>().write(self.0) }
        fn store_first(self, to: *mut f32, n: usize) { to.copy_from(self.0.as_ptr(), n) }
        fn add(self, b: Self) -> Self { Self::lanes(|i| self.0[i] + b.0[i]) }
        fn sub(self, b: Self) -> Self { Self::lanes(|i| self.0[i] - b.0[i]) }
        fn mul(self, b: Self) -> Self { Self::lanes(|i| self.0[i] * b.0[i]) }
        fn div(self, b: Self) -> Self { Self::lanes(|i| self.0[i] / b.0[i]) }
        fn mul_add(self, b: Self, c: Self) -> Self {
            // Where the base instruction set has no fused form, `f32::mul_add` is a library call.
            if cfg!(target_arch = "aarch64") {
                Self::lanes(|i| self.0[i].mul_add(b.0[i], c.0[i]))
            } else {
                self.mul(b).add(c)
            }
        }
        fn max(self, b: Self) -> Self {
            Self::lanes(|i| if self.0[i] > b.0[i] { self.0[i] } else { b.0[i] })
        }
        fn min(self, b: Self) -> Self {
            Self::lanes(|i| if self.0[i] < b.0[i] { self.0[i] } else { b.0[i] })
        }
        fn if_positive(self, yes: Self, no: Self) -> Self {
            Self::lanes(|i| if self.0[i] > 0.0 { yes.0[i] } else { no.0[i] })
        }
        fn low_bits_as_exponent(self) -> Self {
            Self::lanes(|i| f32::from_bits(self.0[i].to_bits() << 23))
        }
        fn sum(self) -> f32 { self.0.iter().sum() }
    }
}

#[cfg(target_arch = "x86_64")]
pub(crate) use x86::{Avx2, Avx512};

#[cfg(target_arch = "x86_64")]
mod x86 {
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
                // A masked store is microcoded on AMD, and one column is the commonest tail.
                if n == 1 {
                    to.write(_mm256_cvtss_f32(self.0))
                } else {
                    let mask = _mm256_loadu_si256(MASKS.as_ptr().add(8 - n).cast());
                    _mm256_maskstore_ps(to, mask, self.0)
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
        }
    }

    #[derive(Clone, Copy)]
    pub(crate) struct Avx512(__m512);

    #[inline(always)]
    fn first(n: usize) -> __mmask16 {
        ((1u32 << n) - 1) as __mmask16
    }

    impl Simd for Avx512 {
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
        }
    }
}
