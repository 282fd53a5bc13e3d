//! A program of the user's, which writes an Arrow IPC stream to its stdout.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::process::{ChildStdout, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use arrow_array::RecordBatch;
use arrow_ipc::reader::StreamReader;
use xdl_spec::{Command, Model};

use super::process_group::ProcessGroup;
use crate::error::Error;

/// An error repeats this many of the last lines of the program's stderr.
const STDERR_LINES: usize = 30;
const STDERR_LINE_BYTES: u64 = 2000;
/// This many rows are read to learn the columns' types and lengths.
const FIRST_ROWS: usize = 4096;
/// A trial makes do with fewer rows once the program has been quiet for this long.
const TRIAL_PAUSE: Duration = Duration::from_secs(3);
/// A quiet program is first logged after this long, and then at pauses that double up to the longest.
const FIRST_NOTICE: Duration = Duration::from_secs(5);
const LONGEST_NOTICE_PAUSE: Duration = Duration::from_secs(600);
/// How long a program whose output has broken off gets to exit, and its stderr to arrive.
const EXIT_GRACE: Duration = Duration::from_secs(2);
pub(crate) const IPC_HELP: &str = "write an Arrow IPC stream to stdout, as `pyarrow.ipc.new_stream(sys.stdout.buffer, schema)` does, and print only to stderr";

/// Which rows the program is asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StreamPosition {
    pub rank: u64,
    pub workers: u64,
    pub epoch: u64,
    pub skip_rows: u64,
}

pub(crate) struct Program {
    name: String,
    pub(crate) child: ProcessGroup,
    stderr: Arc<Mutex<VecDeque<String>>>,
    blocks: Receiver<Block>,
    rank: u64,
    max_idle: Option<Duration>,
    /// How long it may take to exit after its stream's end.
    exit_timeout: Duration,
}

/// Rows, or `None` at the end of a whole stream, or what is wrong with the stream.
type Block = Result<Option<RecordBatch>, String>;

fn read_blocks(
    stdout: ChildStdout,
    blocks: &SyncSender<Block>,
) -> Result<(), Box<dyn std::error::Error>> {
    let mut stdout = BufReader::with_capacity(1 << 16, stdout);
    match stdout.fill_buf()? {
        // A rank with no rows need write nothing.
        [] => return Ok(()),
        [0xff, ..] => {}
        file if file.starts_with(b"ARROW1") => return Err("it is the IPC file format".into()),
        other => {
            let shown = String::from_utf8_lossy(&other[..other.len().min(40)]);
            return Err(format!("it begins with {shown:?}").into());
        }
    }
    for block in StreamReader::try_new(&mut stdout, None)? {
        blocks.send(Ok(Some(block?)))?;
    }
    let mut rest = Vec::new();
    stdout.take(40).read_to_end(&mut rest)?;
    if rest.is_empty() {
        Ok(())
    } else {
        Err(format!("{:?} follows its end", String::from_utf8_lossy(&rest)).into())
    }
}

impl Program {
    pub(crate) fn start(
        model: &Model,
        place: StreamPosition,
        is_trial: bool,
    ) -> Result<Program, Error> {
        let Command { words, folder } =
            model.data.command.as_ref().expect("a model with a command");
        let name = format!("`{}`", shell_words::join(words));
        let told = [
            ("XDL_RANK", place.rank),
            ("XDL_WORKERS", place.workers),
            ("XDL_EPOCH", place.epoch),
            ("XDL_SKIP_ROWS", place.skip_rows),
            ("XDL_SEED", model.seed),
            ("XDL_TRIAL", is_trial.into()),
        ];
        let started = std::process::Command::new(&words[0])
            .args(&words[1..])
            .current_dir(folder)
            .envs(told.map(|(name, number)| (name, number.to_string())))
            .env_remove("XDL_TOKEN")
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            // Ctrl-C is for the trainer, which saves first.
            .process_group(0)
            .spawn();
        let mut child = started.map_err(|error| {
            let error = model.error("data.train.command", format!("cannot run {:?} in {folder}: {error}", words[0]));
            Error::Data(error.help("give the program and each argument as an item of their own: [\"python\", \"reader.py\"]").to_string())
        })?;
        let stdout = child.stdout.take().expect("it is piped");
        let stderr = child.stderr.take().expect("it is piped");
        let (sender, blocks) = sync_channel(1);
        let tail = Arc::<Mutex<VecDeque<String>>>::default();
        std::thread::spawn(move || {
            let read = read_blocks(stdout, &sender);
            // Nobody may be listening any more.
            let _ = sender.send(read.map(|()| None).map_err(|error| error.to_string()));
        });
        let kept = tail.clone();
        std::thread::spawn(move || -> io::Result<()> {
            let mut stderr = BufReader::new(stderr);
            let mut line = Vec::new();
            while stderr.by_ref().take(STDERR_LINE_BYTES).read_until(b'\n', &mut line)? > 0 {
                let text = String::from_utf8_lossy(line.trim_ascii_end()).into_owned();
                if !is_trial {
                    tracing::info!("reader {}: {text}", place.rank);
                }
                let mut kept = kept.lock().expect("no panic under the lock");
                kept.push_back(text);
                let surplus = kept.len().saturating_sub(STDERR_LINES);
                kept.drain(..surplus);
                line.clear();
            }
            Ok(())
        });
        Ok(Program {
            name,
            child: ProcessGroup::new(child),
            stderr: tail,
            blocks,
            rank: place.rank,
            max_idle: model.train.max_idle,
            exit_timeout: model.train.peer_timeout,
        })
    }

    /// `None` at the stream's end, which `train.max_idle_seconds` of quiet also are.
    pub(crate) fn next(&self) -> Result<Option<RecordBatch>, Error> {
        let Some(block) = self.wait_for_block(self.max_idle.unwrap_or(Duration::MAX)) else {
            let Program { name, rank, .. } = self;
            tracing::info!(
                "{name} has been quiet for `train.max_idle_seconds`, so rank {rank}'s rows end here"
            );
            return Ok(None);
        };
        self.rows_of(block)
    }

    /// `None` if the program has been quiet for `most`.
    fn wait_for_block(&self, most: Duration) -> Option<Block> {
        let mut quiet = Duration::ZERO;
        loop {
            let pause = quiet.clamp(FIRST_NOTICE, LONGEST_NOTICE_PAUSE).min(most - quiet);
            match self.blocks.recv_timeout(pause) {
                Ok(block) => return Some(block),
                Err(RecvTimeoutError::Disconnected) => {
                    return Some(Err("it does not decode".into()));
                }
                Err(RecvTimeoutError::Timeout) => quiet += pause,
            }
            if quiet >= most {
                return None;
            }
            let Program { name, rank, .. } = self;
            tracing::info!("waiting for rank {rank}'s rows: {name} has written none for {quiet:?}");
        }
    }

    /// At a stream's end, the program must have succeeded.
    fn rows_of(&self, block: Block) -> Result<Option<RecordBatch>, Error> {
        let broken = match block {
            Ok(Some(rows)) => return Ok(Some(rows)),
            Ok(None) => None,
            Err(why) => Some(why),
        };
        let mut status = None;
        wait_until(if broken.is_some() { EXIT_GRACE } else { self.exit_timeout }, || {
            status = self.child.status();
            status.is_some()
        });
        let (what, help) = match (status, broken) {
            (Some(status), None) if status.success() => return Ok(None),
            (Some(status), None) => {
                (format!("has failed ({status})"), "mend it; the same command resumes")
            }
            (None, None) => (
                "has closed its stdout, and does not exit".into(),
                "make it exit after its last row",
            ),
            (status, Some(why)) => {
                let failed = status
                    .filter(|status| !status.success())
                    .map(|status| format!(" and has failed ({status})"));
                (
                    format!(
                        "has not written a whole Arrow IPC stream ({why}){}",
                        failed.unwrap_or_default()
                    ),
                    IPC_HELP,
                )
            }
        };
        wait_until(EXIT_GRACE, || Arc::strong_count(&self.stderr) == 1);
        Err(self.failure(&what, help))
    }

    fn failure(&self, what: &str, help: &str) -> Error {
        let lines = self.stderr.lock().expect("no panic under the lock");
        let quoted: String = lines.iter().map(|line| format!("\n  | {line}")).collect();
        Error::new(format!("data.train: {} {what}{quoted}", self.name), help)
    }
}

fn wait_until(most: Duration, mut is_done: impl FnMut() -> bool) {
    let began = Instant::now();
    while !is_done() && began.elapsed() < most {
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// Runs the model's command on trial, for its first rows only.
pub fn first_rows(model: &Model) -> Result<RecordBatch, Error> {
    let program = Program::start(
        model,
        StreamPosition { rank: 0, workers: 1, epoch: 0, skip_rows: 0 },
        true,
    )?;
    let mut blocks = Vec::new();
    let mut rows = 0;
    while rows < FIRST_ROWS {
        let next = if rows == 0 {
            program.next()?
        } else {
            program.wait_for_block(TRIAL_PAUSE).map_or(Ok(None), |block| program.rows_of(block))?
        };
        let Some(block) = next else { break };
        blocks.push(block.slice(0, block.num_rows().min(FIRST_ROWS - rows)));
        rows += block.num_rows();
    }
    if rows == 0 {
        return Err(program.failure("has given no rows", IPC_HELP));
    }
    arrow_select::concat::concat_batches(&blocks[0].schema(), &blocks)
        .map_err(|error| program.failure(&error.to_string(), IPC_HELP))
}
