//! A checkpoint, loaded for scoring.

use std::path::Path;
use std::sync::Arc;

use xdl_batch::id::PARTITIONS;
use xdl_checkpoint::Checkpoint;
use xdl_data::{Kept, Plan, Purpose, list_files};
use xdl_kernels::Pool;
use xdl_shard::{Parameters, Pull};

use crate::output::Output;
use crate::{Error, Network, Scorer, Tally};

/// It holds weights only, and never adds a row.
pub struct Predictor {
    pub network: Network,
    pub checkpoint: Checkpoint,
    pool: Arc<Pool>,
    parameters: Parameters,
}

impl Predictor {
    /// `path` is a run's folder, or one checkpoint's.
    pub fn load(path: &Path, pool: Arc<Pool>) -> Result<Predictor, Error> {
        let load = |checkpoint| {
            let network = Network::compile(Network::stored_model(&checkpoint)?)?;
            let mut parameters =
                Parameters::new(network.model.clone(), network.graph.clone(), 0..PARTITIONS, false);
            parameters.load(&pool, &checkpoint)?;
            Ok(Predictor { network, checkpoint, pool: pool.clone(), parameters })
        };
        Checkpoint::load(path, load, Error::is_damage)
    }

    fn with_scorer<T>(&self, work: impl FnOnce(Scorer) -> T) -> T {
        let read = |pull: Pull| {
            self.parameters.read(&self.pool, pull);
            Ok(())
        };
        work(Scorer { network: &self.network, pool: &self.pool, read: &read })
    }

    /// The model is known to be right, so whatever does not fit it is the data's fault.
    fn plan(&self, data: &[String], purpose: Purpose) -> Result<Arc<Plan>, Error> {
        Ok(Arc::new(
            self.network.plan(&self.pool, &list_files(data)?, purpose).map_err(Error::Data)?,
        ))
    }

    pub fn evaluate(&self, data: &[String]) -> Result<Tally, Error> {
        let plan = self.plan(data, Purpose::Evaluate)?;
        self.with_scorer(|scorer| scorer.tally(plan))
    }

    /// Writes the `keep` columns and each task's scores for every row, and returns how many.
    pub fn predict(&self, data: &[String], keep: &[String], output: &Path) -> Result<u64, Error> {
        let absolute = |path: &Path| std::path::absolute(path).unwrap_or_default();
        if let Some(folder) = data.iter().find(|folder| {
            Path::new(folder).is_dir() && absolute(output).starts_with(absolute(folder.as_ref()))
        }) {
            return Err(Error::Usage(format!(
                "{} would be read as data of {folder} from now on\n  help: choose an --output outside it",
                output.display()
            )));
        }
        let plan = self.plan(data, Purpose::Score)?;
        let mut output =
            Output::create(output, &self.network, &plan, Kept::new(plan.clone(), keep)?)?;
        self.with_scorer(|scorer| {
            scorer.score(plan.clone(), Purpose::Score, |_, logits| output.write(logits))
        })?;
        output.finish()?;
        Ok(plan.rows())
    }
}
