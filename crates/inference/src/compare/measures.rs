//! Which tasks and metrics two runs are compared on.

use std::collections::BTreeSet;
use std::path::Path;

use xdl_spec::{Metric, Model};

use crate::Error;

/// One metric of one task.
pub(super) struct Measure {
    pub task: String,
    pub metric: Metric,
}

/// `METRIC`, `TASK` or `TASK.METRIC`.
#[derive(Clone, Debug)]
pub struct MetricPattern(pub String);

impl Measure {
    fn name(&self) -> String {
        format!("{}.{}", self.task, self.metric.name())
    }
}

fn listed(names: impl IntoIterator<Item = String>) -> String {
    Vec::from_iter(BTreeSet::from_iter(names)).join(", ")
}

impl MetricPattern {
    pub(super) fn fits(&self, measure: &Measure) -> bool {
        self.0 == measure.task || self.0 == measure.metric.name() || self.0 == measure.name()
    }

    /// Fails unless it fits something that is compared.
    pub(super) fn check(&self, flag: &str, shared: &[Vec<Measure>]) -> Result<(), Error> {
        let all = || shared.iter().flatten();
        if all().any(|measure| self.fits(measure)) {
            return Ok(());
        }
        Err(Error::Usage(format!(
            "{flag}: \"{}\" names nothing that is compared\n  help: the runs are compared on {}",
            self.0,
            listed(all().map(Measure::name))
        )))
    }
}

fn measures_of(model: &Model) -> Vec<Measure> {
    let mut measures = Vec::new();
    for task in &model.tasks {
        measures
            .extend(task.metrics.iter().map(|&metric| Measure { task: task.name.clone(), metric }));
    }
    measures
}

/// The metrics that both models list under a task of the same name, as far as they are `wanted`.
/// `run` is stored at `path`.
pub(super) fn shared(
    baseline: &Model,
    run: &Model,
    path: &Path,
    wanted: &[MetricPattern],
) -> Result<Vec<Measure>, Error> {
    let own: Vec<_> = measures_of(run).iter().map(Measure::name).collect();
    let is_wanted =
        |measure: &Measure| wanted.is_empty() || wanted.iter().any(|pattern| pattern.fits(measure));
    let mut shared = measures_of(baseline);
    shared.retain(|measure| own.contains(&measure.name()) && is_wanted(measure));
    if shared.is_empty() {
        return Err(Error::Usage(format!(
            "{} shares no metric{} with the baseline\n  help: it has {}, and the baseline has {}",
            path.display(),
            if wanted.is_empty() { "" } else { " of --metric" },
            listed(own),
            listed(measures_of(baseline).iter().map(Measure::name))
        )));
    }
    let mut all = measures_of(baseline);
    all.extend(measures_of(run));
    all.retain(|measure| {
        is_wanted(measure) && !shared.iter().any(|own| own.name() == measure.name())
    });
    if !all.is_empty() {
        let names = listed(all.iter().map(Measure::name));
        tracing::info!(
            "left out, as only one of {} and the baseline has them: {names}",
            path.display()
        );
    }
    Ok(shared)
}
