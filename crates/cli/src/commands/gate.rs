//! `xdl promote` and `xdl rollback`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use xdl_checkpoint::{Checkpoint, Folder, RunFolder};
use xdl_job::{Request, portions_named, submit};

use crate::error::Error;
use crate::text;

/// A job looks for requests every few seconds, unless it is planning or saving.
const PATIENCE: Duration = Duration::from_secs(300);

#[derive(Args)]
#[command(after_help = "Examples:
  xdl promote runs/live
  xdl promote runs/live --step 1200")]
pub struct Promote {
    /// A run's folder, or one of its checkpoints'. The run may be training
    pub run: PathBuf,
    /// The checkpoint's step [default: the newest]
    #[arg(long)]
    pub step: Option<u64>,
}

#[derive(Args)]
#[command(after_help = "Examples:
  xdl rollback runs/live --without inbox/0042.parquet
  xdl rollback runs/live --without-suspects
  xdl rollback runs/live --to 1200 --without clicks/0:5000-5999 clicks/1:4800-5750")]
pub struct Rollback {
    /// A run's folder, or that of the checkpoint to go back to. The run may be training
    pub run: PathBuf,
    /// The step to go back to; 0 is the run's start [default: the newest checkpoint that has passed
    /// and has learnt nothing that is left out]
    #[arg(long, value_name = "STEP")]
    pub to: Option<u64>,
    /// Files or folders never to learn, or messages as TOPIC/PARTITION:FIRST-LAST
    #[arg(long, value_name = "DATA", num_args = 1..)]
    pub without: Vec<String>,
    /// Leave out what the gate has named as its suspects
    #[arg(long)]
    pub without_suspects: bool,
    /// For a schedule: do nothing unless the newest checkpoint is held back, and accept that there are no suspects
    #[arg(long, conflicts_with_all = ["to", "without"])]
    pub if_held: bool,
}

/// The run that `path` is or lies in, and the step that `path` or a flag names.
fn run_and_step(path: &Path, flag: Option<u64>) -> Result<(RunFolder, Option<u64>), Error> {
    let folder = Folder::open(path)?;
    let Some(checkpoint) = Checkpoint::open(folder.clone())? else {
        return Ok((RunFolder::new(folder), flag));
    };
    let step = checkpoint.manifest.step;
    if checkpoint.manifest.export.is_some() || flag.is_some_and(|flag| flag != step) {
        let what = format!("{folder} is an export, or a checkpoint of another step");
        return Err(Error::Usage(format!("{what}\n  help: name the run's folder")));
    }
    Ok((checkpoint.run()?, Some(step)))
}

pub fn promote(flags: Promote) -> Result<(), Error> {
    let (run, step) = run_and_step(&flags.run, flags.step)?;
    text::print(submit(&run, Request::Promote { step }, PATIENCE)?)
}

pub fn rollback(flags: Rollback) -> Result<(), Error> {
    let mut without_suspects = flags.without_suspects;
    if flags.if_held {
        // A schedule's first day has no folder yet.
        let has_begun = xdl_storage::is_url(&flags.run) || flags.run.exists();
        let held = if has_begun { Checkpoint::held_back_at(&flags.run)? } else { None };
        let Some(held) = held else {
            return text::print(format!("nothing is held back in {}", flags.run.display()));
        };
        without_suspects &= !held.suspects.is_empty();
    }
    let (run, to) = run_and_step(&flags.run, flags.to)?;
    let without = portions_named(&run, &flags.without)?;
    let rollback = xdl_job::Rollback { to, without, without_suspects };
    text::print(submit(&run, Request::Rollback(rollback), PATIENCE)?)
}
