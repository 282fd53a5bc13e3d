//! Which rows are the data, and that they stay so.

use std::fs;
use std::os::unix::fs::symlink;

use arrow_array::Float32Array;

use crate::harness::*;

#[test]
fn evaluation_rows_are_never_trained_on_however_they_are_named() {
    let project = Project::counting();
    project.write("data/a.parquet", numbered(0..40));
    project.write("data/test.parquet", numbered(40..60));
    symlink("data/test.parquet", project.path("link.parquet")).unwrap();
    fs::hard_link(project.path("data/test.parquet"), project.path("hard.parquet")).unwrap();
    fs::copy(project.path("data/test.parquet"), project.path("copy.parquet")).unwrap();
    let names = ["data/test.parquet", "data/t*", "link.parquet", "hard.parquet", "copy.parquet"];
    for (at, eval) in names.into_iter().enumerate() {
        for (way, flags) in
            ["", "--set data.follow=true --set train.max_idle_seconds=0"].iter().enumerate()
        {
            let run = format!("run-{at}-{way}");
            project.train(&run, &format!("--set data.eval={eval} {flags}")).succeeds();
            assert_eq!(project.times_learnt(&run), once(0..40), "{eval} {flags}");
        }
    }

    project.write("split=test/a.parquet", numbered(40..60));
    project.write("split=train/a.parquet", numbered(40..60));
    project.write("split=train/b.parquet", numbered(0..40));
    project.train("split", "--set data.train=split=train --set data.eval=split=test").succeeds();
    assert_eq!(project.times_learnt("split"), once(0..40));

    let inside = "--set data.train=data/a.parquet --set data.eval=data";
    project.train("inside", inside).succeeds();
    let alone = project.run("xdl eval --checkpoint inside --data link.parquet --json").json();
    assert_eq!(project.summary("inside")["eval"], alone);
    for same in ["link.parquet", "copy.parquet"] {
        let flags = format!("--set data.train=data/test.parquet --set data.eval={same}");
        project.train("same", &flags).exits(2, "no row is left to train on");
    }
    project.train("later", "").succeeds();
    let flags = "--set train.epochs=2 --set data.eval=link.parquet";
    project.train("later", flags).exits(2, "trains on");
}

#[test]
fn a_file_counts_once_and_leftovers_and_broken_links_not_at_all() {
    let project = Project::counting();
    project.write("data/day=1/a.parquet", numbered(0..20));
    project.write("data/day=2/a.parquet", numbered(20..40));
    for leftover in ["data/day=2/b.parquet.tmp", "data/day=3.tmp/a.parquet", "data/c.PART"] {
        project.write(leftover, numbered(100..110));
    }
    symlink("day=2", project.path("data/current")).unwrap();
    symlink("nowhere", project.path("data/latest")).unwrap();
    symlink(".", project.path("data/circle")).unwrap();
    symlink("itself", project.path("data/itself")).unwrap();
    fs::hard_link(project.path("data/day=1/a.parquet"), project.path("data/day=1/b.parquet"))
        .unwrap();
    let by_day = "--set sparse.day={} --set layers.logit.inputs=['\"row\"','\"day\"']";
    let lists = ["data", "data/*", "['\"data\"','\"./data/../data/day=1\"']"];
    for (at, train) in lists.into_iter().enumerate() {
        let run = format!("run-{at}");
        project.train(&run, &format!("--set data.train={train} {by_day}")).succeeds();
        assert_eq!(project.times_learnt(&run), once(0..40), "{train}");
    }
    assert_eq!(project.scores("run-0", "data").len(), 40);
    assert_eq!(project.scores("run-0", "data/day=2/b.parquet.tmp").len(), 10);
}

#[test]
fn a_holdout_and_a_backlog_go_by_the_numbers_in_names() {
    let project = Project::counting();
    for day in 1..=12 {
        project.write(&format!("data/day={day}/a.parquet"), numbered(16 * day..16 * day + 16));
    }
    project.train("held", "--set data.holdout=0.25").succeeds();
    assert_eq!(project.times_learnt("held"), once(16..160));
    for (run, flags) in [("plain", ""), ("followed", "--set data.follow=true")] {
        let flags = format!("--set data.shuffle=false --set train.max_steps=3 {flags}");
        project.train(run, &flags).succeeds();
        assert_eq!(project.times_learnt(run), once(16..64));
    }
}

/// As many rows and bytes as [`numbered`], with one label in the middle another.
fn altered(rows: i64) -> Columns {
    let label = |row| f32::from((row % 3 == 0) != (row == rows / 2 + 77));
    with(numbered(0..rows), "label", Float32Array::from_iter_values((0..rows).map(label)))
}

#[test]
fn a_file_that_changes_under_a_checkpoint_or_a_run_is_an_error_and_one_written_again_is_not() {
    let project = Project::counting();
    let flags = "--set data.eval=test.parquet --set data.batch_size=20000";
    project.write("data/a.parquet", numbered(0..200_000));
    project.write("test.parquet", numbered(0..1000));
    project.train("run", flags).succeeds();
    let longer = format!("{flags} --set train.epochs=2");
    for (file, rows) in [("data/a.parquet", 200_000), ("test.parquet", 1000)] {
        project.write(file, altered(rows));
        project.train("run", &longer).exits(2, &format!("{file}, which has changed"));
        project.write(file, numbered(0..rows));
    }
    project.train("run", &longer).succeeds();

    let line =
        format!("xdl-train --model model.toml --output live {flags} --set train.epochs=100000");
    let running = project.start(&line);
    assert!(comes_true(|| project.path("live/metrics.jsonl").exists()));
    project.write("other.parquet", altered(200_000));
    fs::rename(project.path("other.parquet"), project.path("data/a.parquet")).unwrap();
    running.wait().exits(1, "a.parquet: has changed since the run began");
    assert_eq!(project.summary("live")["failed_on_data"], false);
}

#[test]
fn iceberg_and_hudi_tables_are_refused_at_their_roots_and_from_above_and_below() {
    for (log, name) in
        [("metadata/v1.metadata.json", "Iceberg"), (".hoodie/hoodie.properties", "Hudi")]
    {
        let project = Project::counting();
        project.write("lake/table/data/day=1/a.parquet", numbered(0..20));
        let log = project.path("lake/table").join(log);
        fs::create_dir(log.parent().unwrap()).and_then(|()| fs::write(log, "{}")).unwrap();
        for train in ["lake", "lake/table", "lake/table/data/day=1", "lake/*/data/*/*.parquet"] {
            project.train("run", &format!("--set data.train={train}")).exits(1, name);
        }
    }
}
