//! The dense weights as one flat vector of named parameters. Their gradient has the same layout.
//!
//! ```text
//! | small parameters | large matrices | running statistics |
//! |<------------ trained ------------>|
//! ```
//!
//! In place of a gradient, a running statistic has the value that the batch showed for it.

use std::ops::Range;
use std::sync::Arc;

use serde::Serialize;
use xdl_batch::Random;

use crate::ids::ParameterId;

/// All that is needed to hold, initialise, update, save and load a graph's weights.
#[derive(Clone, Debug, Serialize)]
pub struct Layout {
    parameters: Vec<Parameter>,
    seed: u64,
    small_floats: usize,
    trained_floats: usize,
    floats: usize,
}

/// A tensor of weights.
#[derive(Clone, Debug, Serialize)]
pub struct Parameter {
    /// It is the tensor's name in a checkpoint, and it seeds the initial values.
    pub name: String,
    pub shape: Vec<usize>,
    /// Where it lies in the flat vector, in row-major order.
    pub range: Range<usize>,
    #[serde(skip)]
    pub kind: ParameterKind,
    #[serde(skip)]
    pub initializer: Initializer,
    /// What one of the user's modules has initialised it to, in place of `initializer`.
    #[serde(skip)]
    pub first_values: Option<Arc<[f32]>>,
}

/// The part of the flat vector that a parameter lies in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ParameterKind {
    /// It is trained, and small enough that an executor may keep many copies of its gradient.
    Small,
    /// The trained weight of a linear op that is too large for such copies.
    LargeMatrix,
    /// A moving average of a batch statistic. No optimiser sees it.
    RunningStatistic,
}

/// How a parameter's first values are drawn.
#[derive(Clone, Copy, Debug)]
pub enum Initializer {
    /// From `-limit` to `limit`.
    Uniform {
        limit: f32,
    },
    Constant(f32),
    /// For `[heads, distances]`: `-slope * ln(1 + distance)`. The first head has this `slope`, and
    /// each further one half of the one before.
    Recency {
        slope: f32,
    },
}

impl Layout {
    /// Gives the parameters their ranges: kind by kind, and within a kind in the given order.
    pub(crate) fn new(mut parameters: Vec<Parameter>, seed: u64) -> Layout {
        let small_floats = place(&mut parameters, ParameterKind::Small, 0);
        let trained_floats = place(&mut parameters, ParameterKind::LargeMatrix, small_floats);
        let floats = place(&mut parameters, ParameterKind::RunningStatistic, trained_floats);
        Layout { parameters, seed, small_floats, trained_floats, floats }
    }

    /// The layout of other parameters, with the same seed.
    pub(crate) fn with_parameters(&self, parameters: Vec<Parameter>) -> Layout {
        Layout::new(parameters, self.seed)
    }

    /// In the order in which the layers made them, which is not that of their ranges.
    pub fn parameters(&self) -> &[Parameter] {
        &self.parameters
    }

    /// Where a parameter lies in the flat vector.
    #[inline]
    pub fn range(&self, parameter: ParameterId) -> Range<usize> {
        self.parameters[parameter].range.clone()
    }

    /// The length of the flat vector.
    pub fn floats(&self) -> usize {
        self.floats
    }

    /// Where the weights that an optimiser trains end, and the running statistics begin.
    pub fn trained_floats(&self) -> usize {
        self.trained_floats
    }

    /// Where the small parameters end, and the large matrices begin.
    pub fn small_floats(&self) -> usize {
        self.small_floats
    }

    /// The flat vector before training. A parameter's values depend only on the seed and its name.
    pub fn initial_weights(&self) -> Vec<f32> {
        let mut flat = vec![0.0; self.floats];
        for parameter in &self.parameters {
            let values = &mut flat[parameter.range.clone()];
            if let Some(given) = &parameter.first_values {
                values.copy_from_slice(given);
                continue;
            }
            match parameter.initializer {
                Initializer::Uniform { limit } => {
                    let mut random = Random::new(self.seed, &parameter.name);
                    values.fill_with(|| random.uniform(limit));
                }
                Initializer::Constant(value) => values.fill(value),
                Initializer::Recency { mut slope } => {
                    for head in values.chunks_mut(parameter.shape[1]) {
                        for (distance, value) in head.iter_mut().enumerate() {
                            *value = -slope * (distance as f64).ln_1p() as f32;
                        }
                        slope /= 2.0;
                    }
                }
            }
        }
        flat
    }
}

/// Lays the parameters of one kind end to end from `start`, and returns where they end.
fn place(parameters: &mut [Parameter], kind: ParameterKind, start: usize) -> usize {
    let mut end = start;
    for parameter in parameters.iter_mut().filter(|parameter| parameter.kind == kind) {
        let len: usize = parameter.shape.iter().product();
        parameter.range = end..end + len;
        end += len;
    }
    end
}
