//! Real processes that are killed, frozen and cut off.

use std::process::Command;
use std::time::Duration;

use arrow_array::Float32Array;

use crate::harness::*;
use crate::members::*;

fn two_workers(more: &str) -> String {
    format!("--workers 2 {LONG} {more}")
}

#[test]
fn a_worker_is_killed_halfway_through_a_push() {
    for mode in ["sync", "async"] {
        let (project, flags) = (
            Project::new(),
            format!(
                "--workers 2 --set train.epochs=5 --set train.lease_seconds=1 --set train.mode={mode}"
            ),
        );
        let members = Members::new(&project, 2, &flags);
        let (relayed, stalled) = members.through_relay(3);
        let (servers, doomed) = ([members.server(0), members.server(1)], relayed.worker(1));
        stalled.recv_timeout(Duration::from_secs(120)).unwrap();
        drop(doomed);
        assert!(
            all_succeed(servers.into_iter().chain([members.worker(0)]))
                .contains("worker 0 is chief in place of worker 1")
        );
        assert_eq!(project.summary("run")["samples"], 5 * TRAIN_ROWS);
        if mode == "sync" {
            project.assert_undisturbed(&flags);
        }
    }
}

#[test]
fn a_batch_that_outlasts_its_lease_gains_a_competitor() {
    let (project, flags) = (Project::new(), two_workers(""));
    let members = Members::new(&project, 2, &flags);
    let (relayed, stalled) = members.through_relay(1);
    let [first, second, slow] = [members.server(0), members.server(1), relayed.worker(1)];
    stalled.recv_timeout(Duration::from_secs(120)).unwrap();
    let other = members.worker(0);
    // Worker 1 is alive throughout, and none of its pushes arrives whole.
    project.wait_for_step(2);
    assert!(!first.stderr().contains("worker 1 is lost"));
    drop(slow);
    assert!(!all_succeed([first, second, other]).contains("replays"));
    project.assert_undisturbed(&flags);
}

#[test]
fn server_0_is_killed_twice_between_checkpoints_and_a_third_time_fails_the_run() {
    for kills in [2, 3] {
        let (project, flags) = (Project::new(), two_workers("--set checkpoint.every_steps=500"));
        let members = Members::new(&project, 2, &flags);
        let (mut first, others) =
            (members.server(0), [members.server(1), members.worker(0), members.worker(1)]);
        for kill in 0..kills {
            // Past where the last attempt's log can have reached.
            let from = project.step();
            assert!(comes_true(|| project
                .path(format!("run/generations/{}-joined-128", kill + 1))
                .exists()));
            project.wait_for_step(from + 20);
            drop(first);
            first = members.server(0);
        }
        if kills == 3 {
            others.into_iter().chain([first]).for_each(|process| {
                drop(process.wait().exits(1, "3 times with no new checkpoint"))
            });
            all_succeed([
                members.server(0),
                members.server(1),
                members.worker(0),
                members.worker(1),
            ]);
        } else {
            assert!(
                all_succeed(others.into_iter().chain([first])).contains(
                    "server 0 has restarted; generation 3 goes back to step 0, and replays"
                )
            );
        }
        project.assert_undisturbed(&flags);
    }
}

#[test]
fn the_chief_and_then_a_server_freeze_past_the_lease_and_thaw() {
    let (project, flags) = (Project::new(), two_workers("--set checkpoint.every_steps=50"));
    let members = Members::new(&project, 2, &flags);
    let [first, second, chief] = [members.server(0), members.server(1), members.worker(0)];
    project.wait_for_step(1);
    let other = members.worker(1);
    project.wait_for_step(30);
    chief.signal("STOP");
    assert!(comes_true(|| first.stderr().contains("worker 1 is chief in place of worker 0")));
    project.wait_for_step(project.step() + 60);
    chief.signal("CONT");
    second.signal("STOP");
    assert!(comes_true(|| (chief.stderr() + &other.stderr()).contains("waiting for server 1")));
    second.signal("CONT");
    assert!(!all_succeed([first, second, chief, other]).contains("replays"));
    project.assert_undisturbed(&flags);
    assert!(
        project
            .metrics("run")
            .iter()
            .filter_map(|point| point["loss"].is_f64().then_some(&point["step"]))
            .is_sorted_by(|a, b| a.as_u64() < b.as_u64())
    );
}

#[test]
fn a_server_is_killed_during_the_last_save() {
    let flags = "--workers 2 --set train.epochs=2 --set checkpoint.every_steps=15";
    // The kill must land between the first file and the server's answer.
    let caught = (0..30).find_map(|_| {
        let project = Project::new();
        let members = Members::new(&project, 2, flags);
        let [second, others @ ..] =
            [members.server(1), members.server(0), members.worker(0), members.worker(1)];
        assert!(comes_true(|| project.path("run/checkpoints/step-000000000022").exists()));
        drop(second);
        let logs = all_succeed(others.into_iter().chain([members.server(1)]));
        logs.contains("goes back to step 15, and replays 7 step(s)").then_some(project)
    });
    let project = caught.expect("no kill landed in the save");
    project.assert_undisturbed(flags);
    project.run("xdl inspect run --verify").succeeds();
}

#[test]
fn sigterm_returns_a_workers_leases_and_saves_before_a_server_goes() {
    // With this lease, the run would not end in time if it had to run out.
    let (project, flags) = (Project::new(), two_workers("--set train.lease_seconds=1000"));
    let members = Members::new(&project, 2, &flags);
    let [mut first, mut second, staying, leaving] =
        [members.server(0), members.server(1), members.worker(0), members.worker(1)];
    project.wait_for_step(20);
    leaving.signal("TERM");
    leaving.wait().exits(143, "has left the run");
    project.wait_for_step(project.step() + 40);
    let returned = members.worker(1);
    for (index, server) in [(1, &mut second), (0, &mut first)] {
        project.wait_for_step(project.step() + 40);
        let (saves, step) = (project.step_folders("run").len(), project.step());
        server.signal("TERM");
        assert!(comes_true(|| server.has_ended()));
        assert!(
            project.step_folders("run").len() > saves
                && project.run("xdl inspect run --json").json()["step"].as_u64().unwrap()
                    >= step as u64
        );
        std::mem::replace(server, members.server(index))
            .wait()
            .exits(143, "run the same command again");
    }
    all_succeed([first, second, staying, returned]);
    project.assert_undisturbed(&flags);
}

#[test]
fn asynchronous_workers_join_and_leave_and_a_server_is_killed() {
    let project = Project::new();
    let members = Members::new(
        &project,
        2,
        "--set train.mode=async --set train.epochs=50 --set train.log_every_steps=1 --set checkpoint.every_steps=40",
    );
    let [first, second, leaving] = [members.server(0), members.server(1), members.worker(0)];
    project.wait_for_step(30);
    let joined = [members.worker(7), members.worker(3)];
    project.wait_for_step(100);
    leaving.signal("TERM");
    leaving.wait().exits(143, "has left");
    drop(second);
    assert!(
        all_succeed(joined.into_iter().chain([first, members.server(1)]))
            .contains("server 1 (127.0.0.1:")
    );
    assert_eq!(project.summary("run")["samples"], 50 * TRAIN_ROWS);
    assert!(project.summary("run")["eval"]["click"]["auc"].as_f64().unwrap() > 0.7);
}

#[test]
fn a_second_job_on_the_folder_is_refused_and_the_first_goes_on() {
    let (project, flags) = (Project::new(), two_workers(""));
    let members = Members::new(&project, 1, &flags);
    let first_job = [members.server(0), members.worker(0), members.worker(1)];
    project.wait_for_step(1);
    first_job[0].signal("STOP");
    Members::new(&project, 1, &flags).server(0).wait().exits(1, "in use by another job");
    project.train("run", &format!("{flags} --servers 1")).exits(1, "in use by another job");
    first_job[0].signal("CONT");
    all_succeed(first_job);
    project.assert_undisturbed(&flags);
}

#[test]
fn an_unreadable_batch_fails_every_process_with_its_cause() {
    let project = Project::new();
    let labels =
        Float32Array::from_iter_values((0..800).map(|row| if row == 700 { 2.0 } else { 0.0 }));
    project.write("train/b.parquet", with(clicks(800, 2), "label", labels));
    let members = Members::new(&project, 2, "--workers 2");
    let all = [members.server(1), members.worker(0), members.worker(1)];
    assert!(comes_true(|| all.iter().all(|process| process.stderr().contains("waiting"))));
    let first = members.server(0);
    first.wait().exits(1, "b.parquet, row 700");
    let told = project
        .train("children", "--workers 2 --servers 2 --set train.mode=async")
        .exits(1, "b.parquet, row 700");
    assert_eq!(told.stderr.matches("row 700").count(), 1, "{}", told.stderr);
    all.into_iter().for_each(|process| drop(process.wait().exits(1, "b.parquet, row 700")));
}

/// The process ids of the children that were started with `marker` and `role` among their flags.
fn children(marker: &str, role: &str) -> Vec<String> {
    let listed = String::from_utf8(
        Command::new("ps").args(["-A", "-ww", "-o", "pid=,args="]).output().unwrap().stdout,
    )
    .unwrap();
    let lines = listed
        .lines()
        .filter(|line| line.contains(marker) && line.contains(&format!("--job-name {role}")));
    lines.map(|line| line.split_whitespace().next().unwrap().to_owned()).collect()
}

#[test]
fn children_are_restarted_stop_on_ctrl_c_and_die_with_their_parent() {
    let (project, flags) = (Project::new(), two_workers("--set checkpoint.every_steps=50"));
    let marker = format!("name=family-{}", std::process::id());
    let start = || {
        project.start(&format!(
            "xdl-train --model model.toml --output run --servers 2 {flags} --set {marker}"
        ))
    };
    let parent = start();
    for (step, role) in [
        (20, "worker --task-index 1"),
        (70, "server --task-index 1"),
        (160, "server --task-index 0"),
    ] {
        project.wait_for_step(step);
        assert!(
            Command::new("sh")
                .args(["-c", &format!("kill -9 {}", children(&marker, role)[0])])
                .status()
                .unwrap()
                .success()
        );
    }
    project.wait_for_step(project.step() + 60);
    parent.signal("INT");
    parent.wait().exits(130, "to resume, run").exits(130, "worker 1 has ended (signal: 9");
    assert_eq!(project.summary("run")["status"], "interrupted");

    let parent = start();
    project.wait_for_step(project.step() + 20);
    assert_eq!(children(&marker, "").len(), 4);
    drop(parent);
    assert!(comes_true(|| children(&marker, "").is_empty()) && project.step() < 900);
    start().wait().succeeds();
    project.assert_undisturbed(&flags);
}
