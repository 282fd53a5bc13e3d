//! One collision-free hashed embedding table.
//!
//! ```text
//! id -> hash -> partition's index -> slot -> the slab's row
//!               | 5 ids | 5 slots |          | weights | optimiser state |
//!                 one cache line
//! ```
//!
//! Calls take a whole batch of ids and fetch ahead of where they work. A read changes nothing: an
//! id with no row reads as its initial value, a pure function of the seed, the table and the id.
//! No reference to a row outlives a call.

#![allow(unsafe_code)]

mod index;
mod slab;
mod table;
#[cfg(test)]
mod tests;

pub use table::{Absent, Full, Share, Table};

/// Asks for the cache line at `address`, which need not be valid.
#[inline(always)]
fn prefetch<T>(address: *const T) {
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
