//! Where each worker trains a replica of the dense weights, as under local SGD, Ako and all-reduce:
//! a worker contributes its replica to a merge, and fetches the merged weights.

use tonic::Status;
use xdl_model_server::{Contribution, Error, ReplicaStore};
use xdl_protocol::Version;
use xdl_rpc::proto::heartbeat_request::Sender;
use xdl_rpc::tensors::{into_bytes, read_into};
use xdl_rpc::{invalid_request, proto, require};
use xdl_weights::exported_span;

use crate::remote::Remote;
use crate::server::Server;
use crate::wire::errors::{bad_answer, write_error};
use crate::wire::precision::Rounding;
use crate::wire::version::{read_version, write_version};

impl ReplicaStore for Remote {
    fn fetch(&self, version: &Version, with_state: bool) -> Result<Vec<f32>, Error> {
        let model = &self.network.model;
        let layout = &self.network.graph.layout;
        let request = |_| proto::FetchRequest { version: Some(write_version(version)), with_state };
        let mut all = Vec::new();
        for (partitions, response) in self.partitions().zip(self.ask_all(request)?) {
            let span = exported_span(model, layout, partitions, with_state);
            all.resize(span.end, 0.0);
            read_into(&mut all[span], &response.values).map_err(bad_answer)?;
        }
        Ok(all)
    }

    fn contribute(&self, version: &Version, contribution: Contribution) -> Result<(), Error> {
        let Contribution { merge, worker, with_state, values } = contribution;
        let model = &self.network.model;
        let layout = &self.network.graph.layout;
        let bytes = into_bytes(values);
        self.tell_all(|partitions| {
            let span = exported_span(model, layout, partitions, with_state);
            proto::ContributeRequest {
                version: Some(write_version(version)),
                round: merge,
                worker: worker as u32,
                with_state,
                values: bytes.slice(span.start * size_of::<f32>()..span.end * size_of::<f32>()),
            }
        })
    }
}

impl Server {
    pub(crate) fn fetch(&self, request: proto::FetchRequest) -> Result<proto::Floats, Status> {
        let version = read_version(request.version).map_err(invalid_request)?;
        let values = self.shard.fetch(&version, request.with_state).map_err(write_error)?;
        Ok(proto::Floats { values: into_bytes(values) })
    }

    pub(crate) fn contribute(
        &self,
        request: proto::ContributeRequest,
    ) -> Result<proto::Empty, Status> {
        let proto::ContributeRequest { version, round, worker, with_state, values } = request;
        let model = &self.network.model;
        let layout = &self.network.graph.layout;
        self.check_sender(Sender::Worker(worker))?;
        let is_whole = with_state || !model.train.uses_all_reduce();
        require(model.train.has_replicas() && is_whole, "it is for another `train.mode`")
            .map_err(invalid_request)?;
        let span = exported_span(model, layout, self.place.partitions(), with_state);
        let values =
            Rounding::NONE.read_finite(self.isa, &values, span.len()).map_err(invalid_request)?;
        let version = read_version(version).map_err(invalid_request)?;

        let contribution =
            Contribution { merge: round, worker: worker as usize, with_state, values };
        self.shard.contribute(&version, contribution).map_err(write_error)?;
        Ok(proto::Empty {})
    }
}
