//! SIMD kernels, and the thread pool that runs them.
//!
//! Each kernel is written once, over the `Simd` trait, and is a method of [`Isa`], which picks the
//! instruction set at run time. A kernel's result for one row never depends on the other rows in
//! the call, so callers may cut their work anywhere without changing a bit.

#![allow(unsafe_code)]

mod activation;
#[cfg(target_arch = "x86_64")]
mod bf16;
mod denormals;
mod gemm;
mod isa;
mod matmul;
mod matrix;
mod non_zeros;
mod outer;
mod pool;
mod pooling;
mod row_sums;
mod rows;
mod sequence;
mod simd;
mod skip_zeros;
mod softmax;
mod tally;
#[cfg(test)]
mod tests;

pub use activation::Activation;
pub use gemm::{Epilogue, Packed};
pub use isa::Isa;
pub use matmul::Rhs;
pub use matrix::{Matrix, View, ViewMut};
pub use non_zeros::NonZeros;
pub use outer::OuterScratch;
pub use pool::{Pool, Task};
pub use pooling::{Bags, Pooling, RowGradients};
pub use row_sums::PickedRows;
pub use skip_zeros::SparseOuterPart;
pub use softmax::Exponentials;
pub use tally::multiply_adds;

/// Asks for the cache line at `address`, which need not be valid.
#[inline(always)]
pub fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch is a hint, and faults on no address.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: as above.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}

/// Like [`prefetch`], for a line that should not yet take room in the first-level cache.
#[inline(always)]
pub(crate) fn prefetch_to_second_level<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch is a hint, and faults on no address.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: as above.
    unsafe {
        std::arch::asm!("prfm pldl2keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}
