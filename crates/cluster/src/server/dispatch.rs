//! Passes each call to its handler.

use std::time::Duration;

use tonic::Status;
use xdl_rpc::{Answer, Call};

use super::state::Server;

impl Server {
    /// `now` is the time since any fixed moment.
    pub fn answer(&self, call: Call, now: Duration) -> Result<Answer, Status> {
        match call {
            // server/weights.rs
            Call::Pull(request) => self.pull(request).map(Answer::Pull),
            Call::Push(request) => self.push(request).map(Answer::Push),
            // server/store.rs
            Call::Restore(request) => self.restore(request).map(Answer::Restore),
            Call::Measure(request) => self.measure(request).map(Answer::Measure),
            Call::CountRows(request) => self.count_rows(request).map(Answer::CountRows),
            Call::BeginSave(request) => self.begin_save(request).map(Answer::BeginSave),
            Call::FinishSave(request) => self.finish_save(request).map(Answer::FinishSave),
            // server/coordinator.rs
            Call::Poll(request) => self.poll(request, now).map(Answer::Poll),
            Call::Heartbeat(request) => self.heartbeat(request, now).map(Answer::Heartbeat),
            // modes/replicas.rs
            Call::Fetch(request) => self.fetch(request).map(Answer::Fetch),
            Call::Contribute(request) => self.contribute(request).map(Answer::Contribute),
            // modes/server_towers.rs
            Call::Exchange(request) => self.exchange(request).map(Answer::Exchange),
            Call::Share(request) => self.share(request).map(Answer::Share),

            Call::Give(_)
            | Call::Hold(_)
            | Call::Lookup(_)
            | Call::Describe(_)
            | Call::CopyRows(_) => Err(Status::unimplemented("this is a server of a training run")),
        }
    }
}
