//! How a table's weights are rounded, the same in a file and in memory.

use half::f16;
use half::slice::HalfFloatSliceExt;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Precision {
    #[default]
    F32,
    /// A weight beyond its range becomes the greatest that it has.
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

    pub fn pack(self, weights: &[f32], words: &mut [f32]) {
        match self {
            Precision::F32 => words.copy_from_slice(weights),
            Precision::F16 => {
                let halves: &mut [f16] = bytemuck::cast_slice_mut(words);
                halves.iter_mut().zip(weights).for_each(|(half, &x)| *half = Precision::half(x));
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
                weights.iter_mut().zip(levels).for_each(|(x, &n)| *x = f32::from(n) * words[0]);
            }
        }
    }

    pub fn half(weight: f32) -> f16 {
        f16::from_f32(weight.clamp(f16::MIN.into(), f16::MAX.into()))
    }

    /// Fills `levels`, and returns the scale that they are multiples of.
    pub fn quantize(weights: &[f32], levels: &mut [i8]) -> f32 {
        let scale = weights.iter().fold(0.0, |most, x| x.abs().max(most)) / 127.0;
        // A row of zeros divides 0 by 0, and the cast makes that 0.
        levels.iter_mut().zip(weights).for_each(|(level, x)| *level = (x / scale).round() as i8);
        scale
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Random;

    fn rounded(precision: Precision, weights: &[f32]) -> Vec<f32> {
        let (mut words, mut back) = (vec![0.0; precision.words(weights.len())], weights.to_vec());
        precision.pack(weights, &mut words);
        precision.unpack(&words, &mut back);
        back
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
