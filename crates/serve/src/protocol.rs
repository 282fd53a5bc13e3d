//! A request as it arrives, and the reply to one for scores in the same protocol.

use bytes::Bytes;
use xdl_batch::Request;
use xdl_data::Encoder;
use xdl_inference::check_scores;

use crate::proto::{ModelInferRequest, ModelInferResponse};
use crate::refusal::Refusal;
use crate::signature::Signature;
use crate::tensors::grpc::GrpcReplyFormat;
use crate::tensors::http::{HttpReply, HttpReplyFormat};
use crate::{instances, limits, tensors};

/// A request as it has arrived, before a version of the model gives its inputs a meaning.
pub(crate) enum RawRequest {
    /// The body of `POST /v1/models/NAME:predict`.
    Predict(Bytes),
    /// The body of `POST /v1/models/NAME:recommend`.
    Recommend(Bytes),
    /// The Open Inference Protocol over HTTP. Binary tensors may follow `json_length` bytes of JSON.
    Infer { body: Bytes, json_length: Option<usize> },
    /// The Open Inference Protocol over gRPC.
    Grpc(ModelInferRequest),
}

pub(crate) enum Reply {
    Http(HttpReply),
    Grpc(ModelInferResponse),
}

/// How a request wants its scores: in which protocol, and which outputs in which encoding.
pub(crate) enum ReplyFormat {
    Predict,
    Infer(HttpReplyFormat),
    Grpc(GrpcReplyFormat),
}

impl RawRequest {
    pub fn decode(
        &self,
        signature: &Signature,
        encoder: &Encoder,
    ) -> Result<(Request, ReplyFormat), Refusal> {
        let (table, format) = match self {
            RawRequest::Predict(body) => {
                (instances::decode(signature, body)?, ReplyFormat::Predict)
            }
            RawRequest::Recommend(_) => unreachable!("it asks for no scores"),
            RawRequest::Infer { body, json_length } => {
                let (table, format) = tensors::http::decode(signature, body, *json_length)?;
                (table, ReplyFormat::Infer(format))
            }
            RawRequest::Grpc(request) => {
                let (table, format) = tensors::grpc::decode(signature, request)?;
                (table, ReplyFormat::Grpc(format))
            }
        };
        // A null stands for a whole row of a dense feature's default.
        let numbers: usize = signature.inputs.iter().map(|input| input.width.unwrap_or(1)).sum();
        if table.rows * numbers > limits::SPREAD_IDS {
            return Err(too_many_values(table.rows));
        }
        if table.rows * signature.score_width() > limits::SCORES {
            return Err(Refusal::bad(format!(
                "the answer for {} rows would pass the limit of {} numbers; send fewer at a time",
                table.rows,
                limits::SCORES
            )));
        }
        let request = encoder.request(table.into_arrow(), 0, limits::SPREAD_IDS)?;
        if request.spread_ids() > limits::SPREAD_IDS {
            return Err(too_many_values(request.batch.rows));
        }
        Ok((request, format))
    }
}

fn too_many_values(rows: usize) -> Refusal {
    Refusal::bad(format!(
        "{rows} rows, each with what they share, pass the limit of {} values; send fewer at a time",
        limits::SPREAD_IDS
    ))
}

impl ReplyFormat {
    /// Writes the reply. `scores` has, for each task, its scores of the request's rows.
    pub fn reply(
        self,
        signature: &Signature,
        rows: usize,
        scores: &[&[f32]],
    ) -> Result<Reply, Refusal> {
        for ((name, width), scores) in signature.outputs.iter().zip(scores) {
            check_scores(name, scores, *width, 0)?;
        }
        Ok(match self {
            ReplyFormat::Predict => {
                let body = instances::answer(signature, rows, scores);
                Reply::Http(HttpReply { body, json_length: None })
            }
            ReplyFormat::Infer(format) => {
                Reply::Http(tensors::http::reply(signature, &format, rows, scores))
            }
            ReplyFormat::Grpc(format) => {
                Reply::Grpc(tensors::grpc::reply(signature, format, rows, scores))
            }
        })
    }
}
