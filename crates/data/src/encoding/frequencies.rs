//! How common each candidate of a retrieval task is, which the in-batch softmax corrects for.

use ahash::AHashMap;

/// How often each candidate of a retrieval task is in some rows.
#[derive(Clone, Default)]
pub struct Frequencies {
    counts: AHashMap<u64, u32>,
    rows: u32,
}

impl Frequencies {
    /// Counts the candidates of more rows.
    pub fn add(&mut self, ids: &[u64]) {
        for &id in ids {
            *self.counts.entry(id).or_default() += 1;
        }
        self.rows += ids.len() as u32;
    }

    /// The log of a candidate's share of the rows. One that was not seen counts as seen once.
    pub(crate) fn log(&self, id: u64) -> f32 {
        let count = self.counts.get(&id).copied().unwrap_or(1);
        (f64::from(count) / f64::from(self.rows.max(1))).ln() as f32
    }
}
