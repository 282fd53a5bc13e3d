//! Tests of what a column's values depend on.
//!
//! Each compares an event with the donor of its negative. That is the comparison which a model will
//! make, and it cancels whatever merely drifts with time. For scores `s` and groups `g`:
//!
//! ```text
//! u[e] = s[e] - s[donor(e)]
//! B    = sum over g of ((sum of u)^2 - sum of u^2) / size(g)
//! ```
//!
//! `B` is about 0 if the groups say nothing about `s`, and otherwise `sum(size - 1)` times the variance
//! that they explain.

use ahash::AHashSet;
use arrow_array::RecordBatch;
use xdl_batch::{Random, id};

use super::negatives::Timeline;
use super::ranks::Codes;

/// The standard errors that a dependence must reach. A log has many pairs of columns to test.
const SURE: f64 = 4.5;
/// The variance of quantiles with no ties.
const FULL_VARIANCE: f64 = 1.0 / 12.0;
/// Groups that explain less than this share of it are worth about 0.01 of AUC at most.
pub(super) const SLIGHT: f64 = 0.003;
pub(super) const STRONG: f64 = 0.1;
/// A value is compared with this many of its group that are close in time.
const PEERS: usize = 8;

/// Whether rows with one `key` have one value, all but 2% as often as any two rows differ.
pub(super) fn is_fixed_by(values: &Codes, key: &Codes) -> bool {
    let rows = values.of_row.len() as f64;
    let alike: f64 = values.sizes().iter().map(|&size| (f64::from(size) / rows).powi(2)).sum();
    let mut firsts = vec![None; key.distinct];
    let mut pairs = 0.0;
    let mut unlike = 0.0;
    for (&group, &value) in key.of_row.iter().zip(&values.of_row) {
        match firsts[group as usize] {
            None => firsts[group as usize] = Some(value),
            Some(first) => {
                pairs += 1.0;
                unlike += f64::from(first != value);
            }
        }
    }
    let by_chance = pairs * (1.0 - alike);
    // A handful of pairs may speak for a handful of rows, but not for a long log.
    by_chance >= (rows / 20.0).clamp(1.0, 20.0) && unlike <= 0.02 * by_chance
}

/// Like [`is_fixed_by`], among the rows that do not have the commonest value. It is for a column that
/// is seldom filled.
pub(super) fn is_fixed_where_filled(values: &Codes, key: &Codes) -> bool {
    let commonest = values.sizes().into_iter().zip(0..).max().map(|(_, code)| code);
    let rows = values.of_row.iter().zip(&key.of_row);
    let (values, keys): (Vec<u32>, Vec<u32>) =
        rows.filter(|(code, _)| Some(**code) != commonest).unzip();
    is_fixed_by(&Codes::new(values), &Codes::new(keys))
}

/// Some events in order of time, each with the donor of its negative.
pub(super) struct Pairs {
    rows: Vec<usize>,
    /// Indices into `rows`.
    donors: Vec<usize>,
    /// Whether the user has had the event's item before, and the donor's.
    repeats: Vec<[bool; 2]>,
    /// If each value is ranked among its peers only, their indices into `rows`.
    peers: Option<Vec<Vec<usize>>>,
}

/// For each of some [`Pairs`], the event's score less the donor's.
pub(super) struct Contrast(Vec<f32>);

impl Pairs {
    /// `events` has a bucket's columns.
    pub fn new(events: &RecordBatch, rows: Vec<u32>) -> Pairs {
        let mut random = Random::new(0, "dependence");
        let mut timeline = Timeline::new(events, rows, &[], &mut random);
        timeline.avoids_repeats = false;
        let donors = timeline.neighbours(&mut random);
        let repeats = |(own, &donor)| [own, donor].map(|place| timeline.has_had(own, place));
        Pairs {
            rows: timeline.events.iter().map(|event| event.row as usize).collect(),
            repeats: donors.iter().enumerate().map(repeats).collect(),
            donors,
            peers: None,
        }
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    /// The pairs for what is left of a column once `key` is known. Of peers that share `once`, only one
    /// counts, since they would agree for being close in time.
    pub fn given(&self, events: &RecordBatch, key: &Codes, once: &Codes) -> Pairs {
        let mut by_key = self.rows.clone();
        by_key.sort_by_key(|&row| key.of_row[row]);
        let mut peers = Vec::new();
        let mut seen = AHashSet::new();
        for group in by_key.chunk_by(|&a, &b| key.of_row[a] == key.of_row[b]) {
            let mut own = Vec::new();
            seen.clear();
            for &row in group {
                if seen.insert(once.of_row[row]) {
                    own.push(row);
                }
                if own.len() == PEERS {
                    peers.push(std::mem::take(&mut own));
                    seen.clear();
                }
            }
            if own.len() > 1 {
                peers.push(own);
            }
        }
        let mut pairs = Pairs::new(events, peers.iter().flatten().map(|&row| row as u32).collect());
        let mut index_of = vec![0; key.of_row.len()];
        for (index, &row) in pairs.rows.iter().enumerate() {
            index_of[row] = index;
        }
        for row in peers.iter_mut().flatten() {
            *row = index_of[*row];
        }
        pairs.peers = Some(peers);
        pairs
    }

    /// The groups of peers among so many rows. Any other row is alone.
    pub fn peer_groups(&self, rows: usize) -> Codes {
        let mut leaders: Vec<_> = (0..rows).collect();
        for peers in self.peers.iter().flatten() {
            for &own in peers {
                leaders[self.rows[own]] = self.rows[peers[0]];
            }
        }
        Codes::new(leaders)
    }

    /// Scores by the values' order, and by a scrambled one for values that only name things.
    pub fn contrasts(&self, values: &Codes) -> Vec<Contrast> {
        let mut all = vec![self.contrast(&values.quantiles())];
        if values.distinct > 2 && values.has_repeats() {
            let scrambled =
                |&code: &u32| (id::hash(u64::from(code) + 1) >> 40) as f32 / 16_777_216.0;
            all.push(self.contrast(&Vec::from_iter(values.of_row.iter().map(scrambled))));
        }
        all
    }

    fn contrast(&self, of_row: &[f32]) -> Contrast {
        let mut scores: Vec<_> = self.rows.iter().map(|&row| of_row[row]).collect();
        let mut random = Random::new(0, "shifts");
        for peers in self.peers.iter().flatten() {
            let value = |index: usize| of_row[self.rows[index]];
            for &own in peers {
                let below = peers.iter().filter(|&&peer| value(peer) < value(own)).count();
                let above = peers.iter().filter(|&&peer| value(peer) > value(own)).count();
                scores[own] = (below as f32 - above as f32) / (2 * peers.len()) as f32;
            }
            // Ranks sum to 0, so those of a common item's peers, which are neighbours, are correlated.
            // A shared shift of this size undoes that.
            if peers.len() == PEERS {
                let squares: f32 = peers.iter().map(|&own| scores[own].powi(2)).sum();
                let sign = if random.bits() & 1 == 0 { 1.0 } else { -1.0 };
                let shift = sign * (squares / (PEERS * (PEERS - 1)) as f32).sqrt();
                for &own in peers {
                    scores[own] += shift;
                }
            }
        }
        Contrast(scores.iter().zip(&self.donors).map(|(own, &donor)| own - scores[donor]).collect())
    }

    /// Whether the groups of `key` surely explain more than the share `least` of a full variance.
    pub fn depends_on(&self, contrast: &Contrast, key: &Codes, least: f64) -> bool {
        #[derive(Clone, Copy, Default)]
        struct Group {
            size: f64,
            sum: f64,
            squares: f64,
            fourths: f64,
        }
        let mut groups = vec![Group::default(); key.distinct];
        for (&row, &difference) in self.rows.iter().zip(&contrast.0) {
            let group = &mut groups[key.of_row[row] as usize];
            let square = f64::from(difference).powi(2);
            group.size += 1.0;
            group.sum += f64::from(difference);
            group.squares += square;
            group.fourths += square * square;
        }
        let mut between = 0.0;
        let mut variance = 0.0;
        let mut pairs = 0.0;
        let mut squares = 0.0;
        for group in groups.iter().filter(|group| group.size > 1.0) {
            between += (group.sum.powi(2) - group.squares) / group.size;
            variance += 2.0 * (group.squares.powi(2) - group.fourths) / group.size.powi(2);
            pairs += group.size - 1.0;
            squares += group.squares * (1.0 - 1.0 / group.size);
        }
        // The second term is the long tail of a chi-squared with few groups (Laurent and Massart, 2000).
        let by_chance = SURE * variance.max(0.0).sqrt() + SURE * SURE * squares / pairs;
        between > by_chance && between > least * FULL_VARIANCE * pairs
    }

    /// Whether events that are close in time have values alike.
    pub fn drifts(&self, values: &Codes) -> bool {
        let quantiles = values.quantiles();
        let score = |index: usize| f64::from(quantiles[self.rows[index]]) - 0.5;
        let mut product = 0.0;
        let mut squares = 0.0;
        for (own, &donor) in self.donors.iter().enumerate().filter(|(own, donor)| own != *donor) {
            product += score(own) * score(donor);
            squares += score(own).powi(2);
        }
        product > squares * (SURE * (2.0 / self.len() as f64).sqrt()).clamp(0.05, 0.5)
    }

    /// For each of so many rows, whether its user has had its item before.
    pub fn repeats(&self, rows: usize) -> Codes {
        let mut of_row = vec![0; rows];
        for (&row, &[is_repeat, _]) in self.rows.iter().zip(&self.repeats) {
            of_row[row] = u32::from(is_repeat);
        }
        Codes { of_row, distinct: 2 }
    }

    /// Whether the values tell if the user has had the item before, like a flag "reordered". What only
    /// grows with a history is the same whether it is the event's item or the donor's that is a repeat.
    pub fn tells_repeats(&self, values: &Codes) -> bool {
        let quantiles = values.quantiles();
        let scores_where = |wanted: [bool; 2]| -> Vec<f64> {
            let own =
                self.rows.iter().zip(&self.repeats).filter(|(_, repeats)| **repeats == wanted);
            own.map(|(&row, _)| f64::from(quantiles[row])).collect()
        };
        let own = scores_where([true, false]);
        let donors = scores_where([false, true]);
        let mean = |scores: &[f64]| scores.iter().sum::<f64>() / scores.len() as f64;
        let error = (FULL_VARIANCE / own.len() as f64 + FULL_VARIANCE / donors.len() as f64).sqrt();
        (mean(&own) - mean(&donors)).abs() > (SURE * error).max(0.15)
    }
}
