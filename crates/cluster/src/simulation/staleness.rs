//! How far a server moves its weights when many workers compute at once.

use std::time::Duration;

use xdl_rpc::Rpc;
use xdl_rpc::proto::PullRequest;

use super::messages::{first_server, sound_push};
use super::trial::{RATE, Trial};

/// A value for one dense weight and one weight of a table.
struct Weights {
    dense: f32,
    row: f32,
}

/// How far a gradient of 1 moves the weights.
fn moves(workers: usize, flags: &[String]) -> Weights {
    let trial = Trial::new();
    let server = first_server(&trial, workers, flags);
    let push = sound_push(&server);
    let pull = PullRequest {
        version: push.version.clone(),
        ids: push.ids.clone(),
        training: true,
        wants_dense: true,
        is_ahead: false,
    };
    let weights = || {
        let pulled =
            PullRequest::response(server.answer(pull.clone().into(), Duration::ZERO).unwrap());
        let first = |bytes: &[u8]| f32::from_le_bytes(*bytes.first_chunk().unwrap());
        Weights { dense: first(&pulled.dense), row: first(&pulled.rows[0]) }
    };
    let before = weights();
    server.answer(push.into(), Duration::ZERO).unwrap();
    let after = weights();
    Weights { dense: before.dense - after.dense, row: before.row - after.row }
}

#[test]
fn the_dense_rate_falls_past_9_busy_workers_and_that_of_tables_does_not() {
    let cases = [
        (1, None, 0.01),
        (9, None, 0.01),
        (17, None, 0.005),
        (33, Some(16), 0.005),
        (33, Some(8), 0.01),
        (3, Some(1000), 0.01),
    ];
    // The first update of either rule moves a weight by the rate.
    for rule in ["sgd", "adam"] {
        for (workers, max_staleness, rate) in cases {
            let mut flags = vec![format!("optimizer.dense={{ type = '{rule}', lr = 0.01 }}")];
            if let Some(steps) = max_staleness {
                flags.push(format!("train.max_staleness={steps}"));
            }
            let Weights { dense, row } = moves(workers, &flags);
            assert!((dense - rate).abs() < 1e-6, "{workers} workers, {flags:?}: {dense}");
            assert!((row - RATE).abs() < 1e-6, "{workers} workers, {flags:?}: {row}");
        }
    }
}

#[test]
fn a_worker_that_overlaps_counts_twice_for_the_dense_rate() {
    let flags = ["optimizer.dense={ type = 'sgd', lr = 0.01 }", "train.overlap=true"];
    let Weights { dense, .. } = moves(9, &flags.map(String::from));
    assert!((dense - 0.01 * 8.0 / 17.0).abs() < 1e-6, "{dense}");
}
