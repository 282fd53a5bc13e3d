//! An inference request and its answer over HTTP: JSON, and after it any tensors that are binary.

use std::borrow::Cow;
use std::fmt;

use serde::de::{Deserializer, Error, SeqAccess, Visitor};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{Contents, Tensor, UNSUPPORTED, output_shape, raw, unsupported, wanted};
use crate::instances::not_json;
use crate::limits;
use crate::refusal::Refusal;
use crate::signature::{Signature, Table};

/// The length of the JSON, when binary tensors follow it.
pub(crate) const JSON_LENGTH: &str = "inference-header-content-length";

/// More than a shape may have, so that most wrong ones are refused later, with their input's name.
const MOST_SIDES: usize = 8 * limits::RANK;

/// A list that is refused as soon as it is longer than `N`.
struct AtMost<T, const N: usize>(Vec<T>);

impl<'de, T: Deserialize<'de>, const N: usize> Deserialize<'de> for AtMost<T, N> {
    fn deserialize<D: Deserializer<'de>>(parser: D) -> Result<Self, D::Error> {
        parser.deserialize_seq(AtMost(Vec::new()))
    }
}

impl<'de, T: Deserialize<'de>, const N: usize> Visitor<'de> for AtMost<T, N> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<Self, A::Error> {
        while let Some(item) = list.next_element()? {
            if self.0.len() == N {
                return Err(Error::custom(format!("a list has more than the limit of {N} items")));
            }
            self.0.push(item);
        }
        Ok(self)
    }
}

#[derive(Deserialize)]
#[serde(expecting = "an object with a list of tensors as \"inputs\"")]
struct Request<'a> {
    id: Option<String>,
    parameters: Option<Parameters>,
    #[serde(borrow)]
    inputs: AtMost<Input<'a>, { limits::TENSORS }>,
    outputs: Option<AtMost<Output, { limits::TENSORS }>>,
}

#[derive(Deserialize)]
#[serde(expecting = "a tensor with a name, shape, datatype and data")]
struct Input<'a> {
    #[serde(borrow)]
    name: Cow<'a, str>,
    shape: AtMost<i64, MOST_SIDES>,
    #[serde(borrow)]
    datatype: Cow<'a, str>,
    parameters: Option<Parameters>,
    #[serde(borrow)]
    data: Option<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(expecting = "an output with a name")]
struct Output {
    name: String,
    parameters: Option<Parameters>,
}

/// Of a request, an input or an output. Others are hints for other servers.
#[derive(Clone, Copy, Default, Deserialize)]
struct Parameters {
    binary_data_output: Option<bool>,
    binary_data_size: Option<usize>,
    binary_data: Option<bool>,
    classification: Option<u64>,
    shared_memory_region: Option<serde::de::IgnoredAny>,
}

/// What the answer is to hold.
pub(crate) struct Wish {
    id: Option<String>,
    /// Each task, and whether its scores are wanted in binary.
    outputs: Vec<(usize, bool)>,
}

pub(crate) fn decode<'a>(
    signature: &'a Signature,
    body: &[u8],
    json_length: Option<usize>,
) -> Result<(Table<'a>, Wish), Refusal> {
    let (json, mut binary) =
        body.split_at_checked(json_length.unwrap_or(body.len())).ok_or_else(|| {
            Refusal::bad(format!(
                "Inference-Header-Content-Length is more than the body's {} bytes",
                body.len()
            ))
        })?;
    let Request { id, parameters, inputs: AtMost(inputs), outputs } =
        serde_json::from_slice(json).map_err(not_json)?;
    let mut tensors = Vec::with_capacity(inputs.len());
    for Input { name, shape: AtMost(shape), datatype, parameters, data } in &inputs {
        let contents = match (parameters.unwrap_or_default().binary_data_size, data) {
            (Some(_), Some(_)) => {
                return Err(Refusal::bad(format!(
                    "input {name:?} has both data and a binary_data_size"
                )));
            }
            (Some(size), None) => Contents::Raw(binary.split_off(..size).ok_or_else(|| {
                Refusal::bad(format!("the body ends within the {size} bytes of input {name:?}"))
            })?),
            (None, Some(data)) => Contents::Json(data),
            (None, None) => Contents::Absent,
        };
        tensors.push(Tensor { name, datatype, shape, contents });
    }
    if !binary.is_empty() {
        return Err(Refusal::bad(format!(
            "the body has {} bytes beyond its inputs' binary_data_size",
            binary.len()
        )));
    }

    let outputs = outputs.map_or(Vec::new(), |outputs| outputs.0);
    let all_binary = parameters.unwrap_or_default().binary_data_output;
    let tasks = wanted(signature, outputs.iter().map(|output| &*output.name))?;
    let mut wish = Wish { id, outputs: Vec::new() };
    for (at, task) in tasks.into_iter().enumerate() {
        let own = outputs.get(at).and_then(|output| output.parameters).unwrap_or_default();
        let asked = [
            own.classification.is_some_and(|classes| classes > 0),
            own.shared_memory_region.is_some(),
        ];
        if let Some((parameter, _)) =
            UNSUPPORTED.into_iter().zip(asked).find(|(_, is_asked)| *is_asked)
        {
            return Err(unsupported(&outputs[at].name, parameter));
        }
        wish.outputs.push((task, own.binary_data.or(all_binary).unwrap_or(false)));
    }
    Ok((super::decode(signature, &tensors)?, wish))
}

#[derive(Serialize)]
struct Answer<'a> {
    model_name: &'a str,
    model_version: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<&'a str>,
    outputs: Vec<Scores<'a>>,
}

#[derive(Serialize)]
struct Scores<'a> {
    name: &'a str,
    datatype: &'static str,
    shape: Vec<i64>,
    #[serde(flatten)]
    contents: ScoresContents<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum ScoresContents<'a> {
    Data(&'a [f32]),
    Parameters { binary_data_size: usize },
}

/// The body and, if it has a binary part, the length of its JSON.
pub(crate) fn answer(
    signature: &Signature,
    wish: &Wish,
    rows: usize,
    scores: &[&[f32]],
) -> (Vec<u8>, Option<usize>) {
    let outputs = wish.outputs.iter().map(|&(task, is_binary)| Scores {
        name: &signature.outputs[task].0,
        datatype: "FP32",
        shape: output_shape(rows as i64, signature.outputs[task].1),
        contents: match is_binary {
            true => ScoresContents::Parameters { binary_data_size: size_of_val(scores[task]) },
            false => ScoresContents::Data(scores[task]),
        },
    });
    let answer = Answer {
        model_name: &signature.name,
        model_version: &signature.version,
        id: wish.id.as_deref(),
        outputs: outputs.collect(),
    };
    let mut body = serde_json::to_vec(&answer).expect("plain data");
    let mut binary = wish.outputs.iter().filter(|(_, is_binary)| *is_binary).peekable();
    let json_length = binary.peek().map(|_| body.len());
    binary.for_each(|&(task, _)| body.extend(raw(scores[task])));
    (body, json_length)
}
