//! The `xdl` library.

use std::io;
use std::sync::mpsc::{Sender, channel};

use arrow_array::cast::AsArray;
use arrow_array::types::Float32Type;
use arrow_array::{RecordBatch, UInt32Array};
use serde_json::{Value, json};
use xdl::{Hook, Predictor, Requests, Start, StepRecord, Trainer};
use xdl_checkpoint::Checked;

use crate::harness::{Project, clicks};

fn clicks_of(scores: RecordBatch) -> Vec<f32> {
    scores["click"].as_primitive::<Float32Type>().values().to_vec()
}

#[test]
fn arrow_rows_get_the_scores_of_xdl_predict_with_any_columns_shared() {
    let project = Project::new();
    project.train("run", "").succeeds();
    let (predictor, columns) = (Predictor::load(project.path("run")).unwrap(), clicks(5_000, 9));
    let rows = RecordBatch::try_from_iter(columns.clone()).unwrap();
    for shared in [&[][..], &[0, 2], &[1, 3], &[0, 1, 2, 3]] {
        let repeated = columns.iter().enumerate().map(|(at, (name, values))| {
            let picks = (0..5_000).map(|row| if shared.contains(&at) { 1 } else { row });
            (
                *name,
                arrow_select::take::take(values, &UInt32Array::from_iter_values(picks), None)
                    .unwrap(),
            )
        });
        let repeated: Vec<_> = repeated.collect();
        project.write("rows.parquet", repeated.clone());
        let want = project.scores("run", "rows.parquet");
        assert_eq!(
            clicks_of(predictor.predict(&RecordBatch::try_from_iter(repeated).unwrap()).unwrap()),
            want
        );
        let own: Vec<_> = (0..5).filter(|at| !shared.contains(at)).collect();
        let ranked = predictor
            .rank(&rows.project(shared).unwrap().slice(1, 1), &rows.project(&own).unwrap());
        assert_eq!(clicks_of(ranked.unwrap()), want);
    }
    let error = predictor.predict(&rows.project(&[0, 1, 2]).unwrap()).unwrap_err().to_string();
    assert!(error.contains("input \"price\" is missing"), "{error}");
    assert!(
        predictor.rank(&rows.slice(0, 1), &rows).unwrap_err().to_string().contains("both shared")
    );
}

#[test]
fn a_misspelt_optional_column_is_refused_and_an_absent_one_is_null() {
    let project = Project::new();
    project.train("run", "--set dense.price.optional=true").succeeds();
    let predictor = Predictor::load(project.path("run")).unwrap();
    let mut columns = clicks(5, 9);
    columns[3].0 = "Price";
    let rows = RecordBatch::try_from_iter(columns).unwrap();
    let error = predictor.predict(&rows).unwrap_err().to_string();
    assert!(error.contains("\"Price\" is no input"), "{error}");
    assert_eq!(predictor.predict(&rows.project(&[0, 1, 2]).unwrap()).unwrap().num_rows(), 5);
}

/// Counts samples across resumes, and stops at a step.
struct Counter {
    samples: u64,
    stop_at: u64,
    seen: Sender<u64>,
}

impl Hook for Counter {
    fn name(&self) -> &str {
        "counter"
    }

    fn begin(&mut self, start: &Start) -> io::Result<()> {
        self.samples = start.state.and_then(Value::as_u64).unwrap_or(0);
        Ok(())
    }

    fn after_step(&mut self, step: &StepRecord) -> io::Result<Requests> {
        self.samples += step.samples;
        self.seen.send(self.samples).map_err(io::Error::other)?;
        Ok(if step.step == self.stop_at { Requests::STOP } else { Requests::default() })
    }

    fn state(&self) -> Option<Value> {
        Some(json!(self.samples))
    }
}

#[test]
fn a_hook_stops_a_run_and_finds_its_state_after_a_resume() {
    let (project, (seen, all)) = (Project::new(), channel());
    let train = |epochs: u64, stop_at| {
        let trainer = Trainer::new(project.path("model.toml"), project.path("run"));
        trainer.set(format!("train.epochs={epochs}")).hook(Counter {
            samples: 0,
            stop_at,
            seen: seen.clone(),
        })
    };
    let stopped = train(1, 5).train().unwrap();
    assert_eq!((stopped.steps, stopped.stopped_early, all.try_iter().last()), (5, true, Some(500)));
    assert_eq!((train(2, 0).train().unwrap().samples, all.try_iter().last()), (4_002, Some(4_002)));
    project.train("plain", "--set train.epochs=2").succeeds();
    assert_eq!(project.weights("run"), project.weights("plain"));

    let twice = train(3, 0).hook(Counter { samples: 0, stop_at: 0, seen: seen.clone() }).train();
    assert!(twice.unwrap_err().to_string().contains("already a hook named \"counter\""));
}

/// Asks for one thing at each of three steps, and tells what it is shown.
struct Asker(std::sync::mpsc::Sender<String>);

impl Hook for Asker {
    fn name(&self) -> &str {
        "asker"
    }

    fn before_step(&mut self, step: u64) {
        (step == 0).then(|| self.0.send("first".into()));
    }

    fn after_step(&mut self, step: &StepRecord) -> std::io::Result<Requests> {
        Ok([(3, Requests::SAVE), (7, Requests::EVALUATE)]
            .iter()
            .find(|(at, _)| *at == step.step)
            .map_or(Requests::default(), |(_, asked)| *asked))
    }

    fn after_evaluation(&mut self, step: u64, _: &xdl::Metrics) -> std::io::Result<Requests> {
        self.0.send(format!("evaluated {step}")).unwrap();
        Ok(if step == 7 { Requests::KEEP_AS_BEST } else { Requests::default() })
    }

    fn end(&mut self, ending: &xdl::Ending) {
        self.0.send(format!("{ending:?}")).unwrap();
    }
}

#[test]
fn a_hooks_requests_are_met_at_their_steps() {
    let (project, (told, all)) = (Project::new(), channel());
    let summary = Trainer::new(project.path("model.toml"), project.path("run"))
        .hook(Asker(told))
        .train()
        .unwrap();
    assert_eq!(Vec::from_iter(all), ["first", "evaluated 7", "evaluated 21", "Finished"]);
    assert_eq!((summary.best_step, project.step_folders("run").len()), (Some(7), 3));
    assert!(project.step_folders("run")[0].ends_with("step-000000000003"));
    assert!((summary.samples_per_second * summary.train_seconds - 2001.0).abs() < 1e-6);
}

fn leaves(value: &Value, pointer: String, all: &mut Vec<String>) {
    match value {
        Value::Object(map) => {
            map.iter().for_each(|(key, value)| leaves(value, format!("{pointer}/{key}"), all))
        }
        Value::Array(list) => list
            .iter()
            .enumerate()
            .for_each(|(at, value)| leaves(value, format!("{pointer}/{at}"), all)),
        _ => {}
    }
    all.push(pointer);
}

/// The checksum is made right again, so that each mutation reaches the code behind it.
/// `XDL_FUZZ=100000` runs for longer.
#[test]
fn no_mutation_of_a_manifest_panics() {
    let project = Project::new();
    project.train("run", "").succeeds();
    let path = project.step_folders("run").pop().unwrap();
    let folder = xdl_checkpoint::Folder::open(&path).unwrap();
    let (sound, mut pointers): (Value, _) =
        (folder.read_json("manifest.json").unwrap().unwrap(), Vec::new());
    leaves(&sound, String::new(), &mut pointers);
    pointers.pop();
    let odd = json!([
        null,
        0,
        1,
        255,
        257,
        -1,
        1e300,
        u64::MAX,
        "",
        "int8",
        "f16",
        "../x",
        "item",
        "list<date>",
        [],
        {}
    ]);
    let (rows, mut loaded) = (RecordBatch::try_from_iter(clicks(9, 9)).unwrap(), 0);
    let rounds = std::env::var("XDL_FUZZ").map_or(1_500, |text| text.parse().unwrap());
    for round in 0..rounds {
        let (mut rng, mut manifest) = (fastrand::Rng::with_seed(round), sound.clone());
        if round % 3 == 0 {
            let mut model = sound["model"].as_str().unwrap().as_bytes().to_vec();
            let digits: Vec<_> =
                (0..model.len()).filter(|&at| model[at].is_ascii_digit()).collect();
            model[digits[rng.usize(..digits.len())]] = b"0123456789-\"["[rng.usize(..13)];
            manifest["model"] = String::from_utf8(model).unwrap().into();
        }
        for _ in 0..rng.usize(..3) {
            let other =
                sound.pointer(&pointers[rng.usize(..pointers.len())]).filter(|_| rng.bool());
            if let Some(value) = manifest.pointer_mut(&pointers[rng.usize(..pointers.len())]) {
                *value = other.unwrap_or(&odd[rng.usize(..16)]).clone();
            }
        }
        manifest["checksum"] =
            format!("{:016x}", xdl_batch::id::of_bytes(manifest.to_string().as_bytes())).into();
        std::fs::write(path.join("manifest.json"), manifest.to_string()).unwrap();
        if let Ok(predictor) = Predictor::load_with_threads(&path, 1) {
            loaded += 1;
            assert!(
                clicks_of(predictor.predict(&rows).unwrap()).iter().all(|score| score.is_finite()),
                "{round}"
            );
        }
    }
    assert!((rounds / 10..rounds * 9 / 10).contains(&loaded), "{loaded} loaded");
}
