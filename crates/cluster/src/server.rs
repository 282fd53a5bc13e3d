//! What a model server answers. Nothing here waits for a peer's news.

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use dashmap::DashMap;
use tonic::Status;
use xdl_checkpoint::RunFolder;
use xdl_coordinator::Ending;
use xdl_inference::Network;
use xdl_kernels::{Isa, Pool};
use xdl_model_server::{Absent, Contribution, Pull, Shard, Store, Supplies, exported_span};
use xdl_spec::limits;
use xdl_worker::Conductor;

use crate::layout::partitions_of;
use crate::proto::{self, heartbeat_request::Sender};
use crate::wire::{Answer, Call, Transport, control, refuse, require, tensors};

pub struct Server {
    pub(crate) network: Network,
    pub(crate) index: usize,
    partitions: Range<usize>,
    pub(crate) isa: Isa,
    /// To the other servers.
    pub(crate) transport: Arc<dyn Transport>,
    /// The most that there may be of each.
    pub(crate) servers: usize,
    workers: usize,
    pub(crate) shard: Arc<Shard>,
    /// On server 0.
    pub conductor: Option<Arc<Mutex<Conductor>>>,
    /// Each process that the coordinator has heard from, as whether it is a worker and its index,
    /// and whether it knows that the run has ended or has left.
    peers: DashMap<(bool, u32), bool>,
    expected_peers: usize,
}

pub(crate) fn invalid(what: String) -> Status {
    Status::invalid_argument(format!("the message is not valid: {what}"))
}

/// A server 0 that has been replaced ends without a word, so that the others look for its successor.
fn still_first(conductor: &Conductor) -> Result<(), Status> {
    if conductor.is_replaced {
        Err(Status::unavailable("another server 0 has taken the run over"))
    } else {
        Ok(())
    }
}

impl Server {
    /// `place` is its index and the number of servers. Server 0 is given the `conductor`. `supplies` has
    /// this server's share of the content.
    pub fn new(
        network: Network,
        pool: Arc<Pool>,
        run: RunFolder,
        [index, servers]: [usize; 2],
        workers: usize,
        conductor: Option<Conductor>,
        (supplies, transport): (Supplies, Arc<dyn Transport>),
    ) -> Server {
        let (partitions, isa) = (partitions_of(index, servers), pool.isa());
        let shard = Shard::new(
            network.model.clone(),
            network.graph.server_side(),
            pool,
            run,
            partitions.clone(),
            workers,
            supplies,
        );
        Server {
            workers: if network.model.train.mode.is_async() { limits::WORKERS } else { workers },
            shard: Arc::new(shard),
            conductor: conductor.map(|conductor| Arc::new(Mutex::new(conductor))),
            peers: DashMap::new(),
            expected_peers: servers - 1 + workers,
            network,
            partitions,
            isa,
            servers,
            index,
            transport,
        }
    }

    pub(crate) fn conductor(&self) -> Result<MutexGuard<'_, Conductor>, Status> {
        let conductor = self.conductor.as_ref().ok_or_else(|| {
            Status::unimplemented("this is not server 0; is --ps-hosts the same everywhere?")
        })?;
        conductor.lock().map_err(|_| Status::internal("the coordinator has panicked"))
    }

    /// Whether every other process has turned up, and knows of the run's end.
    pub(crate) fn has_told_all(&self) -> bool {
        self.peers.len() >= self.expected_peers && self.peers.iter().all(|peer| *peer.value())
    }

    pub fn answer(&self, call: Call, now: Duration) -> Result<Answer, Status> {
        let (network, shard) = (&self.network, &*self.shard);
        Ok(match call {
            Call::Restore(proto::RestoreRequest { generation, step, total_steps }) => {
                shard.restore(generation, step, total_steps).map_err(refuse)?;
                Answer::Restore(proto::Empty {})
            }
            Call::Pull(request) => {
                let ids = tensors::ids(network, &self.partitions, &request.ids).map_err(invalid)?;
                let version = control::read_version(request.version).map_err(invalid)?;
                let (mut rows, mut dense) = (Vec::new(), Vec::new());
                let absent = if request.training { Absent::Initial } else { Absent::Marked };
                shard
                    .pull(
                        &version,
                        Pull {
                            ids: &ids,
                            absent,
                            rows: &mut rows,
                            dense: request.wants_dense.then_some(&mut dense),
                        },
                    )
                    .map_err(refuse)?;
                let sent = |floats, dense| {
                    tensors::sent(
                        tensors::owned(floats),
                        tensors::rounded(network, request.training, dense),
                    )
                };
                let sent_rows = |(rows, table)| {
                    let rounded = tensors::rounded_rows(network, request.training, table);
                    tensors::sent(tensors::owned(rows), rounded)
                };
                let span =
                    xdl_model_server::dense_span(&network.graph.layout, self.partitions.clone());
                Answer::Pull(proto::PullResponse {
                    rows: rows.into_iter().zip(&network.model.tables).map(sent_rows).collect(),
                    dense: sent(dense, Some(&span)),
                })
            }
            Call::Push(request) => {
                let push = tensors::push(network, &self.partitions, self.isa, &request)
                    .map_err(invalid)?;
                shard
                    .push(&control::read_version(request.version).map_err(invalid)?, Arc::new(push))
                    .map_err(refuse)?;
                Answer::Push(proto::Empty {})
            }
            Call::Measure(request) => {
                let batches = control::read_batches(request.batches).map_err(invalid)?;
                let squared_norms = shard
                    .measure(&control::read_version(request.version).map_err(invalid)?, &batches)
                    .map_err(refuse)?;
                Answer::Measure(proto::MeasureResponse { squared_norms })
            }
            Call::CountRows(version) => {
                let version = control::read_version(Some(version)).map_err(invalid)?;
                Answer::CountRows(proto::RowCounts {
                    rows: shard.count_rows(&version).map_err(refuse)?,
                })
            }
            Call::BeginSave(proto::BeginSaveRequest { version, parent }) => {
                let has_begun = shard
                    .begin_save(&control::read_version(version).map_err(invalid)?, parent)
                    .map_err(refuse)?;
                Answer::BeginSave(proto::BeginSaveResponse { has_begun })
            }
            Call::FinishSave(proto::FinishSaveRequest { generation, save, waits }) => {
                let saved = shard
                    .finish_save(generation, control::read_save(save.unwrap_or_default()), waits)
                    .map_err(refuse)?;
                Answer::FinishSave(proto::FinishSaveResponse {
                    saved: saved.map(|saved| control::write_saved(&network.model, &saved)),
                })
            }
            Call::Exchange(request) => {
                self.exchange(request).map(|()| Answer::Exchange(proto::Empty {}))?
            }
            Call::Share(request) => {
                Answer::Share(proto::Floats { values: tensors::owned(self.share(request)?) })
            }
            Call::Fetch(request) => {
                let values = shard.fetch(
                    &control::read_version(request.version).map_err(invalid)?,
                    request.with_state,
                );
                Answer::Fetch(proto::Floats { values: tensors::owned(values.map_err(refuse)?) })
            }
            Call::Contribute(proto::ContributeRequest {
                version,
                round,
                worker,
                with_state,
                values,
            }) => {
                self.check(Sender::Worker(worker))?;
                require(
                    network.model.train.mode.replicas().is_some(),
                    "it is for another `train.mode`",
                )
                .map_err(invalid)?;
                let span = exported_span(
                    &network.model,
                    &network.graph.layout,
                    self.partitions.clone(),
                    with_state,
                );
                let values = tensors::floats(self.isa, &values, span.len(), 0).map_err(invalid)?;
                let contribution =
                    Contribution { round, worker: worker as usize, with_state, values };
                shard
                    .contribute(&control::read_version(version).map_err(invalid)?, contribution)
                    .map_err(refuse)?;
                Answer::Contribute(proto::Empty {})
            }
            Call::Give(_) | Call::Hold(_) | Call::Lookup(_) => {
                return Err(Status::unimplemented("this is a server of a training run"));
            }
            Call::Poll(request) => {
                let worker = self.check(Sender::Worker(request.worker))?;
                let poll = control::read_poll(network, request).map_err(invalid)?;
                let mut conductor = self.conductor()?;
                let reply = conductor.poll(poll, now);
                still_first(&conductor)?;
                drop(conductor);
                self.peers
                    .insert(worker, matches!(reply.directive, xdl_coordinator::Directive::End(_)));
                Answer::Poll(control::write_reply(reply))
            }
            Call::Heartbeat(request) => Answer::Heartbeat(self.heartbeat(request, now)?),
        })
    }

    fn check(&self, sender: Sender) -> Result<(bool, u32), Status> {
        let (is_worker, index, role, count) = match sender {
            Sender::Worker(index) => (true, index, "worker", self.workers),
            Sender::Server(index) => (false, index, "server", self.servers),
        };
        if index as usize >= count {
            return Err(Status::out_of_range(format!("there is no {role} {index} among {count}")));
        }
        Ok((is_worker, index))
    }

    fn heartbeat(
        &self,
        request: proto::HeartbeatRequest,
        now: Duration,
    ) -> Result<proto::HeartbeatResponse, Status> {
        let peer @ (is_worker, index) =
            self.check(request.sender.ok_or_else(|| invalid("it has no sender".into()))?)?;
        let mut conductor = self.conductor()?;
        still_first(&conductor)?;
        match (is_worker, request.leaves) {
            (true, false) => conductor.heartbeat(index as usize, now),
            (true, true) => conductor.leave(index as usize, request.process),
            (false, true) => conductor.save_soon(),
            (false, false) => {}
        }
        let ending: Option<Ending> = conductor.ending();
        // A worker learns of the end by its poll.
        *self.peers.entry(peer).or_default() |= request.leaves || (ending.is_some() && !is_worker);
        let xdl_coordinator::Revision { generation, step, .. } = conductor.coordinator().revision();
        Ok(proto::HeartbeatResponse {
            generation,
            step,
            saved_step: conductor.saved_step(),
            claim: conductor.claim_hash(),
            ending: ending.as_ref().map(control::write_ending),
        })
    }
}

impl Answer {
    /// Whether the caller has asked for news and there is none, so that the answer may be held back.
    pub(crate) fn is_idle(&self) -> bool {
        match self {
            Answer::Poll(reply) => {
                reply.directive.is_none()
                    && reply.briefing.as_ref().is_none_or(|news| {
                        news.hooks.is_none() && news.steps.is_empty() && !news.awaits_save
                    })
            }
            Answer::Heartbeat(reply) => reply.ending.is_none(),
            _ => false,
        }
    }
}
