//! What a layer is written against: it adds nodes and parameters, and words its errors.

use std::collections::HashMap;

use xdl_spec::{Error, LayerKind, Model, ModuleTensor, ModuleTrace, limits};

use crate::graph::Node;
use crate::ids::{NodeId, ParameterId};
use crate::layout::{Initializer, Parameter, ParameterKind};
use crate::ops::{ImageShape, ModuleCall, Op};

/// Adds the ops of a layer of any kind, and returns the node of its output.
pub(crate) type BuildLayer = fn(&mut Builder, &LayerKind) -> Result<NodeId, Error>;

/// Makes one of the user's modules, and runs it on made-up rows.
pub type Tracer<'a> = &'a dyn Fn(&ModuleCall) -> Result<ModuleTrace, Error>;

pub(crate) struct Builder<'a> {
    pub model: &'a Model,
    pub nodes: Vec<Node>,
    /// They get their ranges from the layout.
    pub parameters: Vec<Parameter>,
    /// For each layer, how many trained weights it has made.
    pub trained_floats: Vec<usize>,
    /// Sequences that pair up position by position form a group. For each sparse feature, this has
    /// the one that stands for its group.
    pub sequence_groups: Vec<usize>,
    /// The shapes of the nodes that are images.
    pub images: HashMap<NodeId, ImageShape>,
    /// The nodes that are auxiliary losses, by their layer's name.
    pub auxiliary_losses: HashMap<String, NodeId>,
    /// Without one, modules have the traces that the model holds.
    pub tracer: Option<Tracer<'a>>,
    /// What it has given, by the layers' names.
    pub traces: Vec<(String, ModuleTrace)>,
    build_layer: BuildLayer,
    /// For each layer that is finished, the node of its output.
    layer_outputs: Vec<Option<NodeId>>,
    /// The layers that are being built. Each waits for the next, which is one of its inputs.
    open_layers: Vec<usize>,
    floats: usize,
}

impl<'a> Builder<'a> {
    pub fn new(model: &'a Model, build_layer: BuildLayer) -> Builder<'a> {
        Builder {
            model,
            nodes: Vec::new(),
            parameters: Vec::new(),
            trained_floats: vec![0; model.layers.len()],
            sequence_groups: (0..model.sparse.len()).collect(),
            images: HashMap::new(),
            auxiliary_losses: HashMap::new(),
            tracer: None,
            traces: Vec::new(),
            build_layer,
            layer_outputs: vec![None; model.layers.len()],
            open_layers: Vec::new(),
            floats: 0,
        }
    }

    /// The node of a layer's output. The layer is built when it is first asked for.
    pub fn layer(&mut self, layer: usize) -> Result<NodeId, Error> {
        if let Some(output) = self.layer_outputs[layer] {
            return Ok(output);
        }
        let layers = &self.model.layers;
        if let Some(start) = self.open_layers.iter().position(|&open| open == layer) {
            let cycle = self.open_layers[start..].iter().copied().chain([layer]);
            let names: Vec<_> = cycle.map(|layer| layers[layer].name.as_str()).collect();
            let message = format!("the layers form a cycle: {}", names.join(" reads "));
            return Err(self.error("", message).help("remove one of these inputs"));
        }
        self.open_layers.push(layer);
        let output = (self.build_layer)(self, &layers[layer].kind)?;
        self.open_layers.pop();
        self.layer_outputs[layer] = Some(output);
        Ok(output)
    }

    fn current_layer(&self) -> usize {
        *self.open_layers.last().expect("inside a layer")
    }

    /// The name of the layer that is being built.
    pub fn layer_name(&self) -> &str {
        &self.model.layers[self.current_layer()].name
    }

    /// An error about one of the current layer's keys or, with `""`, about the layer.
    pub fn error(&self, key: &str, message: impl Into<String>) -> Error {
        let dot = if key.is_empty() { "" } else { "." };
        self.model.error(&format!("layers.{}{dot}{key}", self.layer_name()), message)
    }

    pub fn width(&self, node: NodeId) -> usize {
        self.nodes[node].width
    }

    /// For a node that is a sequence, the sparse feature that gives its lengths.
    pub fn axis(&self, node: NodeId) -> Option<usize> {
        self.nodes[node].axis
    }

    /// Adds a node that is a vector or, with an `axis`, a sequence.
    pub fn add(&mut self, op: Op, width: usize, axis: Option<usize>) -> NodeId {
        let layer = self.open_layers.last().copied();
        // A pass finds out which nodes need a gradient.
        self.nodes.push(Node {
            op,
            width,
            axis,
            needs_gradient: false,
            is_per_request: false,
            layer,
        });
        self.nodes.len() - 1
    }

    /// Adds a node that has the shape of another.
    pub fn add_like(&mut self, other: NodeId, op: Op) -> NodeId {
        self.add(op, self.width(other), self.axis(other))
    }

    /// Adds a trained parameter named `LAYER.name`.
    pub fn parameter(
        &mut self,
        name: &str,
        shape: &[usize],
        initializer: Initializer,
    ) -> Result<ParameterId, Error> {
        // A pass finds out which are large matrices.
        let parameter = self.add_parameter(name, shape, ParameterKind::Small, initializer)?;
        let layer = self.current_layer();
        self.trained_floats[layer] += shape.iter().product::<usize>();
        Ok(parameter)
    }

    /// Adds a running statistic named `LAYER.name`, with a value for each of `width` columns.
    pub fn running_statistic(
        &mut self,
        name: &str,
        width: usize,
        initial: f32,
    ) -> Result<ParameterId, Error> {
        let initializer = Initializer::Constant(initial);
        self.add_parameter(name, &[width], ParameterKind::RunningStatistic, initializer)
    }

    /// Adds a tensor of the user's module. One that is not trained is kept as a running statistic.
    pub fn module_tensor(&mut self, tensor: &ModuleTensor) -> Result<ParameterId, Error> {
        let ModuleTensor { name, shape, is_trained, first_values } = tensor;
        let zeros = Initializer::Constant(0.0);
        let parameter = if *is_trained {
            self.parameter(name, shape, zeros)?
        } else {
            self.add_parameter(name, shape, ParameterKind::RunningStatistic, zeros)?
        };
        self.parameters[parameter].first_values.clone_from(first_values);
        Ok(parameter)
    }

    fn add_parameter(
        &mut self,
        name: &str,
        shape: &[usize],
        kind: ParameterKind,
        initializer: Initializer,
    ) -> Result<ParameterId, Error> {
        self.floats += shape.iter().product::<usize>();
        if self.floats > limits::DENSE_PARAMETERS {
            let limit = limits::DENSE_PARAMETERS;
            let message = format!("the network passes the limit of {limit} dense parameters here");
            return Err(self.error("", message).help("lower `units`"));
        }
        if self.parameters.len() == limits::TENSORS {
            let limit = limits::TENSORS;
            let message = format!("the network passes the limit of {limit} tensors here");
            return Err(self.error("", message).help("lower `depth` or `experts`"));
        }
        let name = format!("{}.{name}", self.layer_name());
        if self.parameters.iter().any(|other| other.name == name) {
            let message = format!("another layer also has a parameter named `{name}`");
            return Err(self.error("", message).help("rename one of the two"));
        }
        let shape = shape.to_vec();
        let first_values = None;
        self.parameters.push(Parameter {
            name,
            shape,
            range: 0..0,
            kind,
            initializer,
            first_values,
        });
        Ok(self.parameters.len() - 1)
    }

    /// Refuses a width beyond the limit, and blames the layer's `key` for it.
    pub fn check_width(&self, key: &str, width: usize) -> Result<(), Error> {
        if width > limits::WIDTH {
            let message = format!("is {width} wide, and the limit is {}", limits::WIDTH);
            return Err(self.error(key, message));
        }
        Ok(())
    }
}
