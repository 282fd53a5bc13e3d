//! Sizes, rates and penalties, from the data's size and from what the trial has found.
//!
//! A penalty is a ridge over the number of rows, so that it stands for the same prior whatever that is.

use super::features::Features;
use super::signal::{Label, Loss};
use super::text::short;
use super::trial::TrialResult;

/// Small data gets epochs for about this many steps, and early stopping.
const ENOUGH_STEPS: u64 = 12_000;
/// From so many epochs on, each one's end is evaluated, and otherwise each quarter.
const MANY_EPOCHS: u64 = 24;
/// So many rows bear higher learning rates, and a wider network.
const SOME_ROWS: u64 = 50_000;
const MANY_ROWS: u64 = 250_000;
/// An id that comes less often than this on average is rare.
const OFTEN: usize = 20;
/// A feature with so many ids names things, and is not a mere category.
pub(super) const MANY_IDS: usize = 100;
/// The embeddings' ridge. The weak one is for data in which a cross has shown much to remember.
const DEEP_RIDGE: f64 = 30.0;
const WEAK_DEEP_RIDGE: f64 = 5.0;
/// Where a counter knows who comes back for what, an id's row would mostly remember a past season.
const STRONG_DEEP_RIDGE: f64 = 600.0;
/// A cross's table has at most as many rows as the data, and past this it is bounded.
const MOST_CROSS_ROWS: u64 = 20_000_000;

pub(super) struct Recipe {
    rows: u64,
    pub batch_size: u64,
    pub epochs: u64,
    pub dim: usize,
    /// The network's keys, up to its output.
    pub hidden: String,
    has_rare_ids: bool,
    deep_ridge: f64,
    /// What one logit of the trial is in the network's outputs, and one of its losses in the task's.
    logit_unit: f64,
    loss_unit: f64,
}

impl Recipe {
    /// For so many training `rows`, of which some were `sampled`.
    pub fn new(
        rows: u64,
        sampled: usize,
        features: &Features,
        label: &Label,
        trial: &TrialResult,
        has_strong_counter: bool,
    ) -> Recipe {
        let batch_size = (rows / 256).next_power_of_two().clamp(32, 1024);
        let steps = rows.div_ceil(batch_size).max(1);
        let most_ids = features.ids.iter().map(|ids| ids.distinct).max().unwrap_or(0);
        // Where a cross alone explains much, there is much to remember and little noise.
        let remembers = trial.crosses.iter().any(|cross| cross.is_strong());
        let is_wide = remembers || rows >= MANY_ROWS;
        let units = if is_wide { "units = [256, 128]" } else { "units = [128, 64]" };
        let (hidden, deep_ridge) = if remembers {
            (format!("{units}, dropout = 0.1"), WEAK_DEEP_RIDGE)
        } else if has_strong_counter {
            (format!("{units}, dropout = 0.2"), STRONG_DEEP_RIDGE)
        } else {
            (units.into(), DEEP_RIDGE)
        };
        let is_quantity = label.loss == Loss::Mse;
        Recipe {
            rows: rows.max(1),
            batch_size,
            epochs: ENOUGH_STEPS.div_ceil(steps).clamp(1, 100),
            dim: if most_ids < MANY_IDS { 8 } else { 16 },
            hidden,
            has_rare_ids: most_ids * OFTEN > sampled || !trial.crosses.is_empty(),
            deep_ridge,
            logit_unit: if is_quantity { 0.5 } else { 1.0 },
            loss_unit: if is_quantity { 2.0 } else { 1.0 },
        }
    }

    /// In one epoch no row is seen twice, and a penalty has nothing to hold back.
    fn l2(&self, ridge: f64) -> Option<String> {
        (self.epochs > 1)
            .then(|| format!("l2 = {}", short(self.loss_unit * ridge / self.rows as f64)))
    }

    /// The keys of a wide feature. Its steps are about a third of its weights' deviation.
    pub fn wide_keys(&self, ridge: f32) -> Vec<String> {
        let ridge = f64::from(ridge);
        let lr = self.logit_unit * (0.3 / ridge.sqrt()).max(0.05);
        let mut keys = vec!["dim = 1".to_owned()];
        if let Some(l2) = self.l2(ridge / self.logit_unit.powi(2)) {
            keys.push(l2);
        }
        keys.push(format!("optimizer = {{ lr = {} }}", short(lr)));
        keys
    }

    pub fn cross_bound(&self) -> Option<String> {
        (self.rows > MOST_CROSS_ROWS / 10).then(|| format!("max_rows = {MOST_CROSS_ROWS}"))
    }

    /// The lines of `[tables]`.
    pub fn tables(&self) -> Vec<String> {
        match self.l2(self.deep_ridge) {
            Some(l2) => {
                vec![format!("{l2}    # on every row, so that rare ids are not learnt by heart")]
            }
            None if self.has_rare_ids => {
                vec!["admit_after = 10    # a rarer id would only add noise".into()]
            }
            None => Vec::new(),
        }
    }

    /// The lines of `[optimizer]`.
    pub fn optimizers(&self) -> Vec<String> {
        let (dense, sparse) = if self.rows < SOME_ROWS { (0.001, 0.05) } else { (0.003, 0.1) };
        vec![
            format!("dense = {{ type = \"adam\", lr = {dense} }}"),
            format!("sparse = {{ type = \"adagrad\", lr = {sparse} }}"),
        ]
    }

    /// The lines of `[train]`.
    pub fn schedule(&self, validates: bool, label: &Label) -> Vec<String> {
        let steps = self.rows.div_ceil(self.batch_size);
        let mut lines = vec![format!("epochs = {}    # of {steps} steps", self.epochs)];
        if !validates {
            return lines;
        }
        let (every, patience) =
            if self.epochs < MANY_EPOCHS { (steps.div_ceil(4), 6) } else { (steps, 3) };
        if every < steps {
            lines.push(format!("eval_every_steps = {every}"));
        }
        if every < 500 {
            lines.push(format!("log_every_steps = {}", every.div_ceil(10)));
        }
        if self.epochs > 1 {
            let metric = if label.loss == Loss::Mse { "mse" } else { "logloss" };
            let keys = format!("metric = \"{metric}\", patience = {patience}");
            lines.push(format!("early_stopping = {{ {keys} }}    # the best checkpoint is kept"));
        }
        lines
    }
}
