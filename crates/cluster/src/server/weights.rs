//! Answers pulls and pushes. `remote.rs` is their other end.

use std::sync::{Arc, MutexGuard};

use tonic::Status;
use xdl_model_server::{Error, Pull, PullPurpose, Store};
use xdl_rpc::proto::{PullRequest, PullResponse, PushRequest};
use xdl_rpc::{invalid_request, require};
use xdl_spec::Mode;

use super::recent_pulls::{Moment, PulledRows, RecentPulls};
use super::state::Server;
use crate::wire::errors::write_error;
use crate::wire::pull::{CheckedPull, read_pull, write_dense, write_rows};
use crate::wire::push::read_push;
use crate::wire::version::read_version;

impl Server {
    pub(super) fn pull(&self, request: PullRequest) -> Result<PullResponse, Status> {
        let pull = self.check_pull(request)?;
        if pull.is_ahead {
            return Ok(self.pull_ahead(&pull));
        }
        match self.read_weights(&pull) {
            Err(Error::Late) => self.recall_weights(&pull).ok_or_else(|| write_error(Error::Late)),
            response => response.map_err(write_error),
        }
    }

    pub(super) fn push(&self, mut request: PushRequest) -> Result<PullResponse, Status> {
        let partitions = self.place.partitions();
        let push =
            read_push(&self.network, &partitions, self.isa, &request).map_err(invalid_request)?;
        let version = read_version(request.version.take()).map_err(invalid_request)?;
        let next = request.next.take().map(|next| self.check_pull(next)).transpose()?;
        let is_ahead = next.as_ref().is_none_or(|next| next.is_ahead && next.version == version);
        require(is_ahead, "its pull does not follow it").map_err(invalid_request)?;
        drop(request);

        self.shard.push(&version, Arc::new(push)).map_err(write_error)?;
        Ok(next.map(|next| self.pull_ahead(&next)).unwrap_or_default())
    }

    fn check_pull(&self, request: PullRequest) -> Result<CheckedPull, Status> {
        read_pull(&self.network, &self.place.partitions(), request).map_err(invalid_request)
    }

    /// It never fails, since its push has not. What is wrong shows when the worker pulls again.
    fn pull_ahead(&self, pull: &CheckedPull) -> PullResponse {
        self.read_weights(pull).unwrap_or_default()
    }

    fn read_weights(&self, pull: &CheckedPull) -> Result<PullResponse, Error> {
        let CheckedPull { version, ids, purpose, .. } = pull;
        let moment = self.moment_of(pull);
        let known_dense = moment.and_then(|moment| self.recent_pulls().dense(moment));

        let mut rows = Vec::new();
        let mut dense = Vec::new();
        let wanted_dense = (pull.wants_dense && known_dense.is_none()).then_some(&mut dense);
        let read = Pull { ids, purpose: *purpose, rows: &mut rows, dense: wanted_dense };
        let mut step = None;
        if pull.is_ahead {
            step = self.shard.pull_ahead(version, read)?;
            if step.is_none() {
                return Ok(PullResponse { is_pending: true, ..PullResponse::default() });
            }
        } else {
            self.shard.pull(version, read)?;
        }

        let rows = write_rows(&self.network, *purpose, rows);
        let partitions = self.place.partitions();
        let dense =
            known_dense.unwrap_or_else(|| write_dense(&self.network, *purpose, partitions, dense));
        if let Some(moment) = moment {
            let pulled = PulledRows { ids: ids.clone(), rows: rows.clone() };
            self.recent_pulls().keep(moment, pulled, dense.clone());
        }
        Ok(PullResponse { rows, dense, step, is_pending: false })
    }

    /// The answer that the same pull got before the shard moved on.
    fn recall_weights(&self, pull: &CheckedPull) -> Option<PullResponse> {
        let moment = self.moment_of(pull)?;
        let recent = self.recent_pulls();
        let rows = recent.rows(moment, &pull.ids)?;
        let dense = recent.dense(moment)?;
        Some(PullResponse { rows, dense, ..PullResponse::default() })
    }

    /// Which weights a pull reads, if its step waits for every worker. No other pull is kept.
    fn moment_of(&self, pull: &CheckedPull) -> Option<Moment> {
        let Mode::Sync { replicas_to_aggregate } = self.network.model.train.mode else {
            return None;
        };
        let has_backup_workers = replicas_to_aggregate.is_some_and(|count| count < self.workers);
        // Under all-reduce no pull for training wants the dense weights.
        let is_whole = pull.wants_dense || self.network.model.train.uses_all_reduce();
        if pull.purpose != PullPurpose::Training || !is_whole || has_backup_workers {
            return None;
        }
        let step = pull.version.step.checked_add(pull.is_ahead.into())?;
        Some(Moment { generation: pull.version.generation, step })
    }

    fn recent_pulls(&self) -> MutexGuard<'_, RecentPulls> {
        self.recent_pulls.lock().expect("no panic under the lock")
    }
}
