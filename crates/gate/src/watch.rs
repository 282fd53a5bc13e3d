//! One signal over time: its usual level, and whether it has left its bounds for good reason.
//!
//! A *stretch* begins with a batch that is past a bound, and lasts while the mean of its batches is.
//! That is Page's CUSUM (1954), so no window dilutes a fault, and the size of a batch does not matter.
//! With a mean `x` over `n` rows, the usual level `u`, the bound `b` and a row's variance `v`, it has
//!
//! ```text
//! evidence = n ((x - u)^2 - (b - u)^2) / 2v
//! ```
//!
//! which is the log-likelihood ratio of `x` against `u`, less what it would be just at the bound.

use serde::{Deserialize, Serialize};

/// In nats. Independent rows reach it by chance about once in a billion stretches.
const LEAST_EVIDENCE: f64 = 20.0;
/// The usual level is a mean over about this many rows, and no fewer batches than the next.
const USUAL_ROWS: u64 = 50_000;
const USUAL_BATCHES: u64 = 50;
/// The recent level is one over about this many rows, or a quarter of it for each batch.
const RECENT_ROWS: u64 = 4096;

/// What one batch shows of one signal.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Observation {
    pub value: f64,
    /// What a healthy run would show.
    pub expected: f64,
    pub low: f64,
    pub high: f64,
    /// How many independent rows the value is worth, and the variance of one of those.
    pub count: f64,
    pub variance: f64,
    /// A shorter stretch is no fault, since real rows come in bursts.
    pub least_rows: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Watch {
    pub usual: f64,
    /// The rows that have gone into `usual`.
    pub rows: u64,
    /// It follows all batches, sound or not.
    pub recent: Option<f64>,
    /// Until the signal has settled it is only learnt, and not judged.
    pub is_armed: bool,
    /// Set from a fault until a batch is within bounds again: the value that made the fault.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub raised: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stretch: Option<Stretch>,
}

/// All but `first_step` and `rows` are sums, each term times its observation's count.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Stretch {
    first_step: u64,
    is_high: bool,
    rows: u64,
    count: f64,
    value: f64,
    expected: f64,
    bound: f64,
    variance: f64,
}

/// A stretch that is no accident.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Fault {
    pub first_step: u64,
    pub rows: u64,
    pub value: f64,
    pub expected: f64,
    pub bound: f64,
}

pub(crate) enum Finding {
    /// Within bounds, with the rows of a stretch that has come to nothing.
    Sound {
        value: f64,
        rows: u64,
    },
    Doubtful,
    Fault(Fault),
    /// The last fault goes on.
    StillRaised,
}

impl Observation {
    fn is_within_bounds(&self) -> bool {
        (self.low..=self.high).contains(&self.value)
    }

    /// One that is not could not be stored.
    pub fn is_finite(&self) -> bool {
        (self.value + self.expected + self.count + self.variance).is_finite() && self.count > 0.0
    }
}

impl Stretch {
    fn add(&mut self, observation: &Observation, rows: u64) {
        let count = observation.count;
        self.rows += rows;
        self.count += count;
        self.value += count * observation.value;
        self.expected += count * observation.expected;
        self.bound += count * if self.is_high { observation.high } else { observation.low };
        self.variance += count * observation.variance;
    }

    fn is_past_bound(&self) -> bool {
        if self.is_high { self.value > self.bound } else { self.value < self.bound }
    }

    fn evidence(&self) -> f64 {
        let squared_distance = |sum: f64| (sum - self.expected).powi(2);
        let excess = squared_distance(self.value) - squared_distance(self.bound);
        excess / (2.0 * self.variance.max(f64::MIN_POSITIVE))
    }

    fn to_fault(self) -> Fault {
        Fault {
            first_step: self.first_step,
            rows: self.rows,
            value: self.value / self.count,
            expected: self.expected / self.count,
            bound: self.bound / self.count,
        }
    }
}

impl Watch {
    /// A signal whose level is known from another run.
    pub fn armed_at(usual: f64) -> Watch {
        Watch { usual, rows: RECENT_ROWS, is_armed: true, ..Watch::default() }
    }

    /// The step since which the signal has been past a bound, though not yet to a fault.
    pub fn doubtful_since(&self) -> Option<u64> {
        self.stretch.map(|stretch| stretch.first_step)
    }

    /// Takes in the batch of `step`, which has so many `rows`.
    pub fn observe(&mut self, observation: &Observation, step: u64, rows: u64) -> Finding {
        let value = observation.value;
        let share = (rows as f64 / RECENT_ROWS as f64).min(0.25);
        self.recent = Some(self.recent.map_or(value, |recent| recent + share * (value - recent)));
        if !self.is_armed {
            return Finding::Sound { value, rows };
        }
        if self.raised.is_some() && !observation.is_within_bounds() {
            return Finding::StillRaised;
        }
        self.raised = None;
        let mut stretch = match self.stretch.take() {
            Some(stretch) => stretch,
            None if observation.is_within_bounds() => return Finding::Sound { value, rows },
            None => Stretch {
                first_step: step,
                is_high: value > observation.high,
                ..Stretch::default()
            },
        };
        stretch.add(observation, rows);
        if !stretch.is_past_bound() {
            return Finding::Sound { value: stretch.value / stretch.count, rows: stretch.rows };
        }
        if stretch.rows < observation.least_rows || stretch.evidence() < LEAST_EVIDENCE {
            self.stretch = Some(stretch);
            return Finding::Doubtful;
        }
        let fault = stretch.to_fault();
        self.raised = Some(fault.value);
        Finding::Fault(fault)
    }

    /// Moves the usual level towards a sound `value`. A young run's first rows are soon forgotten.
    pub fn learn(&mut self, value: f64, rows: u64, batch_rows: u64) {
        self.rows += rows;
        let memory = (self.rows / 2).clamp(1, USUAL_ROWS.max(USUAL_BATCHES * batch_rows));
        self.usual += (rows as f64 / memory as f64).min(1.0) * (value - self.usual);
    }

    /// Forgets all that has been against the signal.
    pub fn forgive(&mut self) {
        self.raised = None;
        self.stretch = None;
    }
}
