//! From layers to ops: shapes, wiring errors and the layout of the weights.

use std::sync::Arc;

use xdl_spec::{Error, Input, Loss, Model, ServerTower, limits};

use crate::graph::{Graph, Head, LayerShape, Node, Parameter, Role, Start};
use crate::layers;
use crate::ops::{Assemble, Image, Op, Part, Source};

/// Every dense feature must have its width by now.
pub fn compile(model: &Model) -> Result<Graph, Error> {
    let mut builder = Builder {
        model,
        nodes: Vec::new(),
        parameters: Vec::new(),
        floats: 0,
        outputs: vec![None; model.layers.len()],
        path: Vec::new(),
        images: Vec::new(),
        axes: (0..model.sparse.len()).collect(),
    };
    let outputs =
        (0..model.layers.len()).map(|layer| builder.layer(layer)).collect::<Result<Vec<_>, _>>()?;
    let mut heads = Vec::new();
    for task in &model.tasks {
        let Input::Layer(layer) = task.input else { unreachable!("the model file checks this") };
        let logits = outputs[layer].0;
        if builder.nodes[logits].axis.is_some() {
            let message =
                format!("`{}` is a sequence, and a task needs a vector", model.layers[layer].name);
            return Err(model.error(&format!("tasks.{}.input", task.name), message).help(POOL_IT));
        }
        if task.loss == Loss::Softmax && builder.width(logits) < 2 {
            let message = format!(
                "`{}` has one output, and a softmax needs one for each class",
                model.layers[layer].name
            );
            return Err(model
                .error(&format!("tasks.{}.input", task.name), message)
                .help("set its `output_units` to the number of classes"));
        }
        heads.push(Head { logits, loss: task.loss, loss_weight: task.loss_weight });
    }

    let Builder { nodes, mut parameters, axes, .. } = builder;
    let mut in_layout: Vec<&mut Parameter> = parameters.iter_mut().collect();
    in_layout.sort_by_key(|parameter| parameter.role);
    in_layout.into_iter().fold(0, |start, parameter| {
        parameter.range = start..start + parameter.range.len();
        parameter.range.end
    });
    let layers = model.layers.iter().zip(outputs).map(|(layer, (node, parameters))| LayerShape {
        name: layer.name.clone(),
        width: nodes[node].width,
        is_sequence: nodes[node].axis.is_some(),
        parameters,
    });
    let paired = (0..axes.len())
        .map(|axis| (0..axes.len()).filter(|&feature| axes[feature] == axis).collect::<Vec<_>>());
    let graph = Graph {
        layers: layers.collect(),
        paired: paired.filter(|group| group.len() > 1).collect(),
        table_dims: model.tables.iter().map(|table| table.dim).collect(),
        seed: model.seed,
        server_towers: model
            .server_towers
            .iter()
            .map(|tower| server_tower(model, tower))
            .collect::<Result<_, _>>()?,
        nodes,
        parameters,
        heads,
    };
    if graph.activation_floats(model.data.batch_size, |_| 0) > limits::BATCH_ACTIVATIONS {
        let message = format!(
            "the layers would put out more than the limit of {} numbers for one batch",
            limits::BATCH_ACTIVATIONS
        );
        return Err(model
            .error("data.batch_size", message)
            .help("lower `batch_size`, or narrow the layers"));
    }
    Ok(graph)
}

fn server_tower(model: &Model, tower: &ServerTower) -> Result<Arc<Graph>, Error> {
    let mut own = model.of_server_tower(tower);
    own.data.batch_size = 1;
    let mut graph = compile(&own).map_err(|error| Error {
        help: error.help,
        ..model.error(&tower.vector.key, error.message)
    })?;
    graph.heads = (1..graph.nodes.len())
        .map(|logits| Head { logits, loss: Loss::Mse, loss_weight: 0.0 })
        .collect();
    Ok(Arc::new(graph))
}

const POOL_IT: &str = "pass the sequence through a `pool` or `din_attention` layer, or give the feature `pool = \"sum\"`";

/// What layers are written against.
pub(crate) struct Builder<'a> {
    pub model: &'a Model,
    nodes: Vec<Node>,
    parameters: Vec<Parameter>,
    floats: usize,
    /// Each finished layer's node, and its number of parameters.
    outputs: Vec<Option<(usize, usize)>>,
    /// The layers that are being built, outermost first, each with its parameters so far.
    path: Vec<(usize, usize)>,
    /// For each sparse feature, the one that stands for all that it pairs up with.
    axes: Vec<usize>,
    /// The nodes that are images.
    pub images: Vec<(usize, Image)>,
}

impl Builder<'_> {
    fn layer(&mut self, index: usize) -> Result<(usize, usize), Error> {
        if let Some(output) = self.outputs[index] {
            return Ok(output);
        }
        if let Some(start) = self.path.iter().position(|&(layer, _)| layer == index) {
            let cycle = self.path[start..].iter().map(|&(layer, _)| layer).chain([index]);
            let names: Vec<_> = cycle.map(|layer| self.model.layers[layer].name.as_str()).collect();
            let error =
                self.error("", format!("the layers form a cycle: {}", names.join(" reads ")));
            return Err(error.help("remove one of these inputs"));
        }
        self.path.push((index, 0));
        let node = layers::build(self, &self.model.layers[index].kind)?;
        let (_, parameters) = self.path.pop().expect("pushed above");
        Ok(*self.outputs[index].insert((node, parameters)))
    }

    /// The layer that is being built.
    pub fn name(&self) -> &str {
        &self.model.layers[self.path.last().expect("inside a layer").0].name
    }

    /// An error about one of the current layer's keys, or with `""` about the layer.
    pub fn error(&self, key: &str, message: impl Into<String>) -> Error {
        let dot = if key.is_empty() { "" } else { "." };
        self.model.error(&format!("layers.{}{dot}{key}", self.name()), message)
    }

    pub fn width(&self, node: usize) -> usize {
        self.nodes[node].width
    }

    pub fn axis(&self, node: usize) -> Option<usize> {
        self.nodes[node].axis
    }

    pub fn add(&mut self, op: Op, width: usize, axis: Option<usize>) -> usize {
        let needs_gradient =
            op.trains() || op.inputs().iter().any(|&input| self.nodes[input].needs_gradient);
        self.nodes.push(Node { op, width, axis, needs_gradient });
        self.nodes.len() - 1
    }

    /// Adds an op whose output is shaped as `input` is.
    pub fn add_like(&mut self, input: usize, op: Op) -> usize {
        self.add(op, self.width(input), self.axis(input))
    }

    /// Adds a parameter named `LAYER.name`.
    pub fn parameter(
        &mut self,
        name: &str,
        shape: &[usize],
        role: Role,
        start: Start,
    ) -> Result<usize, Error> {
        let len: usize = shape.iter().product();
        self.floats += len;
        if self.floats > limits::DENSE_PARAMETERS {
            let message = format!(
                "the network passes the limit of {} dense parameters here",
                limits::DENSE_PARAMETERS
            );
            return Err(self.error("", message).help("lower `units`"));
        }
        let name = format!("{}.{name}", self.name());
        if self.parameters.iter().any(|other| other.name == name) {
            return Err(self
                .error("", format!("another layer also has a parameter named `{name}`"))
                .help("rename one of the two"));
        }
        self.path.last_mut().expect("inside a layer").1 +=
            if role == Role::Statistic { 0 } else { len };
        self.parameters.push(Parameter { name, shape: shape.to_vec(), range: 0..len, role, start });
        Ok(self.parameters.len() - 1)
    }

    /// One input's source, its width and, for a sequence, its axis.
    pub fn source(&mut self, input: Input) -> Result<(Source, usize, Option<usize>), Error> {
        Ok(match input {
            Input::Sparse(feature) => {
                let xdl_spec::Sparse { table, pooling, .. } = self.model.sparse[feature];
                let source =
                    Source::Sparse { feature, table, pooling: pooling.map(layers::pooling) };
                (source, self.model.tables[table].dim, pooling.is_none().then_some(feature))
            }
            Input::Dense(feature) => {
                let dense = &self.model.dense[feature];
                let unknown = || {
                    self.model.error(&dense.key, "its width is not known").help("give it a `shape`")
                };
                (Source::Dense { feature }, dense.width.ok_or_else(unknown)?, None)
            }
            Input::Layer(layer) => {
                let (node, _) = self.layer(layer)?;
                (Source::Node(node), self.width(node), self.axis(node))
            }
        })
    }

    /// Concatenates the inputs that the layer's `key` lists: all vectors, or all sequences.
    pub fn concat(&mut self, key: &str, inputs: &[Input]) -> Result<usize, Error> {
        let (mut parts, mut width, mut axis) = (Vec::new(), 0, None);
        for (position, &input) in inputs.iter().enumerate() {
            let (source, part_width, part_axis) = self.source(input)?;
            match (axis, part_axis) {
                _ if position == 0 => axis = part_axis,
                (Some(first), Some(other)) => self.pair(key, first, other)?,
                (None, None) => {}
                _ => {
                    let [first, this] = [inputs[0], input].map(|input| self.model.name_of(input));
                    let (sequence, vector) =
                        if axis.is_some() { (first, this) } else { (this, first) };
                    let message = format!(
                        "`{sequence}` is a sequence and `{vector}` is a vector, so they cannot be concatenated"
                    );
                    return Err(self.error(key, message).help(POOL_IT));
                }
            }
            parts.push(Part { source, columns: width..width + part_width });
            width += part_width;
        }
        self.check_width(key, width)?;
        if let [Part { source: Source::Node(node), .. }] = parts[..] {
            return Ok(node);
        }
        let same = |node: &Node| matches!(&node.op, Op::Assemble(other) if other.parts == parts);
        Ok(self
            .nodes
            .iter()
            .position(same)
            .unwrap_or_else(|| self.add(Op::Assemble(Assemble { parts }), width, axis)))
    }

    pub fn vector(&mut self, key: &str, inputs: &[Input]) -> Result<usize, Error> {
        let node = self.concat(key, inputs)?;
        if self.axis(node).is_some() {
            let message = format!(
                "`{}` is a sequence, and a vector is needed here",
                self.model.name_of(inputs[0])
            );
            return Err(self.error(key, message).help(POOL_IT));
        }
        Ok(node)
    }

    pub fn sequence(&mut self, key: &str, inputs: &[Input]) -> Result<usize, Error> {
        let node = self.concat(key, inputs)?;
        if self.axis(node).is_none() {
            let message = format!(
                "`{}` is a vector, and a sequence is needed here",
                self.model.name_of(inputs[0])
            );
            return Err(self
                .error(key, message)
                .help("a sparse feature with `pool = \"none\"` is a sequence"));
        }
        Ok(node)
    }

    /// The shape of `inputs`, which must be one dense feature with a `shape`, or one convolution.
    pub fn image(&mut self, inputs: &[Input]) -> Result<Image, Error> {
        let image = match (inputs, self.source(inputs[0])?.0) {
            ([_], Source::Dense { feature }) => match self.model.dense[feature].shape[..] {
                [height, width] => Some([height, width, 1]),
                ref shape => shape.try_into().ok(),
            },
            ([_], Source::Node(node)) => {
                self.images.iter().find(|(other, _)| *other == node).map(|(_, image)| *image)
            }
            _ => None,
        };
        let help = "name one `conv2d` layer, or one dense feature with `shape = [HEIGHT, WIDTH]` or `[HEIGHT, WIDTH, CHANNELS]`";
        image.ok_or_else(|| self.error("inputs", "is not an image").help(help))
    }

    pub fn check_width(&self, key: &str, width: usize) -> Result<(), Error> {
        if width > limits::WIDTH {
            return Err(
                self.error(key, format!("is {width} wide, and the limit is {}", limits::WIDTH))
            );
        }
        Ok(())
    }

    fn pair(&mut self, key: &str, a: usize, b: usize) -> Result<(), Error> {
        let [first, second] = [a, b].map(|feature| &self.model.sparse[feature]);
        let max_length = |feature: &xdl_spec::Sparse| match &feature.columns[..] {
            [column] => column.max_length,
            _ => feature.max_length,
        };
        if max_length(first) != max_length(second) {
            let message = format!(
                "`{}` and `{}` pair up position by position, but their `max_length` differs",
                first.name, second.name
            );
            return Err(self.error(key, message).help("give both the same `max_length`"));
        }
        let (kept, merged) = (self.axes[a], self.axes[b]);
        self.axes.iter_mut().filter(|axis| **axis == merged).for_each(|axis| *axis = kept);
        Ok(())
    }
}
