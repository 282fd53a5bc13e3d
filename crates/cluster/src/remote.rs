//! The model servers, all of them together, as a worker of a cluster reaches them.

use std::ops::Range;
use std::sync::Arc;

use xdl_checkpoint::{TableSize, TowerCounts};
use xdl_inference::Network;
use xdl_model_server::{Error, Pull, PullPurpose, Push, Save, Saved, Store};
use xdl_protocol::Version;
use xdl_rpc::tensors::copy_to_bytes;
use xdl_rpc::{Rpc, partitions_of, proto, require};
use xdl_spec::Model;
use xdl_weights::dense_span;

use crate::client::ClusterClient;
use crate::wire::errors::bad_answer;
use crate::wire::precision::Rounding;
use crate::wire::push::write_push;
use crate::wire::saves::{read_saved, write_save};
use crate::wire::version::write_version;

pub(crate) struct Remote {
    pub client: Arc<ClusterClient>,
    pub network: Network,
}

impl Remote {
    /// Sends every server the request that `request` makes for its partitions. The responses come
    /// in the servers' order.
    pub fn ask_all<R: Rpc>(
        &self,
        request: impl Fn(Range<usize>) -> R,
    ) -> Result<impl Iterator<Item = R::Response>, Error> {
        let calls = self.partitions().map(|partitions| request(partitions).into());
        match self.client.call(calls.enumerate().collect()) {
            Ok(answers) => Ok(answers.into_iter().map(R::response)),
            Err(failure) => Err(failure.error),
        }
    }

    /// Sends every server a request whose response is empty.
    pub fn tell_all<R: Rpc<Response = proto::Empty>>(
        &self,
        request: impl Fn(Range<usize>) -> R,
    ) -> Result<(), Error> {
        self.ask_all(request).map(drop)
    }

    /// Each server's partitions, in the servers' order.
    pub fn partitions(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        let servers = self.client.servers();
        (0..servers).map(move |server| partitions_of(server, servers))
    }
}

impl Store for Remote {
    fn restore(&self, generation: u64, step: u64, total_steps: u64) -> Result<(), Error> {
        self.tell_all(|_| proto::RestoreRequest { generation, step, total_steps })
    }

    fn pull(&self, version: &Version, pull: Pull) -> Result<(), Error> {
        let Pull { ids, purpose, rows, mut dense } = pull;
        let network = &self.network;
        let wants_dense = dense.is_some();
        let responses = self.ask_all(|partitions| proto::PullRequest {
            version: Some(write_version(version)),
            ids: ids
                .iter()
                .map(|distinct| copy_to_bytes(&distinct.ids[distinct.span(partitions.clone())]))
                .collect(),
            training: purpose == PullPurpose::Training,
            wants_dense,
        })?;

        rows.resize_with(ids.len(), Vec::new);
        for (partitions, response) in self.partitions().zip(responses) {
            require(response.rows.len() == ids.len(), "it has rows for another number of tables")
                .map_err(bad_answer)?;
            for (index, (distinct, table)) in ids.iter().zip(&network.model.tables).enumerate() {
                let span = distinct.span(partitions.clone());
                rows[index].resize(distinct.ids.len() * table.dim, 0.0);
                let out = &mut rows[index][span.start * table.dim..span.end * table.dim];
                let rounding = Rounding::of_pulled_rows(network, purpose, table);
                rounding.read_into(out, &response.rows[index]).map_err(bad_answer)?;
            }
            if let Some(dense) = &mut dense {
                let layout = &network.graph.layout;
                dense.resize(layout.floats(), 0.0);
                let span = dense_span(layout, partitions);
                let rounding = Rounding::of_pulled_dense(network, purpose, &span);
                rounding.read_into(&mut dense[span], &response.dense).map_err(bad_answer)?;
            }
        }
        Ok(())
    }

    fn push(&self, version: &Version, push: Arc<Push>) -> Result<(), Error> {
        self.tell_all(|partitions| write_push(&self.network, version, &push, partitions))
    }

    fn measure(&self, version: &Version, batches: &[u64]) -> Result<Vec<f64>, Error> {
        let responses = self.ask_all(|_| proto::MeasureRequest {
            version: Some(write_version(version)),
            batches: batches.to_vec(),
        })?;
        Ok(responses.flat_map(|response| response.squared_norms).collect())
    }

    fn count_rows(&self, version: &Version) -> Result<Vec<u64>, Error> {
        let mut sums = vec![0u64; self.network.model.tables.len()];
        // The request of `CountRows` is the version alone.
        for response in self.ask_all(|_| write_version(version))? {
            for (sum, rows) in sums.iter_mut().zip(response.rows) {
                *sum = sum.saturating_add(rows);
            }
        }
        Ok(sums)
    }

    fn begin_save(&self, version: &Version, parent: Option<u64>) -> Result<bool, Error> {
        let request = |_| proto::BeginSaveRequest { version: Some(write_version(version)), parent };
        Ok(self.ask_all(request)?.all(|response| response.has_begun))
    }

    fn finish_save(
        &self,
        generation: u64,
        save: Save,
        waits: bool,
    ) -> Result<Option<Saved>, Error> {
        let model = &self.network.model;
        let request = proto::FinishSaveRequest { generation, save: Some(write_save(save)), waits };
        let mut all = Saved {
            files: Vec::new(),
            tables: vec![TableSize::default(); model.tables.len()],
            towers: vec![TowerCounts::default(); model.server_towers.len()],
        };
        for response in self.ask_all(|_| request)? {
            let Some(saved) = response.saved else { return Ok(None) };
            add_saved(model, &mut all, read_saved(model, saved).map_err(bad_answer)?)?;
        }
        Ok(Some(all))
    }
}

/// Adds one server's files and counts to those of the servers before it.
fn add_saved(model: &Model, all: &mut Saved, saved: Saved) -> Result<(), Error> {
    all.files.extend(saved.files);
    for ((sum, counts), tower) in all.towers.iter_mut().zip(saved.towers).zip(&model.server_towers)
    {
        if sum.content_checksum.is_some() && sum.content_checksum != counts.content_checksum {
            return Err(Error::Failed(format!(
                "server_towers.{}.content: the servers have read different content\n  help: give all the same files, and leave them unchanged while the run lasts",
                tower.name
            )));
        }
        sum.content_checksum = counts.content_checksum;
        sum.content_rows += counts.content_rows;
        sum.runs += counts.runs;
        sum.ids_without_content += counts.ids_without_content;
    }
    for (sum, size) in all.tables.iter_mut().zip(saved.tables) {
        *sum = TableSize::new(sum.rows + size.rows, sum.bytes + size.bytes);
    }
    Ok(())
}
