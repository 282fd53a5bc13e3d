//! A round of the server towers, between the servers: reduce and scatter, then gather.
//!
//! A worker drives both halves, so no server waits for another's round to come, and each sends and
//! receives about twice the towers' size however many there are.

use tonic::Status;
use xdl_coordinator::{Round, Version};
use xdl_model_server::server_tower_span;

use crate::layout::partitions_of;
use crate::remote::inside;
use crate::server::invalid;
use crate::wire::{control, refuse, require, tensors};
use crate::{Answer, Call, Server, proto};

impl Server {
    fn read_round(
        &self,
        version: Option<proto::Version>,
        round: Option<proto::Round>,
    ) -> Result<(Version, Round), Status> {
        require(self.network.model.trains_server_towers(), "the model trains no server tower")
            .map_err(invalid)?;
        Ok((
            control::read_version(version).map_err(invalid)?,
            control::read_round(round).map_err(invalid)?,
        ))
    }

    pub(crate) fn share(&self, request: proto::ShareRequest) -> Result<Vec<f32>, Status> {
        let (version, round) = self.read_round(request.version, request.round)?;
        match request.summer.map(|summer| summer as usize) {
            Some(summer) if summer >= self.servers => {
                Err(invalid(format!("there is no server {summer}")))
            }
            Some(summer) => self
                .shard
                .tower_gradient(&version, &round, partitions_of(summer, self.servers))
                .map_err(refuse),
            None => self.shard.tower_sum(&version, &round, None).map_err(refuse),
        }
    }

    pub(crate) fn exchange(&self, request: proto::ExchangeRequest) -> Result<(), Status> {
        let (version, round) = self.read_round(request.version.clone(), request.round)?;
        if self.servers == 1 {
            return self.shard.apply_tower_sum(&version, &round, None).map_err(refuse);
        }
        let summer = (!request.applies).then_some(self.index as u32);
        let ask = proto::ShareRequest { version: request.version, round: request.round, summer };
        let (own, others) =
            (self.share(ask.clone())?, (0..self.servers).filter(|&server| server != self.index));
        let answers = self
            .transport
            .call(others.clone().map(|server| (server, Call::Share(ask.clone()))).collect());
        let read = |(server, answer): (usize, Result<Answer, Status>)| {
            let answer = answer.map_err(|status| {
                let message =
                    format!("it cannot get server {server}'s towers: {}", status.message());
                Status::with_details(status.code(), message, status.details().to_vec().into())
            })?;
            let owner = if request.applies { server } else { self.index };
            let span = server_tower_span(
                &self.network.model,
                &self.network.graph.server_towers,
                partitions_of(owner, self.servers),
            );
            tensors::floats(self.isa, &inside!(Share, answer).values, span.len(), 0)
                .map_err(invalid)
        };
        let mut parts = others.zip(answers).map(read).collect::<Result<Vec<_>, _>>()?;
        parts.insert(self.index, own);
        if request.applies {
            return self
                .shard
                .apply_tower_sum(&version, &round, Some(&parts.concat()))
                .map_err(refuse);
        }
        let sum = parts.into_iter().reduce(|mut sum, part| {
            sum.iter_mut().zip(part).for_each(|(sum, g)| *sum += g);
            sum
        });
        self.shard.tower_sum(&version, &round, sum).map(drop).map_err(refuse)
    }
}
