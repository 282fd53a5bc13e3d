//! The weights that a row begins with: a function of the seed, the table and the id.

use xdl_batch::Random;
use xdl_spec::Init;

pub struct Initializer {
    init: Init,
    pub(crate) random: Random,
}

impl Initializer {
    pub fn new(table: &xdl_spec::Table, seed: u64) -> Initializer {
        Initializer {
            init: table.init,
            random: Random::new(seed, &format!("table {}", table.name)),
        }
    }

    /// `weights` may be only the first of a row.
    #[inline(always)]
    pub fn fill(&self, id: u64, weights: &mut [f32]) {
        let mut random = self.random.fork(id);
        match self.init {
            Init::TruncatedNormal { stddev } => {
                for weight in weights {
                    *weight = random.truncated_normal(stddev);
                }
            }
            Init::Uniform { limit } => {
                for weight in weights {
                    *weight = random.uniform(limit);
                }
            }
            Init::Zeros => weights.fill(0.0),
        }
    }
}
