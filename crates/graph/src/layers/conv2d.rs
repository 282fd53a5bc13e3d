//! A convolution with "same" padding: LeCun et al., "Gradient-Based Learning Applied to Document
//! Recognition", 1998.
//!
//! ```text
//! output = max_pool(activation(conv(image) + b))
//! ```

use xdl_spec::{Conv2d, Error, Input, limits};

use crate::blocks::{activate, fan_in_uniform};
use crate::builder::Builder;
use crate::ids::NodeId;
use crate::ops::{Convolution, FusibleActivation, ImageShape, MaxPool, Op, Operand};

pub(super) fn build(builder: &mut Builder, layer: &Conv2d) -> Result<NodeId, Error> {
    let Conv2d { filters, kernel, max_pool: side, .. } = *layer;
    let input = builder.vector("inputs", &layer.inputs)?;
    let Some(image) = image_shape(builder, &layer.inputs)? else {
        let help = "name one `conv2d` layer, or one dense feature with `shape = [HEIGHT, WIDTH]` or `[HEIGHT, WIDTH, CHANNELS]`";
        return Err(builder.error("inputs", "is not an image").help(help));
    };
    let ImageShape { height, width, channels } = image;
    if side > height.min(width) {
        let message = format!("is {side}, and the image is {height} by {width}");
        let help = "lower it, or check that `shape` is [HEIGHT, WIDTH, CHANNELS]";
        return Err(builder.error("max_pool", message).help(help));
    }
    let filtered = ImageShape { channels: filters, ..image };
    builder.check_width("filters", filtered.floats())?;
    let patch = kernel * kernel * channels;
    if image.pixels() * patch > limits::BATCH_ACTIVATIONS / 16 {
        return Err(builder.error("kernel", "is too large for this image").help("lower it"));
    }

    let initializer = fan_in_uniform(patch);
    let shape = [filters, kernel, kernel, channels];
    let weight = builder.parameter("conv.weight", &shape, initializer)?;
    let bias = builder.parameter("conv.bias", &[filters], initializer)?;
    let activation = FusibleActivation::Identity;
    let convolution = Convolution { input, image, kernel, weight, bias, activation };
    let mut x = builder.add(Op::Convolution(convolution), filtered.floats(), None);
    x = activate(builder, "conv", x, layer.activation)?;

    let pooled = ImageShape { height: height / side, width: width / side, channels: filters };
    if side > 1 {
        let pool = MaxPool { input: x, image: filtered, side };
        x = builder.add(Op::MaxPool(pool), pooled.floats(), None);
    }
    builder.images.insert(x, pooled);
    Ok(x)
}

/// The shape of `inputs`, if they are one dense feature with an image's `shape`, or one convolution.
fn image_shape(builder: &mut Builder, inputs: &[Input]) -> Result<Option<ImageShape>, Error> {
    let &[input] = inputs else { return Ok(None) };
    Ok(match builder.resolve(input)?.operand {
        Operand::Dense { feature } => match builder.model.dense[feature].shape[..] {
            [height, width] => Some(ImageShape { height, width, channels: 1 }),
            [height, width, channels] => Some(ImageShape { height, width, channels }),
            _ => None,
        },
        Operand::Node(node) => builder.images.get(&node).copied(),
        Operand::Sparse { .. } => None,
    })
}
