//! The update rules, in PyTorch's formulas.
//!
//! Adam is `torch.optim.Adam`, for tables too: `eps` is added to the root of the corrected second
//! moment. `SparseAdam` adds it before the correction.

use std::ops::Range;

use serde::Serialize;
use xdl_spec::{Optimizer, Rule};

use crate::learning_rate;

/// One kind of optimiser state.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct State {
    /// PyTorch's name for it, which is also its name in a checkpoint.
    pub name: &'static str,
    pub initial: f32,
    per_row: bool,
}

impl State {
    /// Its length beside a row of `dim` weights.
    pub fn width(&self, dim: usize) -> usize {
        if self.per_row { 1 } else { dim }
    }
}

/// What a rule keeps, in the order in which it is laid out.
pub fn states(rule: &Rule) -> Vec<State> {
    let state = |name, initial: f64| State { name, initial: initial as f32, per_row: false };
    match *rule {
        Rule::Sgd => vec![],
        Rule::Momentum { .. } => vec![state("momentum_buffer", 0.0)],
        Rule::Adagrad { initial_accumulator, .. } => vec![state("sum", initial_accumulator)],
        Rule::RowwiseAdagrad { initial_accumulator, .. } => {
            vec![State { per_row: true, ..state("sum", initial_accumulator) }]
        }
        Rule::Rmsprop { .. } => vec![state("square_avg", 0.0)],
        Rule::Adam { .. } => vec![state("exp_avg", 0.0), state("exp_avg_sq", 0.0)],
        Rule::Ftrl { initial_accumulator, .. } => {
            vec![state("accumulator", initial_accumulator), state("linear", 0.0)]
        }
    }
}

/// Whether a rule computes its weights from its state, so that first state must [`adopt`] them.
pub fn derives_weights(rule: &Rule) -> bool {
    matches!(rule, Rule::Ftrl { .. })
}

/// Makes first `state` stand for `weights` that were learnt elsewhere. FTRL's first update would
/// otherwise all but forget them.
pub fn adopt(optimizer: &Optimizer, weights: &[f32], state: &mut [f32]) {
    let Rule::Ftrl { l1, beta, initial_accumulator } = optimizer.rule else { return };
    let lr = learning_rate(optimizer, 0, u64::MAX);
    let divisor = (beta + initial_accumulator.sqrt() + lr * optimizer.l2) as f32;
    let threshold = (lr * l1) as f32;
    for (linear, &w) in state[weights.len()..].iter_mut().zip(weights) {
        *linear = if w == 0.0 { 0.0 } else { -w * divisor - threshold.copysign(w) };
    }
}

/// An optimiser at one step, with all that depends only on the step worked out.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Update {
    #[serde(flatten)]
    formula: Formula,
    lr: f32,
    l2: f32,
    scale: f32,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(tag = "rule")]
enum Formula {
    Sgd,
    Momentum { momentum: f32, nesterov: bool },
    Adagrad { eps: f32 },
    RowwiseAdagrad { eps: f32 },
    Rmsprop { alpha: f32, rest: f32, eps: f32 },
    Adam { beta2: f32, rest: [f32; 2], step_size: f32, correction: f32, eps: f32 },
    Ftrl { l1: f32, beta: f32, steps: f32 },
}

/// Weights that a rule takes at a time, so that short rows compile to whole vectors.
const BLOCK: usize = 8;

impl Update {
    /// The update that follows `step` earlier ones. Each gradient is first multiplied by `scale`.
    pub fn new(optimizer: &Optimizer, step: u64, total_steps: u64, scale: f32) -> Update {
        Update::after(step, optimizer, step, total_steps, scale)
    }

    /// The same, for state that has not been updated in every step, but `updates` times.
    pub fn after(
        updates: u64,
        optimizer: &Optimizer,
        step: u64,
        total_steps: u64,
        scale: f32,
    ) -> Update {
        let lr = learning_rate(optimizer, step, total_steps);
        let formula = match optimizer.rule {
            Rule::Sgd => Formula::Sgd,
            Rule::Momentum { momentum, nesterov } => {
                Formula::Momentum { momentum: momentum as f32, nesterov }
            }
            Rule::Adagrad { eps, .. } => Formula::Adagrad { eps: eps as f32 },
            Rule::RowwiseAdagrad { eps, .. } => Formula::RowwiseAdagrad { eps: eps as f32 },
            Rule::Rmsprop { alpha, eps } => Formula::Rmsprop {
                alpha: alpha as f32,
                rest: (1.0 - alpha) as f32,
                eps: eps as f32,
            },
            Rule::Adam { betas, eps } => {
                let [first, second] = betas.map(|beta| 1.0 - beta.powf(updates as f64 + 1.0));
                Formula::Adam {
                    beta2: betas[1] as f32,
                    rest: betas.map(|beta| (1.0 - beta) as f32),
                    step_size: (lr / first) as f32,
                    correction: second.sqrt().recip() as f32,
                    eps: eps as f32,
                }
            }
            Rule::Ftrl { l1, beta, .. } => {
                Formula::Ftrl { l1: l1 as f32, beta: beta as f32, steps: (updates + 1) as f32 }
            }
        };
        Update { formula, lr: lr as f32, l2: optimizer.l2 as f32, scale }
    }

    /// Multiplies the learning rate.
    pub fn scale_rate(&mut self, factor: f32) {
        self.lr *= factor;
        if let Formula::Adam { step_size, .. } = &mut self.formula {
            *step_size *= factor;
        }
    }

    /// Updates `block`, which holds a weight for each gradient and then their state.
    ///
    /// It is inlined so that it takes on its caller's instruction set.
    #[inline(always)]
    pub fn apply(&self, block: &mut [f32], gradient: &[f32]) {
        self.apply_to(0..gradient.len(), block, gradient)
    }

    /// The same, for a `part` of the weights. A rule with state for a whole row takes no part.
    #[inline(always)]
    pub fn apply_to(&self, part: Range<usize>, block: &mut [f32], gradient: &[f32]) {
        let Update { lr, l2, scale, .. } = *self;
        let decayed = |g: f32, w: f32| g * scale + l2 * w;
        match self.formula {
            Formula::Sgd => each(part, block, gradient, |[w], g| [w - lr * decayed(g, w)]),
            Formula::Momentum { momentum, nesterov } => {
                each(part, block, gradient, |[w, buffer], g| {
                    let g = decayed(g, w);
                    let buffer = momentum * buffer + g;
                    [w - lr * if nesterov { g + momentum * buffer } else { buffer }, buffer]
                })
            }
            Formula::Adagrad { eps } => each(part, block, gradient, |[w, sum], g| {
                let g = decayed(g, w);
                let sum = sum + g * g;
                [w - lr * g / (sum.sqrt() + eps), sum]
            }),
            Formula::RowwiseAdagrad { eps } => {
                let (weights, sum) = block.split_at_mut(gradient.len());
                let squares = gradient.iter().zip(&*weights).map(|(&g, &w)| decayed(g, w).powi(2));
                sum[0] += squares.sum::<f32>() / gradient.len() as f32;
                let rate = lr / (sum[0].sqrt() + eps);
                each(part, weights, gradient, |[w], g| [w - rate * decayed(g, w)]);
            }
            Formula::Rmsprop { alpha, rest, eps } => {
                each(part, block, gradient, |[w, average], g| {
                    let g = decayed(g, w);
                    let average = alpha * average + rest * g * g;
                    [w - lr * g / (average.sqrt() + eps), average]
                })
            }
            Formula::Adam { beta2, rest, step_size, correction, eps } => {
                each(part, block, gradient, |[w, m, v], g| {
                    let g = decayed(g, w);
                    let (m, v) = (m + rest[0] * (g - m), beta2 * v + rest[1] * g * g);
                    [w - step_size * m / (v.sqrt() * correction + eps), m, v]
                })
            }
            // McMahan et al., "Ad Click Prediction", algorithm 1. `linear` is its z times the rate,
            // so that a schedule changes the size of a step and not of the weights.
            Formula::Ftrl { l1, beta, .. } => each(part, block, gradient, |[w, n, linear], g| {
                let g = g * scale;
                let grown = n + g * g;
                let linear = linear + lr * g - (grown.sqrt() - n.sqrt()) * w;
                let shrunk = linear.min(lr * l1).max(-lr * l1) - linear;
                let divisor = beta + grown.sqrt() + lr * l2;
                [if grown > 0.0 { shrunk / divisor } else { w }, grown, linear]
            }),
        }
    }
}

impl Update {
    /// After [`Update::apply`] on a row of `dim` weights: the proximal step of the loss
    /// `l2 / 2 * w^2` over so many `steps`, at the rate that the rule has for each weight (Duchi et al., "Adaptive
    /// Subgradient Methods", 2011). However large the penalty, no weight passes zero.
    #[inline(always)]
    pub fn shrink(&self, block: &mut [f32], dim: usize, l2: f32, steps: u32) {
        let (weights, state) = block.split_at_mut(dim);
        let mut pull = self.lr * l2 * steps as f32;
        let mut all = |factor: f32| weights.iter_mut().for_each(|w| *w *= factor);
        let (squares, correction, eps) = match self.formula {
            Formula::Sgd => return all(1.0 / (1.0 + pull)),
            Formula::Momentum { momentum, .. } => return all(1.0 / (1.0 + pull / (1.0 - momentum))),
            Formula::RowwiseAdagrad { eps } => {
                return all(1.0 / (1.0 + pull / (state[0].sqrt() + eps)));
            }
            Formula::Adagrad { eps } | Formula::Rmsprop { eps, .. } => (&*state, 1.0, eps),
            Formula::Adam { correction, eps, .. } => (&state[dim..], correction, eps),
            // It has made each weight afresh from sums over all steps, so the penalty is of all too.
            Formula::Ftrl { beta, steps, .. } => {
                pull = self.lr * l2 * steps;
                (&state[..dim], 1.0, beta + self.lr * self.l2 + f32::MIN_POSITIVE)
            }
        };
        for (w, square) in weights.iter_mut().zip(squares) {
            let divisor = square.sqrt() * correction + eps;
            *w *= divisor / (divisor + pull);
        }
    }
}

/// Applies `rule` to each weight of `part` with its `N - 1` values of state.
#[inline(always)]
fn each<const N: usize>(
    part: Range<usize>,
    block: &mut [f32],
    gradient: &[f32],
    rule: impl Fn([f32; N], f32) -> [f32; N],
) {
    let len = gradient.len();
    assert_eq!(block.len(), N * len, "a block holds its weights and their state");
    let whole = part.end - part.len() % BLOCK;
    for block_number in 0..part.len() / BLOCK {
        lanes::<N, BLOCK>(block, gradient, part.start + block_number * BLOCK, &rule);
    }
    for at in whole..part.end {
        lanes::<N, 1>(block, gradient, at, &rule);
    }
}

/// Works on local copies, so that the compiler sees that nothing overlaps.
#[inline(always)]
#[allow(clippy::needless_range_loop)]
fn lanes<const N: usize, const LANES: usize>(
    block: &mut [f32],
    gradient: &[f32],
    at: usize,
    rule: &impl Fn([f32; N], f32) -> [f32; N],
) {
    let (mut values, mut g) = ([[0.0; LANES]; N], [0.0; LANES]);
    g.copy_from_slice(&gradient[at..at + LANES]);
    for part in 0..N {
        values[part].copy_from_slice(&block[part * gradient.len() + at..][..LANES]);
    }
    for lane in 0..LANES {
        let mut one = [0.0; N];
        for part in 0..N {
            one[part] = values[part][lane];
        }
        one = rule(one, g[lane]);
        for part in 0..N {
            values[part][lane] = one[part];
        }
    }
    for part in 0..N {
        block[part * gradient.len() + at..][..LANES].copy_from_slice(&values[part]);
    }
}
