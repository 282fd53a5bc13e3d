//! [`Transport`] over gRPC.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use dashmap::DashMap;
use tokio::runtime::{Builder, Runtime};
use tonic::metadata::AsciiMetadataValue;
use tonic::transport::{Channel, Endpoint};
use tonic::{Request, Status};

use xdl_worker::Error;

use crate::metrics::Traffic;
use crate::proto::coordinator_client::CoordinatorClient;
use crate::proto::model_server_client::ModelServerClient;
use crate::proto::peer_client::PeerClient;
use crate::proto::table_server_client::TableServerClient;
use crate::wire::MESSAGE_BYTES;
use crate::{Answer, Call, Security, Transport};

/// Large frames and windows let a step's tensors through in a few system calls.
pub(crate) const FRAME_BYTES: u32 = 1 << 20;
pub(crate) const WINDOW_BYTES: u32 = 64 << 20;
/// Loading a large table may take this many times the deadline of other calls.
const STORAGE_PATIENCE: u32 = 6;
/// The same for a read-only server, whose other calls have seconds.
const HOLD_PATIENCE: Duration = Duration::from_secs(3600);

/// It only moves bytes: handlers run on blocking threads, and compute on the pool.
pub(crate) static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let threads = std::thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(8));
    let mut builder = Builder::new_multi_thread();
    builder
        .worker_threads(threads)
        .max_blocking_threads(64)
        .thread_name("xdl-network")
        .enable_all()
        .build()
        .expect("threads for the network")
});

pub struct Client {
    channels: Vec<Channel>,
    /// Other workers, by address. One that restarts at another leaves an idle entry behind.
    peers: DashMap<String, Channel>,
    security: Security,
    job: AsciiMetadataValue,
    lease: Duration,
    timeout: Duration,
    began: Instant,
}

impl Client {
    /// It connects when it is first used, and again, by name, whenever a connection is lost.
    pub fn new(
        addresses: &[String],
        security: &Security,
        job: &str,
        [lease, timeout]: [Duration; 2],
    ) -> Result<Client, Error> {
        let mut client = Client {
            channels: Vec::new(),
            peers: DashMap::new(),
            security: security.clone(),
            job: job.parse().expect("hexadecimal digits"),
            lease,
            timeout,
            began: Instant::now(),
        };
        client.channels = addresses
            .iter()
            .map(|address| client.channel(address).map_err(Error::Other))
            .collect::<Result<_, _>>()?;
        Ok(client)
    }

    fn channel(&self, address: &str) -> Result<Channel, String> {
        let (_entered, tls) = (RUNTIME.enter(), self.security.client_tls());
        // A busy machine may answer a ping late, and must not lose its connections for that.
        let patience = self.lease.max(Duration::from_secs(3));
        let scheme = if tls.is_some() { "https" } else { "http" };
        let endpoint = Endpoint::from_shared(format!("{scheme}://{address}")).map(|endpoint| {
            endpoint
                .connect_timeout(patience)
                // A frozen peer keeps its connection open, and only unanswered pings show it.
                .http2_keep_alive_interval(patience / 2)
                .keep_alive_timeout(patience)
                .max_frame_size(FRAME_BYTES)
                .initial_stream_window_size(WINDOW_BYTES)
                .initial_connection_window_size(WINDOW_BYTES)
        });
        let endpoint =
            endpoint.and_then(|endpoint| tls.into_iter().try_fold(endpoint, Endpoint::tls_config));
        endpoint
            .map(|endpoint| endpoint.connect_lazy())
            .map_err(|error| format!("cannot use the address {address}, or --tls-ca: {error:?}"))
    }

    pub async fn send(&self, server: usize, call: Call) -> Result<Answer, Status> {
        self.send_on(self.channels[server].clone(), call).await
    }

    async fn send_on(&self, channel: Channel, call: Call) -> Result<Answer, Status> {
        macro_rules! ask {
            ($client:ident . $method:ident ($message:expr)) => {{
                let mut request = Request::new($message);
                self.security.sign(&self.job, request.metadata_mut());
                $client::new(channel)
                    .max_decoding_message_size(MESSAGE_BYTES)
                    .$method(request)
                    .await?
                    .into_inner()
            }};
        }
        let timeout = match call {
            Call::Restore(_) | Call::BeginSave(_) => self.timeout * STORAGE_PATIENCE,
            Call::Hold(_) => HOLD_PATIENCE,
            _ => self.timeout,
        };
        let (sent, traffic) = (call.bytes(), Traffic::of(&call));
        if sent > MESSAGE_BYTES {
            return Err(Status::out_of_range(
                "a message is over the limit of 1 GiB; lower `data.batch_size`, or add servers",
            ));
        }
        let answered = async {
            Ok::<_, Status>(match call {
                Call::Restore(message) => Answer::Restore(ask!(ModelServerClient.restore(message))),
                Call::Pull(message) => Answer::Pull(ask!(ModelServerClient.pull(message))),
                Call::Push(message) => Answer::Push(ask!(ModelServerClient.push(message))),
                Call::Measure(message) => Answer::Measure(ask!(ModelServerClient.measure(message))),
                Call::CountRows(message) => {
                    Answer::CountRows(ask!(ModelServerClient.count_rows(message)))
                }
                Call::BeginSave(message) => {
                    Answer::BeginSave(ask!(ModelServerClient.begin_save(message)))
                }
                Call::FinishSave(message) => {
                    Answer::FinishSave(ask!(ModelServerClient.finish_save(message)))
                }
                Call::Hold(message) => Answer::Hold(ask!(TableServerClient.hold(message))),
                Call::Lookup(message) => Answer::Lookup(ask!(TableServerClient.lookup(message))),
                Call::Exchange(message) => {
                    Answer::Exchange(ask!(ModelServerClient.exchange(message)))
                }
                Call::Share(message) => Answer::Share(ask!(ModelServerClient.share(message))),
                Call::Fetch(message) => Answer::Fetch(ask!(ModelServerClient.fetch(message))),
                Call::Contribute(message) => {
                    Answer::Contribute(ask!(ModelServerClient.contribute(message)))
                }
                Call::Give(message) => Answer::Give(ask!(PeerClient.give(message))),
                Call::Poll(message) => Answer::Poll(ask!(CoordinatorClient.poll(message))),
                Call::Heartbeat(message) => {
                    Answer::Heartbeat(ask!(CoordinatorClient.heartbeat(message)))
                }
            })
        };
        let answer = tokio::time::timeout(timeout, answered)
            .await
            .map_err(|_| Status::deadline_exceeded("the call timed out"))??;
        traffic.add(sent, answer.bytes());
        Ok(answer)
    }
}

impl Transport for Client {
    fn call(&self, calls: Vec<(usize, Call)>) -> Vec<Result<Answer, Status>> {
        RUNTIME.block_on(futures_util::future::join_all(
            calls.into_iter().map(|(server, call)| self.send(server, call)),
        ))
    }

    fn call_peers(&self, calls: Vec<(String, Call)>) -> Vec<Result<Answer, Status>> {
        let send = |(address, call): (String, Call)| {
            let channel = self
                .peers
                .entry(address.clone())
                .or_try_insert_with(|| self.channel(&address))
                .map(|channel| channel.clone());
            async { self.send_on(channel.map_err(Status::invalid_argument)?, call).await }
        };
        let sends: Vec<_> = calls.into_iter().map(send).collect();
        RUNTIME.block_on(futures_util::future::join_all(sends))
    }

    fn now(&self) -> Duration {
        self.began.elapsed()
    }

    fn sleep(&self, time: Duration) {
        std::thread::sleep(time);
    }
}
