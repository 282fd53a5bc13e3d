//! [`Transport`] over gRPC.

use std::time::{Duration, Instant};

use dashmap::DashMap;
use futures_util::future::join_all;
use tonic::Status;
use tonic::metadata::{AsciiMetadataValue, MetadataMap};
use tonic::transport::{Channel, Endpoint};

use crate::admission::JOB_HEADER;
use crate::calls::{Answer, Call, Rpc};
use crate::error::Error;
use crate::limits::{FRAME_BYTES, MESSAGE_BYTES, WINDOW_BYTES};
use crate::runtime::{RUNTIME, wait_for};
use crate::security::Security;
use crate::traffic::Traffic;
use crate::transport::Transport;

/// Loading a large table may take this many times the timeout of other calls.
const STORAGE_TIMEOUT_FACTOR: u32 = 6;
/// A busy machine may answer a ping late, and must not lose its connections for that.
const SHORTEST_CONNECTION_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug)]
pub struct Timeouts {
    /// How long the other end may take to accept a connection, or to answer a ping.
    pub connection: Duration,
    /// How long a call may take, unless it waits for storage.
    pub call: Duration,
}

pub struct Client {
    servers: Vec<Channel>,
    /// Other workers, by address. One that restarts at another leaves an idle entry behind.
    peers: DashMap<String, Channel>,
    security: Security,
    job: AsciiMetadataValue,
    timeouts: Timeouts,
    began: Instant,
}

impl Client {
    /// It connects when it is first used, and again, by name, whenever a connection is lost. The
    /// servers take only calls whose `job` is their own.
    pub fn new(
        addresses: &[String],
        security: &Security,
        job: &str,
        timeouts: Timeouts,
    ) -> Result<Client, Error> {
        let mut client = Client {
            servers: Vec::new(),
            peers: DashMap::new(),
            security: security.clone(),
            job: job.parse().expect("a job's name is ASCII"),
            timeouts,
            began: Instant::now(),
        };
        for address in addresses {
            let channel = client.open_channel(address)?;
            client.servers.push(channel);
        }
        Ok(client)
    }

    fn open_channel(&self, address: &str) -> Result<Channel, Error> {
        let unusable = |error| {
            Error::Network(format!("cannot use the address {address}, or --tls-ca: {error:?}"))
        };
        let _entered = RUNTIME.enter();
        let tls = self.security.client_tls();
        let scheme = if tls.is_some() { "https" } else { "http" };
        let timeout = self.timeouts.connection.max(SHORTEST_CONNECTION_TIMEOUT);
        let mut endpoint = Endpoint::from_shared(format!("{scheme}://{address}"))
            .map_err(unusable)?
            .connect_timeout(timeout)
            // A frozen peer keeps its connection open, and only unanswered pings show it.
            .http2_keep_alive_interval(timeout / 2)
            .keep_alive_timeout(timeout)
            .max_frame_size(FRAME_BYTES)
            .initial_stream_window_size(WINDOW_BYTES)
            .initial_connection_window_size(WINDOW_BYTES);
        if let Some(tls) = tls {
            endpoint = endpoint.tls_config(tls).map_err(unusable)?;
        }
        Ok(endpoint.connect_lazy())
    }

    fn peer_channel(&self, address: &str) -> Result<Channel, Status> {
        match self.peers.entry(address.to_owned()).or_try_insert_with(|| self.open_channel(address))
        {
            Ok(channel) => Ok(channel.clone()),
            Err(error) => Err(Status::invalid_argument(error.to_string())),
        }
    }

    /// The job and the token, which every call carries.
    fn headers(&self) -> MetadataMap {
        let mut headers = MetadataMap::new();
        headers.insert(JOB_HEADER, self.job.clone());
        if let Some(token) = &self.security.token {
            token.add_to(headers.as_mut());
        }
        headers
    }

    /// One call, for a task on the network's threads. Dropping the future cancels it.
    pub async fn ask<R: Rpc>(&self, server: usize, request: R) -> Result<R::Response, Status> {
        self.send(self.servers[server].clone(), request.into()).await.map(R::response)
    }

    fn send(&self, channel: Channel, call: Call) -> impl Future<Output = Outcome> + use<> {
        let timeout = match call {
            Call::Restore(_) | Call::BeginSave(_) => self.timeouts.call * STORAGE_TIMEOUT_FACTOR,
            // It does no work, and so stands in for a ping.
            Call::Hold(_) => self.timeouts.connection,
            _ => self.timeouts.call,
        };
        send_within(timeout, channel, self.headers(), call)
    }
}

type Outcome = Result<Answer, Status>;

async fn send_within(
    timeout: Duration,
    channel: Channel,
    headers: MetadataMap,
    call: Call,
) -> Outcome {
    let traffic = Traffic::of(&call);
    let sent_bytes = call.bytes();
    if sent_bytes > MESSAGE_BYTES {
        return Err(Status::out_of_range(
            "a message is over the limit of 1 GiB; lower `data.batch_size`, or add servers",
        ));
    }
    let answer = match tokio::time::timeout(timeout, call.send(channel, headers)).await {
        Ok(answer) => answer?,
        Err(_) => return Err(Status::deadline_exceeded("the call timed out")),
    };
    traffic.add_sent(sent_bytes);
    traffic.add_received(answer.bytes());
    Ok(answer)
}

impl Transport for Client {
    fn call(&self, calls: Vec<(usize, Call)>) -> Vec<Outcome> {
        let send = |(server, call): (usize, Call)| self.send(self.servers[server].clone(), call);
        wait_for(join_all(calls.into_iter().map(send)))
    }

    fn call_peers(&self, calls: Vec<(String, Call)>) -> Vec<Outcome> {
        let mut sends = Vec::new();
        for (address, call) in calls {
            let channel = self.peer_channel(&address);
            sends.push(async { self.send(channel?, call).await });
        }
        RUNTIME.block_on(join_all(sends))
    }

    fn now(&self) -> Duration {
        self.began.elapsed()
    }

    fn sleep(&self, time: Duration) {
        std::thread::sleep(time);
    }
}
