//! How often a worker waits for the network when nothing goes wrong.

use xdl_job::stored_summary;

use super::trial::{ROWS, Trial};
use super::witness::Witness;
use super::world::World;

const BATCHES: usize = ROWS as usize;
const SERVERS: usize = 2;

/// Trains for one epoch with two workers, and no barrier before its end.
fn train(more_flags: &[&str]) -> Witness {
    let trial = Trial::new();
    let flags = [
        "data.batch_size=1",
        "train.epochs=1",
        "train.eval_every_steps=99",
        "checkpoint.every_steps=99",
    ];
    let flags: Vec<_> = flags.iter().chain(more_flags).map(|flag| flag.to_string()).collect();
    let setup = trial.setup("run", &flags, SERVERS, 2);
    let mut world = World::new(1, setup.clone());
    assert!(world.run());
    assert_eq!(stored_summary(&setup.run).unwrap().unwrap().samples, BATCHES as u64);
    std::mem::take(&mut world.witness)
}

#[test]
fn a_push_brings_the_next_weights_unless_the_step_must_be_measured_first() {
    for mode in ["sync", "async", "local_sgd", "ako"] {
        let pulls = train(&[&format!("train.mode={mode}")]).separate_pulls / SERVERS;
        assert!(pulls <= BATCHES / 3, "{mode}: {pulls}");
    }
    assert_eq!(train(&["optimizer.clip_norm=10"]).separate_pulls / SERVERS, BATCHES);
}

#[test]
fn a_worker_computes_during_its_own_push_only_with_overlap() {
    let plain = train(&["train.mode=async"]);
    let overlapped = train(&["train.mode=async", "train.overlap=true"]);
    assert!(plain.staleness <= 2, "{}", plain.staleness);
    assert!(overlapped.staleness >= 3, "{}", overlapped.staleness);
}
