//! A model's lookups and elapsed times as steps, each of which makes columns of other columns.

use ahash::AHashSet;
use xdl_spec::{Elapsed, Lookup};

#[derive(Clone, Debug)]
pub(crate) struct Step {
    /// Its entry in the model file.
    pub entry: String,
    /// The key's columns and then the time, if there is one; or `from` and `to`.
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    pub kind: StepKind,
}

#[derive(Clone, Debug)]
pub(crate) enum StepKind {
    Join {
        /// Its place among the model's lookups.
        lookup: usize,
        /// How many of the inputs are the key's.
        key_columns: usize,
        /// The table's column for each output.
        columns: Vec<String>,
        is_history: bool,
    },
    Elapsed {
        unit_seconds: u32,
    },
}

impl Step {
    fn join(at: usize, lookup: &Lookup, is_history: bool) -> Step {
        let columns = if is_history { &lookup.history_columns } else { &lookup.columns };
        let columns = columns.clone().unwrap_or_default();
        let name_of = if is_history { Lookup::history_name_of } else { Lookup::name_of };
        let mut inputs = if is_history { vec![lookup.history_key()] } else { lookup.on.clone() };
        let key_columns = inputs.len();
        inputs.extend(lookup.time.clone());
        Step {
            entry: lookup.entry(),
            inputs,
            outputs: columns.iter().map(|column| name_of(lookup, column)).collect(),
            kind: StepKind::Join { lookup: at, key_columns, columns, is_history },
        }
    }

    fn elapsed(elapsed: &Elapsed) -> Step {
        Step {
            entry: elapsed.entry(),
            inputs: vec![elapsed.from.clone(), elapsed.to.clone()],
            outputs: vec![elapsed.name.clone()],
            kind: StepKind::Elapsed { unit_seconds: elapsed.unit_seconds },
        }
    }

    /// The inputs that are read as a key.
    pub fn key_inputs(&self) -> &[String] {
        match self.kind {
            StepKind::Join { key_columns, .. } => &self.inputs[..key_columns],
            StepKind::Elapsed { .. } => &[],
        }
    }

    /// The inputs that are read as times.
    pub fn time_inputs(&self) -> &[String] {
        &self.inputs[self.key_inputs().len()..]
    }

    /// Its place among the model's lookups, if it is a join.
    pub fn lookup(&self) -> Option<usize> {
        match self.kind {
            StepKind::Join { lookup, .. } => Some(lookup),
            StepKind::Elapsed { .. } => None,
        }
    }
}

pub(crate) struct OrderedSteps {
    /// Each comes after those that make its inputs.
    pub steps: Vec<Step>,
    /// The steps that wait for each other.
    pub in_circle: Vec<Step>,
}

pub(crate) fn ordered_steps(lookups: &[Lookup], elapsed: &[Elapsed]) -> OrderedSteps {
    let mut waiting = Vec::new();
    for (at, lookup) in lookups.iter().enumerate() {
        waiting.extend([Step::join(at, lookup, false), Step::join(at, lookup, true)]);
    }
    waiting.extend(elapsed.iter().map(Step::elapsed));
    waiting.retain(|step| !step.outputs.is_empty());

    let mut steps = Vec::new();
    loop {
        let unmade: AHashSet<_> = waiting.iter().flat_map(|step| &step.outputs).cloned().collect();
        let is_ready = |step: &mut Step| !step.inputs.iter().any(|name| unmade.contains(name));
        let before = steps.len();
        steps.extend(waiting.extract_if(.., is_ready));
        if steps.len() == before {
            return OrderedSteps { steps, in_circle: waiting };
        }
    }
}
