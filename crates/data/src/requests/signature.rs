//! A model's inputs as plain tensors, for a runtime that can neither read Arrow nor hash.
//!
//! An input is a column as it is wherever that runtime can do the rest: integer ids, and numbers
//! that it buckets or transforms. Strings are hashed beforehand. A cross, and a list with weights or
//! padding, is an input of its own that holds the ids which the encoder has made.

use std::collections::{BTreeMap, HashSet};

use serde::Serialize;
use xdl_spec::{IdColumn, Model, Sparse};

use crate::encoding::Encoder;
use crate::values::{ColumnType, Form, ValueType};

#[derive(Serialize)]
pub struct Signature {
    pub inputs: Vec<TensorInput>,
    /// In the model's order.
    sparse: Vec<SparseReading>,
    /// In the model's order.
    dense: Vec<DenseReading>,
}

#[derive(Serialize)]
pub struct TensorInput {
    pub name: String,
    element: Element,
    pub(super) shape: Shape,
    /// Whether each id comes with a weight.
    pub(super) has_weights: bool,
    /// Whether the column of its name cannot be fed as it is.
    needs_ids: bool,
    #[serde(skip)]
    pub(super) origin: Origin,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Element {
    Int64,
    Float32,
    Float64,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Shape {
    Single,
    List,
    Vector(usize),
}

/// What an input's values are made of.
pub(super) enum Origin {
    /// A column's ids, each in its place. No feature reads more than its `max_length`.
    Ids(IdColumn),
    Numbers {
        column: String,
        width: usize,
    },
    /// The ids of this sparse feature.
    Feature(usize),
}

/// What the runtime must still do to make a sparse feature of an input.
#[derive(Clone, Default, Serialize)]
struct SparseReading {
    input: usize,
    boundaries: Option<Vec<f64>>,
    max_length: Option<usize>,
}

#[derive(Serialize)]
struct DenseReading {
    input: usize,
    is_log1p: bool,
    scale: f64,
    offset: f64,
    default: f64,
}

struct SignatureBuilder<'a> {
    model: &'a Model,
    types: &'a BTreeMap<String, String>,
    inputs: Vec<TensorInput>,
    taken_names: HashSet<String>,
}

impl Encoder {
    /// `types` are those of [`crate::Plan::columns`].
    pub fn signature(&self, types: &BTreeMap<String, String>) -> Signature {
        let model = &*self.model;
        let taken_names = model.tasks.iter().map(|task| task.name.clone()).collect();
        let mut builder = SignatureBuilder { model, types, inputs: Vec::new(), taken_names };
        let mut is_plain: Vec<_> = model.sparse.iter().map(|own| builder.is_plain(own)).collect();
        // Sequences that pair up lose the same positions, so the encoder makes all or none of them.
        for group in &self.paired {
            let all = group.iter().all(|&feature| is_plain[feature]);
            for &feature in group {
                is_plain[feature] = all;
            }
        }

        // Columns come first, so that they keep their names.
        let mut sparse = vec![SparseReading::default(); model.sparse.len()];
        let plain = || model.sparse.iter().enumerate().filter(|(at, _)| is_plain[*at]);
        for (at, feature) in plain().filter(|(_, own)| own.columns[0].boundaries.is_none()) {
            sparse[at] = builder.ids(feature);
        }
        for (at, feature) in plain().filter(|(_, own)| own.columns[0].boundaries.is_some()) {
            sparse[at] = builder.buckets(feature);
        }
        let dense = model.dense.iter().map(|feature| builder.dense(feature)).collect();
        for at in (0..model.sparse.len()).filter(|&at| !is_plain[at]) {
            sparse[at].input = builder.feature(at);
        }
        Signature { inputs: builder.inputs, sparse, dense }
    }
}

impl SignatureBuilder<'_> {
    /// `None` if no training file had the column.
    fn type_of(&self, column: &str) -> Option<ColumnType> {
        ColumnType::parse(self.types.get(column)?)
    }

    fn gives_lists(&self, column: &IdColumn) -> bool {
        column.is_cut() || self.type_of(&column.name).is_none_or(|kind| kind.form != Form::Single)
    }

    fn gives_weights(&self, column: &IdColumn) -> bool {
        column.weight_column.is_some()
            || self.type_of(&column.name).is_none_or(|kind| kind.form == Form::Map)
    }

    /// Whether the runtime can make the feature of one column's ids or numbers.
    fn is_plain(&self, feature: &Sparse) -> bool {
        let [column] = &feature.columns[..] else { return false };
        let buckets_lists = column.boundaries.is_some() && self.gives_lists(column);
        !self.gives_weights(column) && !column.lists.is_padded() && !buckets_lists
    }

    fn is_numeric(&self, column: &str) -> bool {
        self.type_of(column).is_some_and(|kind| kind.value <= ValueType::Float64)
    }

    fn ids(&mut self, feature: &Sparse) -> SparseReading {
        let column = &feature.columns[0];
        let reading =
            |input| SparseReading { input, boundaries: None, max_length: column.max_length };
        for (at, input) in self.inputs.iter_mut().enumerate() {
            if let Origin::Ids(known) = &mut input.origin
                && known.name == column.name
                && known.separator == column.separator
                && known.is_cut() == column.is_cut()
            {
                known.max_length = known.max_length.zip(column.max_length).map(|(a, b)| a.max(b));
                return reading(at);
            }
        }
        let input = TensorInput {
            name: column.name.clone(),
            element: Element::Int64,
            shape: if self.gives_lists(column) { Shape::List } else { Shape::Single },
            has_weights: false,
            needs_ids: column.is_cut() || !self.is_numeric(&column.name),
            origin: Origin::Ids(column.clone()),
        };
        reading(self.add(input, &feature.name))
    }

    fn buckets(&mut self, feature: &Sparse) -> SparseReading {
        let column = &feature.columns[0];
        let input = self.numbers(&column.name, 1, &feature.name);
        SparseReading { input, boundaries: column.boundaries.clone(), max_length: None }
    }

    fn dense(&mut self, feature: &xdl_spec::Dense) -> DenseReading {
        let width = feature.width.expect("the network has been compiled");
        DenseReading {
            input: self.numbers(&feature.column, width, &feature.name),
            is_log1p: feature.transform == xdl_spec::Transform::Log1p,
            scale: feature.scale,
            offset: feature.offset,
            default: feature.default,
        }
    }

    /// A column that is an input of integer ids already serves as numbers too.
    fn numbers(&mut self, column: &str, width: usize, feature: &str) -> usize {
        let kind = self.type_of(column);
        let has_numbers = |input: &TensorInput| match &input.origin {
            Origin::Numbers { column: known, width: own } => known == column && *own == width,
            Origin::Ids(known) => {
                let is_signed = kind.is_some_and(|kind| kind.value != ValueType::Uint64);
                known.name == column
                    && input.shape == Shape::Single
                    && !input.needs_ids
                    && is_signed
            }
            Origin::Feature(_) => false,
        };
        if let Some(known) = self.inputs.iter().position(has_numbers) {
            return known;
        }
        let is_narrow = kind.is_some_and(|kind| kind.value == ValueType::Float32);
        let is_vector = width > 1 || kind.is_some_and(|kind| kind.form == Form::List);
        let input = TensorInput {
            name: column.to_owned(),
            element: if is_narrow { Element::Float32 } else { Element::Float64 },
            shape: if is_vector { Shape::Vector(width) } else { Shape::Single },
            has_weights: false,
            needs_ids: !self.is_numeric(column),
            origin: Origin::Numbers { column: column.to_owned(), width },
        };
        self.add(input, feature)
    }

    fn feature(&mut self, at: usize) -> usize {
        let Sparse { name, columns, pooling, .. } = &self.model.sparse[at];
        let is_list = pooling.is_none() || columns.iter().any(|column| self.gives_lists(column));
        let input = TensorInput {
            name: if let [column] = &columns[..] { column.name.clone() } else { name.clone() },
            element: Element::Int64,
            shape: if is_list { Shape::List } else { Shape::Single },
            has_weights: columns.iter().any(|column| self.gives_weights(column)),
            needs_ids: true,
            origin: Origin::Feature(at),
        };
        self.add(input, name)
    }

    /// An input whose name is taken is named after its `feature`.
    fn add(&mut self, mut input: TensorInput, feature: &str) -> usize {
        let names_of = |name: &str| ["", ".lengths", ".weights"].map(|end| format!("{name}{end}"));
        let mut fallback = feature.to_owned();
        while names_of(&input.name).iter().any(|name| self.taken_names.contains(name)) {
            input.name = fallback.clone();
            input.needs_ids = true;
            fallback.push('_');
        }
        self.taken_names.extend(names_of(&input.name));
        self.inputs.push(input);
        self.inputs.len() - 1
    }
}
