//! An object in a store, and requests for ranges of it.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use object_store::path::Path as Key;
use object_store::{GetOptions, ObjectMeta, ObjectStore};
use tokio::sync::Semaphore;

use crate::runtime::{Pending, RUNTIME, WAITERS};

/// Bounds the requests that are under way, for all objects together.
static REQUESTS: Semaphore = Semaphore::const_new(2 * WAITERS);

/// One version of an object.
#[derive(Clone)]
pub(crate) struct Object {
    pub store: Arc<dyn ObjectStore>,
    pub key: Key,
    pub e_tag: Option<String>,
}

pub(crate) type Fetch = Pending<object_store::Result<Bytes>>;

impl Object {
    pub fn fetch(&self, range: Range<u64>) -> Fetch {
        let Object { store, key, e_tag } = self.clone();
        let options =
            GetOptions { range: Some(range.into()), if_match: e_tag, ..GetOptions::default() };
        Pending(RUNTIME.spawn(async move {
            let _turn = REQUESTS.acquire().await;
            store.get_opts(&key, options).await?.bytes().await
        }))
    }
}

/// Text that differs once the object has been replaced.
pub(crate) fn object_version(about: &ObjectMeta) -> String {
    match &about.e_tag {
        // Azure quotes it in an object's headers, and not in a listing.
        Some(tag) => tag.trim_matches('"').to_owned(),
        None => about.last_modified.timestamp().to_string(),
    }
}
