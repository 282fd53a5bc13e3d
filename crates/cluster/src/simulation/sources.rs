//! The same trouble for a run that follows a folder or a topic, and for one that reads from a command.

use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, RecordBatch};
use arrow_ipc::writer::StreamWriter;
use xdl_protocol::Ending;

use super::topic::{Entry, Topic};
use super::trial::{RATE, ROWS, Trial, write_parquet};
use super::trouble::{TROUBLE_RATES, plan_trouble, seeds};
use super::weights::row_weights;
use super::world::World;

const FILES: i64 = 4;
/// All files have come by then, and the run waits for longer than that.
const ARRIVALS_MILLIS: Range<u64> = 0..5_000;
const FOLLOW: [&str; 4] =
    ["data.train=inbox", "data.follow=true", "train.max_idle_seconds=6", "train.epochs=1"];
const COMMAND: &str =
    "data.train={command=['sh', '-c', 'cat $XDL_WORKERS-$XDL_RANK-$XDL_SKIP_ROWS']}";

#[derive(Clone, Copy, Debug, PartialEq)]
enum SimulatedSource {
    Followed,
    Command,
    Topic,
}

fn rows(ids: &[i64]) -> RecordBatch {
    let column = |value: fn(&i64) -> i64| {
        Arc::new(Int64Array::from_iter_values(ids.iter().map(value))) as ArrayRef
    };
    let columns = [("row", column(|id| *id)), ("label", column(|id| id % 2))];
    RecordBatch::try_from_iter(columns).unwrap()
}

fn json_message(ids: &[i64]) -> Vec<u8> {
    format!(r#"{{"row": {}, "label": {}}}"#, ids[0], ids[0] % 2).into()
}

fn arrow_message(ids: &[i64]) -> Vec<u8> {
    let rows = rows(ids);
    let mut writer = StreamWriter::try_new(Vec::new(), &rows.schema()).unwrap();
    writer.write(&rows).unwrap();
    writer.into_inner().unwrap()
}

impl Trial {
    /// Serves all rows among gaps and bad messages, and returns the flags of a run that learns them. A
    /// wave of messages comes with each file of the inbox.
    fn serve_topic(&self, seed: u64, rng: &mut fastrand::Rng) -> Vec<String> {
        let is_arrow = rng.bool();
        let mut partitions: Vec<Vec<Entry>> = Vec::new();
        let mut left_out = Vec::new();
        for wave in 0..FILES as usize {
            partitions.push(Vec::new());
            let mut ids = Vec::from_iter((0..ROWS).filter(|row| row % FILES == wave as i64));
            while !ids.is_empty() {
                let count = if is_arrow { rng.usize(1..=ids.len()) } else { 1 };
                let message = if is_arrow { arrow_message } else { json_message };
                let value = Some(message(&ids.split_off(ids.len() - count)));
                let partition = rng.usize(0..partitions.len());
                let entries = &mut partitions[partition];
                if rng.u8(0..8) == 0 {
                    left_out.push(format!("t/{partition}:{0}-{0}", entries.len()));
                    entries.push(Entry { value: Some(message(&[ROWS])), wave });
                }
                entries.push(Entry { value, wave });
                let gap = if rng.u8(0..4) == 0 { rng.usize(1..=4) } else { 0 };
                entries.extend((0..gap).map(|_| Entry { value: None, wave }));
            }
            partitions[wave].push(Entry { value: Some(b"{bad".into()), wave });
        }
        let address = format!("seed-{seed}:9092");
        Topic { partitions, arrivals: self.path("inbox"), seed }.serve_at(&address);
        let format = if is_arrow { "arrow" } else { "json" };
        let keys = format!("format='{format}', max_bad_share=0.5, leave_out={left_out:?}");
        let mut flags = vec![format!("data.train={{kafka='{address}', topic='t', {keys}}}")];
        flags.extend(FOLLOW[1..].iter().map(|flag| flag.to_string()));
        flags.push(format!("data.shuffle={}", rng.bool()));
        flags
    }

    /// Writes the files that will arrive. Only the first is already in the inbox.
    fn write_files(&self) {
        std::fs::create_dir(self.path("inbox")).unwrap();
        for part in 0..FILES {
            let rows = rows(&Vec::from_iter((0..ROWS).filter(|row| row % FILES == part)));
            let name = if part == 0 { "inbox/0.parquet".into() } else { format!("{part}.parquet") };
            write_parquet(&self.path(&name), &rows);
        }
    }

    /// Writes every stream that the command may be asked for. The shares differ in size.
    fn write_streams(&self, workers: usize) {
        for rank in 0..workers {
            let share =
                Vec::from_iter((0..ROWS).filter(|row| (row % 7) as usize % workers == rank));
            for skipped in 0..=share.len() {
                let rows = rows(&share[skipped..]);
                let path = self.path(&format!("{workers}-{rank}-{skipped}"));
                let mut writer =
                    StreamWriter::try_new(File::create(path).unwrap(), &rows.schema()).unwrap();
                writer.write(&rows).unwrap();
                writer.finish().unwrap();
            }
        }
    }
}

fn simulate(seed: u64, source: SimulatedSource) -> Result<(), String> {
    let trial = Trial::new();
    let mut rng = fastrand::Rng::with_seed(seed);
    let servers = rng.usize(1..=3);
    let workers = rng.usize(1..=4);
    let mode = match seed % 4 {
        1 if workers > 1 => format!("train.replicas_to_aggregate={}", rng.usize(1..workers)),
        2 => "train.mode=async".into(),
        3 => "train.mode=local_sgd".into(),
        _ => "train.mode=sync".into(),
    };
    let mut flags = vec![mode, format!("checkpoint.full_every={}", rng.usize(1..=4))];
    let visits = match source {
        SimulatedSource::Followed => {
            trial.write_files();
            let inbox = trial.path("inbox");
            flags.extend(FOLLOW.map(|flag| flag.replace("inbox", inbox.to_str().unwrap())));
            1
        }
        SimulatedSource::Topic => {
            trial.write_files();
            flags.extend(trial.serve_topic(seed, &mut rng));
            1
        }
        SimulatedSource::Command => {
            trial.write_streams(1);
            trial.write_streams(workers);
            let folder = format!(", folder='{}'}}", trial.folder().display());
            flags.push(COMMAND.replace('}', &folder));
            // With backup workers a step's size varies, and so does what a second visit adds.
            if seed % 4 == 1 {
                flags.push("train.epochs=1".into());
                1
            } else {
                2
            }
        }
    };
    let setup = trial.setup("run", &flags, servers, workers);
    let run = setup.run.clone();
    let mut world = World::new(rng.u64(..), setup);
    world.trouble = TROUBLE_RATES[rng.usize(0..3)];
    plan_trouble(&mut world, &mut rng);
    if source != SimulatedSource::Command {
        for part in 1..FILES {
            let name = format!("{part}.parquet");
            let at = world.millis(ARRIVALS_MILLIS);
            world.plan_move(trial.path(&name), trial.path("inbox").join(&name), at);
        }
    }

    let failed = |what: String| {
        format!("seed {seed} ({servers} servers, {workers} workers, {flags:?}): {what}")
    };
    if !world.run() || world.endings.iter().any(|ending| *ending != Ok(Ending::Finished)) {
        return Err(failed(format!("it ends with {:?}", world.endings)));
    }
    let summary = xdl_job::stored_summary(&run).unwrap().ok_or(failed("no summary".into()))?;
    let weights = row_weights(&run, summary.steps);
    let moved = if visits == 1 { 1.0 } else { 1.707 };
    let is_right = |weight: &f32| (weight.abs() / RATE - moved).abs() < 0.05;
    if summary.samples != visits * ROWS as u64
        || weights.len() != ROWS as usize
        || !weights.values().all(is_right)
    {
        return Err(failed(format!("a row was not learnt {visits} time(s): {weights:?}")));
    }
    let bad_messages = if source == SimulatedSource::Topic { FILES as u64 } else { 0 };
    if summary.skipped_rows != bad_messages {
        return Err(failed(format!("it has skipped {} rows", summary.skipped_rows)));
    }
    Ok(())
}

fn check_seeds(source: SimulatedSource) {
    let failures = seeds(0..100).filter_map(|seed| simulate(seed, source).err());
    let failures: Vec<_> = failures.take(5).collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn every_seed_learns_each_row_of_a_followed_folder_once() {
    check_seeds(SimulatedSource::Followed);
}

#[test]
fn every_seed_learns_each_row_of_a_command_once_an_epoch() {
    check_seeds(SimulatedSource::Command);
}

#[test]
fn every_seed_learns_each_message_of_a_topic_once() {
    check_seeds(SimulatedSource::Topic);
}
