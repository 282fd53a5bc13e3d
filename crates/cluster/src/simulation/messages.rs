//! Messages that are malformed or out of range get an error, and change nothing.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use prost::Message;
use tonic::Code;
use xdl_worker::{Conductor, Opened};

use super::Trial;
use super::between::Between;
use crate::proto::poll_request::{Report, Reviewed, Scored, Trained, Written};
use crate::proto::*;
use crate::wire::tensors::copied;
use crate::{Answer, Call, Server};

const NOW: Duration = Duration::ZERO;

fn version() -> Option<Version> {
    Some(Version { generation: 1, step: 0, ..Version::default() })
}

/// Server 0 of 2, in asynchronous mode, where any push that got through would show at once.
fn server(trial: &Trial) -> (Server, PushRequest) {
    server_for(trial, 1, &[])
}

pub(super) fn server_for(trial: &Trial, workers: usize, flags: &[String]) -> (Server, PushRequest) {
    let job = trial.job(&[flags, &["train.mode=async".into()]].concat());
    let run = trial.run_folder("run");
    let conductor = Conductor::new(
        Opened::new(job.clone(), run.clone()).unwrap(),
        job.config(workers, Duration::MAX).unwrap(),
        NOW,
    )
    .unwrap();
    let dense = copied(&vec![1f32; job.network.graph.layout.floats()]);
    let supplies = job.network.load_content(&trial.pool, 0..128).unwrap();
    let server = Server::new(
        job.network,
        trial.pool.clone(),
        run,
        [0, 2],
        workers,
        Some(conductor),
        (supplies, Arc::new(Between::new(1))),
    );
    server
        .answer(Call::Restore(RestoreRequest { generation: 1, step: 0, total_steps: 24 }), NOW)
        .unwrap();
    let own = (0..).find(|&id| xdl_batch::id::partition(id) < 128).unwrap();
    let (ids, gradients) =
        (vec![copied(&[own]), Bytes::new()], vec![copied(&[1f32]), Bytes::new()]);
    (
        server,
        PushRequest {
            version: version(),
            batch: 0,
            samples: 2,
            ids,
            gradients,
            counts: Vec::new(),
            dense,
            apply_now: Some(1.0),
        },
    )
}

fn poll(report: Report) -> PollRequest {
    PollRequest { generation: 1, term: 1, report: Some(report), ..PollRequest::default() }
}

#[test]
fn a_bad_message_is_refused_and_changes_nothing() {
    let trial = Trial::new();
    let (server, push) = server(&trial);
    let pull = PullRequest {
        version: version(),
        ids: push.ids.clone(),
        training: true,
        wants_dense: true,
    };
    let state = || match server.answer(Call::Pull(pull.clone()), NOW).unwrap() {
        Answer::Pull(weights) => (weights, server.conductor().unwrap().coordinator().revision()),
        _ => unreachable!(),
    };
    let before = state();
    let foreign = copied(&[(0u64..).find(|&id| xdl_batch::id::partition(id) >= 128).unwrap()]);
    let trained = Trained {
        batch: 0,
        samples: 2,
        losses: vec![0.5],
        null_labels: vec![0],
        scored: None,
        ends_stream: false,
    };
    let finished = Some(Ending { kind: ending::Kind::Finished.into(), cause: String::new() });
    let file = saved::File { table: Some(9), end_partition: 256, ..saved::File::default() };
    let saved = Some(Saved {
        files: vec![file],
        tables: vec![saved::Table::default(); 2],
        towers: Vec::new(),
    });
    let pushes = [
        PushRequest { version: None, ..push.clone() },
        PushRequest {
            version: Some(Version { generation: 7, step: 0, ..Version::default() }),
            ..push.clone()
        },
        PushRequest {
            ids: vec![push.ids[0].repeat(2).into(), Bytes::new()],
            gradients: vec![copied(&[1f32; 2]), Bytes::new()],
            ..push.clone()
        },
        PushRequest { samples: 0, ..push.clone() },
        PushRequest { counts: vec![copied(&[1u32])], ..push.clone() },
        PushRequest { apply_now: None, ..push.clone() },
        PushRequest { apply_now: Some(f32::NAN), ..push.clone() },
        PushRequest { dense: push.dense.slice(4..), ..push.clone() },
        PushRequest { ids: vec![foreign.clone(), Bytes::new()], ..push.clone() },
        PushRequest { ids: vec![foreign.slice(1..), Bytes::new()], ..push.clone() },
        PushRequest { gradients: vec![copied(&[f32::INFINITY]), Bytes::new()], ..push.clone() },
        PushRequest { gradients: Vec::new(), ..push.clone() },
    ];
    let polls = [
        PollRequest { worker: u32::MAX, ..poll(Report::Restored(Empty {})) },
        poll(Report::Trained(Trained { samples: 3, ..trained.clone() })),
        poll(Report::Trained(Trained { losses: Vec::new(), ..trained })),
        poll(Report::MeasuredScale(-1.0)),
        poll(Report::Scored(Scored {
            ids: Vec::new(),
            unseen_ids: Vec::new(),
            part: 0,
            rows: 5,
            tasks: vec![Default::default()],
        })),
        poll(Report::Reviewed(Reviewed {
            hooks: "{}".into(),
            ending: finished,
            ..Reviewed::default()
        })),
        poll(Report::Written(Written { save: Some(Save::default()), saved })),
    ];
    let others = [
        Call::Restore(RestoreRequest { generation: 99, step: 0, total_steps: 1 }),
        Call::Pull(PullRequest { ids: Vec::new(), ..pull.clone() }),
        Call::Measure(MeasureRequest { version: version(), batches: vec![2, 1] }),
        Call::BeginSave(BeginSaveRequest {
            version: Some(Version { generation: 1, step: 5, ..Version::default() }),
            parent: None,
        }),
        Call::FinishSave(FinishSaveRequest { generation: 1, ..FinishSaveRequest::default() }),
        Call::Heartbeat(HeartbeatRequest::default()),
        Call::Exchange(ExchangeRequest { version: version(), ..ExchangeRequest::default() }),
        Call::Share(ShareRequest { version: version(), ..ShareRequest::default() }),
        Call::Contribute(ContributeRequest {
            version: version(),
            values: push.dense.clone(),
            ..ContributeRequest::default()
        }),
    ];
    for call in pushes.map(Call::Push).into_iter().chain(polls.map(Call::Poll)).chain(others) {
        let status = server.answer(call.clone(), NOW).unwrap_err();
        assert!(
            [Code::InvalidArgument, Code::OutOfRange, Code::Aborted].contains(&status.code())
                && state() == before,
            "{call:?}"
        );
    }
    server.answer(Call::Push(push), NOW).unwrap();
    assert!(state() != before);
}

#[test]
fn no_mutated_message_makes_a_server_panic() {
    let (trial, mut rng) = (Trial::new(), fastrand::Rng::with_seed(1));
    let (server, push) = server(&trial);
    let trained = Trained {
        batch: 0,
        samples: 2,
        losses: vec![0.5],
        null_labels: vec![0],
        scored: None,
        ends_stream: false,
    };
    let seeds = [
        push.encode_to_vec(),
        poll(Report::Trained(trained)).encode_to_vec(),
        poll(Report::Restored(Empty {})).encode_to_vec(),
    ];
    let mut answered = 0;
    for _ in 0..20_000 {
        let mut bytes = seeds[rng.usize(0..3)].clone();
        for _ in 0..rng.usize(1..3) {
            let at = rng.usize(0..bytes.len());
            bytes[at] = rng.u8(..);
        }
        let calls = [
            PushRequest::decode(&*bytes).map(Call::Push),
            PullRequest::decode(&*bytes).map(Call::Pull),
            PollRequest::decode(&*bytes).map(Call::Poll),
        ];
        answered += calls
            .into_iter()
            .flatten()
            .filter(|call| server.answer(call.clone(), NOW).is_ok())
            .count();
    }
    assert!(answered > 100, "{answered}");
}
