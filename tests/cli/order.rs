//! The order of the rows, and the size of the last batch, do not decide the model.

use std::sync::Arc;

use arrow_array::{Float32Array, Int64Array};

use crate::harness::*;

#[test]
fn a_holdout_of_data_that_is_sorted_by_label_has_its_share_of_each() {
    let project = Project::counting();
    for (label, rows) in [(0, 0..900), (1, 900..1000)] {
        let ids = Arc::new(Int64Array::from_iter_values(rows));
        project.write(&format!("data/label={label}/a.parquet"), vec![("row", ids)]);
    }
    project.train("run", "--set data.holdout=0.1").succeeds();
    assert_eq!(project.times_learnt("run"), once((0..810).chain(900..990)));
}

#[test]
fn a_holdout_has_its_share_of_each_of_many_labels() {
    let project = Project::counting();
    for label in 0..40 {
        let ids = Arc::new(Int64Array::from_iter_values(label * 50..label * 50 + 50));
        project.write(&format!("data/label={label}/a.parquet"), vec![("row", ids)]);
    }
    project.train("run", "--set data.holdout=0.1 --set tasks.click.loss=mse").succeeds();
    assert_eq!(project.times_learnt("run"), once((0..2000).filter(|row| row % 50 < 45)));
}

/// With plain SGD, a row's first update is its gradient times the step's weight over the step's rows.
#[test]
fn no_row_of_a_short_last_step_weighs_over_twice_what_the_others_do() {
    let project = Project::counting();
    let plain = "--set data.shuffle=false --set optimizer.sparse={type='\"sgd\"',lr=1.0} \
        --set optimizer.dense={type='\"sgd\"',lr=1e-12} --set tables.init=zeros --set layers.logit.units=[]";
    let ways = ["", "--workers 2 --set data.batch_size=8", "--set train.mode=async"];
    for (last, weight) in [(1, 2.0), (8, 2.0), (12, 16.0 / 12.0)] {
        let rows = 32 + last;
        let labels = Float32Array::from_value(1.0, rows as usize);
        project.write("data/a.parquet", with(numbered(0..rows), "label", labels));
        for (at, way) in ways.iter().enumerate() {
            let run = format!("run-{last}-{at}");
            project.train(&run, &format!("{plain} {way}")).succeeds();
            assert_eq!(project.times_learnt(&run), once(0..rows));
            let learnt = &project.weights(&run)["row"];
            assert!((learnt[32] / learnt[0] - weight).abs() < 1e-4, "{last} {way}: {learnt:?}");
        }
    }
}

#[test]
fn a_lone_last_row_hardly_moves_the_running_statistics() {
    let project = Project::new();
    let flags = "--set data.shuffle=false --set data.batch_size=500";
    project.train("before", &format!("{flags} --set train.max_steps=4")).succeeds();
    project.train("after", flags).succeeds();
    let [before, after] =
        ["before", "after"].map(|run| project.weights(run)["logit.0.dice.running_var"].clone());
    // The variance of one row is 0, which at full weight would take a tenth off.
    assert!(before.iter().zip(&after).all(|(before, after)| after / before > 0.999));
}
