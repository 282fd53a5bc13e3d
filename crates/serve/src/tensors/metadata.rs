//! What the Open Inference Protocol's metadata calls say of the server, and of a model's tensors.

use serde::Serialize;
use xdl_data::{Form, Input, ValueType};

use crate::signature::Signature;

pub(crate) const PLATFORM: &str = "xdl";
pub(crate) const EXTENSIONS: [&str; 1] = ["binary_tensor_data"];
/// In a shape, this stands for any length.
const ANY_LENGTH: i64 = -1;

#[derive(Serialize)]
pub(crate) struct TensorDescription {
    pub name: String,
    pub datatype: &'static str,
    pub shape: Vec<i64>,
}

/// Describes each input's values, with the lengths of a list or a map, and the weights of a map.
pub(crate) fn inputs(signature: &Signature) -> Vec<TensorDescription> {
    let flat = |name, datatype| TensorDescription { name, datatype, shape: vec![ANY_LENGTH] };
    let mut tensors = Vec::new();
    for Input { name, kind, .. } in &signature.inputs {
        let datatype = match kind.value {
            ValueType::Bool => "BOOL",
            ValueType::Int64 => "INT64",
            ValueType::Uint64 => "UINT64",
            ValueType::Float32 => "FP32",
            ValueType::Float64 | ValueType::Timestamp => "FP64",
            ValueType::Date | ValueType::String | ValueType::Binary => "BYTES",
        };
        tensors.push(flat(name.clone(), datatype));
        if kind.form != Form::Single {
            tensors.push(flat(format!("{name}.lengths"), "INT64"));
        }
        if kind.form == Form::Map {
            tensors.push(flat(format!("{name}.weights"), "FP32"));
        }
    }
    tensors
}

/// Describes each task's scores.
pub(crate) fn outputs(signature: &Signature) -> Vec<TensorDescription> {
    let tensors = signature.outputs.iter().map(|(name, width)| TensorDescription {
        name: name.clone(),
        datatype: "FP32",
        shape: output_shape(ANY_LENGTH, *width),
    });
    tensors.collect()
}

pub(super) fn output_shape(rows: i64, width: usize) -> Vec<i64> {
    if width == 1 { vec![rows] } else { vec![rows, width as i64] }
}
