//! Under Ako: a worker's port for its peers' changes, and its calls to theirs.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tonic::Status;
use xdl_kernels::Isa;
use xdl_model_server::Error;
use xdl_worker::{Changes, Inbox};

use crate::remote::{Link, innermost};
use crate::server::invalid;
use crate::wire::{require, tensors, understand};
use crate::{Answer, Call, proto};

const RETRY_PAUSE: Duration = Duration::from_millis(50);

pub(crate) struct Mailbox {
    /// As the peers are told it.
    pub address: String,
    pub inbox: Arc<Inbox>,
    /// The last message that was sent, and since when each peer has not taken it.
    silent: Mutex<(u64, BTreeMap<usize, Duration>)>,
}

impl Mailbox {
    pub fn new(address: String, floats: usize) -> Mailbox {
        Mailbox { address, inbox: Arc::new(Inbox::new(floats)), silent: Mutex::default() }
    }

    pub fn receive(&self, request: proto::GiveRequest) -> Result<Answer, Status> {
        let proto::GiveRequest { generation, round, sender, number, start, values } = request;
        let (start, len) = (start as usize, values.len() / size_of::<f32>());
        require(
            generation > 0 && start.saturating_add(len) <= self.inbox.floats,
            "its changes lie beyond the weights",
        )
        .map_err(invalid)?;
        let values = tensors::floats(Isa::best(), &values, len, 0).map_err(invalid)?;
        self.inbox.receive(&Changes { base: (generation, round), sender, number, start, values });
        Ok(Answer::Give(proto::Empty {}))
    }

    /// Tries once, and returns the peers that did not answer.
    pub fn give(
        &self,
        link: &Link,
        peers: &[&(usize, String)],
        changes: &Changes,
    ) -> Result<Vec<usize>, Error> {
        let Changes { base: (generation, round), sender, number, start, .. } = *changes;
        if !Isa::best().all_finite(&changes.values) {
            return Err(Error::Diverged("the dense layers".into()));
        }
        let values = tensors::copied(&changes.values);
        let call = Call::Give(proto::GiveRequest {
            generation,
            round,
            sender,
            number,
            start: start as u64,
            values,
        });
        let answers = link
            .transport
            .call_peers(peers.iter().map(|(_, address)| (address.clone(), call.clone())).collect());
        let (now, timeout, mut waiting) =
            (link.transport.now(), link.model.train.peer_timeout, Vec::new());
        let mut silent = self.silent.lock().expect("no panic under the lock");
        if silent.0 != number {
            *silent = (number, BTreeMap::new());
        }
        for (&(peer, address), answer) in peers.iter().zip(answers) {
            let (Err(status), name) = (answer, format!("worker {peer} ({address})")) else {
                continue;
            };
            let why =
                std::error::Error::source(&status).map_or(status.message().to_owned(), innermost);
            let since = *silent.1.entry(*peer).or_insert_with(|| {
                tracing::warn!("waiting for {name}: {why}");
                now
            });
            match understand(&status, &name) {
                Error::Unreachable if now - since <= timeout => waiting.push(*peer),
                Error::Unreachable => {
                    let help = "under Ako the workers must reach each other; give each a --listen that the others can";
                    return Err(Error::Failed(format!(
                        "{name} has not answered for {timeout:?}: {why}\n  help: {help}"
                    )));
                }
                refusal => return Err(refusal),
            }
        }
        drop(silent);
        if !waiting.is_empty() {
            link.transport.sleep(RETRY_PAUSE);
        }
        Ok(waiting)
    }
}
