//! The command lines.

use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::error::Error;
use clap::builder::RangedU64ValueParser;
use clap::{Args, Parser, ValueEnum, value_parser};
use xdl_batch::Precision;
use xdl_inference::{
    DEFAULT_CANDIDATES, DEFAULT_TOP, Filter, LoadOptions, LookupFiles, MOST_ITEMS, RankOptions,
    SearchMode,
};
use xdl_spec::Model;

use crate::choices::one_of;
use crate::cluster_flags::ClusterFlags;
use crate::commands::compare::Compare;
use crate::commands::gate::{Promote, Rollback};
use crate::commands::prepare::{Convert, Init, Sequences};
use crate::shared_flags::{Compute, SideTables, UserCode, lookup_files, share};

/// Train, inspect and serve recommender models with huge sparse embeddings.
#[derive(Parser)]
#[command(name = "xdl", version)]
#[command(after_help = "From a raw log to a served model:
  xdl convert clicks.csv --output clicks.parquet
  xdl init clicks.parquet --label clicked > model.toml
  xdl train --model model.toml --output runs/first
  xdl serve --checkpoint runs/first")]
pub enum Xdl {
    /// Turn CSV, JSON Lines or other text into Parquet
    Convert(Convert),
    /// Add each user's history to an event log, with negatives and a split by time
    Sequences(Sequences),
    /// Print a model file that fits some data
    Init(Init),
    /// Train a model (the same as xdl-train)
    Train(Train),
    /// Try a model file against its data, and show shapes, parameters and memory
    Check(Check),
    /// Measure a checkpoint on labelled data
    Eval(Eval),
    /// Set runs side by side on the same rows, with a confidence interval for each difference
    Compare(Compare),
    /// Write a checkpoint's scores for each row of some data
    Predict(Predict),
    /// Write the best items for each row of some data
    Recommend(Recommend),
    /// Answer requests for scores and recommendations
    Serve(Serve),
    /// Hold a shard of the tables for `xdl serve --ps-hosts`, where they exceed one machine
    ServeTables(ServeTables),
    /// Write a small, self-contained copy of a checkpoint's weights for serving, or an ONNX model
    Export(Export),
    /// Overrule the gate, so that a run stands for a checkpoint that was held back
    Promote(Promote),
    /// Return a run to a good checkpoint, from which it goes on without some files or messages
    Rollback(Rollback),
    /// Show a run or a checkpoint
    Inspect(Inspect),
    /// Print the model file's JSON Schema, with which editors complete and check it
    #[command(after_help = "Example:
  xdl schema > xdl.schema.json    # then begin a model file with the line  #:schema ./xdl.schema.json")]
    Schema,
    /// Print a script with which a shell completes xdl and xdl-train
    #[command(after_help = "Example:
  source <(xdl completions bash)")]
    Completions { shell: clap_complete::Shell },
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
    /// The run's folder or URL. The same command again resumes it [default: runs/NAME-1, -2, ...]
    #[arg(long, value_name = "RUN")]
    pub output: Option<PathBuf>,
    /// Wait this long for another job to release the run's folder [default: fail at once]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    pub lock_timeout: Option<Duration>,
    #[command(flatten)]
    pub compute: Compute,
    #[command(flatten)]
    pub cluster: ClusterFlags,
}

#[derive(Args)]
#[command(after_help = "Example:
  xdl check --model din.toml --set data.batch_size=512")]
pub struct Check {
    #[command(flatten)]
    pub model: ModelFlags,
    #[command(flatten)]
    pub compute: Compute,
}

#[derive(Args)]
#[command(after_help = "Examples:
  xdl eval --checkpoint runs/din --data test.parquet --by country
  xdl eval --checkpoint runs/din --data valid.parquet --importance")]
pub struct Eval {
    #[command(flatten)]
    pub scoring: Scoring,
    /// Also measure the rows with each value of this column
    #[arg(long, value_name = "COLUMN")]
    pub by: Option<String>,
    /// Also rank the features by how much worse the metrics get when each is shuffled among the rows
    #[arg(long, conflicts_with = "by")]
    pub importance: bool,
    /// Shuffle a sample of this many rows [default: 100,000, and fewer for 30 columns or more]
    #[arg(long, value_name = "N", requires = "importance", value_parser = value_parser!(u64).range(2..=1 << 26))]
    pub importance_rows: Option<u64>,
    /// The random seed for --importance
    #[arg(long, default_value = "1", requires = "importance")]
    pub seed: u64,
    /// The data holds only this share of the negative rows, so weight them up [default: not down-sampled]
    #[arg(long, value_name = "SHARE", value_parser = share)]
    pub negatives_kept: Option<f64>,
    /// Print the metrics as JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
#[command(after_help = "Example:
  xdl predict --checkpoint runs/din --data test.parquet --output scores.parquet --keep user_id")]
pub struct Predict {
    #[command(flatten)]
    pub scoring: Scoring,
    /// The file to write: one row for each input row, in order, with a column for each task
    #[arg(long, value_name = "PARQUET")]
    pub output: PathBuf,
    /// Copy this column of the input beside the scores (may be repeated)
    #[arg(long, value_name = "COLUMN")]
    pub keep: Vec<String>,
    /// Write this layer's values in place of the scores; only its own columns are read
    #[arg(long, value_name = "NAME")]
    pub layer: Option<String>,
}

#[derive(Args)]
#[command(after_help = "Examples:
  xdl recommend --checkpoint run --data data/test.parquet --top 10 --keep user --output top.parquet
  xdl recommend --checkpoint run --data users.parquet --filter genre=Comedy,Drama --rank runs/din --output top.parquet")]
pub struct Recommend {
    #[command(flatten)]
    pub scoring: Scoring,
    /// The file to write: one row for each input row, in order, with the lists `items` and `scores`
    #[arg(long, value_name = "PARQUET")]
    pub output: PathBuf,
    /// How many items each row gets
    #[arg(long, value_name = "N", default_value_t = DEFAULT_TOP as u64, value_parser = item_count())]
    pub top: u64,
    /// Copy this column of the input beside the lists (may be repeated)
    #[arg(long, value_name = "COLUMN")]
    pub keep: Vec<String>,
    /// Recommend what a user has seen too [default: as the task's `keep_seen` says]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub keep_seen: Option<bool>,
    /// Only items that have one of these values in this column; `\,` is a comma (may be repeated)
    #[arg(long = "filter", value_name = "COLUMN=VALUE[,VALUE]", value_parser = filter)]
    pub filters: Vec<Filter>,
    #[command(flatten)]
    pub recommending: Recommending,
}

fn item_count() -> RangedU64ValueParser {
    value_parser!(u64).range(1..=MOST_ITEMS as u64)
}

fn filter(text: &str) -> Result<Filter, &'static str> {
    let parts = text.split_once('=').filter(|(_, values)| !values.is_empty());
    let (column, values) =
        parts.ok_or("expected a column and its values, as in genre=Comedy,Drama")?;
    // No argument can hold a NUL.
    let values = values.replace("\\,", "\0");
    let values = values.split(',').map(|value| value.replace('\0', ",")).collect();
    Ok(Filter { column: column.into(), values })
}

#[derive(Args)]
pub struct Recommending {
    /// Offer the items of this table, new ones included, in place of the run's (may be repeated)
    #[arg(long, value_name = "PATH")]
    pub items: Vec<String>,
    /// Order the best candidates by this ranking model's score
    #[arg(long, value_name = "RUN")]
    pub rank: Option<PathBuf>,
    /// How many items the ranking model gets for each row, unless more are asked for
    #[arg(long, value_name = "N", requires = "rank", default_value_t = DEFAULT_CANDIDATES as u64, value_parser = item_count())]
    candidates: u64,
    /// The ranking model's task, if it has several
    #[arg(long, value_name = "TASK", requires = "rank")]
    rank_task: Option<String>,
    /// As --lookup, for the ranking model (may be repeated)
    #[arg(long = "rank-lookup", value_name = "NAME[=PATH]", requires = "rank", value_parser = lookup_files)]
    rank_lookups: Vec<LookupFiles>,
}

impl Recommending {
    pub fn rank_options(&self) -> RankOptions {
        RankOptions { task: self.rank_task.clone(), candidates: self.candidates as usize }
    }

    pub fn rank_load_options(&self, allows_code: bool) -> LoadOptions {
        LoadOptions { allows_code, lookups: self.rank_lookups.clone(), ..LoadOptions::default() }
    }
}

#[derive(Args)]
#[command(
    after_help = "With XDL_TOKEN set, all but the health routes need `Authorization: Bearer TOKEN`.

Example:
  xdl serve --checkpoint runs/din --watch 10
  curl localhost:8080/v1/models/din"
)]
pub struct Serve {
    /// A run's folder, one checkpoint's, or an export
    #[arg(long, value_name = "RUN")]
    pub checkpoint: PathBuf,
    /// Answer with this layer's values in place of the scores; only its own inputs are needed
    #[arg(long, value_name = "NAME", conflicts_with_all = ["items", "rank", "search"])]
    pub layer: Option<String>,
    /// Where to answer HTTP [default: 127.0.0.1:8080]
    #[arg(long, value_name = "HOST:PORT")]
    pub http: Option<String>,
    /// Where to answer gRPC [default: 127.0.0.1:8081]
    #[arg(long, value_name = "HOST:PORT")]
    pub grpc: Option<String>,
    /// Look for a newer checkpoint and newer side tables this often, and wait for the first checkpoint
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    pub watch: Option<Duration>,
    /// Refuse a request that has waited this long for a compute thread
    #[arg(long, value_name = "SECONDS", value_parser = seconds, default_value = "2")]
    pub max_wait: Duration,
    /// Close a connection that is this slow with its headers, body or answer, or idle for this long
    #[arg(long, value_name = "SECONDS", value_parser = seconds, default_value = "15")]
    pub client_timeout: Duration,
    /// Listen beyond loopback although there is no token
    #[arg(long)]
    pub insecure: bool,
    /// Use TLS on both ports, with this certificate chain
    #[arg(long, value_name = "PEM", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,
    /// The private key for --tls-cert
    #[arg(long, value_name = "PEM", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
    /// Look rows up in these `xdl serve-tables` processes, in their order, and hold none here. `+` joins a shard's replicas
    #[arg(long, alias = "ps_hosts", value_name = "HOST:PORT,...", value_delimiter = ',')]
    pub ps_hosts: Vec<String>,
    /// Call the table servers over TLS, and trust certificates that this authority has signed
    #[arg(long, value_name = "PEM", requires = "ps_hosts")]
    pub tls_ca: Option<PathBuf>,
    /// How the best items are found. `auto` uses an approximate index from 900,000 items on
    #[arg(long, default_value = "auto", ignore_case = true, value_parser = one_of(SearchMode::ALL.into(), SearchMode::name))]
    pub search: SearchMode,
    #[command(flatten)]
    pub recommending: Recommending,
    #[command(flatten)]
    pub side_tables: SideTables,
    #[command(flatten)]
    pub code: UserCode,
    #[command(flatten)]
    pub compute: Compute,
}

#[derive(Args)]
#[command(after_help = "Calls need the token in XDL_TABLES_TOKEN, or else in XDL_TOKEN.

Example:
  xdl serve-tables --checkpoint runs/din --ps-hosts localhost:7001,localhost:7002 --task-index 0 &
  xdl serve-tables --checkpoint runs/din --ps-hosts localhost:7001,localhost:7002 --task-index 1 &
  xdl serve --checkpoint runs/din --ps-hosts localhost:7001,localhost:7002 --watch 10

With two replicas of each shard, on the third of four machines:
  xdl serve-tables --checkpoint s3://lab/din --ps-hosts a:7000+b:7000,c:7000+d:7000 --task-index 1 --replica 0")]
pub struct ServeTables {
    /// The same path as `xdl serve --checkpoint`. `xdl serve` chooses among a run's checkpoints
    #[arg(long, value_name = "RUN")]
    pub checkpoint: PathBuf,
    /// Every shard's address, in order. `+` joins those of a shard's replicas
    #[arg(
        long,
        alias = "ps_hosts",
        required = true,
        value_name = "HOST:PORT,...",
        value_delimiter = ','
    )]
    pub ps_hosts: Vec<String>,
    /// This table server's shard: its position in --ps-hosts, from 0
    #[arg(long, alias = "task_index", value_name = "I")]
    pub task_index: usize,
    /// Its position among that shard's replicas, from 0, if there are several
    #[arg(long, value_name = "R")]
    pub replica: Option<usize>,
    /// Where to listen [default: its own entry in --ps-hosts]
    #[arg(long, value_name = "HOST:PORT")]
    pub listen: Option<String>,
    /// Listen beyond loopback although there is no token
    #[arg(long)]
    pub insecure: bool,
    /// Use TLS, with this certificate chain
    #[arg(long, value_name = "PEM", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,
    /// The private key for --tls-cert
    #[arg(long, value_name = "PEM", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
    /// Call the shard's other replicas over TLS, and trust certificates that this authority has signed
    #[arg(long, value_name = "PEM")]
    pub tls_ca: Option<PathBuf>,
    #[command(flatten)]
    pub compute: Compute,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (1e-3..=1e6).contains(seconds));
    seconds
        .map(Duration::from_secs_f64)
        .ok_or("expected a number of seconds from 0.001 to a million")
}

#[derive(Args)]
#[command(after_help = "Examples:
  xdl export --checkpoint runs/din --output din-int8 --precision int8
  xdl export --checkpoint runs/din --format onnx --output model.onnx")]
pub struct Export {
    /// A run's folder, or one checkpoint's
    #[arg(long, value_name = "RUN")]
    pub checkpoint: PathBuf,
    /// A new or empty folder or, for ONNX, the file to write
    #[arg(long, value_name = "PATH")]
    pub output: PathBuf,
    #[arg(long, default_value = "checkpoint", ignore_case = true)]
    pub format: ExportFormat,
    /// How the tables' rows are quantised, on disk and in memory
    #[arg(long, default_value = "f32", ignore_case = true, value_parser = one_of(Precision::ALL.into(), Precision::name))]
    pub precision: Precision,
    /// More content for the server towers that have its columns, such as new items (may be repeated)
    #[arg(long, value_name = "[TOWER=]FILE")]
    pub content: Vec<String>,
    #[command(flatten)]
    pub side_tables: SideTables,
    #[command(flatten)]
    pub code: UserCode,
    #[command(flatten)]
    pub compute: Compute,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum ExportFormat {
    /// For `xdl serve` and `xdl predict`
    Checkpoint,
    /// For any ONNX runtime
    Onnx,
}

#[derive(Args)]
#[command(after_help = "Example:
  xdl inspect runs/din --verify")]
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
    /// Warm start (fine-tune) from this finished run's weights, optimiser state, step and admission counts
    #[arg(long, value_name = "RUN")]
    init_from: Option<String>,
    /// Reinitialise the tables, layers and features that match, or allow dropping them (may be repeated)
    #[arg(long, value_name = "GLOB")]
    reset: Vec<String>,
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
        // JSON's strings and lists are TOML's too.
        let origin =
            self.init_from.iter().map(|run| format!("train.init_from={}", serde_json::json!(run)));
        let reset = (!self.reset.is_empty())
            .then(|| format!("train.reset={}", serde_json::json!(self.reset)));
        let set: Vec<_> = self.set.iter().cloned().chain(origin).chain(reset).collect();
        Ok(Model::load(path, &set).map_err(elsewhere)?)
    }
}

#[derive(Args)]
pub struct Scoring {
    /// A run's folder, or one checkpoint's
    #[arg(long, value_name = "RUN")]
    pub checkpoint: PathBuf,
    /// Parquet files, folders, globs or URLs
    #[arg(long, required = true, num_args = 1..)]
    pub data: Vec<String>,
    #[command(flatten)]
    pub side_tables: SideTables,
    #[command(flatten)]
    pub code: UserCode,
    #[command(flatten)]
    pub compute: Compute,
}
