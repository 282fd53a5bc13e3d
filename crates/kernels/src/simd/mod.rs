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
    /// A bit for each lane that is not zero, the first lane lowest.
    unsafe fn non_zero_lanes(self) -> u64;

    /// What a matrix product adds to its sums `c`.
    #[inline(always)]
    unsafe fn product_add(self, b: Self, c: Self) -> Self {
        // SAFETY: the caller's promise.
        unsafe { self.mul_add(b, c) }
    }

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
        fn non_zero_lanes(self) -> u64 { (0..N).map(|i| u64::from(self.0[i] != 0.0) << i).sum() }
    }
}

#[cfg(target_arch = "x86_64")]
pub(crate) use x86::{Avx2, Avx512, transpose_8_by_8};

mod four;
#[cfg(target_arch = "aarch64")]
mod neon;
#[cfg(target_arch = "x86_64")]
mod x86;
pub(crate) use four::Four;
#[cfg(target_arch = "aarch64")]
pub(crate) use neon::Neon;
