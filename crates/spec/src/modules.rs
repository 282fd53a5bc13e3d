//! The user's Python code in a model: a layer of `type = "torch"`, and a task's `loss_function`.
//!
//! Only a module itself knows its output's width and its tensors. Training *traces* it once, and the
//! resolved file gains what that has shown. So a checkpoint can be read with no code imported.

use std::sync::Arc;

use serde_json::{Value as Json, json};
use toml::{Table, Value};

use crate::error::Result;
use crate::keys::{Required, keys};
use crate::kinds::{ANY_NUMBER, Count, Flag, Kind, List, Number};
use crate::limits;
use crate::section::Section;

/// What a module puts out, and what it holds.
#[derive(Clone, Debug, PartialEq)]
pub struct ModuleTrace {
    pub width: usize,
    pub is_sequence: bool,
    /// The trained ones come first.
    pub tensors: Vec<ModuleTensor>,
    pub probe: Probe,
}

/// A few numbers that sum up what code returns for fixed inputs. They tell when it has been edited.
pub type Probe = Vec<f64>;

pub(crate) const PROBE: List<Number> = List(ANY_NUMBER);
/// As a share of a probe's largest number. Machines differ by far less.
const PROBE_TOLERANCE: f64 = 1e-3;

/// Whether two probes differ by rounding alone.
pub(crate) fn are_alike_probes(one: &Value, other: &Value) -> bool {
    let Some(one) = PROBE.parse(one) else { return false };
    let Some(other) = PROBE.parse(other) else { return false };
    let largest = one.iter().fold(0.0, |largest, own| own.abs().max(largest));
    let is_close = |(one, other): (&f64, &f64)| (one - other).abs() <= PROBE_TOLERANCE * largest;
    one.len() == other.len() && one.iter().zip(&other).all(is_close)
}

#[derive(Clone, Debug, PartialEq)]
pub struct ModuleTensor {
    /// Its name in the module's `state_dict`.
    pub name: String,
    /// A scalar's is `[1]`.
    pub shape: Vec<usize>,
    /// It is false for a buffer or a frozen parameter.
    pub is_trained: bool,
    /// What the module has initialised it to. A stored model has no such values.
    pub first_values: Option<Arc<[f32]>>,
}

/// The name of a Python class or function.
pub(crate) struct PythonName;

impl Kind for PythonName {
    type Parsed = String;

    fn expected(&self) -> String {
        "a Python name such as \"my_layers:Gate\"".into()
    }

    /// The last dot stands for the colon, if there is none.
    fn parse(&self, value: &Value) -> Option<String> {
        let text = value.as_str()?.trim();
        let (module, name) = text.split_once(':').or_else(|| text.rsplit_once('.'))?;
        let is_word = |word: &str| {
            !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "_<>".contains(c))
        };
        let module = module.strip_suffix(".py").unwrap_or(module);
        module.split('.').chain(name.split('.')).all(is_word).then(|| format!("{module}:{name}"))
    }

    fn write(&self, name: &String) -> Value {
        name.as_str().into()
    }

    fn schema(&self) -> Json {
        json!({ "type": "string" })
    }
}

/// Keyword arguments, which only the user's code understands.
pub(crate) struct Arguments;

impl Kind for Arguments {
    type Parsed = Table;

    fn expected(&self) -> String {
        "a table of keyword arguments, with no date and no infinite number".into()
    }

    fn parse(&self, value: &Value) -> Option<Table> {
        value.as_table().filter(|_| fits_json(value)).cloned()
    }

    fn write(&self, arguments: &Table) -> Value {
        arguments.clone().into()
    }

    fn schema(&self) -> Json {
        json!({ "type": "object" })
    }
}

fn fits_json(value: &Value) -> bool {
    match value {
        Value::Datetime(_) => false,
        Value::Float(number) => number.is_finite(),
        Value::Array(items) => items.iter().all(fits_json),
        Value::Table(table) => table.values().all(fits_json),
        _ => true,
    }
}

/// Tensors' shapes by their names.
struct Shapes;

type NamedShape = (String, Vec<usize>);

const SHAPE: List<Count> = List(Count(1..=limits::DENSE_PARAMETERS));

impl Kind for Shapes {
    type Parsed = Vec<NamedShape>;

    fn expected(&self) -> String {
        "a table of shapes".into()
    }

    fn parse(&self, value: &Value) -> Option<Vec<NamedShape>> {
        let is_sound = |shape: &Vec<usize>| {
            !shape.is_empty() && crate::dense::width_of(shape) <= limits::DENSE_PARAMETERS
        };
        let entries = value.as_table()?.iter();
        let named = |(name, shape): (&String, _)| {
            Some((name.clone(), SHAPE.parse(shape).filter(is_sound)?))
        };
        entries.map(named).collect()
    }

    fn write(&self, shapes: &Vec<NamedShape>) -> Value {
        let entries = shapes.iter().map(|(name, shape)| (name.clone(), SHAPE.write(shape)));
        Table::from_iter(entries).into()
    }

    fn schema(&self) -> Json {
        json!({ "type": "object", "additionalProperties": SHAPE.schema() })
    }
}

keys! {
    /// The keys of a torch layer's `trace`.
    struct TraceKeys {
        /// Of its output
        width: Required<usize> = Count(1..=limits::WIDTH);
        /// Whether its output is a sequence
        sequence: Required<bool> = Flag;
        /// The trained tensors
        parameters: Required<Vec<NamedShape>> = Shapes;
        /// The other tensors
        buffers: Required<Vec<NamedShape>> = Shapes;
        /// What it returns for fixed weights and inputs, in a few numbers
        probe: Required<Probe> = PROBE;
    }
}

pub(crate) fn read_trace(section: &mut Section<TraceKeys>) -> Result<ModuleTrace> {
    let width = section.get(TraceKeys::width())?;
    let is_sequence = section.get(TraceKeys::sequence())?;
    let mut tensors = Vec::new();
    for (key, is_trained) in [(TraceKeys::parameters(), true), (TraceKeys::buffers(), false)] {
        for (name, shape) in section.get(key)? {
            tensors.push(ModuleTensor { name, shape, is_trained, first_values: None });
        }
    }
    Ok(ModuleTrace { width, is_sequence, tensors, probe: section.get(TraceKeys::probe())? })
}

impl ModuleTrace {
    /// As [`read_trace`] reads it.
    pub(crate) fn to_value(&self) -> Value {
        let shapes = |is_trained: bool| {
            let own = self.tensors.iter().filter(|tensor| tensor.is_trained == is_trained);
            Shapes.write(&own.map(|tensor| (tensor.name.clone(), tensor.shape.clone())).collect())
        };
        let mut table = Table::new();
        table.insert("width".into(), (self.width as i64).into());
        table.insert("sequence".into(), self.is_sequence.into());
        table.insert("parameters".into(), shapes(true));
        table.insert("buffers".into(), shapes(false));
        table.insert("probe".into(), PROBE.write(&self.probe));
        table.into()
    }
}
