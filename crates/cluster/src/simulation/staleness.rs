//! How far a server moves its weights when many workers compute at once.

use std::time::Duration;

use super::messages::server_for;
use super::{RATE, Trial};
use crate::proto::PullRequest;
use crate::{Answer, Call};

/// How far a gradient of 1 moves a dense weight and a table's.
fn moves(workers: usize, flags: &[String]) -> (f32, f32) {
    let trial = Trial::new();
    let (server, push) = server_for(&trial, workers, flags);
    let pull = PullRequest {
        version: push.version.clone(),
        ids: push.ids.clone(),
        training: true,
        wants_dense: true,
    };
    let weights = || {
        let answer = server.answer(Call::Pull(pull.clone()), Duration::ZERO).unwrap();
        let Answer::Pull(pulled) = answer else { unreachable!() };
        let first = |bytes: &[u8]| f32::from_le_bytes(*bytes.first_chunk().unwrap());
        (first(&pulled.dense), first(&pulled.rows[0]))
    };
    let before = weights();
    server.answer(Call::Push(push), Duration::ZERO).unwrap();
    let after = weights();
    (before.0 - after.0, before.1 - after.1)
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
            flags.extend(max_staleness.map(|steps| format!("train.max_staleness={steps}")));
            let (dense, row) = moves(workers, &flags);
            assert!((dense - rate).abs() < 1e-6, "{workers} workers, {flags:?}: {dense}");
            assert!((row - RATE).abs() < 1e-6, "{workers} workers, {flags:?}: {row}");
        }
    }
}
