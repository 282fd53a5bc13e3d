//! All signals of one model: each batch goes in, and its faults come out.

use std::collections::BTreeMap;
use std::sync::Arc;

use xdl_spec::{Loss, Model};

use crate::signals::{Means, Signal, TaskView, null_share, unseen_share};
use crate::sums::BatchSums;
use crate::watch::{Fault, Finding, Observation, Watch};

/// No signal is judged before it has seen this many rows.
const SETTLING_ROWS: u64 = 2048;
/// The rarer label must have come this often before its rate counts as known.
const SETTLING_LABELS: f64 = 20.0;
/// A ranking counts as known once the share of the labels' variance that it explains, times its rows, is this.
const SETTLING_EXPLAINED_ROWS: f64 = 400.0;
/// In a first round that is longer than this, unseen ids are judged before it ends.
const SETTLING_ID_ROWS: u64 = 20_000;
/// A run that has recovered has no more loss than this times its usual one.
const RECOVERED_LOSS: f64 = 1.05;

/// Each watch by its subject and signal, such as `tasks.click label`.
pub(crate) type StoredWatches = BTreeMap<String, Watch>;

pub(crate) struct Monitor {
    model: Arc<Model>,
    has_eval_rows: bool,
    pub entries: Vec<Entry>,
}

pub(crate) struct Entry {
    /// Such as `tasks.click` or `sparse.item`.
    pub subject: String,
    /// The subject's place among a batch's tasks, or its features.
    pub index: usize,
    pub signal: Signal,
    pub watch: Watch,
}

/// A batch's place in the run.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    pub step: u64,
    pub begins_round: bool,
    /// Whether usual levels may move with it. They do not during an incident, or for rows that have
    /// been learnt before.
    pub teaches: bool,
}

/// A signal that a batch has found, or left, out of bounds.
pub(crate) struct Alarm<'a> {
    pub entry: &'a Entry,
    /// `None` if an earlier fault goes on.
    pub fault: Option<Fault>,
}

impl Entry {
    pub fn key(&self) -> String {
        format!("{} {}", self.subject, self.signal.name())
    }

    /// Whether a signal that has been learning can now be judged.
    fn has_settled(&self, observation: &Observation, task: Option<&TaskView>, at: Place) -> bool {
        let Watch { usual, rows, recent, .. } = self.watch;
        let recent = recent.unwrap_or(observation.value);
        let scale = task.map_or(0.0, TaskView::label_scale);
        let is_logistic = task.is_some_and(|task| task.loss == Loss::Logistic);
        rows >= SETTLING_ROWS
            && match self.signal {
                Signal::Label if is_logistic => scale * rows as f64 >= SETTLING_LABELS,
                Signal::Label | Signal::Spread => scale > 0.0,
                Signal::Variety => usual * rows as f64 >= 2.0 * SETTLING_LABELS,
                Signal::Calibration => {
                    let nearer_bound = observation.high.min(-observation.low);
                    recent.abs() < nearer_bound / 4.0
                }
                // A model that has learnt little may rank a burst backwards by chance.
                Signal::Ranking => {
                    let explained = usual.min(recent) / scale;
                    explained > 0.02 && explained * rows as f64 >= SETTLING_EXPLAINED_ROWS
                }
                Signal::Excess => usual.max(recent) < -0.01 * scale,
                Signal::Loss | Signal::Null => true,
                Signal::Unseen => at.begins_round || rows >= SETTLING_ID_ROWS,
            }
    }

    fn learn(&mut self, value: f64, rows: u64, batch_rows: u64, at: Place) {
        let watch = &mut self.watch;
        if self.signal != Signal::Unseen {
            return watch.learn(value, rows, batch_rows);
        }
        // New ids come at a round's start, and the level stays near the highest such start.
        let is_first_round = watch.rows == 0;
        watch.rows += rows;
        watch.recent = Some(value);
        if at.begins_round && !is_first_round {
            let share = if value > watch.usual { 0.5 } else { 0.05 };
            watch.usual += share * (value - watch.usual);
        }
    }

    fn arm(&mut self) {
        self.watch.is_armed = true;
        if self.signal == Signal::Unseen {
            self.watch.usual = self.watch.usual.max(self.watch.recent.unwrap_or(0.0));
        }
    }
}

impl Monitor {
    /// No signal is armed.
    pub fn new(model: Arc<Model>, has_eval_rows: bool) -> Monitor {
        let mut entries = Vec::new();
        let mut add = |subject: String, index, signal| {
            entries.push(Entry { subject, index, signal, watch: Watch::default() });
        };
        for (index, task) in model.tasks.iter().enumerate() {
            for &signal in Signal::of_task(task.loss) {
                add(format!("tasks.{}", task.name), index, signal);
            }
        }
        for (index, feature) in model.sparse.iter().enumerate() {
            add(format!("sparse.{}", feature.name), index, Signal::Null);
            // Most of a cross's ids are new in any batch.
            if feature.columns.len() == 1 {
                add(format!("sparse.{}", feature.name), index, Signal::Unseen);
            }
        }
        for (index, feature) in (model.sparse.len()..).zip(&model.dense) {
            add(format!("dense.{}", feature.name), index, Signal::Null);
        }
        Monitor { model, has_eval_rows, entries }
    }

    pub fn to_stored(&self) -> StoredWatches {
        self.entries.iter().map(|entry| (entry.key(), entry.watch.clone())).collect()
    }

    /// The step since which some signal has been doubtful.
    pub fn doubtful_since(&self) -> Option<u64> {
        self.entries.iter().filter_map(|entry| entry.watch.doubtful_since()).min()
    }

    /// Whether no signal is raised, and each task's loss is about back at its level.
    pub fn has_recovered(&self) -> bool {
        self.entries.iter().all(|Entry { signal, watch, .. }| {
            let is_loss_back = watch.recent.is_none_or(|loss| loss <= watch.usual * RECOVERED_LOSS);
            let has_level = *signal == Signal::Loss && watch.rows > 0;
            watch.raised.is_none() && (is_loss_back || !has_level)
        })
    }

    fn usual(&self, task: usize, signal: Signal) -> f64 {
        let is_it = |entry: &&Entry| entry.signal == signal && entry.index == task;
        self.entries.iter().find(is_it).map_or(0.0, |entry| entry.watch.usual)
    }

    /// Where no run has told of a task's labels, the trained model's own scores do.
    fn take_levels_from_scores(&mut self, sums: &BatchSums) {
        for entry in &mut self.entries {
            let is_of_labels =
                matches!(entry.signal, Signal::Label | Signal::Spread | Signal::Variety);
            if !is_of_labels || !entry.watch.is_armed || entry.watch.rows > 0 {
                continue;
            }
            let means = Means::of(&sums.tasks[entry.index]);
            let level = match entry.signal {
                Signal::Label => means.score,
                Signal::Variety => means.expected_variety,
                _ => means.label_variance.max(2.0 * means.score_variance),
            };
            if level.is_finite() {
                entry.watch = Watch::armed_at(level);
            }
        }
    }

    pub fn observe(&mut self, sums: &BatchSums, at: Place) -> Vec<Alarm<'_>> {
        self.take_levels_from_scores(sums);
        let model = self.model.clone();
        let bounds = &model.gate;
        let view_of = |(index, task): (usize, &xdl_spec::Task)| TaskView {
            loss: task.loss,
            bounds,
            has_eval_rows: self.has_eval_rows,
            means: Means::of(&sums.tasks[index]),
            usual_label: self.usual(index, Signal::Label),
            usual_spread: self.usual(index, Signal::Spread),
        };
        let tasks: Vec<_> = model.tasks.iter().enumerate().map(view_of).collect();

        let mut alarms = Vec::new();
        for entry in &mut self.entries {
            let usual = entry.watch.usual;
            let mut task = None;
            let observation = match entry.signal {
                Signal::Null => null_share(&sums.features[entry.index], usual, bounds),
                Signal::Unseen => unseen_share(&sums.features[entry.index], usual, bounds),
                signal => task.insert(&tasks[entry.index]).observe(signal, usual),
            };
            if !observation.is_finite() {
                continue;
            }
            if !entry.watch.is_armed && at.teaches && entry.has_settled(&observation, task, at) {
                entry.arm();
            }
            match entry.watch.observe(&observation, at.step, sums.rows) {
                Finding::Sound { value, rows } if at.teaches => {
                    entry.learn(value, rows, sums.rows, at);
                }
                Finding::Sound { .. } | Finding::Doubtful => {}
                Finding::Fault(fault) => alarms.push(Alarm { entry, fault: Some(fault) }),
                Finding::StillRaised => alarms.push(Alarm { entry, fault: None }),
            }
        }
        alarms
    }
}
