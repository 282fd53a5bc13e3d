//! `train.mode = "sync"` on the PyTorch back end: each worker keeps the dense weights and their
//! optimiser on its device, and the workers average their gradients through `torch.distributed`.
//!
//! ```text
//! device   forward, backward                        all-reduce, update     forward ...
//! host                        PUSH rows   commit    PULL rows, upload
//! ```
//!
//! A gradient counts only once the coordinator has committed its step, as on the servers. Those
//! get the dense weights at barriers alone, to evaluate and to save them.

use xdl_backend::{ConnectError, DeviceWeights, GradientShare, Rendezvous};
use xdl_coordinator::{Directive, Member, Reply, Report, unique_number};
use xdl_job::Error;
use xdl_model_server::{Contribution, Error as StoreError, Push};
use xdl_protocol::Version;
use xdl_weights::{DenseWeights, StepContext};

use super::replica::new_dense_weights;
use super::traits::DenseSync;
use crate::context::WorkerContext;
use crate::push::batch_weight;

pub(crate) struct AllReduce<'a> {
    context: WorkerContext<'a>,
    device: Box<dyn DeviceWeights>,
    /// It converts the device's state for the servers, and works out each step's update.
    host: DenseWeights,
    incarnation: u64,
    /// Which weights the device holds. There are none between two groups.
    held: Option<HeldWeights>,
}

struct HeldWeights {
    generation: u64,
    step: u64,
    gradient: Gradient,
}

/// What the device has for the next step.
#[derive(Clone, Copy)]
enum Gradient {
    None,
    Own { batch: u64, samples: u64 },
    Averaged,
}

/// The run goes back to its last checkpoint, and the workers form a new group.
fn group_lost(cause: impl std::fmt::Display) -> Error {
    StoreError::Lost(format!("the all-reduce has failed: {cause}")).into()
}

/// The run fails, and nothing is saved.
fn device_failed(cause: xdl_executor::Error) -> Error {
    StoreError::Failed(cause.to_string()).into()
}

impl<'a> AllReduce<'a> {
    pub fn new(context: WorkerContext<'a>, device: Box<dyn DeviceWeights>) -> AllReduce<'a> {
        let average_steps = context.job.model().optimizer.average_steps;
        let host = new_dense_weights(context.job).averaged(average_steps);
        AllReduce { context, device, host, incarnation: unique_number(), held: None }
    }

    /// Takes the weights that the servers have restored, and meets the other workers.
    fn join_group(&mut self, version: &Version) -> Result<(), Error> {
        let WorkerContext { job, run, index, workers, connections, .. } = self.context;
        self.host.import_whole(&connections.replicas.fetch(version, true)?);
        self.device.load(self.host.export_flat(), self.host.ages()).map_err(device_failed)?;
        let Version { generation, step, .. } = *version;
        self.held = Some(HeldWeights { generation, step, gradient: Gradient::None });
        let rendezvous = Rendezvous {
            run: run.clone(),
            generation,
            rank: index,
            workers,
            host: connections.own_address,
            timeout: job.model().train.peer_timeout,
        };
        self.device.connect(rendezvous).map_err(|error| match error {
            ConnectError::Lost(cause) => group_lost(cause),
            ConnectError::Refused(cause) => StoreError::Failed(cause).into(),
        })
    }

    /// Averages the gradients of the step that these batches make, unless that has been done.
    fn average_gradients(&mut self, batches: &[u64]) -> Result<(), Error> {
        let held = self.held.as_mut().ok_or_else(|| group_lost("this worker is no member"))?;
        let samples = match held.gradient {
            Gradient::Averaged => return Ok(()),
            Gradient::Own { batch, samples } if batches.contains(&batch) => samples,
            _ => 0,
        };
        let statistics_weight = batch_weight(self.context.job, samples);
        self.device.all_reduce(GradientShare { samples, statistics_weight }).map_err(group_lost)?;
        held.gradient = Gradient::Averaged;
        Ok(())
    }

    /// Takes the step after `step`, whose commit the reply carries.
    fn take_step(&mut self, step: u64, reply: &Reply) -> Result<(), Error> {
        let Version { generation, commit, .. } = &reply.version;
        let commit = commit.as_ref().filter(|_| reply.version.step == step + 1);
        let commit = commit.ok_or_else(|| group_lost("this worker has missed a step"))?;
        self.average_gradients(&commit.batches)?;

        let optimizer = &self.context.job.model().optimizer.dense;
        let moment = StepContext { step, total_steps: reply.total_steps, scale: commit.scale };
        let updates = self.host.updates(optimizer, moment, |start| step.saturating_sub(start));
        let average_rate = self.host.average_rate(step..step + 1);
        self.device.update(&updates, average_rate).map_err(device_failed)?;
        self.held =
            Some(HeldWeights { generation: *generation, step: step + 1, gradient: Gradient::None });
        Ok(())
    }
}

impl DenseSync for AllReduce<'_> {
    fn pulls_weights(&self) -> bool {
        false
    }

    fn after_step(&mut self, push: &mut Push) {
        if let Some(held) = &mut self.held {
            held.gradient = Gradient::Own { batch: push.batch, samples: push.samples };
        }
    }

    fn catch_up(&mut self, reply: &Reply, _: &mut Vec<f32>) -> Result<(), Error> {
        let version = &reply.version;
        if self.held.take_if(|held| held.generation != version.generation).is_some() {
            self.device.disconnect();
        }
        match &self.held {
            _ if reply.replica.is_none() => Ok(()),
            None => self.join_group(version),
            Some(held) if held.step == version.step => Ok(()),
            Some(held) => self.take_step(held.step, reply),
        }
    }

    fn may_train(&self, reply: &Reply) -> bool {
        reply.replica.is_some()
    }

    fn merge(&mut self, reply: &Reply) -> Result<Option<Report>, Error> {
        if !matches!(reply.directive, Directive::Contribute { .. }) {
            return Ok(None);
        }
        let Some(state) = &reply.replica else { return Ok(None) };
        let flat = self.device.state().map_err(device_failed)?;
        if !self.context.pool.isa().all_finite(&flat) {
            return Err(xdl_executor::Error::Diverged.into());
        }
        self.host.import_flat(&flat);
        let contribution = Contribution {
            merge: state.next_merge,
            worker: self.context.index,
            with_state: true,
            values: self.host.export_whole(),
        };
        self.context.connections.replicas.contribute(&reply.version, contribution)?;
        Ok(Some(Report::Contributed { merge: state.next_merge }))
    }

    fn member(&self) -> Option<Member> {
        Some(Member { incarnation: self.incarnation, address: String::new() })
    }

    fn unpushed_squared_norm(&mut self, batches: &[u64]) -> Result<f64, Error> {
        self.average_gradients(batches)?;
        self.device.squared_norm().map_err(group_lost)
    }

    fn last_squared_norm(&self, _: &Push, _: usize) -> f64 {
        self.device.last_squared_norm()
    }
}

impl Drop for AllReduce<'_> {
    fn drop(&mut self) {
        self.device.disconnect();
    }
}
