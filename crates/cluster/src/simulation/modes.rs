//! Runs every training mode through trouble, and checks the weights that it leaves.

use std::io::Write;
use std::time::Duration;

use xdl_coordinator::{CommitRule, Config};
use xdl_job::{Summary, stored_summary};
use xdl_protocol::Ending;
use xdl_trainer::LocalRun;

use super::rules::Without;
use super::trial::{RATE, ROWS, Setup, Trial};
use super::trouble::{TROUBLE_RATES, plan_trouble, seeds};
use super::weights::{dense_changes, row_weights, tower_outputs};
use super::world::World;

/// A run gives up at its third rollback with no checkpoint between, which must stay this rare.
const AKO_SEEDS_FOR_EACH_GIVING_UP: usize = 40;

/// Every id has the same content, so that towers which are equal give equal outputs.
const TOWER: [&str; 3] = [
    "server_towers.tower={content='content.parquet', id='id', vector='vector', units=[3], activation='tanh', output_units=1}",
    "sparse.seen={column='row', server_tower='tower'}",
    "layers.logit.inputs=['row', 'label', 'seen']",
];

/// Each row has a dense weight of its own, which moves by the same amount at each visit.
const OWN_WEIGHTS: [&str; 3] = [
    "dense.hot={}",
    "layers.logit.inputs=['hot', 'row', 'label']",
    "optimizer.dense={type='sgd', lr=1e-4}",
];

/// Workers overlap only while the next barrier is two turns away.
const OVERLAP: [&str; 3] =
    ["train.overlap=true", "train.eval_every_steps=12", "checkpoint.every_steps=12"];

/// The cluster and the model that a seed has drawn.
struct Scenario {
    servers: usize,
    workers: usize,
    /// The changes to the model. The first sets the training mode.
    flags: Vec<String>,
    is_ako: bool,
    has_tower: bool,
}

impl Scenario {
    fn draw(seed: u64, rng: &mut fastrand::Rng) -> Scenario {
        let servers = rng.usize(1..=3);
        let workers = rng.usize(1..=4);
        let mode = match seed % 5 {
            1 if workers > 1 => format!("train.replicas_to_aggregate={}", rng.usize(1..workers)),
            2 => "train.mode=async".into(),
            3 => "train.mode=local_sgd".into(),
            4 => "train.mode=ako".into(),
            _ => "train.mode=sync".into(),
        };
        let is_async = seed % 5 >= 2;
        let is_local_sgd = seed % 5 == 3;
        let is_ako = seed % 5 == 4;
        let overlaps = seed % 10 == 2;

        let mut flags = vec![
            mode,
            format!("data.shuffle={}", rng.u8(..4) > 0 || overlaps),
            format!("seed={seed}"),
            format!("checkpoint.full_every={}", 1 + seed % 4),
        ];
        if rng.bool() {
            flags.push("optimizer.clip_norm=10".into());
        }
        if overlaps {
            flags.extend(OVERLAP.map(String::from));
            flags.push(format!("train.max_staleness={}", 2 * workers));
        } else if is_async && rng.bool() {
            flags.push("train.max_staleness=1".into());
        }
        if is_local_sgd {
            flags.push(format!("train.merge_every={}", rng.usize(1..4)));
        }
        let has_tower = !is_ako && rng.u8(..3) == 0 && !overlaps;
        if has_tower {
            flags.extend(TOWER.map(String::from));
        }
        if is_ako {
            flags.extend(OWN_WEIGHTS.map(String::from));
        }
        Scenario { servers, workers, flags, is_ako, has_tower }
    }
}

#[derive(Debug, PartialEq)]
struct Outcome {
    trace: u64,
    is_ako: bool,
    /// Whether the run failed for its rollbacks, and had to be started again.
    gave_up: bool,
}

fn train_in_one_process(setup: &Setup) -> Summary {
    let run = LocalRun::new(setup.open().locked, setup.pool.clone(), setup.workers).unwrap();
    run.train(Vec::new()).unwrap()
}

fn train_without_trouble(setup: &Setup) -> Summary {
    assert!(World::new(0, setup.clone()).run());
    stored_summary(&setup.run).unwrap().unwrap()
}

/// Runs one seed, and returns how it went or what went wrong.
fn simulate(seed: u64, without: Option<Without>) -> Result<Outcome, String> {
    let trial = Trial::new();
    let mut rng = fastrand::Rng::with_seed(seed);
    let Scenario { servers, workers, flags, is_ako, has_tower } = Scenario::draw(seed, &mut rng);
    let setup = trial.setup("run", &flags, servers, workers);
    let check = |holds: bool, what: &str| {
        if holds {
            return Ok(());
        }
        Err(format!("seed {seed} ({servers} servers, {workers} workers, {flags:?}): {what}"))
    };

    let mut world = World::new(rng.u64(..), setup.clone());
    world.trouble = TROUBLE_RATES[rng.usize(0..3)];
    world.without = without;
    world.is_patient = is_ako && rng.bool();
    plan_trouble(&mut world, &mut rng);
    check(world.run(), "the run does not end")?;
    let trace = world.trace;
    let rule = Config::new(&setup.job, workers, Duration::MAX).rule;
    if let CommitRule::Async { max_staleness } = rule {
        check(world.witness.staleness <= max_staleness, "a gradient was too stale")?;
    }

    // Under Ako the weights may be lost with their workers, which counts as a server's loss does.
    let gives_up = |ending: &_| matches!(ending, Ok(Ending::Failed(cause)) if cause.contains("no new checkpoint"));
    let gave_up = is_ako && !world.is_patient && world.endings.iter().any(gives_up);
    if gave_up {
        drop(world);
        world = World::new(seed, setup.clone());
        check(world.run(), "the run that gave up does not end when it is started again")?;
    }
    let all_finished = world.endings.iter().all(|ending| *ending == Ok(Ending::Finished));
    check(all_finished, &format!("{:?}", world.endings))?;

    let summary = stored_summary(&setup.run)
        .unwrap()
        .filter(|summary| summary.status == "finished")
        .ok_or(format!("seed {seed}: no summary"))?;
    let weights = row_weights(&setup.run, summary.steps);
    let is_twice = |weight: &f32| (weight.abs() / RATE - 1.707).abs() < 0.05;
    check(
        summary.samples == 2 * ROWS as u64
            && weights.len() == ROWS as usize
            && weights.values().all(is_twice),
        "a row was not learnt once an epoch",
    )?;
    if has_tower {
        let outputs = tower_outputs(&world);
        check(outputs.windows(2).all(|pair| pair[0] == pair[1]), "the servers' towers differ")?;
    }

    if is_ako {
        let async_flags = [&["train.mode=async".into()], &flags[1..]].concat();
        let calm = trial.setup("calm", &async_flags, 1, 1);
        let wanted = dense_changes(&calm, train_in_one_process(&calm).steps);
        let changes = dense_changes(&setup, summary.steps);
        let shares: Vec<_> =
            changes.into_iter().zip(wanted).map(|(got, want)| got / want).collect();
        // What a worker has not sent when it is given up is lost.
        let least = if world.is_patient { 0.98 } else { -0.02 };
        let is_once = shares.len() == ROWS as usize
            && shares.iter().all(|share| (least..1.02).contains(share));
        check(is_once, &format!("a gradient did not reach each worker once: {shares:?}"))?;
    } else if flags[0] == "train.mode=sync" {
        let calm = trial.setup("calm", &flags, servers, workers);
        // Towers are summed server by server, so with one the servers must be as many.
        let undisturbed =
            if has_tower { train_without_trouble(&calm) } else { train_in_one_process(&calm) };
        check(
            weights == row_weights(&calm.run, summary.steps),
            "the weights are not an undisturbed run's",
        )?;
        check(
            summary.eval == undisturbed.eval && summary.best_step == undisturbed.best_step,
            "the metrics are not an undisturbed run's",
        )?;
    }
    Ok(Outcome { trace, is_ako, gave_up })
}

#[test]
fn every_seed_ends_with_each_row_learnt_once() {
    let mut failures = Vec::new();
    let mut ako = 0;
    let mut gave_up = Vec::new();
    for seed in seeds(0..400) {
        match simulate(seed, None) {
            Ok(outcome) => {
                ako += usize::from(outcome.is_ako);
                if outcome.gave_up {
                    gave_up.push(seed);
                }
            }
            Err(failure) => failures.push(failure),
        }
        if failures.len() == 5 {
            break;
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    writeln!(std::io::stderr(), "{} of Ako's {ako} seeds gave up once", gave_up.len()).unwrap();
    assert!(
        gave_up.len() <= ako.div_ceil(AKO_SEEDS_FOR_EACH_GIVING_UP),
        "of Ako's {ako} seeds, these gave up: {gave_up:?}"
    );
}

#[test]
fn a_seed_replays_event_for_event() {
    for seed in 0..12 {
        assert_eq!(simulate(seed, None), simulate(seed, None));
    }
}

#[test]
fn it_finds_the_bug_when_a_rule_is_taken_out() {
    for rule in Without::ALL {
        let found = (0..400)
            .find(|&seed| simulate(seed, Some(rule)).is_err() && simulate(seed, None).is_ok());
        assert!(found.is_some(), "nothing went wrong without {rule:?}");
    }
}
