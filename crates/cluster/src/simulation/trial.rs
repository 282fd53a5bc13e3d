//! A small model and its data, in a scratch folder.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use arrow_array::types::Float32Type;
use arrow_array::{ArrayRef, Int64Array, ListArray, RecordBatch};
use parquet::arrow::ArrowWriter;
use xdl_checkpoint::RunFolder;
use xdl_coordinator::{Config, CoordinatorService};
use xdl_job::{Job, OpenOptions, OpenedRun, open_run};
use xdl_kernels::{Isa, Pool};
use xdl_rpc::{ServerPlace, Transport};
use xdl_spec::Model;

use crate::server::{Server, ServerConfig};

pub const ROWS: i64 = 24;
/// The tables' learning rate.
pub const RATE: f32 = 1e-3;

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

pub struct Trial {
    folder: tempfile::TempDir,
    pool: Arc<Pool>,
}

/// What every process of one run is given.
#[derive(Clone)]
pub struct Setup {
    /// The model as its file and flags have it, from which server 0 opens the run.
    model: Model,
    options: OpenOptions,
    pub job: Job,
    pub run: RunFolder,
    pub pool: Arc<Pool>,
    pub servers: usize,
    pub workers: usize,
}

pub fn write_parquet(path: &Path, rows: &RecordBatch) {
    let mut writer =
        ArrowWriter::try_new(File::create(path).unwrap(), rows.schema(), None).unwrap();
    writer.write(rows).unwrap();
    writer.close().unwrap();
}

impl Trial {
    pub fn new() -> Trial {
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
            write_parquet(&folder.path().join(name), &RecordBatch::try_from_iter(columns).unwrap());
        }
        Trial { folder, pool: Arc::new(Pool::new(1, Isa::best()).unwrap()) }
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder().join(name)
    }

    /// Prepares a run in the folder `name`. `flags` change the model as `--set` does.
    pub fn setup(&self, name: &str, flags: &[String], servers: usize, workers: usize) -> Setup {
        let content = self.path("content.parquet");
        let with_path = |flag: &String| flag.replace("content.parquet", content.to_str().unwrap());
        let flags: Vec<_> = flags.iter().map(with_path).collect();
        let model = Model::parse(MODEL, &self.path("m.toml"), &flags).unwrap();
        let options = OpenOptions::new(self.path(name), workers);
        // Workers may start before server 0, so the job is planned here once for all of them.
        let locked = open_run(model.clone(), &self.pool, &options).unwrap().locked;
        Setup {
            model,
            options,
            job: locked.job.clone(),
            run: locked.run.clone(),
            pool: self.pool.clone(),
            servers,
            workers,
        }
    }
}

impl Setup {
    pub fn open(&self) -> OpenedRun {
        open_run(self.model.clone(), &self.pool, &self.options).unwrap()
    }

    /// Returns `None` if the run has finished.
    pub fn start_coordinator(
        &self,
        lease: Duration,
        now: Duration,
    ) -> Option<Arc<CoordinatorService>> {
        let opened = self.open();
        if opened.finished.is_some() {
            return None;
        }
        let config = Config::new(&opened.locked.job, self.workers, lease);
        Some(Arc::new(CoordinatorService::start(opened.locked, config, now).unwrap()))
    }

    pub fn server(
        &self,
        index: usize,
        coordinator: Option<Arc<CoordinatorService>>,
        transport: Arc<dyn Transport>,
    ) -> Server {
        let place = ServerPlace { index, servers: self.servers };
        let network = self.job.network.clone();
        let side_inputs = network.load_side_inputs(&self.pool, place.partitions()).unwrap();
        Server::new(ServerConfig {
            network,
            pool: self.pool.clone(),
            run: self.run.clone(),
            place,
            workers: self.workers,
            coordinator,
            side_inputs,
            transport,
        })
    }
}
