//! The softmax's inner loop, for callers that divide by its sum themselves.

use crate::Isa;
use crate::activation::exp;
use crate::isa::dispatch;
use crate::simd::{Four, Simd};

/// What [`Isa::exponentiate`] has found.
#[derive(Clone, Copy, Debug)]
pub struct Exponentials {
    /// What was taken off each value first.
    pub shift: f32,
    pub sum: f32,
}

impl Isa {
    /// `x = e^(x - shift)`, where `shift` is the greatest of the values and `least_shift`. Minus
    /// infinity becomes about 1e-38.
    pub fn exponentiate(self, x: &mut [f32], least_shift: f32) -> Exponentials {
        // SAFETY: an `Isa` is only made where the CPU has it.
        unsafe { dispatch!(self, S => exponentiate::<S>(x, least_shift)) }
    }
}

#[inline(always)]
unsafe fn exponentiate<S: Simd>(x: &mut [f32], least_shift: f32) -> Exponentials {
    const MOST_LANES: usize = 16;
    // An exponential is one long chain of steps, so four vectors go through it side by side.
    let (wide, rest) = x.split_at_mut(x.len() - x.len() % (4 * S::LANES));
    let mut lanes = [least_shift; MOST_LANES];
    // SAFETY: each access is to a chunk that is as long as it says, or to `lanes`, which holds a vector.
    unsafe {
        let mut most = Four([S::splat(least_shift); 4]);
        for chunk in wide.chunks_exact(4 * S::LANES) {
            most = most.max(four::<S>(chunk.as_ptr()));
        }
        let [a, b, c, d] = most.0;
        let mut most = a.max(b).max(c.max(d));
        let vectors = rest.chunks_exact(S::LANES);
        let tail = vectors.remainder();
        for vector in vectors {
            most = most.max(S::load(vector.as_ptr()));
        }
        most.store(lanes.as_mut_ptr());
        let greater = |most: f32, &value: &f32| if value > most { value } else { most };
        let shift = lanes[..S::LANES].iter().chain(tail).fold(least_shift, greater);

        let mut sums = Four([S::splat(0.0); 4]);
        for chunk in wide.chunks_exact_mut(4 * S::LANES) {
            let powers = exp(four::<S>(chunk.as_ptr()).sub(Four::splat(shift)));
            sums = sums.add(powers);
            for (at, vector) in powers.0.into_iter().enumerate() {
                vector.store(chunk.as_mut_ptr().add(at * S::LANES));
            }
        }
        let [a, b, c, d] = sums.0;
        let mut sum = a.add(b).add(c.add(d));
        for chunk in rest.chunks_mut(S::LANES) {
            let at = chunk.as_mut_ptr();
            let n = chunk.len();
            exp(S::load_up_to(at, n).sub(S::splat(shift))).store_up_to(at, n);
            // Loaded again, the lanes past the end are zeros.
            sum = sum.add(S::load_up_to(at, n));
        }
        Exponentials { shift, sum: sum.sum() }
    }
}

/// Four neighbouring vectors.
#[inline(always)]
unsafe fn four<S: Simd>(from: *const f32) -> Four<S> {
    // SAFETY: the caller has four vectors there.
    unsafe {
        let load = |vector: usize| from.add(vector * S::LANES);
        Four([S::load(load(0)), S::load(load(1)), S::load(load(2)), S::load(load(3))])
    }
}
