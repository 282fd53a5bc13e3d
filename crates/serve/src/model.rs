//! The version of the model that is being served.

use std::sync::{Arc, PoisonError, RwLock};

use xdl_data::Encoder;
use xdl_inference::Predictor;

use crate::metrics::{FeatureCounters, Metrics};
use crate::refusal::Refusal;
use crate::signature::Signature;

/// One loaded checkpoint, with what requests need to know of it.
pub(crate) struct ModelVersion {
    pub predictor: Arc<Predictor>,
    /// It has the side tables, which may be newer than the predictor's.
    pub encoder: Arc<Encoder>,
    pub signature: Signature,
    /// The counters of each sparse feature's ids.
    pub features: Vec<FeatureCounters>,
    /// The width of each sparse feature's rows.
    pub feature_dims: Vec<usize>,
}

impl ModelVersion {
    pub fn new(
        predictor: Arc<Predictor>,
        encoder: Arc<Encoder>,
        metrics: &Metrics,
    ) -> ModelVersion {
        let network = &predictor.network;
        let step = predictor.checkpoint.manifest.step;
        let signature = Signature::new(network, predictor.inputs.clone(), step);
        let model = &network.model;
        let features = model.sparse.iter().map(|feature| metrics.feature(&feature.name)).collect();
        let feature_dims =
            model.sparse.iter().map(|feature| model.tables[feature.table].dim).collect();
        ModelVersion { predictor, encoder, signature, features, feature_dims }
    }

    /// Refuses a request that names another version than this one.
    pub fn check_version(&self, wanted: Option<&str>) -> Result<(), Refusal> {
        let Signature { name, version, .. } = &self.signature;
        match wanted {
            Some(wanted) if wanted != version => Err(Refusal::not_found(format!(
                "\"{name}\" is served in version {version}, not {wanted:?}"
            ))),
            _ => Ok(()),
        }
    }
}

/// The version that new requests get. There is none until the first checkpoint has been loaded.
#[derive(Default)]
pub(crate) struct CurrentModel(RwLock<Option<Arc<ModelVersion>>>);

impl CurrentModel {
    pub fn get(&self) -> Result<Arc<ModelVersion>, Refusal> {
        let current = self.0.read().unwrap_or_else(PoisonError::into_inner).clone();
        current.ok_or_else(|| Refusal::unavailable("no checkpoint has been loaded yet"))
    }

    /// Returns the current version, if it has the name and the version that a request asks for.
    pub fn find(&self, name: &str, version: Option<&str>) -> Result<Arc<ModelVersion>, Refusal> {
        let current = self.get()?;
        if current.signature.name != name {
            return Err(Refusal::not_found(format!(
                "the model here is \"{}\", not {name:?}",
                current.signature.name
            )));
        }
        current.check_version(version)?;
        Ok(current)
    }

    /// Returns the previous version, which requests in progress may still be using.
    pub fn replace(&self, next: Arc<ModelVersion>) -> Option<Arc<ModelVersion>> {
        self.0.write().unwrap_or_else(PoisonError::into_inner).replace(next)
    }
}
