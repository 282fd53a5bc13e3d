use std::time::Duration;

use crate::*;

const START: Duration = Duration::ZERO;
const LATE: Duration = Duration::from_secs(11);

fn coordinator(workers: usize, rule: CommitRule, batches: u64, epochs: u64) -> Coordinator {
    configured(workers, rule, batches, epochs, |_| ())
}

fn configured(
    workers: usize,
    rule: CommitRule,
    batches: u64,
    epochs: u64,
    change: fn(&mut Config),
) -> Coordinator {
    let mut config = Config {
        workers,
        rule,
        batches_per_epoch: batches,
        follows: false,
        streams: false,
        shuffled: true,
        epochs: Some(epochs),
        max_steps: None,
        hold_every: vec![4],
        clips: false,
        score_parts: 2,
        lease: Duration::from_secs(10),
        replicas: None,
        exchanges: false,
        least_samples: 0,
    };
    change(&mut config);
    let progress = Progress {
        step: 0,
        epoch: 0,
        remaining: Batches::below(batches),
        samples: 0,
        null_labels: vec![0],
        train_time: START,
    };
    let mut coordinator = Coordinator::new(config, 1, progress, START);
    assert_eq!(coordinator.next(0, START), Directive::Restore { step: 0 });
    coordinator.restored();
    coordinator
}

fn batch_of(coordinator: &mut Coordinator, worker: usize, now: Duration) -> Option<u64> {
    if let Directive::Train { batch, .. } = coordinator.next(worker, now) {
        Some(batch)
    } else {
        None
    }
}

fn deliver(coordinator: &mut Coordinator, step: u64, batch: u64) {
    coordinator.trained(
        0,
        step,
        Trained { batch, samples: 10, ends_stream: false, losses: vec![0.5], null_labels: vec![1] },
        START,
    );
}

#[test]
fn every_rule_learns_each_batch_once_an_epoch_and_holds_on_schedule() {
    let rules = [1, 2, 3].map(|batches_per_step| CommitRule::Sync { batches_per_step });
    for rule in rules.into_iter().chain([CommitRule::Async { max_staleness: 1 }]) {
        for batches in [1, 2, 7, 30] {
            let mut coordinator = coordinator(3, rule, batches, 2);
            let (total_steps, mut held_at) = (coordinator.total_steps(), Vec::new());
            while coordinator.ended().is_none() {
                let step = coordinator.version().step;
                for directive in [0, 1, 2].map(|worker| coordinator.next(worker, START)) {
                    match directive {
                        Directive::Train { batch, .. } => {
                            (0..2).for_each(|_| deliver(&mut coordinator, step, batch))
                        }
                        Directive::Review { ending, .. } => {
                            held_at.push(step);
                            coordinator.release(true, ending, START);
                        }
                        _ => {}
                    }
                }
            }
            let progress = coordinator.progress();
            assert_eq!(
                (progress.step, progress.samples, progress.null_labels[0]),
                (total_steps, 20 * batches, 2 * batches)
            );
            let due = |step: &u64| step.is_multiple_of(4) || step.is_multiple_of(total_steps / 2);
            assert!(held_at.into_iter().eq((1..=total_steps).filter(due)), "{rule:?}");
            assert!(coordinator.records_after(0).iter().all(|record| record.staleness <= 1));
        }
    }
}

#[test]
fn a_silent_chief_loses_its_role_and_gains_a_competitor_but_its_work_still_counts() {
    let mut coordinator = coordinator(2, CommitRule::Sync { batches_per_step: 2 }, 10, 1);
    assert_eq!([0, 1].map(|worker| batch_of(&mut coordinator, worker, START)), [Some(0), Some(5)]);
    deliver(&mut coordinator, 0, 5);
    assert_eq!(coordinator.next(1, START), Directive::Wait);
    assert_eq!(batch_of(&mut coordinator, 1, LATE), Some(0));
    assert_eq!([0, 1].map(|worker| coordinator.term_of(worker)), [None, Some(2)]);
    deliver(&mut coordinator, 0, 0);
    assert_eq!(coordinator.version().commit, Some(Commit { batches: vec![0, 5], scale: 1.0 }));
}

#[test]
fn a_batch_that_loses_to_a_backup_is_computed_again() {
    let mut coordinator = coordinator(2, CommitRule::Sync { batches_per_step: 1 }, 10, 1);
    let [fast, slow] = [0, 1].map(|worker| batch_of(&mut coordinator, worker, START).unwrap());
    deliver(&mut coordinator, 0, fast);
    deliver(&mut coordinator, 0, slow);
    assert_eq!(
        (coordinator.progress().step, batch_of(&mut coordinator, 1, START)),
        (1, Some(slow))
    );
}

#[test]
fn an_asynchronous_hold_waits_for_the_batches_that_are_out() {
    let mut coordinator = coordinator(2, CommitRule::Async { max_staleness: 8 }, 10, 1);
    let out = batch_of(&mut coordinator, 1, START).unwrap();
    coordinator.save_and_end(Ending::Interrupted, None);
    assert_eq!(coordinator.next(0, START), Directive::Wait);
    deliver(&mut coordinator, 0, out);
    assert_eq!(
        coordinator.next(0, START),
        Directive::Review { ending: Some(Ending::Interrupted), must_save: true }
    );
}

#[test]
fn a_chief_that_is_stuck_in_a_batch_is_replaced_but_one_that_is_saving_is_not() {
    let mut coordinator = coordinator(2, CommitRule::Sync { batches_per_step: 2 }, 10, 1);
    batch_of(&mut coordinator, 0, START).unwrap();
    coordinator.hold(true);
    assert_eq!(coordinator.next(1, START), Directive::Wait);
    coordinator.hear(0, LATE);
    assert!(matches!(coordinator.next(1, LATE), Directive::Review { .. }));
    coordinator.hear(1, 3 * LATE);
    assert_eq!(coordinator.next(0, 3 * LATE), Directive::Wait);
}

#[test]
fn local_sgd_merges_on_schedule_by_each_workers_samples() {
    let mut coordinator = configured(2, CommitRule::Async { max_staleness: 8 }, 30, 1, |config| {
        (config.replicas, config.hold_every) =
            (Some(ReplicaRule::Average { every: 4 }), Vec::new());
    });
    (0..2).for_each(|worker| coordinator.seat(worker, &Seat::default()));
    for (step, worker) in [0, 0, 1, 0].into_iter().enumerate() {
        let batch = batch_of(&mut coordinator, worker, START).unwrap();
        let trained = Trained {
            batch,
            samples: 10,
            ends_stream: false,
            losses: vec![0.5],
            null_labels: vec![0],
        };
        coordinator.trained(worker, step as u64, trained, START);
    }
    for worker in 0..2 {
        assert_eq!(coordinator.next(worker, START), Directive::Contribute { with_state: false });
        coordinator.merged(worker, 1, false);
    }
    assert!(batch_of(&mut coordinator, 0, START).is_some());
    assert_eq!(coordinator.version().merge.unwrap().shares, [(0, 0.75), (1, 0.25)]);
}

#[test]
fn batches_wait_for_a_round_of_the_towers_that_is_slow() {
    let mut coordinator = configured(2, CommitRule::Async { max_staleness: 99 }, 30, 1, |config| {
        (config.exchanges, config.hold_every) = (true, Vec::new());
    });
    let train = |coordinator: &mut Coordinator, step| {
        let batch = batch_of(coordinator, 0, START).unwrap();
        deliver(coordinator, step, batch);
    };
    (0..2).for_each(|step| train(&mut coordinator, step));
    assert!(matches!(coordinator.next(1, START), Directive::Exchange(_)));
    (2..4).for_each(|step| train(&mut coordinator, step));
    assert_eq!(coordinator.next(0, START), Directive::Wait);
}
