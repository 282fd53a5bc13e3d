//! The wide part: one weight for each id, and for each pair of ids in the crosses that a trial has found.

use super::features::{FeatureInput, Features, Ids, IdsKind};
use super::recipe::Recipe;
use super::text::{entry, list};
use super::trial::TrialResult;

/// Each is a second feature, and a model may have 4,096.
const MOST_COLUMNS: usize = 1024;
/// The width of a strong cross's embedding.
const CROSS_DIM: usize = 4;

/// How a wide feature pools. A mean would all but hide each id of a long list.
fn pooling(kind: &IdsKind) -> Vec<String> {
    match kind {
        IdsKind::Single | IdsKind::Bag(None) => Vec::new(),
        IdsKind::Bag(Some(_)) | IdsKind::History { .. } => vec!["pool = \"sqrtn\"".into()],
    }
}

/// A history says little by itself, and is only crossed.
fn is_weighed(ids: &&Ids) -> bool {
    !matches!(ids.kind, IdsKind::History { .. })
}

/// The `[sparse]` entries that the trial reads, by name. It may cross them all. A column that only
/// some files have is not among them.
pub(super) struct Candidates {
    pub entries: Vec<String>,
    pub names: Vec<String>,
    /// The names of those that are only crossed.
    pub histories: Vec<String>,
}

impl Candidates {
    /// `None` if there are too many for a wide part.
    pub fn new(features: &Features) -> Option<Candidates> {
        let mut all = Candidates { entries: Vec::new(), names: Vec::new(), histories: Vec::new() };
        for ids in features.ids.iter().filter(|ids| !ids.input.is_optional) {
            all.entries.push(ids.input.entry(&ids.name, &pooling(&ids.kind)));
            all.names.push(ids.name.clone());
            if !is_weighed(&ids) {
                all.histories.push(ids.name.clone());
            }
        }
        let ranges = features.numbers.iter().flat_map(|number| &number.ranges);
        for (name, input) in ranges.filter(|(_, input)| !input.is_optional) {
            all.entries.push(input.entry(name, &[]));
            all.names.push(name.clone());
        }
        let columns: usize = features.ids.iter().map(|ids| ids.input.count).sum();
        (columns <= MOST_COLUMNS).then_some(all)
    }
}

#[derive(Default)]
pub(super) struct Wide {
    pub entries: Vec<String>,
    /// The names of the features that are added to the logit.
    pub weights: Vec<String>,
    /// The names of the features that the network reads.
    pub embeddings: Vec<String>,
}

impl Wide {
    pub fn new(features: &Features, trial: &TrialResult, recipe: &Recipe) -> Wide {
        let mut wide = Wide::default();
        let mut names = features.names.clone();
        let keys = recipe.wide_keys(trial.ridge);
        // A group's columns name its tables' folders.
        let is_plain = |ids: &&Ids| {
            let FeatureInput { column, count, keys, is_optional } = &ids.input;
            let is_simple = *count > 1 || *column == ids.name;
            matches!(ids.kind, IdsKind::Single) && keys.is_empty() && !is_optional && is_simple
        };
        let (plain, others): (Vec<_>, Vec<_>) =
            features.ids.iter().filter(is_weighed).partition(is_plain);
        if !plain.is_empty() {
            let columns: Vec<_> = plain.iter().map(|ids| &ids.input.column).collect();
            let name = names.take("wide");
            wide.entries.push(entry(
                &name,
                &[&[format!("columns = {}", list(&columns))], &keys[..]].concat(),
            ));
            wide.weights.push(name);
        }
        for ids in others {
            let name = names.take(&format!("wide_{}", ids.name));
            wide.entries.push(ids.input.entry(&name, &[pooling(&ids.kind), keys.clone()].concat()));
            wide.weights.push(name);
        }

        let is_crossed = |name| trial.crosses.iter().any(|cross| cross.names.contains(name));
        for (name, input) in features.numbers.iter().flat_map(|number| &number.ranges) {
            if is_crossed(name) {
                wide.entries.push(input.entry(name, &[]));
            }
        }
        for cross in &trial.crosses {
            let name = names.take(&cross.names.join("_x_"));
            let mut own = vec![format!("cross = {}", list(&cross.names))];
            if cross.has_lists {
                own.push("pool = \"sqrtn\"".into());
            }
            if let Some(bound) = recipe.cross_bound() {
                own.push(bound);
            }
            let line = entry(&name, &[own.clone(), recipe.wide_keys(cross.ridge)].concat());
            wide.entries
                .push(format!("{line}    # took {:.1}% off the trial's loss", 100.0 * cross.gain));
            if cross.is_strong() {
                let deep = names.take(&format!("{name}_deep"));
                own.push(format!("dim = {CROSS_DIM}"));
                wide.entries.push(entry(&deep, &own));
                wide.embeddings.push(deep);
            }
            wide.weights.push(name);
        }
        wide
    }
}
