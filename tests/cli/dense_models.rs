//! Classes, regressions and images.

use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, UInt8Type};
use arrow_array::{Float32Array, Int64Array, ListArray};

use crate::harness::*;

#[test]
fn a_softmax_predicts_the_probabilities_that_its_metrics_are_made_of() {
    let (project, test) = (Project::empty(), shipped("datasets/mnist/test.parquet"));
    project
        .run(&format!("xdl-train --model {} --output run", shipped("models/mnist-softmax.toml")))
        .succeeds();
    project
        .run(&format!(
            "xdl predict --checkpoint run --data {test} --keep label --output scores.parquet"
        ))
        .succeeds();
    let (scores, mut right, mut loss) = (read(&project.path("scores.parquet")).remove(0), 0.0, 0.0);
    let labels = scores["label"].as_primitive::<UInt8Type>().values();
    for (row, &label) in scores["digit"].as_fixed_size_list().iter().flatten().zip(labels) {
        let row = row.as_primitive::<Float32Type>().values();
        assert!((row.iter().sum::<f32>() - 1.0).abs() < 1e-5);
        right += f64::from(row.iter().all(|&other| other <= row[label as usize]));
        loss -= f64::from(row[label as usize].ln());
    }
    let metrics = &project.summary("run")["eval"]["digit"];
    assert!(right > 850.0 && metrics["accuracy"] == right / 1000.0);
    assert!((metrics["logloss"].as_f64().unwrap() - loss / 1000.0).abs() < 1e-5);
}

#[test]
fn the_cnn_takes_colour_images_and_names_a_label_that_is_no_class() {
    let project = Project::empty();
    let image = |row: usize| {
        Some((0..32 * 32 * 3).map(move |at| Some(f32::from(at % 3 == row % 3) * 255.0)))
    };
    let images = with(
        Vec::new(),
        "pixels",
        ListArray::from_iter_primitive::<Float32Type, _, _>((0..30).map(image)),
    );
    let train = |run: &str| {
        let flags = "--set 'dense.pixels.shape=[32, 32, 3]' --set data.train=rows.parquet --set data.eval=test.parquet";
        project.run(&format!(
            "xdl-train --model {} --output {run} {flags} --set train.epochs=20",
            shipped("models/mnist-cnn.toml")
        ))
    };
    project.write(
        "rows.parquet",
        with(images.clone(), "label", Int64Array::from_iter_values((0..30).map(|row| row % 3))),
    );
    let unseen = ListArray::from_iter_primitive::<Float32Type, _, _>((1..13).map(image));
    let labels = Int64Array::from_iter_values((1..13).map(|row| row % 3));
    project.write("test.parquet", with(with(Vec::new(), "pixels", unseen), "label", labels));
    train("run").succeeds();
    assert_eq!(project.summary("run")["eval"]["digit"]["accuracy"], 1.0);
    for label in [10.0, -1.0, 0.5] {
        project.write(
            "rows.parquet",
            with(images.clone(), "label", Float32Array::from(vec![label; 30])),
        );
        train(&format!("run{label}")).exits(1, "rows.parquet").exits(1, "classes, 0 to 9");
    }
}
