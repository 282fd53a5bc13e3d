//! Updates the server towers: an all-reduce of their gradients between the servers.
//!
//! 1. Reduce-scatter: each server sums its own slice of every server's gradient.
//! 2. All-gather: each server collects all those sums, and applies them.
//!
//! A worker drives both halves with `Exchange`, within which the servers call each other's `Share`.
//! So no server waits for another to be ready, and each sends and receives about twice the towers'
//! size however many there are.

use tonic::Status;
use xdl_model_server::{Error, ServerTowerStore, server_tower_span};
use xdl_protocol::{TowerUpdate, Version};
use xdl_rpc::tensors::into_bytes;
use xdl_rpc::{Rpc, invalid_request, partitions_of, proto, require};

use crate::remote::Remote;
use crate::server::Server;
use crate::wire::errors::write_error;
use crate::wire::precision::Rounding;
use crate::wire::version::{read_tower_update, read_version, write_tower_update, write_version};

impl ServerTowerStore for Remote {
    fn update_towers(&self, version: &Version, update: &TowerUpdate) -> Result<(), Error> {
        let request = |applies| proto::ExchangeRequest {
            version: Some(write_version(version)),
            round: Some(write_tower_update(update)),
            applies,
        };
        // A lone server has nothing to sum.
        if self.client.servers() > 1 {
            self.tell_all(|_| request(false))?;
        }
        self.tell_all(|_| request(true))
    }
}

impl Server {
    /// Does one half of an update.
    pub(crate) fn exchange(&self, request: proto::ExchangeRequest) -> Result<proto::Empty, Status> {
        self.require_trained_towers()?;
        let version = read_version(request.version.clone()).map_err(invalid_request)?;
        let update = read_tower_update(request.round).map_err(invalid_request)?;
        let share_request =
            |summer| proto::ShareRequest { version: request.version, round: request.round, summer };

        if self.place.servers == 1 {
            self.shard.apply_tower_sum(&version, &update, None).map_err(write_error)?;
        } else if request.applies {
            let sums = self.collect_shares(share_request(None))?.concat();
            self.shard.apply_tower_sum(&version, &update, Some(&sums)).map_err(write_error)?;
        } else {
            let slices = self.collect_shares(share_request(Some(self.place.index as u32)))?;
            self.shard
                .tower_sum(&version, &update, Some(sum_in_order(slices)))
                .map_err(write_error)?;
        }
        Ok(proto::Empty {})
    }

    pub(crate) fn share(&self, request: proto::ShareRequest) -> Result<proto::Floats, Status> {
        Ok(proto::Floats { values: into_bytes(self.own_share(request)?) })
    }

    fn require_trained_towers(&self) -> Result<(), Status> {
        require(self.network.model.trains_server_towers(), "the model trains no server tower")
            .map_err(invalid_request)
    }

    /// The slice of this server's gradient that `summer` sums or, with none, this server's own sum.
    fn own_share(&self, request: proto::ShareRequest) -> Result<Vec<f32>, Status> {
        self.require_trained_towers()?;
        let version = read_version(request.version).map_err(invalid_request)?;
        let update = read_tower_update(request.round).map_err(invalid_request)?;
        let Some(summer) = request.summer else {
            return self.shard.tower_sum(&version, &update, None).map_err(write_error);
        };
        if summer as usize >= self.place.servers {
            return Err(invalid_request(format!("there is no server {summer}")));
        }
        let partitions = partitions_of(summer as usize, self.place.servers);
        self.shard.tower_gradient(&version, &update, partitions).map_err(write_error)
    }

    /// Every server's answer to the request, this one's included, in the servers' order.
    fn collect_shares(&self, request: proto::ShareRequest) -> Result<Vec<Vec<f32>>, Status> {
        let own = self.own_share(request.clone())?;
        let others = (0..self.place.servers).filter(|&server| server != self.place.index);
        let calls = others.clone().map(|server| (server, request.clone().into()));
        let answers = self.transport.call(calls.collect());

        let mut shares = Vec::with_capacity(self.place.servers);
        for (server, answer) in others.zip(answers) {
            let answer = answer.map_err(|status| {
                let message = format!(
                    "it cannot get server {server}'s server tower gradients: {}",
                    status.message()
                );
                Status::with_details(status.code(), message, status.details().to_vec().into())
            })?;
            let summer = request.summer.map_or(server, |summer| summer as usize);
            let partitions = partitions_of(summer, self.place.servers);
            let graphs = &self.network.graph.server_towers;
            let span = server_tower_span(&self.network.model, graphs, partitions);
            let bytes = proto::ShareRequest::response(answer).values;
            let share = Rounding::NONE.read_finite(self.isa, &bytes, span.len());
            shares.push(share.map_err(invalid_request)?);
        }
        shares.insert(self.place.index, own);
        Ok(shares)
    }
}

fn sum_in_order(slices: Vec<Vec<f32>>) -> Vec<f32> {
    let mut slices = slices.into_iter();
    let mut sums = slices.next().expect("there is at least one server");
    for slice in slices {
        for (sum, gradient) in sums.iter_mut().zip(slice) {
            *sum += gradient;
        }
    }
    sums
}
