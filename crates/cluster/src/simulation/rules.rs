//! The rules of the protocol that the world can defeat, to show that the checks would notice.

use xdl_rpc::Call;
use xdl_rpc::proto::PollRequest;

use crate::server::Server;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Without {
    /// A server applies a batch once.
    Deduplication,
    /// A lease runs out.
    Leases,
    /// A batch is reported only when every server has its gradient.
    AllPushes,
    /// A worker takes each message of a peer once.
    Numbering,
    /// A server that has made a step by mandate can still give the weights from before it.
    RecentPulls,
    /// A head start's weights count towards the batch's staleness.
    Backdating,
}

impl Without {
    pub const ALL: [Without; 6] = [
        Without::Deduplication,
        Without::Leases,
        Without::AllPushes,
        Without::Numbering,
        Without::RecentPulls,
        Without::Backdating,
    ];

    /// Changes a call as it reaches `server`, or that server.
    pub fn tamper(self, server: &Server, call: &mut Call) {
        match (self, call) {
            (Without::RecentPulls, _) => *server.recent_pulls.lock().unwrap() = Default::default(),
            (Without::Backdating, Call::Poll(PollRequest { head_start: Some(start), .. })) => {
                start.step = u64::MAX;
            }
            _ => {}
        }
    }
}
