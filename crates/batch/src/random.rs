//! Random numbers that are a pure function of their key.

use crate::id;

const GAMMA: u64 = 0x9e37_79b9_7f4a_7c15;

/// SplitMix64. It is spelt out here because a resumed run must draw the same numbers in every
/// release, which no general library promises.
#[derive(Clone, Copy, Debug)]
pub struct Random(u64);

impl Random {
    /// The stream that `seed` gives to one `purpose`.
    pub fn new(seed: u64, purpose: &str) -> Random {
        Random(id::of_pair(seed, id::of_bytes(purpose.as_bytes())))
    }

    /// An independent stream for each `key`.
    #[inline(always)]
    pub fn fork(self, key: u64) -> Random {
        Random(id::of_pair(self.0, key))
    }

    /// SplitMix64's state, from which another implementation can draw the same numbers.
    pub fn state(self) -> u64 {
        self.0
    }

    #[inline(always)]
    pub fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(GAMMA);
        let x = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let x = (x ^ (x >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        x ^ (x >> 31)
    }

    /// Uniform in `[0, 1)`.
    #[inline(always)]
    pub fn unit(&mut self) -> f32 {
        (self.bits() >> 40) as i32 as f32 / (1 << 24) as f32
    }

    /// Uniform in `[-limit, limit)`.
    #[inline(always)]
    pub fn uniform(&mut self, limit: f32) -> f32 {
        (2.0 * self.unit() - 1.0) * limit
    }

    /// Normal, but within two standard deviations.
    #[inline(always)]
    pub fn truncated_normal(&mut self, stddev: f32) -> f32 {
        // A ratio of polynomials within 1e-4 of the quantile function. It has no branch, so a row's draws
        // compile to vectors, and unlike the system's functions it gives the same bits on every machine.
        let u = self.uniform(1.0);
        let t = u * u;
        let above = 1.1962918 + t * (-1.9550587 + t * (0.8977842 + t * -0.08840486));
        let below = 1.0 + t * (-1.8726683 + t * (1.0768495 + t * -0.17887492));
        (u * above / below).clamp(-2.0, 2.0) * stddev
    }

    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        for last in (1..items.len()).rev() {
            let other = (u128::from(self.bits()) * (last as u128 + 1)) >> 64;
            items.swap(last, other as usize);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_splitmix64() {
        assert_eq!(Random(0).bits(), 0xe220_a839_7b1d_cdaf);
    }

    #[test]
    fn the_truncated_normal_has_its_textbook_spread() {
        let mut random = Random::new(1, "test");
        let draws: Vec<f64> = (0..200_000).map(|_| random.truncated_normal(1.0).into()).collect();
        let spread = (draws.iter().map(|x| x * x).sum::<f64>() / draws.len() as f64).sqrt();
        assert!((spread - 0.8796).abs() < 0.004, "{spread}");
        assert!(draws.iter().all(|x| x.abs() <= 2.0));
    }
}
