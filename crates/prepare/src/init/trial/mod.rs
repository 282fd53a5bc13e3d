//! Tries a wide part on a sample: how strongly its weights should be held to zero, and which crosses help.
//!
//! It learns from training rows and judges on validation rows. Crosses are added greedily, each on
//! what the others have left, as in Luo et al., "AutoCross", 2019.

mod field;
mod regression;
mod rows;

use std::sync::Arc;

use xdl_kernels::Pool;
use xdl_spec::{Loss, Model};

use self::field::Field;
use self::regression::{Gain, Regression, Targets};
use crate::Error;

const RIDGES: [f32; 6] = [100.0, 30.0, 10.0, 3.0, 1.0, 0.3];
/// Where there are too few validation rows to judge by.
const USUAL_RIDGE: f32 = 10.0;
const LEAST_VALID_ROWS: usize = 100;
const BIAS_RIDGE: f32 = 0.01;
const SWEEPS: usize = 3;
/// A weaker ridge, or a cross, must lower the loss by this share.
const LEAST_GAIN: f64 = 0.001;
/// A cross must also lower it by this many standard errors, since hundreds are tried.
const LEAST_STANDARD_ERRORS: f64 = 3.0;
const STRONG_GAIN: f64 = 0.03;
const MOST_CROSSES: usize = 8;
/// Only so many fields are crossed, and only the best pairs of the first round are tried again.
const MOST_CROSSED_FIELDS: usize = 24;
const FINALISTS: usize = 24;
/// The most entries of one cross in one row, and of all crosses that are tried together.
const LONGEST_CROSS: usize = 128;
const MOST_TRIED_ENTRIES: usize = 1 << 27;

pub(super) struct TrialResult {
    /// One over the variance of a single feature's weights, in logits.
    pub ridge: f32,
    pub crosses: Vec<Cross>,
}

pub(super) struct Cross {
    /// The names of two of the tried model's sparse features.
    pub names: [String; 2],
    pub ridge: f32,
    pub has_lists: bool,
    /// The share of the validation loss that it took away.
    pub gain: f64,
}

impl Cross {
    pub fn is_strong(&self) -> bool {
        self.gain >= STRONG_GAIN
    }
}

impl Default for TrialResult {
    fn default() -> TrialResult {
        TrialResult { ridge: USUAL_RIDGE, crosses: Vec::new() }
    }
}

/// A regression with its fields' weights.
#[derive(Clone)]
struct WideFit<'a> {
    regression: Regression<'a>,
    terms: Vec<Term>,
}

#[derive(Clone)]
struct Term {
    field: Arc<Field>,
    weights: Vec<f32>,
    ridge: f32,
}

impl WideFit<'_> {
    fn add(&mut self, field: Arc<Field>, ridge: f32) {
        let mut weights = vec![0.0; field.size];
        for _ in 0..SWEEPS {
            self.regression.step(&field, &mut weights, ridge);
        }
        self.terms.push(Term { field, weights, ridge });
    }

    fn sweep(&mut self) {
        for Term { field, weights, ridge } in &mut self.terms {
            self.regression.step(field, weights, *ridge);
        }
    }

    fn loss(&self) -> f64 {
        self.regression.losses().sum()
    }

    /// With the single fields, under the strongest ridge that no weaker one clearly beats.
    fn with_singles(mut self, fields: &[Arc<Field>]) -> (Self, f32) {
        let first = self.terms.len();
        let blank = |field: &Arc<Field>| Term {
            field: field.clone(),
            weights: vec![0.0; field.size],
            ridge: 0.0,
        };
        self.terms.extend(fields.iter().map(blank));
        let mut best: Option<(Self, f32)> = None;
        for ridge in RIDGES {
            for term in &mut self.terms[first..] {
                term.ridge = ridge;
            }
            for _ in 0..SWEEPS {
                self.sweep();
            }
            match &best {
                Some((best, _)) if self.loss() > best.loss() => break,
                Some((best, _)) if self.loss() > (1.0 - LEAST_GAIN) * best.loss() => {}
                _ => best = Some((self.clone(), ridge)),
            }
        }
        best.expect("the first ridge is taken")
    }

    /// Each pair's gain, best first.
    fn try_pairs(
        &self,
        pool: &Pool,
        fields: &[Arc<Field>],
        pairs: Vec<[usize; 2]>,
    ) -> Vec<([usize; 2], Gain)> {
        let derivatives: Vec<_> = self.regression.derivatives().collect();
        let losses: Vec<_> = self.regression.losses().collect();
        let mut tried = pool.map(pairs, |pair| {
            let cross = fields[pair[0]].cross(&fields[pair[1]]);
            (pair, self.regression.try_field(&cross, &derivatives, &losses, &RIDGES))
        });
        tried.sort_by(|(_, a), (_, b)| b.loss.total_cmp(&a.loss));
        tried
    }
}

/// The pairs that are worth their time. Of many fields, those with the most ids are crossed, since a
/// network learns their pairs least well, and those with the fewest, which make the densest crosses.
fn candidates(fields: &[Arc<Field>]) -> Vec<[usize; 2]> {
    let mut chosen: Vec<usize> = (0..fields.len()).filter(|&at| fields[at].size > 1).collect();
    chosen.sort_by_key(|&at| std::cmp::Reverse(fields[at].size));
    if chosen.len() > MOST_CROSSED_FIELDS {
        chosen.drain(MOST_CROSSED_FIELDS / 2..chosen.len() - MOST_CROSSED_FIELDS / 2);
    }
    let mut pairs = Vec::new();
    for (at, &first) in chosen.iter().enumerate() {
        for &second in &chosen[at + 1..] {
            let (entries, longest) = fields[first].cross_entries(&fields[second]);
            if longest <= LONGEST_CROSS {
                pairs.push(([first.min(second), first.max(second)], entries));
            }
        }
    }
    pairs.sort_by_key(|&(_, entries)| entries);
    let mut total = 0;
    let affordable = pairs.into_iter().take_while(|(_, entries)| {
        total += entries;
        total <= MOST_TRIED_ENTRIES
    });
    affordable.map(|(pair, _)| pair).collect()
}

pub(super) struct Trial {
    /// Its sparse features are tried, on its data.
    pub model: Model,
    /// The names of those that get no weights of their own.
    pub only_crossed: Vec<String>,
    /// About how many ids a row has.
    pub row_ids: u64,
    pub label_deviation: f64,
}

impl Trial {
    fn targets(&self, mut labels: Vec<f32>, train_rows: usize) -> Targets {
        let is_logistic = self.model.tasks[0].loss == Loss::Logistic;
        if !is_logistic {
            let known = || labels.iter().filter(|label| !label.is_nan());
            let mean = known().map(|&label| f64::from(label)).sum::<f64>() / known().count() as f64;
            for label in &mut labels {
                *label = (2.0 * (f64::from(*label) - mean) / self.label_deviation) as f32;
            }
        }
        Targets { labels, is_logistic, train_rows }
    }

    pub fn run(&self, pool: &Arc<Pool>) -> Result<TrialResult, Error> {
        let (mut batch, train_rows) = rows::sample(pool, &self.model, self.row_ids)?;
        if train_rows == 0 || batch.rows - train_rows < LEAST_VALID_ROWS {
            return Ok(TrialResult::default());
        }
        let targets =
            self.targets(std::mem::take(&mut batch.targets[0].labels_mut().values), train_rows);
        let features = &self.model.sparse;
        let fields = pool.map(batch.sparse.into_iter().zip(features), |(ids, feature)| {
            Arc::new(Field::new(&ids, feature.pooling))
        });
        let singles =
            fields.iter().zip(features).filter(|(_, own)| !self.only_crossed.contains(&own.name));
        let singles: Vec<_> = singles.map(|(field, _)| field.clone()).collect();

        let mut wide = WideFit { regression: Regression::new(&targets), terms: Vec::new() };
        wide.add(Arc::new(Field::bias(batch.rows)), BIAS_RIDGE);
        let (mut wide, ridge) = wide.with_singles(&singles);

        let mut crosses = Vec::new();
        let mut pairs = candidates(&fields);
        while crosses.len() < MOST_CROSSES {
            let loss = wide.loss();
            let mut tried = wide.try_pairs(pool, &fields, pairs);
            tried.retain(|(_, gain)| {
                gain.loss > LEAST_GAIN * loss
                    && gain.loss > LEAST_STANDARD_ERRORS * gain.standard_error
            });
            let Some(&(pair, gain)) = tried.first() else { break };
            let field = Arc::new(fields[pair[0]].cross(&fields[pair[1]]));
            crosses.push(Cross {
                names: pair.map(|at| features[at].name.clone()),
                ridge: gain.ridge,
                has_lists: field.has_lists(),
                gain: gain.loss / loss,
            });
            wide.add(field, gain.ridge);
            wide.sweep();
            pairs = tried.iter().skip(1).take(FINALISTS).map(|(pair, _)| *pair).collect();
        }
        Ok(TrialResult { ridge, crosses })
    }
}
