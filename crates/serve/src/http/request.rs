//! An HTTP request as the handlers take it, and the model that its path names.

use std::convert::Infallible;
use std::sync::Arc;

use axum::extract::{FromRequest, Request};
use axum::http::Uri;
use axum::http::request::Parts;
use percent_encoding::percent_decode_str;

use crate::body::UnreadBody;
use crate::model::{CurrentModel, ModelVersion};
use crate::refusal::Refusal;

/// Every handler takes this, so that a body which it does not read is still received and thrown away.
pub(super) struct HttpRequest {
    pub head: Parts,
    pub body: UnreadBody,
}

/// The URI as the client sent it. A request has this extension if its path has been trimmed.
#[derive(Clone)]
pub(super) struct SentUri(pub Uri);

impl<S: Sync> FromRequest<S> for HttpRequest {
    type Rejection = Infallible;

    async fn from_request(request: Request, _: &S) -> Result<HttpRequest, Infallible> {
        let (head, body) = request.into_parts();
        Ok(HttpRequest { head, body: UnreadBody::new(body) })
    }
}

impl HttpRequest {
    /// The path to quote in an error.
    pub fn sent_path(&self) -> &str {
        match self.head.extensions.get() {
            Some(SentUri(sent)) => sent.path(),
            None => self.head.uri.path(),
        }
    }
}

/// Returns a path without its `:verb`, if it ends in that. Some clients escape the colon.
pub(super) fn without_verb<'a>(path: &'a str, verb: &str) -> Option<&'a str> {
    let path = path.strip_suffix(verb)?;
    path.strip_suffix(':').or_else(|| path.strip_suffix("%3A"))
}

/// A model's name and version, as a path spells them.
///
/// axum's `Path` would answer a name that is not UTF-8 with a 400 of its own. Here it is an unknown
/// model like any other.
pub(super) struct ModelPath<'a> {
    name: &'a str,
    pub version: Option<&'a str>,
}

impl<'a> ModelPath<'a> {
    /// Takes a path that the router has matched: `/v?/models/NAME`, perhaps `/versions/VERSION`, and
    /// perhaps one more segment.
    pub fn of(path: &'a str) -> ModelPath<'a> {
        let mut segments = path.split('/');
        let name = segments.nth(3).unwrap_or_default();
        let version = segments.nth(1);
        ModelPath { name, version }
    }

    pub fn find(&self, model: &CurrentModel) -> Result<Arc<ModelVersion>, Refusal> {
        model.find(&percent_decode_str(self.name).decode_utf8_lossy(), self.version)
    }
}
