//! Answers the calls to the coordinator, on server 0. `remote_coordinator.rs` is their other end.

use std::time::Duration;

use tonic::Status;
use xdl_coordinator::{CoordinatorService, Directive};
use xdl_rpc::invalid_request;
use xdl_rpc::proto::{self, heartbeat_request::Sender};

use super::state::Server;
use crate::wire::errors::write_ending;
use crate::wire::poll::read_poll;
use crate::wire::reply::write_reply;

/// A server 0 that has been replaced tells no one of its own ending, so that the others look for its
/// successor.
fn refuse_if_replaced(status: &xdl_coordinator::Status) -> Result<(), Status> {
    if status.is_replaced {
        return Err(Status::unavailable("another server 0 has taken the run over"));
    }
    Ok(())
}

impl Server {
    fn own_coordinator(&self) -> Result<&CoordinatorService, Status> {
        self.coordinator.as_deref().ok_or_else(|| {
            Status::unimplemented("this is not server 0; is --ps-hosts the same everywhere?")
        })
    }

    pub(super) fn poll(
        &self,
        request: proto::PollRequest,
        now: Duration,
    ) -> Result<proto::PollResponse, Status> {
        let sender = Sender::Worker(request.worker);
        self.check_sender(sender)?;
        let poll = read_poll(&self.network, request).map_err(invalid_request)?;
        let coordinator = self.own_coordinator()?;
        let reply = coordinator.poll(poll, now);
        refuse_if_replaced(&coordinator.status())?;
        self.is_done.insert(sender, matches!(reply.directive, Directive::End(_)));
        Ok(write_reply(reply))
    }

    pub(super) fn heartbeat(
        &self,
        request: proto::HeartbeatRequest,
        now: Duration,
    ) -> Result<proto::HeartbeatResponse, Status> {
        let sender = request.sender.ok_or_else(|| invalid_request("it has no sender".into()))?;
        self.check_sender(sender)?;
        let coordinator = self.own_coordinator()?;
        let status = match sender {
            Sender::Worker(index) if request.leaves => {
                coordinator.leave(index as usize, request.process)
            }
            Sender::Worker(index) => coordinator.heartbeat(index as usize, now),
            Sender::Server(_) if request.leaves => coordinator.request_save(),
            Sender::Server(_) => coordinator.status(),
        };
        refuse_if_replaced(&status)?;

        // A worker learns of the end by its poll, not by its heartbeat.
        let learns_of_end = status.ending.is_some() && matches!(sender, Sender::Server(_));
        *self.is_done.entry(sender).or_default() |= request.leaves || learns_of_end;
        Ok(proto::HeartbeatResponse {
            generation: status.generation,
            step: status.step,
            saved_step: status.saved_step,
            claim: status.claim_hash,
            ending: status.ending.as_ref().map(write_ending),
        })
    }
}
