//! A request in any of the protocols, and its answer in the same one.

use bytes::Bytes;
use xdl_batch::Request;
use xdl_data::Encoder;

use crate::proto::{ModelInferRequest, ModelInferResponse};
use crate::refusal::Refusal;
use crate::signature::Signature;
use crate::{instances, limits, tensors};

pub(crate) enum Call {
    Predict(Bytes),
    /// With the length of its JSON.
    Infer(Bytes, Option<usize>),
    Grpc(ModelInferRequest),
}

pub(crate) enum Reply {
    /// With the length of its JSON, if more follows that.
    Http(Vec<u8>, Option<usize>),
    Grpc(ModelInferResponse),
}

/// What the answer to a call is to look like.
pub(crate) enum Wish {
    Predict,
    Infer(tensors::http::Wish),
    Grpc(tensors::grpc::Wish),
}

impl Call {
    pub fn decode(
        &self,
        signature: &Signature,
        encoder: &Encoder,
    ) -> Result<(Request, Wish), Refusal> {
        let (table, wish) = match self {
            Call::Predict(body) => (instances::decode(signature, body)?, Wish::Predict),
            Call::Infer(body, json_length) => {
                let (table, wish) = tensors::http::decode(signature, body, *json_length)?;
                (table, Wish::Infer(wish))
            }
            Call::Grpc(request) => {
                let (table, wish) = tensors::grpc::decode(signature, request)?;
                (table, Wish::Grpc(wish))
            }
        };
        // A null stands for a whole row of a dense feature's default.
        let numbers: usize = signature.inputs.iter().map(|input| input.width.unwrap_or(1)).sum();
        if table.rows * numbers > limits::SPREAD_IDS {
            return Err(too_much(table.rows));
        }
        if table.rows * signature.score_width() > limits::SCORES {
            return Err(Refusal::bad(format!(
                "the answer for {} rows would pass the limit of {} numbers; send fewer at a time",
                table.rows,
                limits::SCORES
            )));
        }
        let (rows, shared) = table.into_arrow();
        let request = encoder.request(&rows, shared.as_ref(), 0, limits::SPREAD_IDS)?;
        if request.spread_ids() > limits::SPREAD_IDS {
            return Err(too_much(request.batch.rows));
        }
        Ok((request, wish))
    }
}

fn too_much(rows: usize) -> Refusal {
    Refusal::bad(format!(
        "{rows} rows, each with what they share, pass the limit of {} values; send fewer at a time",
        limits::SPREAD_IDS
    ))
}

impl Wish {
    /// `scores` has each task's for these rows.
    pub fn answer(
        self,
        signature: &Signature,
        rows: usize,
        scores: &[&[f32]],
    ) -> Result<Reply, Refusal> {
        for ((name, width), scores) in signature.outputs.iter().zip(scores) {
            if let Some(at) = scores.iter().position(|score| !score.is_finite()) {
                let row = at / width;
                return Err(Refusal::bad(format!(
                    "the numbers of row {row} are so large that \"{name}\" overflows"
                )));
            }
        }
        Ok(match self {
            Wish::Predict => Reply::Http(instances::answer(signature, rows, scores), None),
            Wish::Infer(wish) => {
                let (body, json_length) = tensors::http::answer(signature, &wish, rows, scores);
                Reply::Http(body, json_length)
            }
            Wish::Grpc(wish) => Reply::Grpc(tensors::grpc::answer(signature, wish, rows, scores)),
        })
    }
}
