//! The table of all RPCs, and everything that follows from it.
//!
//! To add an RPC, declare it in `proto/cluster.proto` and give it a line in the table at the end of
//! this file. Each RPC needs a request type of its own, since that type is what names the call.

use std::sync::Arc;

use prost::Message;
use tonic::metadata::MetadataMap;
use tonic::service::Routes;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::Channel;
use tonic::{Extensions, Request, Response, Status};

use crate::admission::Admission;
use crate::limits::MESSAGE_BYTES;
use crate::proto;

/// A request, which knows the type of its response.
pub trait Rpc: Into<Call> {
    type Response;

    /// Takes the response out of the answer to such a request.
    fn response(answer: Answer) -> Self::Response;
}

/// What a process does with the calls that reach its port.
#[tonic::async_trait]
pub trait Handler: Send + Sync {
    /// The answer must be of the call's own kind. Work that may block belongs in
    /// [`run_blocking`](crate::run_blocking).
    async fn handle(self: Arc<Self>, call: Call) -> Result<Answer, Status>;
}

/// Implements each of tonic's service traits by passing the calls on to a handler.
struct Dispatcher(Arc<dyn Handler>);

macro_rules! rpc_table {
    ($(
        $service:ident (
            $client_module:ident :: $client:ident,
            $server_module:ident :: $server:ident
        ) {
            $($name:ident = $method:ident ($request:ident) -> $response:ident;)*
        }
    )*) => {
        /// A service of `proto/cluster.proto`.
        #[derive(Clone, Copy, Debug)]
        pub enum Service {
            $($service,)*
        }

        /// The request of any RPC.
        #[derive(Clone, Debug)]
        pub enum Call {
            $($($name(proto::$request),)*)*
        }

        /// The response of any RPC.
        #[derive(Clone, Debug)]
        #[expect(clippy::large_enum_variant, reason = "the large kind is also the most common")]
        pub enum Answer {
            $($($name(proto::$response),)*)*
        }

        impl Service {
            /// Routes this service's calls to `handler`, if `admission` lets them in.
            pub(crate) fn add_to(
                self,
                routes: Routes,
                handler: Arc<dyn Handler>,
                admission: Admission,
            ) -> Routes {
                match self {
                    $(Service::$service => {
                        let server = proto::$server_module::$server::new(Dispatcher(handler))
                            .max_decoding_message_size(MESSAGE_BYTES);
                        routes.add_service(InterceptedService::new(server, admission))
                    })*
                }
            }
        }

        impl Call {
            /// The size of the encoded message.
            pub fn bytes(&self) -> usize {
                match self {
                    $($(Call::$name(message) => message.encoded_len(),)*)*
                }
            }

            pub(crate) async fn send(
                self,
                channel: Channel,
                headers: MetadataMap,
            ) -> Result<Answer, Status> {
                match self {
                    $($(Call::$name(message) => {
                        let mut client = proto::$client_module::$client::new(channel)
                            .max_decoding_message_size(MESSAGE_BYTES);
                        let request = Request::from_parts(headers, Extensions::new(), message);
                        Ok(Answer::$name(client.$method(request).await?.into_inner()))
                    })*)*
                }
            }
        }

        impl Answer {
            /// The size of the encoded message.
            pub fn bytes(&self) -> usize {
                match self {
                    $($(Answer::$name(message) => message.encoded_len(),)*)*
                }
            }
        }

        $($(
            impl From<proto::$request> for Call {
                fn from(request: proto::$request) -> Call {
                    Call::$name(request)
                }
            }

            impl Rpc for proto::$request {
                type Response = proto::$response;

                fn response(answer: Answer) -> proto::$response {
                    match answer {
                        Answer::$name(response) => response,
                        _ => unreachable!("each call has one kind of answer"),
                    }
                }
            }
        )*)*

        $(
            #[tonic::async_trait]
            impl proto::$server_module::$service for Dispatcher {
                $(async fn $method(
                    &self,
                    request: Request<proto::$request>,
                ) -> Result<Response<proto::$response>, Status> {
                    let answer = self.0.clone().handle(request.into_inner().into()).await?;
                    Ok(Response::new(proto::$request::response(answer)))
                })*
            }
        )*
    };
}

// A service comes with the names that tonic gives its client and its server. A line reads:
// the variant of `Call` and `Answer` = tonic's method(the request) -> the response.
rpc_table! {
    ModelServer(model_server_client::ModelServerClient, model_server_server::ModelServerServer) {
        Restore = restore(RestoreRequest) -> Empty;
        Pull = pull(PullRequest) -> PullResponse;
        Push = push(PushRequest) -> PullResponse;
        Measure = measure(MeasureRequest) -> MeasureResponse;
        CountRows = count_rows(Version) -> RowCounts;
        BeginSave = begin_save(BeginSaveRequest) -> BeginSaveResponse;
        FinishSave = finish_save(FinishSaveRequest) -> FinishSaveResponse;
        Exchange = exchange(ExchangeRequest) -> Empty;
        Share = share(ShareRequest) -> Floats;
        Fetch = fetch(FetchRequest) -> Floats;
        Contribute = contribute(ContributeRequest) -> Empty;
    }
    TableServer(table_server_client::TableServerClient, table_server_server::TableServerServer) {
        Hold = hold(HoldRequest) -> HoldResponse;
        Lookup = lookup(LookupRequest) -> LookupResponse;
        Describe = describe(DescribeRequest) -> DescribeResponse;
        CopyRows = copy_rows(CopyRowsRequest) -> CopyRowsResponse;
    }
    Peer(peer_client::PeerClient, peer_server::PeerServer) {
        Give = give(GiveRequest) -> Empty;
    }
    Coordinator(coordinator_client::CoordinatorClient, coordinator_server::CoordinatorServer) {
        Poll = poll(PollRequest) -> PollResponse;
        Heartbeat = heartbeat(HeartbeatRequest) -> HeartbeatResponse;
    }
}
