//! `train.precision` and `train.wire_precision`.

use std::io::Write;

use crate::harness::*;

/// The greatest difference between two runs' scores.
fn distance(project: &Project, runs: [&str; 2]) -> f32 {
    let [one, other] = runs.map(|run| project.scores(run, "test.parquet"));
    one.iter().zip(other).map(|(one, other)| (one - other).abs()).fold(0.0, f32::max)
}

const STEADY: &str = "--set sparse.user.dim=128 --set optimizer.dense={type='\"sgd\"',lr=0.3} --set optimizer.sparse.type=sgd";

#[test]
fn bf16_is_refused_with_the_reason_where_the_instructions_lack_it() {
    let project = Project::new();
    let flags = format!("{STEADY} --set train.precision=bf16");
    project.train("refused", &format!("{flags} --isa portable")).exits(2, "needs the AVX-512 BF16");
    if !xdl_kernels::Isa::best().has_bf16() {
        project.train("refused", &flags).exits(2, "which this CPU lacks");
    }
}

#[test]
fn bf16_products_are_repeatable_and_close_or_the_test_says_that_it_is_skipped() {
    if !xdl_kernels::Isa::best().has_bf16() {
        // The harness hides `eprintln!` when a test passes, and cannot skip one as it runs.
        let note = "SKIPPED: this CPU lacks AVX-512 BF16, so no test has trained in bf16\n";
        std::io::stderr().write_all(note.as_bytes()).unwrap();
        return;
    }
    let project = Project::new();
    let flags = format!("{STEADY} --set train.precision=bf16");
    project.train("whole", STEADY).succeeds();
    project.train("refused", &format!("{flags} --isa avx2")).exits(2, "which avx2, from --isa");
    project.train("rounded", &format!("{flags} --threads 1")).exits(0, "avx512, bf16)");
    project.train("spread", &format!("{flags} --threads 3 --servers 2")).succeeds();
    assert!(project.weights("rounded") == project.weights("spread"));
    assert!((1e-6..1e-2).contains(&distance(&project, ["whole", "rounded"])));
    project.run("xdl eval --checkpoint rounded --data test.parquet --isa portable").succeeds();
    project
        .train("rounded", &format!("{STEADY} --set train.epochs=2 --isa portable"))
        .exits(0, "resuming");
}

#[test]
fn a_16_bit_wire_is_close_and_shows_neither_in_the_number_of_servers_nor_in_evaluation() {
    let (project, flags) =
        (Project::new(), format!("{STEADY} --workers 2 --set train.wire_precision=bf16"));
    project.train("whole", &format!("{STEADY} --workers 2")).succeeds();
    project.train("one", &format!("{flags} --servers 1")).succeeds();
    project.train("three", &format!("{flags} --servers 3")).succeeds();
    assert!(project.weights("one") == project.weights("three"));
    assert!((1e-6..1e-2).contains(&distance(&project, ["whole", "one"])));
    let offline =
        project.run("xdl eval --checkpoint one --data test.parquet --json").succeeds().json();
    assert_eq!(project.summary("one")["eval"], offline);
    project.train("none", &flags).exits(0, "has no effect in one process");
}
