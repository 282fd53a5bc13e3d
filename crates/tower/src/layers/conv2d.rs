//! A convolution with "same" padding: LeCun et al., "Gradient-Based Learning Applied to Document
//! Recognition", 1998.
//!
//! ```text
//! output = max_pool(activation(conv(image) + b))
//! ```

use xdl_spec::{Conv2d, Error, limits};

use super::mlp::{activated, weight_and_bias};
use crate::builder::Builder;
use crate::graph::Role;
use crate::ops::{Conv, MaxPool, Op};

pub(super) fn build(builder: &mut Builder, layer: &Conv2d) -> Result<usize, Error> {
    let Conv2d { filters, kernel, max_pool: side, .. } = *layer;
    let input = builder.vector("inputs", &layer.inputs)?;
    let image @ [height, width, channels] = builder.image(&layer.inputs)?;
    if side > height.min(width) {
        return Err(builder
            .error("max_pool", format!("is {side}, and the image is {height} by {width}"))
            .help("lower it, or check that `shape` is [HEIGHT, WIDTH, CHANNELS]"));
    }
    builder.check_width("filters", height * width * filters)?;
    if height * width * kernel * kernel * channels > limits::BATCH_ACTIVATIONS / 16 {
        return Err(builder.error("kernel", "is too large for this image").help("lower it"));
    }
    let mut x = activated(builder, "conv", layer.activation, |builder, activation| {
        let [weight, bias] = weight_and_bias(
            builder,
            "conv",
            &[filters, kernel, kernel, channels],
            Role::SummedByChunk,
        )?;
        Ok(builder.add(
            Op::Conv(Conv { input, image, kernel, weight, bias, activation }),
            height * width * filters,
            None,
        ))
    })?;
    let pooled = [height / side, width / side, filters];
    if side > 1 {
        let pool = MaxPool { input: x, image: [height, width, filters], side };
        x = builder.add(Op::MaxPool(pool), pooled.iter().product(), None);
    }
    builder.images.push((x, pooled));
    Ok(x)
}
