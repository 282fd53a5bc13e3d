//! One feature of the trial's rows, with its ids numbered from 0.

use std::ops::Range;

use ahash::AHashMap;
use xdl_batch::Sparse;
use xdl_spec::Pooling;

pub(super) struct Field {
    /// Row `r` has the entries from `starts[r]` up to `starts[r + 1]`.
    starts: Vec<u32>,
    keys: Vec<u32>,
    /// What each entry's weight is multiplied by, pooling included.
    values: Vec<f32>,
    /// All keys are below it.
    pub size: usize,
}

/// Numbers ids in the order in which they first come.
#[derive(Default)]
struct Numbering(AHashMap<u64, u32>);

impl Numbering {
    fn of(&mut self, id: u64) -> u32 {
        let next = self.0.len() as u32;
        *self.0.entry(id).or_insert(next)
    }
}

impl Field {
    pub fn new(sparse: &Sparse, pooling: Option<Pooling>) -> Field {
        let mut numbering = Numbering::default();
        let keys = sparse.ids.iter().map(|&id| numbering.of(id)).collect();
        let mut values: Vec<f32> = (0..sparse.ids.len()).map(|at| sparse.value(at)).collect();
        if pooling == Some(Pooling::Sqrtn) {
            for ends in sparse.segments.windows(2) {
                let own = &mut values[ends[0] as usize..ends[1] as usize];
                let length = own.iter().map(|value| value * value).sum::<f32>().sqrt();
                for value in own {
                    *value /= length.max(f32::MIN_POSITIVE);
                }
            }
        }
        Field { starts: sparse.segments.clone(), keys, values, size: numbering.0.len() }
    }

    /// The same key in each row.
    pub fn bias(rows: usize) -> Field {
        Field {
            starts: (0..=rows as u32).collect(),
            keys: vec![0; rows],
            values: vec![1.0; rows],
            size: 1,
        }
    }

    fn rows(&self) -> usize {
        self.starts.len() - 1
    }

    fn span(&self, row: usize) -> Range<usize> {
        self.starts[row] as usize..self.starts[row + 1] as usize
    }

    /// A row's keys, each with its value.
    pub fn row(&self, row: usize) -> impl Iterator<Item = (usize, f32)> {
        self.span(row).map(|at| (self.keys[at] as usize, self.values[at]))
    }

    pub fn has_lists(&self) -> bool {
        (0..self.rows()).any(|row| self.span(row).len() > 1)
    }

    /// How many entries the cross with `other` has in all, and in its longest row.
    pub fn cross_entries(&self, other: &Field) -> (usize, usize) {
        let each = (0..self.rows()).map(|row| self.span(row).len() * other.span(row).len());
        each.fold((0, 0), |(all, longest), own| (all + own, longest.max(own)))
    }

    pub fn cross(&self, other: &Field) -> Field {
        // Few enough pairs are their own numbers.
        let pairs = self.size.saturating_mul(other.size);
        let is_small = pairs <= self.rows();
        let mut numbering = Numbering::default();
        let mut crossed =
            Field { starts: vec![0], keys: Vec::new(), values: Vec::new(), size: pairs };
        for row in 0..self.rows() {
            for (first, first_value) in self.row(row) {
                for (second, second_value) in other.row(row) {
                    let pair = first * other.size + second;
                    crossed.keys.push(if is_small {
                        pair as u32
                    } else {
                        numbering.of(pair as u64)
                    });
                    crossed.values.push(first_value * second_value);
                }
            }
            crossed.starts.push(crossed.keys.len() as u32);
        }
        if !is_small {
            crossed.size = numbering.0.len();
        }
        crossed
    }
}
