use std::time::Duration;

use xdl_protocol::{Commit, Ending, EpochShape, Progress};

use super::Scheduler;
use crate::{CommitRule, Config, Directive, HeadStart, Member, ReplicaRule, Trained};

const START: Duration = Duration::ZERO;
const LATE: Duration = Duration::from_secs(11);

fn scheduler(workers: usize, rule: CommitRule, batches: u64, epochs: u64) -> Scheduler {
    configured(workers, rule, batches, epochs, |_| ())
}

fn configured(
    workers: usize,
    rule: CommitRule,
    batches: u64,
    epochs: u64,
    change: fn(&mut Config),
) -> Scheduler {
    let mut config = Config {
        workers,
        rule,
        epoch: EpochShape::Fixed { batches },
        shuffled: true,
        epochs: Some(epochs),
        max_steps: None,
        barrier_every: vec![4],
        clips: false,
        score_parts: 2,
        lease: Duration::from_secs(10),
        replicas: None,
        uses_all_reduce: false,
        trains_server_towers: false,
        overlaps: false,
        least_samples: 0,
    };
    change(&mut config);
    let progress = Progress {
        step: 0,
        epoch: 0,
        remaining: config.epoch.new_epoch(),
        samples: 0,
        null_labels: vec![0],
        skipped_rows: 0,
        train_time: START,
    };
    let mut scheduler = Scheduler::new(config, 1, progress, START);
    assert_eq!(scheduler.next(0, START), Directive::Restore { step: 0 });
    scheduler.restored();
    scheduler
}

fn batch_of(scheduler: &mut Scheduler, worker: usize, now: Duration) -> Option<u64> {
    if let Directive::Train { batch, .. } = scheduler.next(worker, now) {
        Some(batch)
    } else {
        None
    }
}

fn deliver(scheduler: &mut Scheduler, step: u64, batch: u64) {
    scheduler.trained(
        0,
        step,
        Trained {
            batch,
            samples: 10,
            ends_stream: false,
            gate_sums: None,
            skipped_rows: 0,
            is_blank: false,
            losses: vec![0.5],
            null_labels: vec![1],
        },
        START,
    );
}

#[test]
fn every_rule_learns_each_batch_once_an_epoch_and_has_its_barriers_on_schedule() {
    let rules = [1, 2, 3].map(|batches_per_step| CommitRule::Sync { batches_per_step });
    for rule in rules.into_iter().chain([CommitRule::Async { max_staleness: 1 }]) {
        for batches in [1, 2, 7, 30] {
            let mut scheduler = scheduler(3, rule, batches, 2);
            let total_steps = scheduler.total_steps();
            let mut barriers = Vec::new();
            while scheduler.ended().is_none() {
                let step = scheduler.version().step;
                for directive in [0, 1, 2].map(|worker| scheduler.next(worker, START)) {
                    match directive {
                        Directive::Train { batch, .. } => {
                            (0..2).for_each(|_| deliver(&mut scheduler, step, batch))
                        }
                        Directive::HookPhase { ending, .. } => {
                            barriers.push(step);
                            match ending {
                                Some(ending) => scheduler.end(ending),
                                None => scheduler.leave_barrier(true, START),
                            }
                        }
                        _ => {}
                    }
                }
            }
            let progress = scheduler.progress();
            assert_eq!(
                (progress.step, progress.samples, progress.null_labels[0]),
                (total_steps, 20 * batches, 2 * batches)
            );
            let due = |step: &u64| step.is_multiple_of(4) || step.is_multiple_of(total_steps / 2);
            assert!(barriers.into_iter().eq((1..=total_steps).filter(due)), "{rule:?}");
            assert!(scheduler.records_after(0).iter().all(|record| record.staleness <= 1));
        }
    }
}

#[test]
fn a_silent_chief_loses_its_role_and_gains_a_competitor_but_its_work_still_counts() {
    let mut scheduler = scheduler(2, CommitRule::Sync { batches_per_step: 2 }, 10, 1);
    assert_eq!([0, 1].map(|worker| batch_of(&mut scheduler, worker, START)), [Some(0), Some(5)]);
    deliver(&mut scheduler, 0, 5);
    assert_eq!(scheduler.next(1, START), Directive::Wait);
    assert_eq!(batch_of(&mut scheduler, 1, LATE), Some(0));
    assert_eq!([0, 1].map(|worker| scheduler.term_of(worker)), [None, Some(2)]);
    deliver(&mut scheduler, 0, 0);
    assert_eq!(scheduler.version().commit, Some(Commit { batches: vec![0, 5], scale: 1.0 }));
}

#[test]
fn a_batch_that_loses_to_a_backup_is_computed_again() {
    let mut scheduler = scheduler(2, CommitRule::Sync { batches_per_step: 1 }, 10, 1);
    let [fast, slow] = [0, 1].map(|worker| batch_of(&mut scheduler, worker, START).unwrap());
    deliver(&mut scheduler, 0, fast);
    deliver(&mut scheduler, 0, slow);
    assert_eq!((scheduler.progress().step, batch_of(&mut scheduler, 1, START)), (1, Some(slow)));
}

#[test]
fn an_asynchronous_barrier_waits_for_the_batches_that_are_out() {
    let mut scheduler = scheduler(2, CommitRule::Async { max_staleness: 8 }, 10, 1);
    let out = batch_of(&mut scheduler, 1, START).unwrap();
    scheduler.save_and_end(Ending::Interrupted, None);
    assert_eq!(scheduler.next(0, START), Directive::Wait);
    deliver(&mut scheduler, 0, out);
    assert_eq!(
        scheduler.next(0, START),
        Directive::HookPhase { ending: Some(Ending::Interrupted), must_save: true }
    );
}

#[test]
fn a_chief_that_is_stuck_in_a_batch_is_replaced_but_one_that_is_saving_is_not() {
    let mut scheduler = scheduler(2, CommitRule::Sync { batches_per_step: 2 }, 10, 1);
    batch_of(&mut scheduler, 0, START).unwrap();
    scheduler.request_save();
    assert_eq!(scheduler.next(1, START), Directive::Wait);
    scheduler.hear(0, LATE);
    assert!(matches!(scheduler.next(1, LATE), Directive::HookPhase { .. }));
    scheduler.hear(1, 3 * LATE);
    assert_eq!(scheduler.next(0, 3 * LATE), Directive::Wait);
}

#[test]
fn local_sgd_merges_on_schedule_by_each_workers_samples() {
    let mut scheduler = configured(2, CommitRule::Async { max_staleness: 8 }, 30, 1, |config| {
        config.replicas = Some(ReplicaRule::Average { every: 4 });
        config.barrier_every.clear();
    });
    for worker in 0..2 {
        scheduler.join(worker, &Member::default());
    }
    for (step, worker) in [0, 0, 1, 0].into_iter().enumerate() {
        let batch = batch_of(&mut scheduler, worker, START).unwrap();
        let trained = Trained {
            batch,
            samples: 10,
            ends_stream: false,
            gate_sums: None,
            skipped_rows: 0,
            is_blank: false,
            losses: vec![0.5],
            null_labels: vec![0],
        };
        scheduler.trained(worker, step as u64, trained, START);
    }
    for worker in 0..2 {
        assert_eq!(scheduler.next(worker, START), Directive::Contribute { with_state: false });
        scheduler.contributed(worker, 1);
    }
    assert!(batch_of(&mut scheduler, 0, START).is_some());
    let weights = scheduler.version().merge.unwrap().weights;
    assert!(weights.iter().map(|own| (own.worker, own.share)).eq([(0, 0.75), (1, 0.25)]));
}

#[test]
fn batches_wait_for_an_update_of_the_server_towers_that_is_slow() {
    let mut scheduler = configured(2, CommitRule::Async { max_staleness: 99 }, 30, 1, |config| {
        config.trains_server_towers = true;
        config.barrier_every.clear();
    });
    let train = |scheduler: &mut Scheduler, step| {
        let batch = batch_of(scheduler, 0, START).unwrap();
        deliver(scheduler, step, batch);
    };
    (0..2).for_each(|step| train(&mut scheduler, step));
    assert!(matches!(scheduler.next(1, START), Directive::UpdateTowers(_)));
    (2..4).for_each(|step| train(&mut scheduler, step));
    assert_eq!(scheduler.next(0, START), Directive::Wait);
}

#[test]
fn a_worker_that_does_the_coordinators_work_stays_chief_and_in_the_merge() {
    let mut scheduler = configured(2, CommitRule::Async { max_staleness: 8 }, 30, 1, |config| {
        config.replicas = Some(ReplicaRule::Average { every: 100 });
    });
    for worker in 0..2 {
        scheduler.join(worker, &Member::default());
    }
    let batch = batch_of(&mut scheduler, 0, START).unwrap();
    deliver(&mut scheduler, 0, batch);
    scheduler.excuse(Some(0));
    scheduler.request_save();
    assert_eq!(scheduler.next(1, START), Directive::Wait);
    scheduler.hear(0, 4 * LATE);
    assert_eq!(scheduler.next(1, 4 * LATE), Directive::Wait);
    assert_eq!(scheduler.next(0, 4 * LATE), Directive::Contribute { with_state: true });
    scheduler.contributed(0, 1);
    for now in [4 * LATE, 6 * LATE] {
        scheduler.hear(0, now);
        assert_eq!(scheduler.next(1, now), Directive::Wait);
    }
    assert!(matches!(scheduler.next(0, 6 * LATE), Directive::HookPhase { .. }));
}

/// Hands a worker its batch, and returns the number of the ticket that comes with it.
fn ticket_of(scheduler: &mut Scheduler, worker: usize) -> Option<u64> {
    let batch = batch_of(scheduler, worker, START).unwrap();
    scheduler.look_ahead(batch, None).ticket.map(|ticket| ticket.number)
}

#[test]
fn a_barrier_waits_for_a_step_that_the_servers_may_make_unless_a_ticket_comes_back() {
    let mut scheduler = scheduler(2, CommitRule::Sync { batches_per_step: 2 }, 10, 1);
    let first = ticket_of(&mut scheduler, 0).unwrap();
    assert_eq!(ticket_of(&mut scheduler, 0), None);
    ticket_of(&mut scheduler, 1).unwrap();
    scheduler.request_barrier();
    assert_eq!(batch_of(&mut scheduler, 0, START), Some(0));
    scheduler.take_back_ticket(first);
    assert!(matches!(scheduler.next(0, START), Directive::HookPhase { .. }));
    assert_eq!(scheduler.step(), 0);

    // A late copy of that message does not give the next ticket back.
    scheduler.leave_barrier(false, START);
    ticket_of(&mut scheduler, 0).unwrap();
    scheduler.take_back_ticket(first);
    scheduler.request_barrier();
    assert_eq!(batch_of(&mut scheduler, 0, START), Some(0));
    deliver(&mut scheduler, 0, 0);
    deliver(&mut scheduler, 0, 5);
    assert!(matches!(scheduler.next(0, START), Directive::HookPhase { .. }));
    assert_eq!(scheduler.step(), 1);
}

#[test]
fn the_last_checkpoint_does_not_wait_for_the_lease_of_a_dead_worker_with_a_ticket() {
    let mut scheduler = scheduler(2, CommitRule::Sync { batches_per_step: 2 }, 10, 1);
    ticket_of(&mut scheduler, 0).unwrap();
    ticket_of(&mut scheduler, 1).unwrap();
    deliver(&mut scheduler, 0, 0);
    assert_eq!(scheduler.next(0, START), Directive::Wait);
    scheduler.save_and_end(Ending::Interrupted, None);
    assert_eq!(batch_of(&mut scheduler, 0, START), Some(5));
    deliver(&mut scheduler, 0, 5);
    assert!(matches!(scheduler.next(0, START), Directive::HookPhase { must_save: true, .. }));
}

#[test]
fn a_head_start_counts_towards_staleness_and_is_dropped_if_it_is_too_old() {
    let mut scheduler = scheduler(2, CommitRule::Async { max_staleness: 1 }, 10, 1);
    for step in 0..2 {
        let batch = batch_of(&mut scheduler, 0, START).unwrap();
        deliver(&mut scheduler, step, batch);
    }
    let batch = batch_of(&mut scheduler, 0, START).unwrap();
    let start = HeadStart { batch, generation: 1, step: 1 };
    let mut keeps = |start| scheduler.look_ahead(batch, Some(start)).keeps_head_start;
    assert!(!keeps(HeadStart { step: 0, ..start }));
    assert!(!keeps(HeadStart { generation: 0, ..start }));
    assert!(!keeps(HeadStart { batch: batch + 1, ..start }));
    assert!(keeps(start));
    assert_eq!(scheduler.next(1, START), Directive::Wait);
}

#[test]
fn an_all_reduce_waits_for_all_takes_over_no_batch_and_is_lost_with_one_member() {
    let rule = CommitRule::Sync { batches_per_step: 2 };
    let mut scheduler = configured(2, rule, 10, 1, |config| config.uses_all_reduce = true);
    scheduler.join(0, &Member::default());
    assert_eq!(batch_of(&mut scheduler, 0, START), None);
    scheduler.join(1, &Member::default());
    assert_eq!([0, 1].map(|worker| batch_of(&mut scheduler, worker, START)), [Some(0), Some(5)]);

    deliver(&mut scheduler, 0, 5);
    assert_eq!((batch_of(&mut scheduler, 1, LATE), scheduler.lost_weights()), (None, None));

    scheduler.join(0, &Member { incarnation: 1, ..Member::default() });
    assert_eq!(scheduler.lost_weights().unwrap(), "worker 0 was lost to the all-reduce");
}

#[test]
fn a_quiet_stream_has_no_competitor_holds_no_barrier_up_and_ignores_a_late_report() {
    for rule in [CommitRule::Sync { batches_per_step: 2 }, CommitRule::Async { max_staleness: 8 }] {
        let mut scheduler =
            configured(2, rule, 0, 1, |config| config.epoch = EpochShape::Streams { ranks: 2 });
        let [quiet, other] = [0, 1].map(|worker| batch_of(&mut scheduler, worker, START).unwrap());
        scheduler.stream_is_quiet(0, quiet, START);
        deliver(&mut scheduler, 0, other);
        for now in [START, LATE] {
            scheduler.hear(1, now);
            assert_eq!(scheduler.next(0, now), Directive::Await(quiet));
            assert_eq!(scheduler.waits_for_rows(), now == LATE);
        }
        scheduler.request_save();
        assert_ne!(batch_of(&mut scheduler, 1, LATE), Some(quiet));
        assert!(matches!(scheduler.next(0, LATE), Directive::HookPhase { .. }));
        scheduler.leave_barrier(true, LATE);

        scheduler.stream_is_ready(quiet);
        assert_eq!(batch_of(&mut scheduler, 0, LATE), Some(quiet));
        scheduler.stream_is_quiet(0, quiet, LATE);
        assert!(scheduler.awaits(quiet) && !scheduler.waits_for_rows());
    }
}
