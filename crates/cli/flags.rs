//! The command lines.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Parser, value_parser};
use xdl_kernels::{Isa, Pool};
use xdl_spec::Model;
use xdl_worker::Error;

use crate::roles::ClusterFlags;

/// Train, inspect and score recommender models with huge sparse embeddings.
#[derive(Parser)]
#[command(name = "xdl", version)]
pub enum Xdl {
    /// Train a model (the same as xdl-train)
    Train(Train),
    /// Try a model file against its data, and show shapes, parameters and memory
    Check(Check),
    /// Measure a checkpoint on labelled data
    Eval(Eval),
    /// Write a checkpoint's scores for each row of some data
    Predict(Predict),
    /// Show a run or a checkpoint
    Inspect(Inspect),
}

/// Train the model that a model file describes.
#[derive(Parser)]
#[command(name = "xdl-train", version)]
#[command(after_help = "Examples:
  xdl-train --model din.toml
  xdl-train --model din.toml --output runs/din --set train.epochs=2    # again, to resume
  xdl-train --model din.toml --workers 2 --servers 2")]
pub struct Train {
    #[command(flatten)]
    pub model: ModelFlags,
    /// The run's folder. The same command again resumes it [default: runs/NAME-1, -2, ...]
    #[arg(long, value_name = "RUN")]
    pub output: Option<PathBuf>,
    #[command(flatten)]
    pub compute: Compute,
    #[command(flatten)]
    pub cluster: ClusterFlags,
}

#[derive(Args)]
pub struct Check {
    #[command(flatten)]
    pub model: ModelFlags,
    #[command(flatten)]
    pub compute: Compute,
}

#[derive(Args)]
pub struct Eval {
    #[command(flatten)]
    pub scoring: Scoring,
    /// Print the metrics as JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Predict {
    #[command(flatten)]
    pub scoring: Scoring,
    /// The file to write: one row for each input row, in order, with a column for each task
    #[arg(long, value_name = "PARQUET")]
    pub output: PathBuf,
    /// Copy this column of the input beside the scores (may be repeated)
    #[arg(long, value_name = "COLUMN")]
    pub keep: Vec<String>,
}

#[derive(Args)]
pub struct Inspect {
    /// A run's folder, or one checkpoint's
    pub run: PathBuf,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    /// Read every file of every checkpoint, and fail if one is damaged
    #[arg(long)]
    pub verify: bool,
}

#[derive(Args)]
pub struct ModelFlags {
    /// The model file. A bare name is also looked up in ./models/
    #[arg(long, value_name = "FILE")]
    model: PathBuf,
    /// Replace a key of the model file with a TOML value, or a bare word or path (may be repeated)
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
}

impl ModelFlags {
    pub fn load(&self) -> Result<Model, Error> {
        let shipped = Path::new("models").join(&self.model);
        let is_bare = self.model.components().count() == 1;
        let path = if is_bare && !self.model.exists() && shipped.exists() {
            &shipped
        } else {
            &self.model
        };
        let elsewhere = |error: xdl_spec::Error| {
            if path.exists() {
                error
            } else {
                error.help(
                    "a bare name is looked for in the working directory, and then in ./models/",
                )
            }
        };
        Ok(Model::load(path, &self.set).map_err(elsewhere)?)
    }
}

#[derive(Args)]
pub struct Scoring {
    /// A run's folder, or one checkpoint's
    #[arg(long, value_name = "RUN")]
    pub checkpoint: PathBuf,
    /// Parquet files, folders or globs
    #[arg(long, required = true, num_args = 1..)]
    pub data: Vec<String>,
    #[command(flatten)]
    pub compute: Compute,
}

#[derive(Args)]
pub struct Compute {
    /// Threads to compute on [default: the cores that this process may use]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=1024))]
    pub threads: Option<u16>,
    /// The instruction set of the kernels [default: the best that this CPU has]
    #[arg(long, env = "XDL_ISA", value_parser = isa_parser())]
    isa: Option<Isa>,
}

fn isa_parser() -> impl TypedValueParser<Value = Isa> {
    let named = |name: String| {
        Isa::available().into_iter().find(|isa| isa.name() == name).expect("a listed name")
    };
    PossibleValuesParser::new(Isa::available().into_iter().map(Isa::name)).map(named)
}

impl Compute {
    pub fn pool(&self) -> Result<Arc<Pool>, Error> {
        let threads = self.threads.map_or_else(
            || std::thread::available_parallelism().map_or(1, usize::from),
            usize::from,
        );
        let pool = Pool::new(threads, self.isa.unwrap_or_else(Isa::best));
        pool.map(Arc::new).map_err(|error| {
            Error::Other(format!(
                "cannot start {threads} threads: {error}\n  help: lower --threads"
            ))
        })
    }
}
