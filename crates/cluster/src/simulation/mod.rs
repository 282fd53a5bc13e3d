//! The real coordinator, shards and workers, under a seeded simulator.
//!
//! `XDL_SEEDS=17..18 cargo test -p xdl-cluster simulation` replays one seed, and a wider range
//! searches further.

mod between;
mod messages;
mod sources;
mod staleness;
mod world;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Int64Type};
use arrow_array::{ArrayRef, Int64Array, ListArray, RecordBatch};
use bytes::Bytes;
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use xdl_checkpoint::{Folder, RunFolder};
use xdl_coordinator::Ending;
use xdl_kernels::{Isa, Pool};
use xdl_spec::Model;
use xdl_worker::{Job, LocalRun, Opened};

use self::world::{Process, Without, World};
use crate::layout::partitions_of;
use crate::proto::PullRequest;
use crate::remote::inside;
use crate::wire::control::write_version;
use crate::wire::tensors::copied;
use crate::{Answer, Call};

const ROWS: i64 = 24;
const RATE: f32 = 1e-3;
/// A run gives up at its third rollback with no checkpoint between, which must stay this rare.
const AKO_SEEDS_FOR_EACH_GIVING_UP: usize = 40;

/// Each row has an id of its own. Adagrad moves its weight by the rate at its first visit and by
/// about the rate over the root of 2 at its second, so the weight tells how often it was learnt.
const MODEL: &str = r#"
data = { train = "rows.parquet", eval = "test.parquet", batch_size = 2 }
sparse = { row = { dim = 1 }, label = { dim = 1 } }
tables.init = "zeros"
layers.logit = { type = "mlp", inputs = ["row", "label"], output_units = 1 }
tasks.click = {}
optimizer = { dense = { type = "momentum", lr = 1e-4 }, sparse = { type = "adagrad", lr = 1e-3 } }
train = { epochs = 2, lease_seconds = 2, eval_every_steps = 5, early_stopping = 99 }
checkpoint = { every_steps = 3, keep = 1 }
"#;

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
        let hot = (0..ROWS).map(|row| Some((0..ROWS).map(move |at| Some(f32::from(at == row)))));
        let hot = Arc::new(ListArray::from_iter_primitive::<Float32Type, _, _>(hot)) as ArrayRef;
        let rows = |ids| vec![("row", ids), ("label", column(|row| row % 2)), ("hot", hot.clone())];
        for (name, columns) in [
            ("rows.parquet", rows(column(|row| row))),
            ("test.parquet", rows(column(|row| (row + 2) % ROWS))),
            ("content.parquet", vec![("id", column(|row| row)), ("vector", column(|_| 1))]),
        ] {
            let (rows, file) = (
                RecordBatch::try_from_iter(columns).unwrap(),
                File::create(folder.path().join(name)).unwrap(),
            );
            let mut writer =
                parquet::arrow::ArrowWriter::try_new(file, rows.schema(), None).unwrap();
            writer.write(&rows).and_then(|()| writer.close()).unwrap();
        }
        Trial { folder, pool: Arc::new(Pool::new(1, Isa::best()).unwrap()) }
    }

    fn job(&self, flags: &[String]) -> Job {
        let flags: Vec<_> = flags
            .iter()
            .map(|flag| {
                flag.replace(
                    "content.parquet",
                    self.folder.path().join("content.parquet").to_str().unwrap(),
                )
            })
            .collect();
        Job::new(
            Model::parse(MODEL, &self.folder.path().join("m.toml"), &flags).unwrap(),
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
        ParquetRecordBatchReader::try_new(checkpoint.read(part).unwrap(), 100).unwrap()
    });
    let rows = blocks.map(Result::unwrap).flat_map(|block| {
        let ids = block["id"].as_primitive::<Int64Type>().values().to_vec();
        let weights = block["embedding"]
            .as_fixed_size_list()
            .values()
            .as_primitive::<Float32Type>()
            .values()
            .to_vec();
        ids.into_iter().map(i64::cast_unsigned).zip(weights)
    });
    rows.collect()
}

/// How far the dense weight of each row has moved.
fn own_changes(job: &Job, run: &RunFolder, step: u64) -> Vec<f32> {
    let (checkpoint, graph) = (run.required(step).unwrap(), &job.network.graph);
    let mut flat = BTreeMap::new();
    for part in checkpoint.manifest.files.iter().filter(|part| part.table.is_none()) {
        let bytes = checkpoint.read(part).unwrap();
        let tensors = safetensors::SafeTensors::deserialize(&bytes).unwrap();
        let own = tensors.iter().filter(|(name, _)| name.starts_with("logit.output.weight"));
        flat.extend(own.map(|(_, tensor)| (part.partitions.start, tensor.data().to_vec())));
    }
    let stored = flat.into_values().collect::<Vec<_>>().concat();
    let stored = stored.as_chunks().0.iter().copied().map(f32::from_le_bytes);
    let range = graph.layout.parameters()[0].range.clone();
    stored
        .zip(&graph.layout.initial_weights()[range])
        .take(ROWS as usize)
        .map(|(now, first)| now - first)
        .collect()
}

/// Each living server's outputs for the ids that it holds, once the run has ended.
fn tower_outputs(world: &World) -> Vec<Vec<u8>> {
    let Some(first) = &world.servers[0] else { return Vec::new() };
    let version = Some(write_version(&first.conductor().unwrap().coordinator().version()));
    let outputs = world.servers.iter().enumerate().filter_map(|(index, server)| {
        let own = partitions_of(index, world.servers.len());
        let id = (0..ROWS as u64).find(|&id| own.contains(&xdl_batch::id::partition(id))).unwrap();
        let (server, mut ids) = (server.as_ref()?, vec![Bytes::new(); 3]);
        let table =
            server.network.model.tables.iter().position(|table| table.tower.is_some()).unwrap();
        ids[table] = copied(&[id]);
        let pull = PullRequest { version: version.clone(), ids, ..PullRequest::default() };
        Some(
            inside!(Pull, server.answer(Call::Pull(pull), Duration::ZERO).ok()?).rows[table]
                .to_vec(),
        )
    });
    outputs.collect()
}

/// Kills and freezes some of the processes.
fn plan_trouble(world: &mut World, rng: &mut fastrand::Rng, [servers, workers]: [usize; 2]) {
    let span = 2_000 + (world.trouble * 1e6) as u64;
    // A third loss of a server with no checkpoint between would rightly fail the run.
    for _ in 0..rng.usize(0..=2) {
        let (at, pause) = (world.millis(500..span), world.millis(1..5_000));
        world.plan_kill(Process::Server(rng.usize(0..servers)), at, Some(pause));
    }
    for _ in 0..if world.is_patient { 0 } else { rng.usize(0..4) } {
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
}

#[derive(Debug, PartialEq)]
struct Outcome {
    trace: u64,
    is_ako: bool,
    /// Whether the run failed for its rollbacks, and had to be started again.
    gave_up: bool,
}

/// Runs one seed, and returns how it went or what went wrong.
fn simulate(seed: u64, without: Option<Without>) -> Result<Outcome, String> {
    let trial = Trial::new();
    let mut rng = fastrand::Rng::with_seed(seed);
    let servers = rng.usize(1..=3);
    let workers = rng.usize(1..=4);
    let mode = match seed % 5 {
        1 if workers > 1 => format!("train.replicas_to_aggregate={}", rng.usize(1..workers)),
        2 => "train.mode=async".into(),
        3 => "train.mode=local_sgd".into(),
        4 => "train.mode=ako".into(),
        _ => "train.mode=sync".into(),
    };
    let mut flags = vec![mode, format!("data.shuffle={}", rng.u8(..4) > 0), format!("seed={seed}")];
    flags.push(format!("checkpoint.full_every={}", 1 + seed % 4));
    flags.extend(rng.bool().then(|| "optimizer.clip_norm=10".into()));
    flags.extend((seed % 5 >= 2 && rng.bool()).then(|| "train.max_staleness=1".into()));
    flags.extend((seed % 5 == 3).then(|| format!("train.merge_every={}", rng.usize(1..4))));
    let is_ako = seed % 5 == 4;
    let has_tower = seed % 5 < 4 && rng.u8(..3) == 0;
    flags.extend(TOWER.into_iter().filter(|_| has_tower).map(String::from));
    flags.extend(OWN_WEIGHTS.into_iter().filter(|_| is_ako).map(String::from));
    let job = trial.job(&flags);
    let run = trial.run_folder("run");

    let mut world =
        World::new(rng.u64(..), job.clone(), run.clone(), trial.pool.clone(), servers, workers);
    (world.trouble, world.without) = ([0.0, 0.01, 0.04][rng.usize(0..3)], without);
    world.is_patient = is_ako && rng.bool();
    plan_trouble(&mut world, &mut rng, [servers, workers]);

    let check = |holds: bool, what: &str| {
        holds.then_some(()).ok_or_else(|| {
            format!("seed {seed} ({servers} servers, {workers} workers, {flags:?}): {what}")
        })
    };
    check(world.run(), "the run does not end")?;
    // Under Ako the weights may be lost with their workers, which counts as a server's loss does.
    let gives_up = |ending: &_| matches!(ending, Ok(Ending::Failed(cause)) if cause.contains("no new checkpoint"));
    let gave_up = is_ako && !world.is_patient && world.endings.iter().any(gives_up);
    let trace = world.trace;
    if gave_up {
        drop(world);
        world = World::new(seed, job.clone(), run.clone(), trial.pool.clone(), servers, workers);
        check(world.run(), "the run that gave up does not end when it is started again")?;
    }
    check(
        world.endings.iter().all(|ending| *ending == Ok(Ending::Finished)),
        &format!("{:?}", world.endings),
    )?;
    let summary = xdl_worker::stored_summary(&run)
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
    let outputs = if has_tower { tower_outputs(&world) } else { Vec::new() };
    check(outputs.windows(2).all(|pair| pair[0] == pair[1]), "the servers' towers differ")?;
    let calm = trial.run_folder("calm");
    let undisturbed = || {
        // Towers are summed server by server, so these must be as many.
        assert!(
            World::new(0, job.clone(), calm.clone(), trial.pool.clone(), servers, workers).run()
        );
        xdl_worker::stored_summary(&calm).unwrap().unwrap()
    };
    let alone = |job: &Job, workers| {
        let opened = Opened::new(job.clone(), calm.clone()).unwrap();
        LocalRun::new(opened, trial.pool.clone(), workers).unwrap().train(Vec::new()).unwrap()
    };
    if is_ako {
        let flags = [&["train.mode=async".into()], &flags[1..]].concat();
        let steps = alone(&trial.job(&flags), 1).steps;
        let shares =
            own_changes(&job, &run, summary.steps).into_iter().zip(own_changes(&job, &calm, steps));
        // What a worker has not sent when it is given up is lost.
        let least = if world.is_patient { 0.98 } else { -0.02 };
        let shares: Vec<_> = shares.map(|(got, want)| got / want).collect();
        let is_once = shares.len() == ROWS as usize
            && shares.iter().all(|share| (least..1.02).contains(share));
        check(is_once, &format!("a gradient did not reach each worker once: {shares:?}"))?;
    } else if flags[0] == "train.mode=sync" {
        let undisturbed = if has_tower { undisturbed() } else { alone(&job, workers) };
        check(
            weights == row_weights(&calm, summary.steps),
            "the weights are not an undisturbed run's",
        )?;
        check(
            (&summary.eval, summary.best_step) == (&undisturbed.eval, undisturbed.best_step),
            "the metrics are not an undisturbed run's",
        )?;
    }
    Ok(Outcome { trace, is_ako, gave_up })
}

fn seeds(usual: Range<u64>) -> Range<u64> {
    let parse = |text: String| {
        text.split_once("..").map(|(first, end)| first.parse().unwrap()..end.parse().unwrap())
    };
    std::env::var("XDL_SEEDS").ok().and_then(parse).unwrap_or(usual)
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
                gave_up.extend(outcome.gave_up.then_some(seed));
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
    (0..12).for_each(|seed| assert_eq!(simulate(seed, None), simulate(seed, None)));
}

#[test]
fn it_finds_the_bug_when_a_rule_is_taken_out() {
    for rule in [Without::Deduplication, Without::Leases, Without::AllPushes, Without::Numbering] {
        let found = (0..400)
            .find(|&seed| simulate(seed, Some(rule)).is_err() && simulate(seed, None).is_ok());
        assert!(found.is_some(), "nothing went wrong without {rule:?}");
    }
}
