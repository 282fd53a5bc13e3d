//! A decoded request of either kind, as the queue and the compute threads see it.

use crate::decoded::DecodedRequest;
use crate::metrics::Metrics;
use crate::protocol::Reply;
use crate::recommend::DecodedQueries;
use crate::refusal::Refusal;

pub(crate) enum Work {
    Scores(Box<DecodedRequest>),
    Recommendations(Box<DecodedQueries>),
}

impl Work {
    pub fn bytes(&self) -> usize {
        match self {
            Work::Scores(request) => request.bytes(),
            Work::Recommendations(queries) => queries.bytes(),
        }
    }

    pub fn has_slices_left(&self) -> bool {
        match self {
            Work::Scores(request) => request.has_slices_left(),
            Work::Recommendations(queries) => queries.has_slices_left(),
        }
    }

    pub fn do_next_slice(&mut self, metrics: &Metrics) -> Result<(), Refusal> {
        match self {
            Work::Scores(request) => request.score_next_slice(metrics),
            Work::Recommendations(queries) => queries.answer_next_slice(metrics),
        }
    }

    pub fn into_reply(self) -> Result<Reply, Refusal> {
        match self {
            Work::Scores(request) => request.into_reply(),
            Work::Recommendations(queries) => queries.into_reply(),
        }
    }
}
