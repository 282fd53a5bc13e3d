//! The real coordinator, shards and workers, under a seeded simulator.
//!
//! `XDL_SEEDS=17..18 cargo test -p xdl-cluster simulation` replays one seed, and a wider range
//! searches further.

mod messages;
mod world;

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, RecordBatch};
use xdl_checkpoint::{Folder, RunFolder, TableRows};
use xdl_coordinator::Ending;
use xdl_kernels::{Isa, Pool};
use xdl_spec::Model;
use xdl_worker::{Job, LocalRun, Opened, Summary};

use self::world::{Process, Without, World};

const ROWS: i64 = 24;
const RATE: f32 = 1e-3;

/// Each row has an id of its own. Adagrad moves its weight by the rate at its first visit and by
/// about the rate over the root of 2 at its second, so the weight tells how often it was learnt.
const MODEL: &str = r#"
data = { train = "rows.parquet", eval = "rows.parquet", batch_size = 2 }
sparse = { row = { dim = 1 }, label = { dim = 1 } }
tables.init = "zeros"
layers.logit = { type = "mlp", inputs = ["row", "label"], output_units = 1 }
tasks.click = {}
optimizer = { dense = { type = "momentum", lr = 1e-4 }, sparse = { type = "adagrad", lr = 1e-3 } }
train = { epochs = 2, lease_seconds = 2, eval_every_steps = 5, early_stopping = 99 }
checkpoint = { every_steps = 3, keep = 1 }
"#;

struct Trial {
    folder: tempfile::TempDir,
    pool: Arc<Pool>,
}

impl Trial {
    fn new() -> Trial {
        // Syncing to a disk would take most of the time.
        let folder = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
        let column = |value: fn(i64) -> i64| {
            Arc::new(Int64Array::from_iter_values((0..ROWS).map(value))) as ArrayRef
        };
        let rows = RecordBatch::try_from_iter([
            ("row", column(|row| row)),
            ("label", column(|row| row % 2)),
        ])
        .unwrap();
        let mut writer = parquet::arrow::ArrowWriter::try_new(
            File::create(folder.path().join("rows.parquet")).unwrap(),
            rows.schema(),
            None,
        )
        .unwrap();
        writer.write(&rows).and_then(|()| writer.close()).unwrap();
        Trial { folder, pool: Arc::new(Pool::new(1, Isa::best()).unwrap()) }
    }

    fn job(&self, flags: &[String]) -> Job {
        Job::new(
            Model::parse(MODEL, &self.folder.path().join("m.toml"), flags).unwrap(),
            &self.pool,
        )
        .unwrap()
    }

    fn run_folder(&self, name: &str) -> RunFolder {
        RunFolder::new(Folder::create(&self.folder.path().join(Path::new(name))).unwrap())
    }
}

/// The weights of the table `row`, by id. Every dense weight and the other table bear on them.
fn row_weights(run: &RunFolder, step: u64) -> BTreeMap<u64, f32> {
    let checkpoint = run.required(step).unwrap();
    let parts =
        checkpoint.manifest.files.iter().filter(|part| part.table.as_deref() == Some("row"));
    let blocks = parts.flat_map(|part| {
        TableRows::decode(checkpoint.read(part).unwrap(), &[("embedding", 1)]).unwrap()
    });
    blocks
        .map(Result::unwrap)
        .flat_map(|mut block| block.ids.into_iter().zip(block.columns.remove(0).values))
        .collect()
}

/// Runs one seed, and returns its trace or what went wrong.
fn simulate(seed: u64, without: Option<Without>) -> Result<u64, String> {
    let (trial, mut rng) = (Trial::new(), fastrand::Rng::with_seed(seed));
    let (servers, workers) = (rng.usize(1..=3), rng.usize(1..=4));
    let mode = match seed % 3 {
        1 if workers > 1 => format!("train.replicas_to_aggregate={}", rng.usize(1..workers)),
        2 => "train.mode=async".into(),
        _ => "train.mode=sync".into(),
    };
    let mut flags = vec![mode, format!("data.shuffle={}", rng.u8(..4) > 0), format!("seed={seed}")];
    flags.extend(rng.bool().then(|| "optimizer.clip_norm=10".into()));
    flags.extend((seed % 3 == 2 && rng.bool()).then(|| "train.max_staleness=1".into()));
    let (job, run) = (trial.job(&flags), trial.run_folder("run"));

    let mut world =
        World::new(rng.u64(..), job.clone(), run.clone(), trial.pool.clone(), servers, workers);
    (world.trouble, world.without) = ([0.0, 0.01, 0.04][rng.usize(0..3)], without);
    let span = 2_000 + (world.trouble * 1e6) as u64;
    // A third loss of a server with no checkpoint between would rightly fail the run.
    for _ in 0..rng.usize(0..=2) {
        let (at, pause) = (world.millis(500..span), world.millis(1..5_000));
        world.plan_kill(Process::Server(rng.usize(0..servers)), at, Some(pause));
    }
    for _ in 0..rng.usize(0..4) {
        let (worker, at, pause) =
            (rng.usize(0..workers), world.millis(500..span), world.millis(1..6_000));
        world.plan_kill(
            Process::Worker(worker),
            at,
            (worker == workers - 1 || rng.bool()).then_some(pause),
        );
    }
    for _ in 0..rng.usize(0..4) {
        let process = if rng.bool() {
            Process::Server(rng.usize(0..servers))
        } else {
            Process::Worker(rng.usize(0..workers))
        };
        let (at, length) = (world.millis(0..span), world.millis(1..8_000));
        world.plan_freeze(process, at, length);
    }

    let check = |holds: bool, what: &str| {
        holds.then_some(()).ok_or_else(|| {
            format!("seed {seed} ({servers} servers, {workers} workers, {flags:?}): {what}")
        })
    };
    check(world.run(), "the run does not end")?;
    check(
        world.endings.iter().all(|ending| *ending == Ok(Ending::Finished)),
        &format!("{:?}", world.endings),
    )?;
    let summary = Summary::read(&run)
        .unwrap()
        .filter(|summary| summary.status == "finished")
        .ok_or(format!("seed {seed}: no summary"))?;
    let weights = row_weights(&run, summary.steps);
    let is_twice = |weight: &f32| (weight.abs() / RATE - 1.707).abs() < 0.05;
    check(
        summary.samples == 2 * ROWS as u64
            && weights.len() == ROWS as usize
            && weights.values().all(is_twice),
        "a row was not learnt once an epoch",
    )?;
    if flags[0] == "train.mode=sync" {
        let calm = trial.run_folder("calm");
        let undisturbed =
            LocalRun::new(Opened::new(job, calm.clone()).unwrap(), trial.pool.clone(), workers)
                .unwrap()
                .train(Vec::new())
                .unwrap();
        check(
            weights == row_weights(&calm, summary.steps),
            "the weights are not an undisturbed run's",
        )?;
        check(
            (&summary.eval, summary.best_step) == (&undisturbed.eval, undisturbed.best_step),
            "the metrics are not an undisturbed run's",
        )?;
    }
    Ok(world.trace)
}

fn seeds() -> Range<u64> {
    let parse = |text: String| {
        text.split_once("..").map(|(first, end)| first.parse().unwrap()..end.parse().unwrap())
    };
    std::env::var("XDL_SEEDS").ok().and_then(parse).unwrap_or(0..400)
}

#[test]
fn every_seed_ends_with_each_row_learnt_once() {
    let failures: Vec<_> = seeds().filter_map(|seed| simulate(seed, None).err()).take(5).collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn a_seed_replays_event_for_event() {
    (0..12).for_each(|seed| assert_eq!(simulate(seed, None), simulate(seed, None)));
}

#[test]
fn it_finds_the_bug_when_a_rule_is_taken_out() {
    for rule in [Without::Deduplication, Without::Leases, Without::AllPushes] {
        let found = (0..400)
            .find(|&seed| simulate(seed, Some(rule)).is_err() && simulate(seed, None).is_ok());
        assert!(found.is_some(), "nothing went wrong without {rule:?}");
    }
}
