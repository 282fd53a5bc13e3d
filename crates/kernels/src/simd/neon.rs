//! NEON, which every 64-bit Arm CPU has.

use std::arch::aarch64::*;

use super::Simd;

#[derive(Clone, Copy)]
pub(crate) struct Neon(float32x4_t);

impl Simd for Neon {
    const LANES: usize = 4;
    const TILE_VECTORS: usize = 4;

    methods! {
        fn splat(x: f32) -> Self { Self(vdupq_n_f32(x)) }
        fn load(from: *const f32) -> Self { Self(vld1q_f32(from)) }
        fn load_first(from: *const f32, n: usize) -> Self {
            let mut lanes = vdupq_n_f32(0.0);
            if n > 0 { lanes = vld1q_lane_f32::<0>(from, lanes) }
            if n > 1 { lanes = vld1q_lane_f32::<1>(from.add(1), lanes) }
            if n > 2 { lanes = vld1q_lane_f32::<2>(from.add(2), lanes) }
            if n > 3 { lanes = vld1q_lane_f32::<3>(from.add(3), lanes) }
            Self(lanes)
        }
        fn store(self, to: *mut f32) { vst1q_f32(to, self.0) }
        fn store_first(self, to: *mut f32, n: usize) {
            if n > 0 { vst1q_lane_f32::<0>(to, self.0) }
            if n > 1 { vst1q_lane_f32::<1>(to.add(1), self.0) }
            if n > 2 { vst1q_lane_f32::<2>(to.add(2), self.0) }
            if n > 3 { vst1q_lane_f32::<3>(to.add(3), self.0) }
        }
        fn add(self, b: Self) -> Self { Self(vaddq_f32(self.0, b.0)) }
        fn sub(self, b: Self) -> Self { Self(vsubq_f32(self.0, b.0)) }
        fn mul(self, b: Self) -> Self { Self(vmulq_f32(self.0, b.0)) }
        fn div(self, b: Self) -> Self { Self(vdivq_f32(self.0, b.0)) }
        fn mul_add(self, b: Self, c: Self) -> Self { Self(vfmaq_f32(c.0, b.0, self.0)) }
        // Arm's own maximum treats a NaN in either operand alike.
        fn max(self, b: Self) -> Self { Self(vbslq_f32(vcgtq_f32(self.0, b.0), self.0, b.0)) }
        fn min(self, b: Self) -> Self { Self(vbslq_f32(vcltq_f32(self.0, b.0), self.0, b.0)) }
        fn if_positive(self, yes: Self, no: Self) -> Self { Self(vbslq_f32(vcgtzq_f32(self.0), yes.0, no.0)) }
        fn low_bits_as_exponent(self) -> Self {
            Self(vreinterpretq_f32_u32(vshlq_n_u32::<23>(vreinterpretq_u32_f32(self.0))))
        }
        fn sum(self) -> f32 { vaddvq_f32(self.0) }
        fn non_zero_lanes(self) -> u64 {
            vaddvq_u32(vbicq_u32(vld1q_u32([1, 2, 4, 8].as_ptr()), vceqzq_f32(self.0))).into()
        }
    }
}
