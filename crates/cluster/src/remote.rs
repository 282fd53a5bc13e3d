//! The store and the coordinator, as a process of a cluster reaches them.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use tonic::{Code, Status};
use xdl_checkpoint::{RunFolder, TableSize, TowerCounts};
use xdl_coordinator::{Directive, Ending, Round, Version};
use xdl_inference::Network;
use xdl_model_server::{
    Absent, Contribution, Error, Pull, Push, Save, Saved, Store, dense_span, exported_span,
};
use xdl_spec::Model;
use xdl_worker::{
    Changes, Coordination, Inbox, Poll, Reply, first_difference, stored_ending, unique_number,
};

use crate::layout::partitions_of;
use crate::peers::Mailbox;
use crate::proto;
use crate::wire::{Answer, Call, Invalid, Transport, control, require, tensors, understand};

const RETRY_PAUSE: Range<Duration> = Duration::from_millis(20)..Duration::from_millis(500);

pub(crate) static PROCESS: LazyLock<u64> = LazyLock::new(unique_number);

/// Calls to the servers, with a deadline for each one's silence.
pub(crate) struct Link {
    pub transport: Arc<dyn Transport>,
    pub model: Arc<Model>,
    pub run: RunFolder,
    /// Each server as the log names it.
    names: Vec<String>,
    /// Since when each has not answered, and whether that has been logged.
    silent: Mutex<Vec<Option<(Duration, bool)>>>,
    /// The last that this process has heard of, or 0.
    pub generation: AtomicU64,
    /// Set as the process leaves, so that no later poll takes a lease again.
    pub has_left: AtomicBool,
}

/// The coordinator's answer or, if it has gone because the run is over, the stored ending.
#[expect(clippy::large_enum_variant, reason = "it is matched at once, and never stored")]
pub(crate) enum Heard {
    Answer(Answer),
    Ended(Ending),
}

pub(crate) fn innermost(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), innermost)
}

impl Link {
    pub fn new(
        transport: Arc<dyn Transport>,
        model: Arc<Model>,
        run: RunFolder,
        addresses: &[String],
    ) -> Link {
        let names = addresses
            .iter()
            .enumerate()
            .map(|(index, address)| format!("server {index} ({address})"))
            .collect();
        Link {
            transport,
            model,
            run,
            names,
            silent: Mutex::new(vec![None; addresses.len()]),
            generation: AtomicU64::new(0),
            has_left: AtomicBool::new(false),
        }
    }

    /// Tries once. If a server does not answer, it pauses before it says so, ever longer.
    fn call(&self, calls: Vec<(usize, Call)>) -> Result<Vec<Answer>, (Error, Code)> {
        let servers: Vec<usize> = calls.iter().map(|(server, _)| *server).collect();
        let answers = self.transport.call(calls);
        let (mut silent, now) =
            (self.silent.lock().expect("no panic under the lock"), self.transport.now());
        let mut judge = |(server, answer): (usize, Result<Answer, Status>)| {
            let (name, was_silent) = (&self.names[server], silent[server].take());
            let status = match answer {
                Ok(answer) => return Ok(answer),
                Err(status) => status,
            };
            let error = understand(&status, name);
            if !matches!(error, Error::Unreachable) {
                return Err((error, status.code()));
            }
            // From the first failure: the call may have been long because this process was frozen.
            let (since, logged) = silent[server].insert(was_silent.unwrap_or((now, false)));
            let (timeout, why) = (
                self.model.train.peer_timeout,
                std::error::Error::source(&status).map_or(status.message().to_owned(), innermost),
            );
            if now - *since > timeout {
                let help =
                    "start it again, or check --ps-hosts and the network; the same commands resume";
                return Err((
                    Error::Failed(format!(
                        "{name} has not answered for {timeout:?}: {why}\n  help: {help}"
                    )),
                    status.code(),
                ));
            } else if now - *since > RETRY_PAUSE.end && !std::mem::replace(logged, true) {
                tracing::warn!("waiting for {name}: {why}");
            }
            Err((error, status.code()))
        };
        let answers: Vec<_> = servers.iter().copied().zip(answers).map(&mut judge).collect();
        let longest =
            servers.iter().filter_map(|&server| silent[server]).map(|(since, _)| now - since).max();
        drop(silent);
        longest.inspect(|silence| {
            self.transport.sleep((*silence / 4).clamp(RETRY_PAUSE.start, RETRY_PAUSE.end))
        });

        // A loss is acted on only once all servers are there, so that it costs one rollback.
        let urgency = |error: &Error| match error {
            Error::Lost(_) => 0,
            Error::Late => 1,
            Error::Unreachable => 2,
            _ => 3,
        };
        match answers
            .iter()
            .filter_map(|answer| answer.as_ref().err())
            .max_by_key(|(error, _)| urgency(error))
        {
            Some(worst) => Err(worst.clone()),
            None => answers.into_iter().collect(),
        }
    }

    /// Repeats a call to the coordinator until it is answered, so that no report is lost.
    pub fn coordinator(&self, call: Call) -> Result<Heard, xdl_worker::Error> {
        loop {
            if self.has_left.load(Ordering::SeqCst) {
                return Ok(Heard::Ended(Ending::Interrupted));
            }
            match self.call(vec![(0, call.clone())]) {
                Ok(mut answers) => return Ok(Heard::Answer(answers.remove(0))),
                Err((Error::Unreachable, _)) => {}
                Err((error, Code::PermissionDenied | Code::OutOfRange)) => {
                    return Err(xdl_worker::Error::Usage(
                        first_difference(&self.run, &self.model)
                            .map_or(error.to_string(), |key| format!("{error}\n  help: {key}")),
                    ));
                }
                Err((error, _)) => return Err(error.into()),
            }
            if let Some(ending) =
                stored_ending(&self.run, &self.model, self.generation.load(Ordering::Relaxed))?
            {
                return Ok(Heard::Ended(ending));
            }
        }
    }
}

pub(crate) struct Remote {
    pub link: Arc<Link>,
    pub network: Network,
    /// Under Ako.
    pub mailbox: Option<Arc<Mailbox>>,
}

pub(crate) fn unreadable(what: Invalid) -> Error {
    Error::Failed(format!("a server's answer is not valid: {what}"))
}

/// The message inside an answer of the given kind.
macro_rules! inside {
    ($kind:ident, $answer:expr) => {
        match $answer {
            Answer::$kind(message) => message,
            _ => unreachable!("each call has one kind of answer"),
        }
    };
}
pub(crate) use inside;

impl Remote {
    /// Makes one call to every server, and gives each answer with that server's partitions.
    fn ask_all(
        &self,
        call: impl Fn(Range<usize>) -> Call,
    ) -> Result<Vec<(Range<usize>, Answer)>, Error> {
        let servers = self.link.names.len();
        let shares = || (0..servers).map(|server| partitions_of(server, servers));
        let answers =
            self.link.call(shares().map(call).enumerate().collect()).map_err(|(error, _)| error)?;
        Ok(shares().zip(answers).collect())
    }
}

impl Store for Remote {
    fn restore(&self, generation: u64, step: u64, total_steps: u64) -> Result<(), Error> {
        self.ask_all(|_| Call::Restore(proto::RestoreRequest { generation, step, total_steps }))
            .map(drop)
    }

    fn pull(
        &self,
        version: &Version,
        Pull { ids, absent, rows, mut dense }: Pull,
    ) -> Result<(), Error> {
        let Network { model, graph, .. } = &self.network;
        let answers = self.ask_all(|partitions| {
            Call::Pull(proto::PullRequest {
                version: Some(control::write_version(version)),
                ids: ids
                    .iter()
                    .map(|distinct| {
                        tensors::copied(&distinct.ids[distinct.span(partitions.clone())])
                    })
                    .collect(),
                training: absent == Absent::Initial,
                wants_dense: dense.is_some(),
            })
        })?;
        let rounded = |dense: Option<&Range<usize>>| {
            tensors::rounded(&self.network, absent == Absent::Initial, dense)
        };
        rows.resize_with(ids.len(), Vec::new);
        for (partitions, answer) in answers {
            let answer = inside!(Pull, answer);
            require(answer.rows.len() == ids.len(), "it has rows for another number of tables")
                .map_err(unreadable)?;
            for (((rows, distinct), table), bytes) in
                rows.iter_mut().zip(ids).zip(&model.tables).zip(&answer.rows)
            {
                let span = distinct.span(partitions.clone());
                rows.resize(distinct.ids.len() * table.dim, 0.0);
                tensors::receive(
                    &mut rows[span.start * table.dim..span.end * table.dim],
                    bytes,
                    tensors::rounded_rows(&self.network, absent == Absent::Initial, table),
                )
                .map_err(unreadable)?;
            }
            if let Some(dense) = &mut dense {
                dense.resize(graph.layout.floats(), 0.0);
                let span = dense_span(&graph.layout, partitions);
                tensors::receive(&mut dense[span.clone()], &answer.dense, rounded(Some(&span)))
                    .map_err(unreadable)?;
            }
        }
        Ok(())
    }

    fn push(&self, version: &Version, push: Arc<Push>) -> Result<(), Error> {
        let version = || Some(control::write_version(version));
        self.ask_all(|partitions| {
            Call::Push(proto::PushRequest {
                version: version(),
                ..tensors::share_of_push(&self.network, &push, partitions)
            })
        })
        .map(drop)
    }

    fn measure(&self, version: &Version, batches: &[u64]) -> Result<Vec<f64>, Error> {
        let request = proto::MeasureRequest {
            version: Some(control::write_version(version)),
            batches: batches.to_vec(),
        };
        let answers = self.ask_all(|_| Call::Measure(request.clone()))?;
        Ok(answers
            .into_iter()
            .flat_map(|(_, answer)| inside!(Measure, answer).squared_norms)
            .collect())
    }

    fn count_rows(&self, version: &Version) -> Result<Vec<u64>, Error> {
        let mut sums = vec![0u64; self.network.model.tables.len()];
        for (_, answer) in self.ask_all(|_| Call::CountRows(control::write_version(version)))? {
            let counts = sums.iter_mut().zip(inside!(CountRows, answer).rows);
            counts.for_each(|(sum, rows)| *sum = sum.saturating_add(rows));
        }
        Ok(sums)
    }

    fn exchange(&self, version: &Version, round: &Round) -> Result<(), Error> {
        let (version, round) =
            (Some(control::write_version(version)), Some(control::write_round(round)));
        // A lone server has nothing to sum.
        for applies in
            [false, true].into_iter().filter(|&applies| applies || self.link.names.len() > 1)
        {
            self.ask_all(|_| {
                Call::Exchange(proto::ExchangeRequest { version: version.clone(), round, applies })
            })?;
        }
        Ok(())
    }

    fn fetch(&self, version: &Version, with_state: bool) -> Result<Vec<f32>, Error> {
        let (Network { model, graph, .. }, mut all) = (&self.network, Vec::new());
        let request =
            proto::FetchRequest { version: Some(control::write_version(version)), with_state };
        for (partitions, answer) in self.ask_all(|_| Call::Fetch(request.clone()))? {
            let span = exported_span(model, &graph.layout, partitions, with_state);
            all.resize(span.end, 0.0);
            tensors::fill(&mut all[span], &inside!(Fetch, answer).values).map_err(unreadable)?;
        }
        Ok(all)
    }

    fn contribute(
        &self,
        version: &Version,
        Contribution { round, worker, with_state, values }: Contribution,
    ) -> Result<(), Error> {
        let (Network { model, graph, .. }, all) = (&self.network, tensors::owned(values));
        let request = |partitions| {
            let span = exported_span(model, &graph.layout, partitions, with_state);
            let values = all.slice(span.start * size_of::<f32>()..span.end * size_of::<f32>());
            let version = Some(control::write_version(version));
            Call::Contribute(proto::ContributeRequest {
                version,
                round,
                worker: worker as u32,
                with_state,
                values,
            })
        };
        self.ask_all(request).map(drop)
    }

    fn begin_save(&self, version: &Version, parent: Option<u64>) -> Result<bool, Error> {
        let request =
            proto::BeginSaveRequest { version: Some(control::write_version(version)), parent };
        let answers = self.ask_all(|_| Call::BeginSave(request.clone()))?;
        Ok(answers.into_iter().all(|(_, answer)| inside!(BeginSave, answer).has_begun))
    }

    fn finish_save(
        &self,
        generation: u64,
        save: Save,
        waits: bool,
    ) -> Result<Option<Saved>, Error> {
        let request =
            proto::FinishSaveRequest { generation, save: Some(control::write_save(save)), waits };
        let model = &self.network.model;
        let mut all = Saved {
            files: Vec::new(),
            tables: vec![TableSize::default(); model.tables.len()],
            towers: vec![TowerCounts::default(); model.server_towers.len()],
        };
        for (_, answer) in self.ask_all(|_| Call::FinishSave(request))? {
            let Some(saved) = inside!(FinishSave, answer).saved else { return Ok(None) };
            let saved = control::read_saved(model, saved).map_err(unreadable)?;
            all.files.extend(saved.files);
            let towers = all.towers.iter_mut().zip(saved.towers).zip(&model.server_towers);
            for ((sum, counts), tower) in towers {
                if sum.content_checksum.is_some_and(|own| Some(own) != counts.content_checksum) {
                    return Err(Error::Failed(format!(
                        "server_towers.{}.content: the servers have read different content\n  help: give all the same files, and leave them unchanged while the run lasts",
                        tower.name
                    )));
                }
                sum.content_checksum = counts.content_checksum;
                sum.content_rows += counts.content_rows;
                sum.runs += counts.runs;
                sum.ids_without_content += counts.ids_without_content;
            }
            for (sum, size) in all.tables.iter_mut().zip(saved.tables) {
                *sum = TableSize::new(sum.rows + size.rows, sum.bytes + size.bytes);
            }
        }
        Ok(Some(all))
    }
}

impl Coordination for Remote {
    fn poll(&self, poll: Poll) -> Result<Reply, xdl_worker::Error> {
        let reply = match self.link.coordinator(Call::Poll(control::write_poll(
            &self.network.model,
            Poll { process: *PROCESS, ..poll },
        )))? {
            Heard::Answer(answer) => {
                control::read_reply(inside!(Poll, answer)).map_err(unreadable)?
            }
            Heard::Ended(ending) => Reply {
                directive: Directive::End(ending),
                version: Version::default(),
                total_steps: 0,
                score_parts: 0,
                briefing: None,
                standing: None,
            },
        };
        self.link.generation.fetch_max(reply.version.generation, Ordering::Relaxed);
        Ok(reply)
    }

    fn inbox(&self, _: usize) -> Result<(String, Arc<Inbox>), xdl_worker::Error> {
        let mailbox = self.mailbox.as_ref().expect("under Ako a worker listens");
        Ok((mailbox.address.clone(), mailbox.inbox.clone()))
    }

    fn give(
        &self,
        peers: &[&(usize, String)],
        changes: &Arc<Changes>,
    ) -> Result<Vec<usize>, xdl_worker::Error> {
        Ok(self
            .mailbox
            .as_ref()
            .expect("under Ako a worker listens")
            .give(&self.link, peers, changes)?)
    }
}
