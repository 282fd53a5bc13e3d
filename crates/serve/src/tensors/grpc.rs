//! An inference request and its answer as protobuf messages.

use prost::encoding::{WireType, decode_key, decode_varint};

use super::metadata::output_shape;
use super::{Contents, Tensor, score_bytes, unsupported, wanted_tasks};
use crate::limits;
use crate::proto::model_infer_response::InferOutputTensor;
use crate::proto::{InferTensorContents, ModelInferRequest, ModelInferResponse};
use crate::refusal::Refusal;
use crate::signature::{Signature, Table};

/// What the reply to a request over gRPC is to hold.
pub(crate) struct GrpcReplyFormat {
    id: String,
    tasks: Vec<usize>,
    /// Whether the scores go as raw bytes, as they do if the inputs came so.
    is_raw: bool,
}

/// Counts a message's parts before it is decoded, when two bytes could become two hundred.
/// Returns about how many bytes its values will take.
pub(crate) fn check_size(message: &[u8]) -> Result<usize, Refusal> {
    const SHAPE: u32 = 3;
    const INPUTS: u32 = 5;
    const OUTPUTS: u32 = 6;
    const CONTENTS: u32 = 5;
    const BYTES_CONTENTS: u32 = 8;
    let mut parts = 0;
    let mut values = 0;
    let mut strings = 0;
    for (field, part) in fields(message) {
        parts += 1;
        let tensor = if field == INPUTS || field == OUTPUTS { part } else { &[] };
        for (inner, bytes) in fields(tensor) {
            if field == INPUTS && inner == SHAPE && bytes.len() > 10 * limits::RANK {
                return Err(Refusal::bad(format!(
                    "a shape has more than the limit of {} dimensions",
                    limits::RANK
                )));
            } else if field != INPUTS || inner != CONTENTS {
                // A shape, a name or a parameter.
                parts += 1 + bytes.len() / 64;
                continue;
            }
            for (kind, packed) in fields(bytes) {
                strings += usize::from(kind == BYTES_CONTENTS);
                values += match kind {
                    1..=5 => packed.iter().filter(|&&byte| byte < 0x80).count().max(1),
                    BYTES_CONTENTS => 1,
                    _ => (packed.len() / 8).max(1),
                };
            }
        }
        if parts > 16 * limits::TENSORS || values > limits::VALUES {
            return Err(Refusal::bad(format!(
                "the request passes the limits of {} tensors or {} values",
                limits::TENSORS,
                limits::VALUES
            )));
        }
    }
    Ok((values - strings) * size_of::<u64>() + strings * size_of::<bytes::Bytes>())
}

/// Yields each field's number, and its bytes if it has a length. It stops at a malformed field, where
/// decoding will fail too.
fn fields(mut message: &[u8]) -> impl Iterator<Item = (u32, &[u8])> {
    std::iter::from_fn(move || {
        let (field, kind) = decode_key(&mut message).ok()?;
        let skipped = match kind {
            WireType::LengthDelimited => {
                let length = decode_varint(&mut message).ok()?.try_into().ok()?;
                return Some((field, message.split_off(..length)?));
            }
            WireType::Varint => {
                decode_varint(&mut message).ok()?;
                0
            }
            WireType::ThirtyTwoBit => 4,
            WireType::SixtyFourBit => 8,
            WireType::StartGroup | WireType::EndGroup => 0,
        };
        message.split_off(..skipped)?;
        Some((field, &[][..]))
    })
}

pub(crate) fn decode<'a>(
    signature: &'a Signature,
    request: &ModelInferRequest,
) -> Result<(Table<'a>, GrpcReplyFormat), Refusal> {
    let ModelInferRequest { id, inputs, outputs, raw_input_contents: all_raw, .. } = request;
    let is_raw = !all_raw.is_empty();
    if is_raw && all_raw.len() != inputs.len() {
        return Err(Refusal::bad(format!(
            "there are {} inputs, and {} raw_input_contents",
            inputs.len(),
            all_raw.len()
        )));
    }
    let tensors = inputs.iter().enumerate().map(|(at, input)| {
        let contents = match (all_raw.get(at), &input.contents) {
            (Some(_), Some(typed)) if *typed != InferTensorContents::default() => {
                return Err(Refusal::bad(format!(
                    "input {:?} has both contents and raw_input_contents",
                    input.name
                )));
            }
            (Some(bytes), _) => Contents::Raw(bytes),
            (None, Some(typed)) => Contents::Typed(typed),
            (None, None) => Contents::Absent,
        };
        Ok(Tensor { name: &input.name, datatype: &input.datatype, shape: &input.shape, contents })
    });
    for output in outputs {
        for parameter in ["classification", "shared_memory_region"] {
            if output.parameters.contains_key(parameter) {
                return Err(unsupported(&output.name, parameter));
            }
        }
    }
    let tasks = wanted_tasks(signature, outputs.iter().map(|output| &*output.name))?;
    let table = super::decode(signature, &tensors.collect::<Result<Vec<_>, _>>()?)?;
    Ok((table, GrpcReplyFormat { id: id.clone(), tasks, is_raw }))
}

pub(crate) fn reply(
    signature: &Signature,
    format: GrpcReplyFormat,
    rows: usize,
    scores: &[&[f32]],
) -> ModelInferResponse {
    let mut outputs = Vec::with_capacity(format.tasks.len());
    let mut raw_output_contents = Vec::new();
    for task in format.tasks {
        let (name, width) = &signature.outputs[task];
        let mut contents = None;
        if format.is_raw {
            raw_output_contents.push(score_bytes(scores[task]).collect());
        } else {
            let fp32_contents = scores[task].to_vec();
            contents = Some(InferTensorContents { fp32_contents, ..Default::default() });
        }
        outputs.push(InferOutputTensor {
            name: name.clone(),
            datatype: "FP32".into(),
            shape: output_shape(rows as i64, *width),
            contents,
        });
    }
    ModelInferResponse {
        model_name: signature.name.clone(),
        model_version: signature.version.clone(),
        id: format.id,
        outputs,
        raw_output_contents,
    }
}
