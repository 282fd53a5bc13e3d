//! Where a model's catalogue comes from. It is made, or read, when it is first needed.

use std::sync::{Arc, OnceLock};

use xdl_spec::Model;

use super::loaded::Catalogue;
use crate::error::Error;

type Load = dyn Fn(&Model) -> Result<Catalogue, Error> + Send + Sync;

/// Its clones share one catalogue.
#[derive(Clone, Default)]
pub struct CatalogueSource(Option<Arc<Lazy>>);

struct Lazy {
    load: Box<Load>,
    loaded: OnceLock<Result<Arc<Catalogue>, Error>>,
}

impl CatalogueSource {
    pub fn new(
        load: impl Fn(&Model) -> Result<Catalogue, Error> + Send + Sync + 'static,
    ) -> CatalogueSource {
        CatalogueSource(Some(Arc::new(Lazy { load: Box::new(load), loaded: OnceLock::new() })))
    }

    /// Whether there is a catalogue to get.
    pub fn exists(&self) -> bool {
        self.0.is_some()
    }

    /// The first caller's `model` decides how the items' ids are spelt.
    pub fn get(&self, model: &Model) -> Result<&Arc<Catalogue>, Error> {
        let Some(lazy) = &self.0 else {
            return Err(Error::new(
                "the run has stored no items",
                "name a table of them with --items",
            ));
        };
        lazy.loaded.get_or_init(|| (lazy.load)(model).map(Arc::new)).as_ref().map_err(Error::clone)
    }
}
