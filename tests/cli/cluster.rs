//! Clusters in which nothing goes wrong.

use std::fs;

use serde_json::json;

use crate::harness::*;
use crate::members::*;

#[test]
fn din_scores_the_same_in_one_process_and_on_any_number_of_servers() {
    let (project, test) = (Project::empty(), shipped("datasets/movielens/test.parquet"));
    let [local, one, two, three] =
        ["", "--servers 1", "--servers 2", "--servers 3"].map(|servers| {
            let run = format!("run{}", servers.replace(' ', ""));
            project
                .run(&format!(
                    "xdl-train --model {} --output {run} --workers 2 {servers}",
                    shipped("models/din.toml")
                ))
                .succeeds();
            (project.scores(&run, &test), project.summary(&run)["eval"].clone())
        });
    assert!(local == one && local == two && local == three);
}

#[test]
fn two_workers_average_as_one_with_twice_the_batch() {
    let (project, model) = (Project::empty(), shipped("tests/fixtures/steps.toml"));
    project.run(&format!("xdl-train --model {model} --output one --set optimizer.clip_norm=0.1 --set data.batch_size=30")).succeeds();
    project.run(&format!("xdl-train --model {model} --output two --set optimizer.clip_norm=0.1 --set data.batch_size=15 --workers 2 --servers 2")).succeeds();
    for ((name, one), two) in
        project.weights("one").into_iter().zip(project.weights("two").into_values())
    {
        assert!(
            one.len() == two.len()
                && one.iter().zip(two).all(|(one, two)| (one - two).abs() < 1e-5),
            "{name}"
        );
    }
}

#[test]
fn a_checkpoint_goes_on_with_other_servers_and_other_workers() {
    let project = Project::new();
    project.train("whole", "--workers 2 --set train.epochs=2").succeeds();
    for (servers, length) in [
        ("--servers 2", "max_steps=4"),
        ("--servers 3", "max_steps=9"),
        ("", "max_steps=15"),
        ("--servers 8", "epochs=2"),
    ] {
        project.train("run", &format!("--workers 2 {servers} --set train.{length}")).succeeds();
    }
    assert!(project.weights("run") == project.weights("whole"));
    // The users' ids are multiples of 8, and fall on all of the 8 servers.
    let files = entries(&project.step_folders("run").pop().unwrap().join("tables/user"));
    assert!(
        files.len() == 8 && files.iter().all(|file| (1..15).contains(&read(file)[0].num_rows()))
    );

    for flags in [
        "--workers 3 --set train.max_steps=25",
        "--workers 2 --servers 2 --set train.mode=async --set train.max_steps=28",
        "--set train.epochs=3",
    ] {
        project.train("run", flags).succeeds();
    }
    assert_eq!(project.summary("run")["samples"], 3 * TRAIN_ROWS);
}

#[test]
fn every_mode_learns_each_row_once_with_more_workers_than_batches_and_servers_than_ids() {
    let project = Project::new();
    project.write("few/a.parquet", clicks(1000, 1));
    project.write("few/b.parquet", clicks(1, 2));
    project.write("one.parquet", clicks(1, 3));
    for (run, mode) in
        ["mode=sync", "replicas_to_aggregate=2", "mode=async", "mode=local_sgd", "mode=ako"]
            .into_iter()
            .enumerate()
    {
        for (data, rows) in [("few", 1001), ("few/b.parquet", 1)] {
            let run = format!("run-{run}-{rows}");
            project.train(&run, &format!("--workers 3 --servers 4 --set train.{mode} --set train.epochs=2 --set data.train={data} --set data.eval=one.parquet")).succeeds();
            assert_eq!(project.summary(&run)["samples"], 2 * rows);
            assert!(project.summary(&run)["eval"]["click"]["logloss"].is_f64());
        }
    }
    project
        .train("run", "--workers 2 --set train.replicas_to_aggregate=3")
        .exits(2, "is 3, and there are 2 workers");
}

#[test]
fn overlap_is_refused_where_a_cluster_could_not_keep_it_up() {
    let project = Project::new();
    let flags = "--workers 2 --set train.mode=async --set train.overlap=true";
    project
        .train("run", &format!("{flags} --set train.max_staleness=3"))
        .exits(2, "is 3, and 2 workers that overlap need 4");
    project
        .train("run", &format!("{flags} --set data.shuffle=false"))
        .exits(2, "cannot be used with `data.shuffle = false`");
    project.train("run", &format!("{flags} --servers 1 --set train.max_staleness=4")).succeeds();
}

#[test]
fn twenty_asynchronous_workers_converge() {
    let project = Project::empty();
    project
        .run(&format!(
            "xdl-train --model {} --output run --workers 20 --servers 2 --set train.mode=async",
            shipped("models/deepctr.toml")
        ))
        .succeeds();
    let summary = project.summary("run");
    assert!(
        summary["samples"] == 80_251 && summary["eval"]["click"]["auc"].as_f64().unwrap() > 0.74,
        "{summary}"
    );
}

#[test]
fn roles_start_in_any_order_by_any_spelling_and_latecomers_exit_at_once() {
    let project = Project::new();
    let members = Members::new(&project, 2, "--workers 2");
    let mut by_config = project.command("xdl-train --model model.toml --output run");
    let cluster = json!({ "ps": members.hosts, "chief": ["c:1"], "worker": ["w:1"] });
    by_config.env(
        "TF_CONFIG",
        json!({ "cluster": cluster, "task": { "type": "worker", "index": 0 } }).to_string(),
    );
    let mut by_job = project.command(&format!("xdl-train --model model.toml --output run --job_name ps --ps_hosts {} --worker_hosts a:1,b:1", members.hosts.join(",")));
    by_job.env("JOB_COMPLETION_INDEX", "1");
    let early = [Running::start(by_config), members.worker(0), Running::start(by_job)];
    assert!(comes_true(|| early
        .iter()
        .all(|process| process.stderr().contains("waiting for server 0"))));
    all_succeed(early.into_iter().chain([members.server(0)]));
    project.assert_undisturbed("--workers 2");
    for late in [members.worker(1), members.server(1), members.server(0)] {
        late.wait().exits(0, "is finished");
    }
    Members::new(&project, 2, "--workers 2 --set seed=2")
        .worker(0)
        .wait()
        .exits(2, "seed: was 1 and is now 2");
}

#[test]
fn strangers_are_turned_away_and_the_token_is_never_shown() {
    const TOKEN: &str = "correct horse battery";
    let project = Project::new();
    let members = Members::new(&project, 1, "--workers 1");
    let start = |job, token, more: &[&str]| {
        let mut command = members.command(job, 0);
        command.env("XDL_TOKEN", token).args(more);
        Running::start(command)
    };
    let server = start("server", TOKEN, &[]);
    start("worker", "guess", &[]).wait().exits(1, "XDL_TOKEN is missing or wrong");
    start("worker", "", &[]).wait().exits(1, "XDL_TOKEN is missing or wrong");
    start("worker", TOKEN, &["--set", "seed=2"])
        .wait()
        .exits(2, "it runs another model")
        .exits(2, "seed was 1 and is now 2");
    let elsewhere = format!(
        "xdl-train --model model.toml --output elsewhere --job-name worker --task-index 0 --workers 1 --ps-hosts {}",
        members.hosts[0]
    );
    let mut elsewhere = project.command(&elsewhere);
    elsewhere.env("XDL_TOKEN", TOKEN);
    Running::start(elsewhere)
        .wait()
        .exits(2, "elsewhere is not the folder that server 0 writes to");
    let logs = all_succeed([start("worker", TOKEN, &[]), server]);
    let stored =
        entries(&project.path("run")).iter().flat_map(fs::read_to_string).collect::<String>();
    assert!(!logs.contains(TOKEN) && !stored.contains(TOKEN));
    start("server", "", &["--listen", "0.0.0.0:0"]).wait().exits(2, "or pass --insecure");
}

#[test]
fn a_wait_for_a_peer_ends_and_names_it() {
    let project = Project::new();
    let members = Members::new(
        &project,
        2,
        "--workers 1 --set train.peer_timeout_seconds=2 --set train.lease_seconds=0.5",
    );
    members.worker(0).wait().exits(1, &format!("server 0 ({}) has not answered", members.hosts[0]));
    members.server(0).wait().exits(1, "no worker has been heard from");
    for process in [members.server(0), members.worker(0)] {
        process.wait().exits(1, &format!("server 1 ({}) has not answered", members.hosts[1]));
    }
}

#[test]
fn a_server_0_that_cannot_start_tells_the_others_why() {
    let project = Project::new();
    let members = Members::new(&project, 2, "--workers 1 --set data.train=absent");
    let others = [members.server(1), members.worker(0)];
    assert!(comes_true(|| others.iter().all(|process| process.stderr().contains("waiting"))));
    [members.server(0)]
        .into_iter()
        .chain(others)
        .for_each(|process| drop(process.wait().exits(1, "absent: no such file or folder")));
}
