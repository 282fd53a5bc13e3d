//! A server other than server 0: it holds a shard until the run ends.

use std::time::Instant;

use xdl_job::{Error, Job};
use xdl_rpc::proto::HeartbeatRequest;
use xdl_rpc::proto::heartbeat_request::Sender;
use xdl_rpc::{Port, ServerPlace};

use super::timing::{CHECK_INTERVAL, LAST_SAVE_TIMEOUT, LINGER};
use crate::cluster::{Cluster, Exit, network_error};
use crate::remote_coordinator::{RemoteCoordinator, heartbeat};
use crate::server::{Server, ServerConfig, ServerHost, StartFailure};
use crate::wire::errors::write_error;

impl Cluster {
    /// Runs the server with this index, which is not 0.
    pub fn other_server(self, index: usize, port: Port) -> Result<Exit, Error> {
        let run = self.run_folder()?;
        let coordinator = self.remote_coordinator(&run)?;
        let job_hash = self.job_hash();
        let place = ServerPlace { index, servers: self.addresses.len() };
        let sender = Sender::Server(index as u32);
        let Cluster { model, workers, pool, metrics, stop_requests, .. } = self;
        let metrics = metrics.map(Port::serve_health).transpose().map_err(network_error)?;

        let serve = {
            let coordinator = coordinator.clone();
            move || {
                // Server 0 may be waiting for its first rows.
                let not_yet = write_error(xdl_model_server::Error::Late);
                let joined = port.refuse_during(not_yet, || coordinator.join(sender));
                if let Some(ending) = joined.map_err(network_error)?? {
                    return Ok(ending);
                }
                let network = Job::stored(model, &run)?.network;
                let side_inputs = match network.load_side_inputs(&pool, place.partitions()) {
                    Ok(side_inputs) => side_inputs,
                    Err(error) => {
                        // The workers hear of it when they call, and end the run.
                        StartFailure::serve(port, error.to_string()).map_err(network_error)?;
                        tracing::warn!(
                            "cannot start, and stays only to tell the others why: {error}"
                        );
                        coordinator.wait_for_ending(sender)?;
                        return Err(error.into());
                    }
                };
                let server = Server::new(ServerConfig {
                    network,
                    pool,
                    run,
                    place,
                    workers,
                    coordinator: None,
                    side_inputs,
                    transport: coordinator.client.transport.clone(),
                });
                if let Some(metrics) = metrics {
                    metrics.show(server.metrics());
                }
                tracing::info!("listening on {}", port.address());
                ServerHost::start(server, port, job_hash).map_err(network_error)?;
                coordinator.wait_for_ending(sender)
            }
        };
        match stop_requests.run_until_stopped(serve)? {
            Some(ending) => Exit::after(ending),
            None => {
                save_before_leaving(&coordinator, sender);
                Ok(Exit::Left)
            }
        }
    }
}

/// Asks for a checkpoint, and waits a while for one that holds the steps so far.
fn save_before_leaving(coordinator: &RemoteCoordinator, sender: Sender) {
    let farewell = HeartbeatRequest { leaves: true, ..heartbeat(sender) };
    let Some(asked_at) = coordinator.try_heartbeat(farewell, LINGER) else { return };
    let since = Instant::now();
    while let Some(time_left) = LAST_SAVE_TIMEOUT.checked_sub(since.elapsed()) {
        let Some(now) = coordinator.try_heartbeat(heartbeat(sender), time_left) else { return };
        // A rollback may have taken the run back to before the step at which it was asked.
        if now.saved_step >= asked_at.step.min(now.step) || now.ending.is_some() {
            return;
        }
        std::thread::sleep(CHECK_INTERVAL);
    }
}
