//! Loads a checkpoint, and makes it the version that is served.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use xdl_checkpoint::Checkpoint;
use xdl_data::{Encoder, Purpose};
use xdl_inference::{Error, LoadOptions, Predictor, Stage, Tables};
use xdl_kernels::Pool;

use crate::metrics::Metrics;
use crate::model::{CurrentModel, ModelVersion};
use crate::recommend::{CurrentRecommender, Role};
use crate::signature::Signature;

/// How often the loader looks whether the previous version's last request is done.
const RETIRE_POLL: Duration = Duration::from_millis(5);

pub(crate) struct Loader {
    pub role: Role,
    pub tables: Box<dyn Tables>,
    pub options: LoadOptions,
    /// The compute threads, which score requests.
    pub pool: Arc<Pool>,
    pub model: Arc<CurrentModel>,
    pub recommender: Arc<CurrentRecommender>,
    pub metrics: Arc<Metrics>,
}

impl Loader {
    /// Loads the checkpoint that `path` stands for now, and serves it.
    pub fn load_once(&self, path: &Path) -> Result<(), Error> {
        let predictor =
            Predictor::load_into(&*self.tables, path, &self.options, self.pool.clone())?;
        let encoder = predictor.network.encoder(Purpose::Score);
        encoder.load_side_tables().map_err(Error::Data)?;
        self.install(predictor, encoder)
    }

    /// Serves `predictor` from now on, and returns when the previous version has been freed.
    pub fn install(&self, predictor: Predictor, encoder: Arc<Encoder>) -> Result<(), Error> {
        let source = describe(&predictor.checkpoint);
        let next = Arc::new(ModelVersion::new(Arc::new(predictor), encoder, &self.metrics));
        self.swap_in(next.clone(), || {
            self.metrics.loads.inc();
            let verb = self.role.verb();
            let Signature { name, version, .. } = &next.signature;
            tracing::info!("{verb} {name} in version {version} from {source}");
        })?;
        if let Err(error) = self.tables.tidy() {
            tracing::warn!("{error}");
        }
        Ok(())
    }

    /// Goes on serving `predictor`, with the side tables of `encoder`.
    pub fn replace_side_tables(
        &self,
        predictor: Arc<Predictor>,
        encoder: Arc<Encoder>,
    ) -> Result<(), Error> {
        let next = Arc::new(ModelVersion::new(predictor, encoder, &self.metrics));
        self.swap_in(next, || {
            self.metrics.side_table_loads.inc();
        })
    }

    /// Calls `announce` once requests get `next`, and then frees what they got before.
    fn swap_in(&self, next: Arc<ModelVersion>, announce: impl FnOnce()) -> Result<(), Error> {
        let stage = Stage { predictor: next.predictor.clone(), joins: next.encoder.joins.clone() };
        let previous_recommender = self.recommender.update(self.role, stage)?;
        let previous = self.model.replace(next);
        announce();
        retire(previous_recommender);
        retire(previous);
        Ok(())
    }
}

/// Frees a version on this thread once its last request is done, so that none waits while it is unmapped.
fn retire<T>(version: Option<Arc<T>>) {
    let Some(version) = version else { return };
    while Arc::strong_count(&version) > 1 {
        std::thread::sleep(RETIRE_POLL);
    }
}

/// Names a checkpoint for the log. A link, or an export's step, does not say which weights these are,
/// so it gives the real path and an export's precision.
fn describe(checkpoint: &Checkpoint) -> String {
    let Checkpoint { folder, manifest } = checkpoint;
    let path = match folder.path("").canonicalize() {
        Ok(path) => path.display().to_string(),
        Err(_) => folder.to_string(),
    };
    match manifest.export {
        Some(precision) => format!("{path} ({})", precision.name()),
        None => path,
    }
}
