//! How much one column alone tells of the label.

use ahash::AHashMap;
use xdl_spec::Classes;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Loss {
    Logistic,
    /// With the number of classes.
    Softmax(usize),
    Mse,
}

pub(super) struct Label {
    pub column: String,
    pub loss: Loss,
    pub classes: Classes,
    pub mean: f64,
    pub deviation: f64,
    /// For each row, whether its label is above the mean.
    pub is_high: Vec<Option<bool>>,
}

impl Label {
    /// How well these scores, or their opposites, rank the rows: from 0.5 to 1.
    pub fn auc(&self, scores: impl Iterator<Item = f64>) -> f64 {
        let mut rows: Vec<_> = scores
            .zip(&self.is_high)
            .filter_map(|(score, is_high)| Some((score, (*is_high)?)))
            .collect();
        rows.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
        let mut pairs = 0.0;
        let mut high = 0.0;
        let mut low = 0.0;
        for tied in rows.chunk_by(|a, b| a.0 == b.0) {
            let own = tied.iter().filter(|row| row.1).count() as f64;
            let others = tied.len() as f64 - own;
            pairs += own * (low + others / 2.0);
            high += own;
            low += others;
        }
        0.5 + (pairs / (high * low) - 0.5).abs()
    }

    /// For each key, its rows with a low label and with a high one.
    fn counts<'a>(
        rows: impl Iterator<Item = (&'a Option<u64>, &'a Option<bool>)>,
    ) -> AHashMap<Option<u64>, [f64; 2]> {
        let mut counts = AHashMap::<_, [f64; 2]>::new();
        for (key, is_high) in rows {
            if let Some(is_high) = *is_high {
                counts.entry(*key).or_default()[usize::from(is_high)] += 1.0;
            }
        }
        counts
    }

    fn high_share(&self) -> f64 {
        self.is_high.iter().flatten().filter(|is_high| **is_high).count() as f64
            / self.is_high.iter().flatten().count() as f64
    }

    /// The AUC of each key's mean label, as learnt from the other half of the rows.
    pub fn auc_of_keys(&self, keys: &[Option<u64>]) -> f64 {
        let half = |row: usize| (xdl_batch::id::hash(row as u64) & 1) as usize;
        let rows = || keys.iter().zip(&self.is_high).enumerate();
        let halves = [1, 0].map(|side| {
            Label::counts(rows().filter(|(row, _)| half(*row) == side).map(|(_, pair)| pair))
        });
        let usual = self.high_share();
        self.auc(keys.iter().enumerate().map(|(row, key)| {
            let [low, high] = halves[half(row)].get(key).copied().unwrap_or_default();
            (high + usual) / (low + high + 1.0)
        }))
    }

    /// Whether the rows from `first` on have other labels than all do, by more than chance or a slow drift.
    pub fn changes_at(&self, first: usize) -> bool {
        let usual = self.high_share();
        let late = || self.is_high[first..].iter().flatten();
        let rows = late().count() as f64;
        let own = late().filter(|is_high| **is_high).count() as f64;
        let deviations = (own / rows - usual).abs() / (usual * (1.0 - usual)).sqrt();
        own == 0.0 || own == rows || deviations > (4.0 / rows.sqrt()).max(0.15)
    }

    /// Whether the label is high wherever a flag is set, in too many rows for chance.
    pub fn follows_from(&self, flags: &[Option<u64>]) -> bool {
        let [low, high] = Label::counts(flags.iter().zip(&self.is_high))
            .get(&Some(1))
            .copied()
            .unwrap_or_default();
        low == 0.0 && self.high_share().powf(high) < 1e-12
    }
}
