//! Four vectors as one, so that a long chain of arithmetic has others to wait alongside.

use super::Simd;

#[derive(Clone, Copy)]
pub(crate) struct Four<S>(pub [S; 4]);

/// The vector whose `$i`th part is `$part`.
macro_rules! each {
    (|$i:ident| $part:expr) => {
        each!(|$i| $part, 0 1 2 3)
    };
    (|$i:ident| $part:expr, $($index:literal)*) => {
        Four([$({ let $i: usize = $index; $part }),*])
    };
}

impl<S: Simd> Four<S> {
    /// How many of the first `n` lanes lie in the part `i`.
    #[inline(always)]
    fn lanes_of(i: usize, n: usize) -> usize {
        n.saturating_sub(i * S::LANES).min(S::LANES)
    }
}

impl<S: Simd> Simd for Four<S> {
    const LANES: usize = 4 * S::LANES;
    const TILE_VECTORS: usize = 1;

    methods! {
        fn splat(x: f32) -> Self { Self([S::splat(x); 4]) }
        fn load(from: *const f32) -> Self { each!(|i| S::load(from.add(i * S::LANES))) }
        fn load_first(from: *const f32, n: usize) -> Self {
            each!(|i| S::load_first(from.wrapping_add(i * S::LANES), Self::lanes_of(i, n)))
        }
        fn store(self, to: *mut f32) { each!(|i| self.0[i].store(to.add(i * S::LANES))); }
        fn store_first(self, to: *mut f32, n: usize) {
            each!(|i| self.0[i].store_first(to.wrapping_add(i * S::LANES), Self::lanes_of(i, n)));
        }
        fn add(self, b: Self) -> Self { each!(|i| self.0[i].add(b.0[i])) }
        fn sub(self, b: Self) -> Self { each!(|i| self.0[i].sub(b.0[i])) }
        fn mul(self, b: Self) -> Self { each!(|i| self.0[i].mul(b.0[i])) }
        fn div(self, b: Self) -> Self { each!(|i| self.0[i].div(b.0[i])) }
        fn mul_add(self, b: Self, c: Self) -> Self { each!(|i| self.0[i].mul_add(b.0[i], c.0[i])) }
        fn max(self, b: Self) -> Self { each!(|i| self.0[i].max(b.0[i])) }
        fn min(self, b: Self) -> Self { each!(|i| self.0[i].min(b.0[i])) }
        fn if_positive(self, yes: Self, no: Self) -> Self {
            each!(|i| self.0[i].if_positive(yes.0[i], no.0[i]))
        }
        fn low_bits_as_exponent(self) -> Self { each!(|i| self.0[i].low_bits_as_exponent()) }
        fn sum(self) -> f32 { each!(|i| self.0[i].sum()).0.iter().sum() }
        fn non_zero_lanes(self) -> u64 {
            each!(|i| self.0[i].non_zero_lanes() << (i * S::LANES)).0.iter().sum()
        }
    }
}
