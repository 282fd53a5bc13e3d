//! A scratch folder with data and a model file, and readers for what the programs leave in it.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Int64Type, UInt32Type};
use arrow_array::{ArrayRef, Float32Array, Int64Array, ListArray, RecordBatch};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use parquet::file::properties::WriterProperties;
use serde_json::Value;

/// A small DIN with all that keeps state between steps or draws random numbers.
pub const MODEL: &str = r#"
[data]
train = "train"
eval = "test.parquet"
batch_size = 100

[sparse]
user = { dim = 4 }
item = { dim = 4 }
seen = { share = "item", pool = "none" }

[dense]
price = { transform = "log1p" }

[layers]
interest = { type = "din_attention", query = ["item"], keys = ["seen"], units = [8] }
logit = { type = "mlp", inputs = ["user", "item", "interest", "price"], units = [80, 40], activation = "dice", dropout = 0.1, output_units = 1 }

[tasks.click]
group_by = "user"

[optimizer]
dense = { type = "adam", lr = 0.01, schedule = { type = "exponential", decay_steps = 20, warmup_steps = 3 } }
sparse = { type = "adagrad", lr = 0.1 }
clip_norm = 0.2
"#;

pub const TRAIN_ROWS: u64 = 2_001;

pub type Columns = Vec<(&'static str, ArrayRef)>;

/// Rows whose label follows the item.
pub fn clicks(rows: usize, seed: u64) -> Columns {
    let mut rng = fastrand::Rng::with_seed(seed);
    let items: Vec<i64> = (0..rows).map(|_| rng.i64(-20..20)).collect();
    let labels: Vec<f32> = items
        .iter()
        .map(|item| f32::from(rng.f32() < if item % 2 == 0 { 0.85 } else { 0.15 }))
        .collect();
    let seen: Vec<_> = (0..rows)
        .map(|_| Some((0..rng.usize(0..9)).map(|_| Some(rng.i64(-20..20))).collect::<Vec<_>>()))
        .collect();
    vec![
        ("user", Arc::new(Int64Array::from_iter_values((0..rows).map(|_| rng.i64(0..50) * 8)))),
        ("item", Arc::new(Int64Array::from(items))),
        ("seen", Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(seen))),
        ("price", Arc::new(Float32Array::from_iter_values((0..rows).map(|_| rng.f32() * 9.0)))),
        ("label", Arc::new(Float32Array::from(labels))),
    ]
}

/// Replaces a column, or adds one.
pub fn with(
    mut columns: Columns,
    name: &'static str,
    values: impl arrow_array::Array + 'static,
) -> Columns {
    columns.retain(|(other, _)| *other != name);
    columns.push((name, Arc::new(values)));
    columns
}

/// Counts how often it has learnt each `row`. [`Project::times_learnt`] reads the counts.
pub const COUNTING: &str = r#"
[data]
train = "data"
batch_size = 16

[sparse]
row = { dim = 1, max_rows = 1000000 }

[layers]
logit = { type = "mlp", inputs = ["row"], units = [2], output_units = 1 }

[tasks.click]
"#;

/// For [`COUNTING`].
pub fn numbered(rows: std::ops::Range<i64>) -> Columns {
    let labels = Float32Array::from_iter_values(rows.clone().map(|row| f32::from(row % 3 == 0)));
    vec![("row", Arc::new(Int64Array::from_iter_values(rows))), ("label", Arc::new(labels))]
}

/// What [`Project::times_learnt`] gives if these rows were learnt once each.
pub fn once(rows: impl IntoIterator<Item = i64>) -> BTreeMap<i64, u32> {
    rows.into_iter().map(|row| (row, 1)).collect()
}

pub struct Project(tempfile::TempDir);

pub struct Outcome {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn succeeds(self) -> Outcome {
        self.exits(0, "")
    }

    #[track_caller]
    pub fn exits(self, code: i32, says: &str) -> Outcome {
        let is_right = self.code == Some(code)
            && self.stderr.contains(says)
            && !self.stderr.contains("panicked");
        assert!(is_right, "wanted {code} and {says:?}, got {:?}:\n{}", self.code, self.stderr);
        self
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}

/// A program that is killed if the test ends first.
pub struct Running {
    child: Child,
    output: [tempfile::NamedTempFile; 2],
}

impl Running {
    pub fn start(mut command: Command) -> Running {
        let output = [(); 2].map(|()| tempfile::NamedTempFile::new().unwrap());
        command
            .stdin(Stdio::null())
            .stdout(output[0].reopen().unwrap())
            .stderr(output[1].reopen().unwrap());
        Running { child: command.spawn().unwrap(), output }
    }

    pub fn signal(&self, name: &str) {
        let kill = format!("kill -s {name} {}", self.child.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn stderr(&self) -> String {
        fs::read_to_string(&self.output[1]).unwrap()
    }

    #[track_caller]
    pub fn wait(mut self) -> Outcome {
        assert!(comes_true(|| self.has_ended()), "it hangs:\n{}", self.stderr());
        Outcome {
            code: self.child.wait().unwrap().code(),
            stdout: fs::read_to_string(&self.output[0]).unwrap(),
            stderr: self.stderr(),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // It may have ended already.
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

/// Waits for `condition`, far longer than anything here should take.
#[must_use]
pub fn comes_true(mut condition: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !condition() {
        if start.elapsed() > Duration::from_secs(120) {
            return false;
        }
        std::thread::sleep(Duration::from_micros(500));
    }
    true
}

impl Project {
    pub fn empty() -> Project {
        Project(tempfile::tempdir().unwrap())
    }

    /// With [`MODEL`] as `model.toml`, and its data.
    pub fn new() -> Project {
        let project = Project::empty();
        fs::write(project.path("model.toml"), MODEL).unwrap();
        for (name, rows, seed) in [
            ("train/a.parquet", 1_200, 1),
            ("train/b.parquet", 800, 2),
            ("train/c.parquet", 1, 3),
            ("test.parquet", 555, 4),
        ] {
            project.write(name, clicks(rows, seed));
        }
        project
    }

    /// With [`COUNTING`] as `model.toml`, and no data.
    pub fn counting() -> Project {
        let project = Project::empty();
        fs::write(project.path("model.toml"), COUNTING).unwrap();
        project
    }

    /// Of each id of the table `row`, in a run's last checkpoint.
    pub fn times_learnt(&self, run: &str) -> BTreeMap<i64, u32> {
        let table = self.step_folders(run).pop().unwrap().join("tables/row");
        let mut counts = BTreeMap::new();
        for block in entries(&table).iter().flat_map(|file| read(file)) {
            let ids = block["id"].as_primitive::<Int64Type>().values().iter().copied();
            counts.extend(ids.zip(block["count"].as_primitive::<UInt32Type>().values().to_vec()));
        }
        counts
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, columns: Columns) {
        let (path, rows) = (self.path(name), RecordBatch::try_from_iter(columns).unwrap());
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        let properties = WriterProperties::builder().set_max_row_group_row_count(Some(500)).build();
        let mut writer =
            ArrowWriter::try_new(File::create(path).unwrap(), rows.schema(), Some(properties))
                .unwrap();
        writer.write(&rows).unwrap();
        writer.close().unwrap();
    }

    /// `line` is a command of ours, as a shell would split it.
    pub fn command(&self, line: &str) -> Command {
        let words = shell_words::split(line).unwrap();
        let mut command = Command::new(if words[0] == "xdl" {
            env!("CARGO_BIN_EXE_xdl")
        } else {
            env!("CARGO_BIN_EXE_xdl-train")
        });
        command.args(&words[1..]).current_dir(self.0.path());
        command
    }

    pub fn start(&self, line: &str) -> Running {
        Running::start(self.command(line))
    }

    #[track_caller]
    pub fn run(&self, line: &str) -> Outcome {
        self.start(line).wait()
    }

    /// Trains `model.toml` into the folder `run`.
    #[track_caller]
    pub fn train(&self, run: &str, flags: &str) -> Outcome {
        self.run(&format!("xdl-train --model model.toml --output {run} {flags}"))
    }

    pub fn summary(&self, run: &str) -> Value {
        serde_json::from_slice(&fs::read(self.path(run).join("summary.json")).unwrap()).unwrap()
    }

    pub fn metrics(&self, run: &str) -> Vec<Value> {
        let text = fs::read_to_string(self.path(run).join("metrics.jsonl")).unwrap();
        let untimed = |mut point: Value| {
            point.as_object_mut().unwrap().remove("time");
            point
        };
        text.lines().map(|line| untimed(serde_json::from_str(line).unwrap())).collect()
    }

    /// The folders in `checkpoints`, oldest first, whether or not they have a manifest.
    pub fn step_folders(&self, run: &str) -> Vec<PathBuf> {
        entries(&self.path(run).join("checkpoints"))
    }

    pub fn has_checkpoint(&self, run: &str) -> bool {
        self.step_folders(run).iter().any(|folder| folder.join("manifest.json").exists())
    }

    /// All weights and optimiser state of a run's last checkpoint, read as an outsider would. A
    /// table's rows are in the order of their ids, under its name, and its state under `NAME:STATE`.
    pub fn weights(&self, run: &str) -> BTreeMap<String, Vec<f32>> {
        let (folder, mut all) =
            (self.step_folders(run).pop().unwrap(), BTreeMap::<String, Vec<f32>>::new());
        for file in entries(&folder)
            .iter()
            .filter(|file| file.extension().is_some_and(|kind| kind == "safetensors"))
        {
            for (name, tensor) in
                safetensors::SafeTensors::deserialize(&fs::read(file).unwrap()).unwrap().iter()
            {
                let floats = tensor.data().as_chunks().0.iter().copied().map(f32::from_le_bytes);
                all.entry(name.split('[').next().unwrap().into()).or_default().extend(floats);
            }
        }
        let mut rows = BTreeMap::new();
        for table in entries(&folder.join("tables")) {
            for block in entries(&table).iter().flat_map(|file| read(file)) {
                for (field, lists) in block.schema().fields().iter().zip(block.columns()).skip(1) {
                    let floats = arrow_schema::DataType::new_fixed_size_list(
                        arrow_schema::DataType::Float32,
                        lists.as_fixed_size_list_opt().map_or(1, |lists| lists.value_length()),
                        true,
                    );
                    let lists = arrow_cast::cast(lists, &floats).unwrap();
                    let name = format!("{}:{}", table.file_name().unwrap().display(), field.name())
                        .replace(":embedding", "");
                    for (id, row) in block["id"]
                        .as_primitive::<Int64Type>()
                        .values()
                        .iter()
                        .zip(lists.as_fixed_size_list().iter())
                    {
                        assert!(
                            rows.insert((name.clone(), *id), row.unwrap()).is_none(),
                            "{name} has {id} twice"
                        );
                    }
                }
            }
        }
        rows.into_iter().for_each(|((name, _), row)| {
            all.entry(name).or_default().extend(row.as_primitive::<Float32Type>().values())
        });
        all
    }

    /// The `click` scores that `xdl predict` gives.
    pub fn scores(&self, run: &str, data: &str) -> Vec<f32> {
        self.run(&format!("xdl predict --checkpoint {run} --data {data} --output scores.parquet"))
            .succeeds();
        read(&self.path("scores.parquet"))
            .iter()
            .flat_map(|block| block["click"].as_primitive::<Float32Type>().values().to_vec())
            .collect()
    }
}

pub fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> =
        fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

pub fn read(file: &Path) -> Vec<RecordBatch> {
    ParquetRecordBatchReader::try_new(File::open(file).unwrap(), 1 << 20)
        .unwrap()
        .map(Result::unwrap)
        .collect()
}

/// A file of the repository, quoted for a command line.
pub fn shipped(name: &str) -> String {
    shell_words::quote(&format!("{}/{name}", env!("CARGO_MANIFEST_DIR"))).into_owned()
}
