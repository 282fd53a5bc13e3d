//! The side tables that a run has now, which `data.json` names.
//!
//! Those of a followed run change between its rounds. Those of any run may change with its
//! coordinator, which a worker can outlive.

use std::sync::{Arc, Mutex};

use xdl_checkpoint::{RunFolder, SideTableCopies};
use xdl_data::{Joins, Purpose, TableSources};
use xdl_inference::Network;

use crate::error::Error;
use crate::run_files::stored_plans;
use crate::side_tables::{KeptTables, only};

/// The side tables that were loaded last, so that all roles of a process hold one copy of each.
#[derive(Clone, Default)]
pub struct LoadedTables(Arc<Mutex<Option<Arc<Joins>>>>);

impl LoadedTables {
    /// `network` with the tables of `sources` that training joins, in memory.
    pub(crate) fn load(&self, network: &Network, sources: &TableSources) -> Result<Network, Error> {
        let mut last = self.0.lock().expect("a panic in another thread");
        let earlier = last.as_ref().unwrap_or(&network.joins);
        let joins = network.joins.with_tables(&only(sources, &network.model, false), earlier);
        let network = Network { joins: Arc::new(joins), ..network.clone() };
        network.encoder(Purpose::Evaluate).load_side_tables()?;
        *last = Some(network.joins.clone());
        Ok(network)
    }

    /// `network` with these copies in the run's folder.
    pub(crate) fn load_copies(
        &self,
        network: &Network,
        run: &RunFolder,
        tables: &SideTableCopies,
    ) -> Result<Network, Error> {
        let model = &*network.model;
        let sources = KeptTables { run, tables, model }.sources(model);
        if digests(&only(&sources, model, false)) == digests(&network.joins.sources()) {
            return Ok(network.clone());
        }
        self.load(network, &sources)
    }

    /// `network` with the tables that the run has now.
    pub fn current(&self, network: &Network, run: &RunFolder) -> Result<Network, Error> {
        if network.joins.sources().is_empty() {
            return Ok(network.clone());
        }
        self.load_copies(network, run, &stored_plans(run)?.lookups)
    }
}

pub(crate) fn digests(sources: &TableSources) -> Vec<&str> {
    sources.values().map(|source| source.digest.as_str()).collect()
}
