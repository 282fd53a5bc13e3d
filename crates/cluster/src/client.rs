//! Calls the servers, and gives up on one that has been silent for too long.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tonic::{Code, Status};
use xdl_model_server::Error;
use xdl_rpc::{Answer, Call, Transport, root_cause};

use crate::wire::errors::read_error;

const SHORTEST_RETRY_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_RETRY_PAUSE: Duration = Duration::from_millis(500);

pub(crate) struct ClusterClient {
    pub transport: Arc<dyn Transport>,
    /// How long another process may be silent.
    pub peer_timeout: Duration,
    /// Each server as the log names it.
    names: Vec<String>,
    /// Set for each server that did not answer its last call.
    silences: Mutex<Vec<Option<Silence>>>,
}

#[derive(Clone, Copy)]
struct Silence {
    /// When the first call failed. That call may have been long because this process was frozen.
    since: Duration,
    is_logged: bool,
}

/// What a failed call means, and the gRPC code that it came with.
pub(crate) struct CallError {
    pub error: Error,
    pub code: Code,
}

impl CallError {
    /// A loss is acted on only once all servers are there, so that it costs one rollback.
    fn urgency(&self) -> u8 {
        match self.error {
            Error::Lost(_) => 0,
            Error::Late => 1,
            Error::Unreachable => 2,
            _ => 3,
        }
    }
}

impl ClusterClient {
    pub fn new(
        transport: Arc<dyn Transport>,
        addresses: &[String],
        peer_timeout: Duration,
    ) -> ClusterClient {
        let name = |(index, address)| format!("server {index} ({address})");
        ClusterClient {
            transport,
            peer_timeout,
            names: addresses.iter().enumerate().map(name).collect(),
            silences: Mutex::new(vec![None; addresses.len()]),
        }
    }

    pub fn servers(&self) -> usize {
        self.names.len()
    }

    /// Tries each call once, and gives all the answers or the most urgent error. If a server does
    /// not answer, it pauses before it says so, and longer the longer that server has been silent.
    pub fn call(&self, calls: Vec<(usize, Call)>) -> Result<Vec<Answer>, CallError> {
        let servers: Vec<usize> = calls.iter().map(|(server, _)| *server).collect();
        let results = self.transport.call(calls);

        let mut silences = self.silences.lock().expect("no panic under the lock");
        let now = self.transport.now();
        let mut answers = Vec::with_capacity(servers.len());
        let mut errors = Vec::new();
        for (&server, result) in servers.iter().zip(results) {
            match result {
                Ok(answer) => {
                    silences[server] = None;
                    answers.push(answer);
                }
                Err(status) => {
                    let error = self.note_failure(server, &status, &mut silences[server], now);
                    errors.push(CallError { error, code: status.code() });
                }
            }
        }
        let silent = servers.iter().filter_map(|&server| silences[server]);
        let longest_silence = silent.map(|silence| now - silence.since).max();
        drop(silences);

        if let Some(silence) = longest_silence {
            self.transport.sleep((silence / 4).clamp(SHORTEST_RETRY_PAUSE, LONGEST_RETRY_PAUSE));
        }
        match errors.into_iter().max_by_key(CallError::urgency) {
            Some(error) => Err(error),
            None => Ok(answers),
        }
    }

    /// Brings a server's silence up to date, and returns what its failed call means.
    fn note_failure(
        &self,
        server: usize,
        status: &Status,
        silence: &mut Option<Silence>,
        now: Duration,
    ) -> Error {
        let name = &self.names[server];
        let error = read_error(status, name);
        if !matches!(error, Error::Unreachable) {
            *silence = None;
            return error;
        }
        let silence = silence.get_or_insert(Silence { since: now, is_logged: false });
        let timeout = self.peer_timeout;
        let why = root_cause(status);
        if now - silence.since > timeout {
            let help =
                "start it again, or check --ps-hosts and the network; the same commands resume";
            return Error::Failed(format!(
                "{name} has not answered for {timeout:?}: {why}\n  help: {help}"
            ));
        }
        if now - silence.since > LONGEST_RETRY_PAUSE && !silence.is_logged {
            tracing::warn!("waiting for {name}: {why}");
            silence.is_logged = true;
        }
        Error::Unreachable
    }
}
