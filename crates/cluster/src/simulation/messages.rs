//! Messages that are malformed or out of range get an error, and change nothing.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use prost::Message;
use tonic::Code;
use xdl_rpc::proto::poll_request::{HookOutcome, Report, Scored, Trained, Written};
use xdl_rpc::proto::*;
use xdl_rpc::tensors::copy_to_bytes;
use xdl_rpc::{Call, Rpc};

use super::between::BetweenServers;
use super::trial::Trial;
use crate::server::Server;

const NOW: Duration = Duration::ZERO;

fn version() -> Option<Version> {
    Some(Version { generation: 1, step: 0, ..Version::default() })
}

/// Server 0 of 2, in asynchronous mode, where any push that got through would show at once.
pub(super) fn first_server(trial: &Trial, workers: usize, flags: &[String]) -> Server {
    restored_server(trial, workers, &[flags, &["train.mode=async".into()]].concat())
}

fn restored_server(trial: &Trial, workers: usize, flags: &[String]) -> Server {
    let setup = trial.setup("run", flags, 2, workers);
    let coordinator = setup.start_coordinator(Duration::MAX, NOW).unwrap();
    let server = setup.server(0, Some(coordinator), Arc::new(BetweenServers::new(1)));
    let restore = RestoreRequest { generation: 1, step: 0, total_steps: 24 };
    server.answer(restore.into(), NOW).unwrap();
    server
}

/// A push that the server takes: a gradient of 1 for one of its ids and for every dense weight.
pub(super) fn sound_push(server: &Server) -> PushRequest {
    let own = (0..).find(|&id| xdl_batch::id::partition(id) < 128).unwrap();
    PushRequest {
        version: version(),
        batch: 0,
        samples: 2,
        ids: vec![copy_to_bytes(&[own]), Bytes::new()],
        gradients: vec![copy_to_bytes(&[1f32]), Bytes::new()],
        counts: Vec::new(),
        dense: copy_to_bytes(&vec![1f32; server.network.graph.layout.floats()]),
        apply_now: Some(1.0),
        mandate: None,
        next: None,
    }
}

fn poll(report: Report) -> PollRequest {
    PollRequest { generation: 1, term: 1, report: Some(report), ..PollRequest::default() }
}

#[test]
fn a_bad_message_is_refused_and_changes_nothing() {
    let trial = Trial::new();
    let server = first_server(&trial, 1, &[]);
    let push = sound_push(&server);
    let pull = PullRequest {
        version: version(),
        ids: push.ids.clone(),
        training: true,
        wants_dense: true,
        is_ahead: false,
    };
    let state = || {
        let weights = PullRequest::response(server.answer(pull.clone().into(), NOW).unwrap());
        (weights, server.coordinator.as_ref().unwrap().status().revision)
    };
    let before = state();
    let foreign =
        copy_to_bytes(&[(0u64..).find(|&id| xdl_batch::id::partition(id) >= 128).unwrap()]);
    let trained = Trained {
        batch: 0,
        samples: 2,
        losses: vec![0.5],
        null_labels: vec![0],
        scored: None,
        ends_stream: false,
        ..Trained::default()
    };
    let finished = Some(Ending { kind: ending::Kind::Finished.into(), cause: String::new() });
    let file = saved::File { table: Some(9), end_partition: 256, ..saved::File::default() };
    let saved = Some(Saved {
        files: vec![file],
        tables: vec![saved::Table::default(); 2],
        towers: Vec::new(),
    });
    let ahead = PullRequest { is_ahead: true, ..pull.clone() };
    let pushes = [
        PushRequest { version: None, ..push.clone() },
        PushRequest {
            version: Some(Version { generation: 7, step: 0, ..Version::default() }),
            ..push.clone()
        },
        PushRequest {
            ids: vec![push.ids[0].repeat(2).into(), Bytes::new()],
            gradients: vec![copy_to_bytes(&[1f32; 2]), Bytes::new()],
            ..push.clone()
        },
        PushRequest { samples: 0, ..push.clone() },
        PushRequest { counts: vec![copy_to_bytes(&[1u32])], ..push.clone() },
        PushRequest { apply_now: None, ..push.clone() },
        PushRequest { apply_now: Some(f32::NAN), ..push.clone() },
        PushRequest { dense: push.dense.slice(4..), ..push.clone() },
        PushRequest { ids: vec![foreign.clone(), Bytes::new()], ..push.clone() },
        PushRequest { ids: vec![foreign.slice(1..), Bytes::new()], ..push.clone() },
        PushRequest {
            gradients: vec![copy_to_bytes(&[f32::INFINITY]), Bytes::new()],
            ..push.clone()
        },
        PushRequest { gradients: Vec::new(), ..push.clone() },
        PushRequest {
            mandate: Some(Mandate { batches: vec![0], least_samples: 0 }),
            ..push.clone()
        },
        PushRequest {
            next: Some(PullRequest {
                version: Some(Version { generation: 1, step: 1, ..Version::default() }),
                ..ahead.clone()
            }),
            ..push.clone()
        },
        PushRequest { next: Some(pull.clone()), ..push.clone() },
        PushRequest {
            next: Some(PullRequest { ids: Vec::new(), ..ahead.clone() }),
            ..push.clone()
        },
        PushRequest { next: Some(PullRequest { training: false, ..ahead }), ..push.clone() },
    ];
    let polls = [
        PollRequest { worker: u32::MAX, ..poll(Report::Restored(Empty {})) },
        poll(Report::Trained(Trained { samples: 3, ..trained.clone() })),
        poll(Report::Trained(Trained { task_sums: vec![0.0; 12], ..trained.clone() })),
        poll(Report::Trained(Trained { losses: Vec::new(), ..trained })),
        poll(Report::MeasuredScale(-1.0)),
        poll(Report::Scored(Scored {
            ids: Vec::new(),
            unseen_ids: Vec::new(),
            part: 0,
            rows: 5,
            tasks: vec![Default::default()],
            ..Scored::default()
        })),
        poll(Report::HooksDone(HookOutcome {
            hooks: "{}".into(),
            ending: finished,
            ..HookOutcome::default()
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
fn a_synchronous_server_takes_only_a_mandate_that_lists_the_push_in_order() {
    let trial = Trial::new();
    let server = restored_server(&trial, 2, &["train.mode=sync".into()]);
    let push_with = |batches: Vec<u64>| {
        let mandate = Some(Mandate { batches, least_samples: 0 });
        let push = PushRequest { apply_now: None, mandate, ..sound_push(&server) };
        server.answer(push.into(), NOW)
    };
    for batches in [vec![], vec![1, 2], vec![1, 0], vec![0, 0]] {
        assert_eq!(push_with(batches).unwrap_err().code(), Code::InvalidArgument);
    }
    push_with(vec![0, 1]).unwrap();
}

#[test]
fn no_mutated_message_makes_a_server_panic() {
    let trial = Trial::new();
    let mut rng = fastrand::Rng::with_seed(1);
    let server = first_server(&trial, 1, &[]);
    let push = sound_push(&server);
    let trained = Trained {
        batch: 0,
        samples: 2,
        losses: vec![0.5],
        null_labels: vec![0],
        scored: None,
        ends_stream: false,
        ..Trained::default()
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
        for call in calls.into_iter().flatten() {
            answered += usize::from(server.answer(call, NOW).is_ok());
        }
    }
    assert!(answered > 100, "{answered}");
}
