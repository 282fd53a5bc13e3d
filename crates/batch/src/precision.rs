//! How a table's weights are rounded, the same in a file and in memory.

use half::f16;
use half::slice::HalfFloatSliceExt;

use crate::Random;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Precision {
    #[default]
    F32,
    /// A weight beyond the range of `f16` becomes its largest finite number.
    F16,
    /// Each row has a scale, which brings its largest weight to 127.
    Int8,
}

impl Precision {
    pub const ALL: [Precision; 3] = [Precision::F32, Precision::F16, Precision::Int8];

    pub fn name(self) -> &'static str {
        match self {
            Precision::F32 => "f32",
            Precision::F16 => "f16",
            Precision::Int8 => "int8",
        }
    }

    /// The 32-bit words that `dim` weights take.
    pub fn words(self, dim: usize) -> usize {
        match self {
            Precision::F32 => dim,
            Precision::F16 => dim.div_ceil(2),
            Precision::Int8 => 1 + dim.div_ceil(4),
        }
    }

    /// Rounds one row's `weights` into `words`, of which there are [`Precision::words`].
    pub fn pack(self, weights: &[f32], words: &mut [f32]) {
        match self {
            Precision::F32 => words.copy_from_slice(weights),
            Precision::F16 => {
                let halves: &mut [f16] = bytemuck::cast_slice_mut(words);
                for (half, &x) in halves.iter_mut().zip(weights) {
                    *half = Precision::half(x);
                }
            }
            Precision::Int8 => {
                words[0] = Precision::quantize(weights, bytemuck::cast_slice_mut(&mut words[1..]))
            }
        }
    }

    #[inline(always)]
    pub fn unpack(self, words: &[f32], weights: &mut [f32]) {
        match self {
            Precision::F32 => weights.copy_from_slice(words),
            Precision::F16 => {
                bytemuck::cast_slice::<_, f16>(words)[..weights.len()].convert_to_f32_slice(weights)
            }
            Precision::Int8 => {
                let levels: &[i8] = bytemuck::cast_slice(&words[1..]);
                let scale = words[0];
                for (x, &level) in weights.iter_mut().zip(levels) {
                    *x = f32::from(level) * scale;
                }
            }
        }
    }

    /// Packs as `F16`, with each weight rounded up or down so that it is right on average. Updates
    /// smaller than the spacing would otherwise be lost.
    #[inline(always)]
    pub fn halve_at_random(weights: &mut [f32], mut random: Random, words: &mut [f32]) {
        const EXPONENT: u32 = 0xff << 23;
        for weights in weights.chunks_mut(16) {
            let draws: [u16; 16] = bytemuck::cast([(); 4].map(|()| random.bits()));
            for (weight, draw) in weights.iter_mut().zip(draws) {
                let x = weight.clamp(-65504.0, 65504.0);
                // 2^(e - 10) for a number of exponent e, which is never below that of -14.
                let spacing = (x.to_bits() & EXPONENT).max(113 << 23) - (10 << 23);
                let units = x * f32::from_bits((254 << 23) - spacing);
                *weight = (units + f32::from(draw >> 3) / 8192.0).floor() * f32::from_bits(spacing);
            }
        }
        bytemuck::cast_slice_mut::<_, f16>(words)[..weights.len()].convert_from_f32_slice(weights);
    }

    /// Whether each of the packed weights is a number within `limit`.
    pub fn are_within(self, words: &[f32], limit: f32) -> bool {
        match self {
            Precision::F32 => words.iter().fold(true, |all, x| all & (x.abs() <= limit)),
            Precision::F16 => bytemuck::cast_slice::<_, f16>(words)
                .iter()
                .fold(true, |all, x| all & x.is_finite()),
            Precision::Int8 => words[0].abs() * 127.0 <= limit,
        }
    }

    fn half(weight: f32) -> f16 {
        f16::from_f32(weight.clamp(f16::MIN.into(), f16::MAX.into()))
    }

    /// Fills `levels`, and returns the scale that they are multiples of.
    fn quantize(weights: &[f32], levels: &mut [i8]) -> f32 {
        let scale = weights.iter().fold(0.0, |most, x| x.abs().max(most)) / 127.0;
        // A row of zeros divides 0 by 0, and the cast makes that 0.
        for (level, x) in levels.iter_mut().zip(weights) {
            *level = (x / scale).round() as i8;
        }
        scale
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rounded(precision: Precision, weights: &[f32]) -> Vec<f32> {
        let mut words = vec![0.0; precision.words(weights.len())];
        let mut back = weights.to_vec();
        precision.pack(weights, &mut words);
        precision.unpack(&words, &mut back);
        back
    }

    #[test]
    fn rounding_at_random_gives_a_neighbour_and_is_right_on_average() {
        for x in [0.3, -1e-3, 3e-8, -1e-6, 1.0, 0.0, 2047.7, 65504.0f32] {
            let mut weights = vec![x; 20_000];
            let mut words = vec![0.0; 10_000];
            Precision::halve_at_random(&mut weights, Random::new(1, "test"), &mut words);
            Precision::F16.unpack(&words, &mut weights);
            let spacing = (x.abs() / 1024.0).max(6e-8);
            let mean = weights.iter().map(|&y| f64::from(y - x)).sum::<f64>() / 20_000.0;
            assert!(weights.iter().all(|y| (y - x).abs() < spacing), "{x}");
            assert!(mean.abs() < f64::from(spacing) / 80.0, "{x}");
        }
        let mut beyond = [1e9, f32::NEG_INFINITY];
        let mut words = [0.0];
        Precision::halve_at_random(&mut beyond, Random::new(1, "test"), &mut words);
        assert_eq!(beyond, [65504.0, -65504.0]);
    }

    #[test]
    fn a_weight_moves_by_at_most_half_a_step() {
        let mut random = Random::new(1, "test");
        for dim in 1..40 {
            let weights: Vec<f32> = (0..dim).map(|_| random.uniform(dim as f32)).collect();
            let largest = weights.iter().fold(0.0, |most, x| x.abs().max(most));
            for (precision, step) in
                Precision::ALL.into_iter().zip([0.0, 1.0 / 1024.0, 1.0 / 126.9])
            {
                let mut moves = rounded(precision, &weights).into_iter().zip(&weights);
                assert!(moves.all(|(a, b)| (a - b).abs() <= largest * step / 2.0), "{precision:?}");
            }
        }
        assert_eq!(rounded(Precision::Int8, &[0.0; 3]), [0.0; 3]);
        assert_eq!(rounded(Precision::F16, &[1e9, -1e9]), [65504.0, -65504.0]);
    }
}
