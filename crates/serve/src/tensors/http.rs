//! An inference request and its answer over HTTP: JSON, and after it any tensors that are binary.

use std::borrow::Cow;
use std::fmt;

use serde::de::{Deserializer, Error, SeqAccess, Visitor};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::metadata::output_shape;
use super::{Contents, Tensor, score_bytes, unsupported, wanted_tasks};
use crate::instances::not_json;
use crate::limits;
use crate::refusal::Refusal;
use crate::signature::{Signature, Table};

/// The header that gives the length of the JSON, when binary tensors follow it.
pub(crate) const JSON_LENGTH: &str = "inference-header-content-length";

/// The parser reads more dimensions than a shape may have, so that most wrong shapes are refused
/// later, with their input's name.
const MOST_DIMENSIONS: usize = 8 * limits::RANK;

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
    shape: AtMost<i64, MOST_DIMENSIONS>,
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

/// The parameters of a request, an input or an output. Any others are hints for other servers.
#[derive(Clone, Copy, Default, Deserialize)]
struct Parameters {
    binary_data_output: Option<bool>,
    binary_data_size: Option<usize>,
    binary_data: Option<bool>,
    classification: Option<u64>,
    shared_memory_region: Option<serde::de::IgnoredAny>,
}

/// What the reply to an `infer` request over HTTP is to hold.
pub(crate) struct HttpReplyFormat {
    id: Option<String>,
    outputs: Vec<WantedOutput>,
}

struct WantedOutput {
    task: usize,
    /// Whether the scores follow the JSON as bytes.
    is_binary: bool,
}

pub(crate) struct HttpReply {
    pub body: Vec<u8>,
    /// The length of the body's JSON, if binary tensors follow it.
    pub json_length: Option<usize>,
}

pub(crate) fn decode<'a>(
    signature: &'a Signature,
    body: &[u8],
    json_length: Option<usize>,
) -> Result<(Table<'a>, HttpReplyFormat), Refusal> {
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
    let tasks = wanted_tasks(signature, outputs.iter().map(|output| &*output.name))?;
    let mut format = HttpReplyFormat { id, outputs: Vec::new() };
    for (at, task) in tasks.into_iter().enumerate() {
        let own = outputs.get(at).and_then(|output| output.parameters).unwrap_or_default();
        if own.classification.is_some_and(|classes| classes > 0) {
            return Err(unsupported(&outputs[at].name, "classification"));
        }
        if own.shared_memory_region.is_some() {
            return Err(unsupported(&outputs[at].name, "shared_memory_region"));
        }
        let is_binary = own.binary_data.or(all_binary).unwrap_or(false);
        format.outputs.push(WantedOutput { task, is_binary });
    }
    Ok((super::decode(signature, &tensors)?, format))
}

#[derive(Serialize)]
struct ReplyJson<'a> {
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

pub(crate) fn reply(
    signature: &Signature,
    format: &HttpReplyFormat,
    rows: usize,
    scores: &[&[f32]],
) -> HttpReply {
    let outputs = format.outputs.iter().map(|&WantedOutput { task, is_binary }| {
        let (name, width) = &signature.outputs[task];
        let contents = if is_binary {
            ScoresContents::Parameters { binary_data_size: size_of_val(scores[task]) }
        } else {
            ScoresContents::Data(scores[task])
        };
        Scores { name, datatype: "FP32", shape: output_shape(rows as i64, *width), contents }
    });
    let json = ReplyJson {
        model_name: &signature.name,
        model_version: &signature.version,
        id: format.id.as_deref(),
        outputs: outputs.collect(),
    };
    let mut body = serde_json::to_vec(&json).expect("plain data");
    let has_binary = format.outputs.iter().any(|output| output.is_binary);
    let json_length = has_binary.then_some(body.len());
    for output in &format.outputs {
        if output.is_binary {
            body.extend(score_bytes(scores[output.task]));
        }
    }
    HttpReply { body, json_length }
}
