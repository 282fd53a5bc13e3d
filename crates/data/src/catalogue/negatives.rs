//! Chooses the negatives of a next-item softmax.
//!
//! They come from the items that training has met. A new item would only ever be a negative, and
//! would learn never to be recommended.

use xdl_batch::Random;
use xdl_spec::Negatives;

/// Up to this many items, the softmax is over all of them unless the model file says otherwise.
const MOST_FOR_FULL_SOFTMAX: usize = 4096;
const USUAL_DRAWS: usize = 2048;

pub(super) enum Sampler {
    /// The first so many places.
    All(usize),
    /// An item's chance goes with the square root of its count.
    Draws {
        draws: usize,
        /// The items lie side by side from 0 to `draws`, each as long as the draws that it can expect.
        ends: Vec<f64>,
    },
}

/// One of a batch's negatives.
pub(super) struct Negative {
    pub place: usize,
    /// The log of how often it was drawn over how often it could expect to be. With it, the sum of the
    /// negatives' exponentials is that of all items on average.
    pub correction: f32,
}

impl Sampler {
    /// `counts` fall.
    pub fn new(counts: &[u64], negatives: Option<Negatives>) -> Sampler {
        let counts = &counts[..counts.partition_point(|&count| count > 0)];
        let draws = match negatives {
            Some(Negatives::Sampled(draws)) => draws,
            None if counts.len() > MOST_FOR_FULL_SOFTMAX => USUAL_DRAWS,
            _ => return Sampler::All(counts.len()),
        };
        let weights = counts.iter().map(|&count| (count as f64).sqrt());
        let scale = draws as f64 / weights.clone().sum::<f64>();
        let mut end = 0.0;
        let mut ends = Vec::with_capacity(counts.len());
        for weight in weights {
            end += weight * scale;
            ends.push(end);
        }
        Sampler::Draws { draws, ends }
    }

    /// By rising place. One draw falls in each unit of length, which varies less than free draws would.
    pub fn negatives(&self, mut random: Random) -> Vec<Negative> {
        let (draws, ends) = match self {
            Sampler::All(items) => {
                return (0..*items).map(|place| Negative { place, correction: 0.0 }).collect();
            }
            Sampler::Draws { draws, ends } => (*draws, ends),
        };
        let draw = |stratum: usize| {
            let point = stratum as f64 + f64::from(random.unit());
            ends.partition_point(|&end| end <= point).min(ends.len() - 1)
        };
        let places: Vec<_> = (0..draws).map(draw).collect();
        let negative = |copies: &[usize]| {
            let place = copies[0];
            let expected = ends[place] - place.checked_sub(1).map_or(0.0, |before| ends[before]);
            Negative { place, correction: (copies.len() as f64 / expected).ln() as f32 }
        };
        places.chunk_by(PartialEq::eq).map(negative).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn on_average_each_trained_item_counts_once_and_a_new_one_never() {
        const BATCHES: u64 = 20_000;
        let counts = [9000, 400, 100, 30, 9, 4, 4, 1, 1, 1, 0, 0];
        let sampler = Sampler::new(&counts, Some(Negatives::Sampled(6)));
        let mut means = [0.0; 12];
        for batch in 0..BATCHES {
            let negatives = sampler.negatives(Random::new(1, "test").fork(batch));
            assert!(negatives.is_sorted_by(|a, b| a.place < b.place));
            for Negative { place, correction } in negatives {
                means[place] += f64::from(correction).exp() / BATCHES as f64;
            }
        }
        assert!(means[..10].iter().all(|mean| (mean - 1.0).abs() < 0.1), "{means:?}");
        assert_eq!(means[10..], [0.0; 2]);
    }
}
