//! The levels that a generation's signals begin with.
//!
//! | It goes on from | Levels |
//! |---|---|
//! | nothing | they are learnt from the first rows, which are not judged |
//! | a checkpoint that a gate has judged | that gate's |
//! | any other | what its manifest says of the features, and what its scores expect of the labels |

use xdl_checkpoint::Manifest;
use xdl_spec::{Loss, Model, Rule, Table, Task};

use crate::monitor::{Entry, Monitor, StoredWatches};
use crate::signals::Signal;
use crate::watch::Watch;

/// A model that has taken fewer steps does not know yet what to expect.
const LEAST_TRAINED_STEPS: u64 = 20;

/// The checkpoint that a generation goes on from: the run's own, or a warm start's origin.
#[derive(Clone, Copy)]
pub struct Forebear<'a> {
    pub manifest: &'a Manifest,
    pub model: &'a Model,
    /// Whether all that it has learnt is kept, so that the first scores are still its own.
    pub keeps_weights: bool,
}

/// Whether the ids that were trained on, and only those, have a row that is not zeros.
fn has_row_for_each_id(table: &Table) -> bool {
    let keeps_weights = |rule: Rule| !matches!(rule, Rule::Ftrl { l1, .. } if l1 > 0.0);
    table.optimizer.is_some_and(|optimizer| keeps_weights(optimizer.rule))
        && table.tower.is_none()
        && table.bounds == Default::default()
}

impl Forebear<'_> {
    fn has_task(&self, model: &Model, task: &Task) -> bool {
        let kept = |model: &Model| model.data.negatives_kept.as_ref().map(|kept| kept.train);
        let is_same = |own: &Task| {
            own.name == task.name
                && own.label == task.label
                && own.loss == task.loss
                && own.classes == task.classes
                && own.weight_column == task.weight_column
        };
        self.model.tasks.iter().any(is_same) && kept(self.model) == kept(model)
    }

    /// Whether the entry's signal means here what it meant to the forebear.
    fn knows(&self, model: &Model, entry: &Entry) -> bool {
        let has_subject = match entry.signal {
            Signal::Null | Signal::Unseen => {
                self.manifest.features.contains_key(feature_name(model, entry.index))
            }
            _ => self.has_task(model, &model.tasks[entry.index]),
        };
        has_subject && (self.keeps_weights || entry.signal.is_of_data())
    }

    /// `fresh` is what the signal would begin with in a new run.
    fn estimate(&self, model: &Model, entry: &Entry, fresh: &Watch) -> Option<Watch> {
        let is_trained = self.keeps_weights && self.manifest.step >= LEAST_TRAINED_STEPS;
        let features = &self.manifest.features;
        match entry.signal {
            Signal::Null => {
                let stats = features[feature_name(model, entry.index)];
                let is_sparse = entry.index < model.sparse.len();
                let share = if is_sparse { stats.null_share } else { stats.default_share? };
                Some(Watch::armed_at(share))
            }
            _ if !is_trained => None,
            Signal::Unseen => {
                let feature = &model.sparse[entry.index];
                let usual = match features[&feature.name].unseen_share {
                    Some(share) if model.gate.max_unseen_increase.is_some() => share,
                    // Its evaluation rows may have been of the same users, where a new day's are not.
                    share => fresh.usual.max(share.unwrap_or(0.0)),
                };
                let is_known = has_row_for_each_id(&model.tables[feature.table]);
                is_known.then(|| Watch::armed_at(usual))
            }
            Signal::Loss => {
                let task = &model.tasks[entry.index];
                let metric = if task.loss == Loss::Mse { "mse" } else { "logloss" };
                let loss = self.manifest.eval.as_ref()?.get(&task.name)?.get(metric)?;
                // The gate sees down-sampled rows as they are, and an evaluation weighs them.
                loss.filter(|_| model.data.negatives_kept.is_none()).map(Watch::armed_at)
            }
            Signal::Variety if model.tasks[entry.index].loss != Loss::Softmax => None,
            // The monitor takes these from the first batch's scores.
            Signal::Label | Signal::Spread | Signal::Variety => {
                Some(Watch { rows: 0, ..Watch::armed_at(0.0) })
            }
            Signal::Calibration | Signal::Ranking | Signal::Excess => Some(Watch::armed_at(0.0)),
        }
    }
}

fn feature_name(model: &Model, index: usize) -> &str {
    match model.sparse.get(index) {
        Some(feature) => &feature.name,
        None => &model.dense[index - model.sparse.len()].name,
    }
}

/// `new_id_shares` has, for each sparse feature, how many of the data's later ids its earlier rows
/// lack. `stored` are the forebear's watches, if it has any.
pub(crate) fn set_levels(
    monitor: &mut Monitor,
    model: &Model,
    new_id_shares: &[f64],
    forebear: Option<Forebear>,
    mut stored: StoredWatches,
) {
    for entry in &mut monitor.entries {
        if entry.signal == Signal::Unseen {
            entry.watch.usual = new_id_shares.get(entry.index).copied().unwrap_or(1.0);
        }
        let Some(forebear) = forebear.filter(|forebear| forebear.knows(model, entry)) else {
            continue;
        };
        let known = stored.remove(&entry.key());
        if let Some(watch) = known.or_else(|| forebear.estimate(model, entry, &entry.watch)) {
            entry.watch = watch;
        }
    }
}
