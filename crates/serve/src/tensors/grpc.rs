//! An inference request and its answer as protobuf messages.

use prost::encoding::{WireType, decode_key, decode_varint};

use super::{Contents, Tensor, UNSUPPORTED, output_shape, raw, unsupported, wanted};
use crate::limits;
use crate::proto::model_infer_response::InferOutputTensor;
use crate::proto::{InferTensorContents, ModelInferRequest, ModelInferResponse};
use crate::refusal::Refusal;
use crate::signature::{Signature, Table};

/// What the answer is to hold.
pub(crate) struct Wish {
    id: String,
    outputs: Vec<usize>,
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
        for (inner, bytes) in fields(if [INPUTS, OUTPUTS].contains(&field) { part } else { &[] }) {
            if (field, inner) == (INPUTS, SHAPE) && bytes.len() > 10 * limits::RANK {
                return Err(Refusal::bad(format!(
                    "a shape has more than the limit of {} dimensions",
                    limits::RANK
                )));
            } else if (field, inner) != (INPUTS, CONTENTS) {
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
            let (tensors, values) = (limits::TENSORS, limits::VALUES);
            return Err(Refusal::bad(format!(
                "the request passes the limits of {tensors} tensors or {values} values"
            )));
        }
    }
    Ok((values - strings) * size_of::<u64>() + strings * size_of::<bytes::Bytes>())
}

/// Each field's number, and its bytes if it has a length. Where it ends early, so will decoding.
fn fields(mut message: &[u8]) -> impl Iterator<Item = (u32, &[u8])> {
    std::iter::from_fn(move || {
        let (field, kind) = decode_key(&mut message).ok()?;
        let skipped = match kind {
            WireType::LengthDelimited => {
                let length = decode_varint(&mut message).ok()?.try_into().ok()?;
                return Some((field, message.split_off(..length)?));
            }
            WireType::Varint => decode_varint(&mut message).ok().map(|_| 0)?,
            WireType::ThirtyTwoBit => 4,
            WireType::SixtyFourBit => 8,
            WireType::StartGroup | WireType::EndGroup => 0,
        };
        message.split_off(..skipped).map(|_| (field, &[][..]))
    })
}

pub(crate) fn decode<'a>(
    signature: &'a Signature,
    request: &ModelInferRequest,
) -> Result<(Table<'a>, Wish), Refusal> {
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
        if let Some(parameter) =
            UNSUPPORTED.into_iter().find(|name| output.parameters.contains_key(*name))
        {
            return Err(unsupported(&output.name, parameter));
        }
    }
    let outputs = wanted(signature, outputs.iter().map(|output| &*output.name))?;
    let table = super::decode(signature, &tensors.collect::<Result<Vec<_>, _>>()?)?;
    Ok((table, Wish { id: id.clone(), outputs, is_raw }))
}

pub(crate) fn answer(
    signature: &Signature,
    wish: Wish,
    rows: usize,
    scores: &[&[f32]],
) -> ModelInferResponse {
    let outputs = wish.outputs.iter().map(|&task| InferOutputTensor {
        name: signature.outputs[task].0.clone(),
        datatype: "FP32".into(),
        shape: output_shape(rows as i64, signature.outputs[task].1),
        contents: (!wish.is_raw).then(|| InferTensorContents {
            fp32_contents: scores[task].to_vec(),
            ..Default::default()
        }),
    });
    let all_raw =
        wish.outputs.iter().filter(|_| wish.is_raw).map(|&task| raw(scores[task]).collect());
    ModelInferResponse {
        model_name: signature.name.clone(),
        model_version: signature.version.clone(),
        outputs: outputs.collect(),
        raw_output_contents: all_raw.collect(),
        id: wish.id,
    }
}
