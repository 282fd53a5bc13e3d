//! Matches a parameter's rows and columns with the stored ones, by the names of what they stand for.

use std::collections::{HashMap, HashSet, VecDeque};

use xdl_graph::passes::{AxisPart, name_axes};
use xdl_graph::{Graph, Parameter};
use xdl_spec::Model;

/// A parameter with the labels of its rows and of its columns.
pub(crate) type Labelled = (Parameter, [Vec<AxisPart>; 2]);

/// The dense tower's parameters, and then the server towers', each with its named axes.
pub(crate) fn parameters(model: &Model) -> Result<Vec<Labelled>, xdl_spec::Error> {
    let of = |model: &Model, graph: &Graph| -> Vec<Labelled> {
        let axes = name_axes(graph, model).into_iter().map(|axes| axes.map(|parts| parts.to_vec()));
        graph.layout.parameters().iter().cloned().zip(axes).collect()
    };
    let graph = xdl_graph::compile(model)?;
    let mut all = of(model, &graph);
    for (tower, graph) in model.server_towers.iter().zip(&graph.server_towers) {
        all.extend(of(&model.of_server_tower(tower), graph));
    }
    Ok(all)
}

/// How one axis of a parameter matches the stored one.
pub(crate) struct Alignment<'a> {
    /// For each row or column, the stored one that it takes.
    pub places: Vec<Option<usize>>,
    /// The labels that are new.
    pub added: Vec<&'a AxisPart>,
    /// The stored labels that are left over.
    pub dropped: Vec<&'a AxisPart>,
}

pub(crate) fn align<'a>(
    new: &'a [AxisPart],
    old: &'a [AxisPart],
    is_stale: impl Fn(&AxisPart) -> bool,
) -> Alignment<'a> {
    let mut starts = HashMap::<_, VecDeque<usize>>::new();
    let mut next = 0;
    for label in old {
        starts.entry(label).or_default().push_back(next);
        next += label.width;
    }
    let mut places = Vec::new();
    let mut added = Vec::new();
    for label in new {
        let start = if is_stale(label) {
            None
        } else {
            starts.get_mut(label).and_then(VecDeque::pop_front)
        };
        places.extend((0..label.width).map(|at| Some(start? + at)));
        if start.is_none() {
            added.push(label);
        }
    }
    let dropped = old.iter().filter(|label| !starts[label].is_empty()).collect();
    Alignment { places, added, dropped }
}

/// The names for a message, each once.
pub(crate) fn listed<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    let mut seen = HashSet::new();
    names
        .into_iter()
        .filter(|name| seen.insert(*name))
        .map(String::as_str)
        .collect::<Vec<_>>()
        .join(", ")
}

/// The labels' names that no label of the `other` side has, or else all of them.
pub(crate) fn distinguishing_names<'a>(
    labels: &[&'a AxisPart],
    other: &[Vec<AxisPart>; 2],
) -> Vec<&'a String> {
    let known: HashSet<_> = other.iter().flatten().flat_map(|label| &label.names).collect();
    let all = || labels.iter().flat_map(|label| &label.names);
    let own: Vec<_> = all().filter(|name| !known.contains(name)).collect();
    if own.is_empty() { all().collect() } else { own }
}
