//! What layers are written against: nodes, parameters, and the checks of their wiring.

use xdl_spec::{Error, Input, Model, limits};

use crate::graph::{Node, Parameter, Role, Start};
use crate::layers;
use crate::ops::{Assemble, Image, Op, Part, Source};

pub(crate) const POOL_IT: &str = "pass the sequence through a `pool` or `din_attention` layer, or give the feature `pool = \"sum\"`";

pub(crate) struct Builder<'a> {
    pub model: &'a Model,
    pub nodes: Vec<Node>,
    pub parameters: Vec<Parameter>,
    floats: usize,
    /// Each finished layer's node, and its number of parameters.
    outputs: Vec<Option<(usize, usize)>>,
    /// The layers that are being built, outermost first, each with its parameters so far.
    path: Vec<(usize, usize)>,
    /// For each sparse feature, the one that stands for all that it pairs up with.
    pub axes: Vec<usize>,
    /// The nodes that are images.
    pub images: Vec<(usize, Image)>,
    /// The nodes that are auxiliary losses, each after its layer's name.
    pub auxiliary: Vec<(String, usize)>,
}

impl<'a> Builder<'a> {
    pub fn new(model: &'a Model) -> Builder<'a> {
        let (nodes, parameters, floats, path, images, auxiliary) = Default::default();
        let (outputs, axes) = (vec![None; model.layers.len()], (0..model.sparse.len()).collect());
        Builder { model, nodes, parameters, floats, outputs, path, axes, images, auxiliary }
    }

    /// A layer's node, and its number of parameters. It is built when it is first asked for.
    pub fn layer(&mut self, index: usize) -> Result<(usize, usize), Error> {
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
        let layer = self.path.last().map(|&(layer, _)| layer);
        self.nodes.push(Node { op, width, axis, needs_gradient, layer });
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
        if self.parameters.len() == limits::TENSORS {
            return Err(self
                .error(
                    "",
                    format!("the network passes the limit of {} tensors here", limits::TENSORS),
                )
                .help("lower `depth` or `experts`"));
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

    /// Two inputs, each with its axis, must be both vectors, or sequences that pair up.
    pub fn line_up(&mut self, key: &str, inputs: [(Input, Option<usize>); 2]) -> Result<(), Error> {
        match inputs {
            [(_, Some(first)), (_, Some(other))] => self.pair(key, first, other),
            [(_, None), (_, None)] => Ok(()),
            [(sequence, Some(_)), (vector, None)] | [(vector, None), (sequence, Some(_))] => {
                let [sequence, vector] = [sequence, vector].map(|input| self.model.name_of(input));
                let message = format!(
                    "`{sequence}` is a sequence and `{vector}` is a vector, so they cannot be combined"
                );
                Err(self.error(key, message).help(POOL_IT))
            }
        }
    }

    /// Concatenates the inputs that the layer's `key` lists: all vectors, or all sequences.
    pub fn concat(&mut self, key: &str, inputs: &[Input]) -> Result<usize, Error> {
        let (mut parts, mut width, mut axis) = (Vec::new(), 0, None);
        for (position, &input) in inputs.iter().enumerate() {
            let (source, part_width, part_axis) = self.source(input)?;
            axis = if position == 0 { part_axis } else { axis };
            self.line_up(key, [(inputs[0], axis), (input, part_axis)])?;
            parts.push(Part { source, columns: width..width + part_width });
            width += part_width;
        }
        self.check_width(key, width)?;
        if let [Part { source: Source::Node(node), .. }] = parts[..] {
            return Ok(node);
        }
        let same = |node: &Node| matches!(&node.op, Op::Assemble(other) if other.parts == parts && !other.is_rolled);
        Ok(self.nodes.iter().position(same).unwrap_or_else(|| {
            self.add(Op::Assemble(Assemble { parts, is_rolled: false }), width, axis)
        }))
    }

    /// Puts nodes of one axis side by side.
    pub fn join(&mut self, key: &str, nodes: &[usize]) -> Result<usize, Error> {
        let mut width = 0;
        let parts = nodes.iter().map(|&node| {
            width += self.width(node);
            Part { source: Source::Node(node), columns: width - self.width(node)..width }
        });
        let parts = parts.collect();
        self.check_width(key, width)?;
        Ok(self.add(Op::Assemble(Assemble { parts, is_rolled: false }), width, self.axis(nodes[0])))
    }

    /// Concatenates at least two `fields` of one width, and returns their node and that width.
    pub fn fields(&mut self, fields: &[Input]) -> Result<(usize, usize), Error> {
        self.check_fields(fields).and_then(|dim| Ok((self.concat("fields", fields)?, dim)))
    }

    /// The width that all of at least two `fields` have.
    pub fn check_fields(&mut self, fields: &[Input]) -> Result<usize, Error> {
        if fields.len() < 2 {
            return Err(self
                .error("fields", "needs at least two fields")
                .help("name another feature or layer"));
        }
        let (_, dim, _) = self.source(fields[0])?;
        for &field in fields {
            let (_, width, _) = self.source(field)?;
            if width != dim {
                let [first, this] = [fields[0], field].map(|input| self.model.name_of(input));
                let error = self.error(
                    "fields",
                    format!("`{this}` is {width} wide, but `{first}` is {dim} wide"),
                );
                return Err(
                    error.help("give all fields one `dim`, and bring numbers to it with an `mlp`")
                );
            }
        }
        Ok(dim)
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

    pub fn max_length(&self, axis: usize) -> Option<usize> {
        match &self.model.sparse[axis].columns[..] {
            [column] => column.max_length,
            _ => self.model.sparse[axis].max_length,
        }
    }

    fn pair(&mut self, key: &str, a: usize, b: usize) -> Result<(), Error> {
        let [first, second] = [a, b].map(|feature| &self.model.sparse[feature]);
        if self.max_length(a) != self.max_length(b) {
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
