//! The model servers, all of them together, as a worker of a cluster reaches them.

use std::ops::Range;
use std::sync::Arc;

use xdl_checkpoint::{TableSize, TowerCounts};
use xdl_inference::Network;
use xdl_model_server::{Error, Pull, Push, Save, Saved, Store};
use xdl_protocol::Version;
use xdl_rpc::{Rpc, partitions_of, proto};
use xdl_spec::Model;

use crate::client::ClusterClient;
use crate::wire::errors::bad_answer;
use crate::wire::pull::{read_weights, write_pull};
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

    /// Meets a pull with each server's response.
    fn fill(&self, pull: &mut Pull, responses: &[proto::PullResponse]) -> Result<(), Error> {
        for (partitions, response) in self.partitions().zip(responses) {
            read_weights(&self.network, partitions, response, pull).map_err(bad_answer)?;
        }
        Ok(())
    }
}

impl Store for Remote {
    fn restore(&self, generation: u64, step: u64, total_steps: u64) -> Result<(), Error> {
        self.tell_all(|_| proto::RestoreRequest { generation, step, total_steps })
    }

    fn pull(&self, version: &Version, mut pull: Pull) -> Result<(), Error> {
        let responses = self.ask_all(|partitions| write_pull(version, &pull, partitions))?;
        let responses: Vec<_> = responses.collect();
        self.fill(&mut pull, &responses)
    }

    fn push(&self, version: &Version, push: Arc<Push>) -> Result<(), Error> {
        self.ask_all(|partitions| write_push(&self.network, version, &push, partitions)).map(drop)
    }

    fn push_and_pull(
        &self,
        version: &Version,
        push: Arc<Push>,
        mut next: Pull,
    ) -> Result<Option<u64>, Error> {
        let responses = self.ask_all(|partitions| {
            let pull = write_pull(version, &next, partitions.clone());
            proto::PushRequest {
                next: Some(proto::PullRequest { is_ahead: true, ..pull }),
                ..write_push(&self.network, version, &push, partitions)
            }
        })?;
        let responses: Vec<_> = responses.collect();
        // A server that has sent no weights gives `None`, which is less than any step.
        let oldest_step = responses.iter().map(|response| response.step).min().flatten();
        if oldest_step.is_some() {
            self.fill(&mut next, &responses)?;
        }
        Ok(oldest_step)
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
