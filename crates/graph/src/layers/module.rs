//! One of the user's `nn.Module`s.
//!
//! ```text
//! y = module(inputs)                    or module(field 1, field 2, ...)
//! ```
//!
//! If it puts out a sequence, that has the positions of the first sequence that it reads.

use xdl_spec::{Error, ModuleTrace};

use crate::builder::Builder;
use crate::ids::NodeId;
use crate::ops::{Module, ModuleArgument, ModuleCall, Op};

pub(super) fn build(builder: &mut Builder, layer: &xdl_spec::Module) -> Result<NodeId, Error> {
    let mut inputs = Vec::new();
    if layer.is_concatenated {
        inputs.push(builder.concat("inputs", &layer.inputs)?);
    } else {
        for &field in &layer.inputs {
            inputs.push(builder.concat("fields", &[field])?);
        }
    }
    let argument = |&node: &NodeId| ModuleArgument {
        width: builder.width(node),
        is_sequence: builder.axis(node).is_some(),
    };
    let call = ModuleCall {
        layer: builder.layer_name().to_owned(),
        class: layer.class.clone(),
        args: layer.args.clone(),
        arguments: inputs.iter().map(argument).collect(),
    };

    let trace = trace(builder, layer, &call)?;
    builder.check_width("module", trace.width)?;
    let mut tensors = Vec::new();
    for tensor in &trace.tensors {
        tensors.push(builder.module_tensor(tensor)?);
    }
    let first_axis = inputs.iter().find_map(|&node| builder.axis(node));
    let axis = if trace.is_sequence { first_axis } else { None };
    Ok(builder.add(Op::Module(Module { call, inputs, tensors }), trace.width, axis))
}

/// Asks the module itself if the builder may do so, and otherwise the model.
fn trace(
    builder: &mut Builder,
    layer: &xdl_spec::Module,
    call: &ModuleCall,
) -> Result<ModuleTrace, Error> {
    let Some(tracer) = builder.tracer else {
        let untraced =
            || builder.error("trace", "missing").help("train the model, which writes it");
        return layer.trace.clone().ok_or_else(untraced);
    };
    let trace = tracer(call)?;
    builder.traces.push((call.layer.clone(), trace.clone()));
    Ok(trace)
}
