"""The image and the chart on a real cluster. `run`, beside this file, starts one and runs these."""

import io
import json
import re
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow.parquet as pq
import pytest
import yaml
from kube import CHART, Namespace, call, until
from minio_server import SECRET, minio_server
from programs import ROOT, succeed

MOVIES = ROOT / "datasets/movielens"
ROWS = pq.read_table(MOVIES / "test.parquet").to_pylist()
# Where pods reach a server that the test has started.
NODE = "10.244.0.1"
EPOCHS, STEPS_AN_EPOCH = 24, 157


@pytest.fixture(scope="module")
def minio():
    with minio_server(NODE) as server:
        for name in ("train", "test"):
            server.put(f"lab/movielens/{name}.parquet", (MOVIES / f"{name}.parquet").read_bytes())
        yield server


@pytest.fixture
def space(request):
    namespace = Namespace(re.sub("[^a-z]+", "-", request.node.name)[5:50].strip("-"))
    yield namespace
    print(namespace.kubectl("get", "pods,jobs,events"))
    print(
        subprocess.getoutput(
            f"kubectl -n {namespace.name} logs -l app.kubernetes.io/name --prefix --tail=30"
        )
    )
    kinds = "cronjobs,jobs,deployments,statefulsets,pods"
    namespace.kubectl("delete", kinds, "--all", "--wait=false")


def scores(folder, checkpoint, **variables):
    words = ["--checkpoint", checkpoint, "--data", MOVIES / "test.parquet"]
    succeed(folder, "xdl", "predict", *words, "--output", "scores.parquet", **variables)
    return pq.read_table(io.BytesIO((folder / "scores.parquet").read_bytes()))["click"].to_numpy()


def test_lost_pods_and_a_paused_store_change_no_bit(space, minio, tmp_path):
    def settings(epochs):
        values = {
            "model": (ROOT / "models/din.toml").read_text(),
            "output": "s3://lab/runs/din",
            "envSecret": "s3",
            "set": {
                "data": {
                    "train": "s3://lab/movielens/train.parquet",
                    "eval": "s3://lab/movielens/test.parquet",
                },
                "train": {"epochs": epochs},
                "checkpoint": {"every_steps": 50},
            },
            "servers": {"replicas": 2},
            "serving": {
                "replicas": 2,
                "watchSeconds": 1,
                "resources": {"requests": {"cpu": "100m"}},
            },
        }
        (tmp_path / "values.json").write_text(json.dumps(values))
        return "--values", tmp_path / "values.json"

    def saved():
        manifests = [key for key in minio.keys("lab/runs/din") if key.endswith("manifest.json")]
        return max((int(re.search(r"step-(\d+)", key)[1]) for key in manifests), default=0)

    def disturb(act):
        """Acts in mid-run, and waits until the run has saved more than it had then."""
        before = saved()
        assert 0 < before < EPOCHS * STEPS_AN_EPOCH - 200
        act()
        until(lambda: saved() > before + 50)

    def delete(role, rank, *flags):
        old = until(lambda: space.running(role, rank))
        space.kubectl("delete", "pod", old, "--wait=false", *flags)
        until(lambda: space.running(role, rank) not in (None, old))

    def chief():
        log = space.kubectl("logs", space.running("server", 0))
        return int(re.findall(r"worker (\d) is chief", log)[-1])

    space.secret("s3", minio.variables)
    space.install(*settings(EPOCHS))
    token, predict = (
        [secret["data"] for secret in space.get("secrets", "app.kubernetes.io/name=xdl")],
        space.predictor(),
    )
    done, versions = threading.Event(), set()

    def ask():
        while not done.wait(0.03):
            versions.add(predict(ROWS[:2])[0])

    with ThreadPoolExecutor() as threads:
        client = threads.submit(ask)
        try:
            disturb(lambda: delete("worker", 1 - chief()))
            first = chief()
            disturb(lambda: delete("worker", first))
            assert chief() != first
            # Its replacement starts while it may still be alive.
            disturb(lambda: delete("server", 0, "--grace-period=0", "--force"))
            disturb(lambda: minio.pause(6))
            assert until(space.endings, 600) == {"Complete"}
            assert not any(
                pod["status"]["phase"] == "Running" for pod in space.get("pods", "xdl/stage")
            )
            summary = json.loads(minio.get("lab/runs/din/summary.json"))
            assert summary["samples"] == EPOCHS * 80_251 and summary["generation"] > 1
            assert SECRET not in space.logs("app.kubernetes.io/name")

            calm = ["--model", ROOT / "models/din.toml", "--workers=2", "--output=calm"]
            succeed(tmp_path, "xdl-train", *calm, f"--set=train.epochs={EPOCHS}")
            want = scores(tmp_path, "calm")
            assert np.array_equal(scores(tmp_path, "s3://lab/runs/din", **minio.variables), want)
            for _ in range(4):
                version, got = predict(ROWS[:5000])
                assert version == summary["steps"] and np.array_equal(np.float32(got), want[:5000])

            space.install(*settings(EPOCHS + 1))
            space.kubectl("rollout", "restart", "deployment")
            space.kubectl("rollout", "status", "deployment", "--timeout=300s")
            until(lambda: (EPOCHS + 1) * STEPS_AN_EPOCH in versions)
            time.sleep(6)
        finally:
            done.set()
        client.result()
    assert len(versions) > 5 and until(space.endings) == {"Complete"}
    assert [
        secret["data"] for secret in space.get("secrets", "app.kubernetes.io/name=xdl")
    ] == token


def test_the_defaults_train_on_a_volume_and_an_upgrade_in_mid_run_takes_over(space):
    space.install()
    assert until(space.endings) == {"Complete"}
    predict = space.predictor()
    assert predict(ROWS[:3])[0] == STEPS_AN_EPOCH

    space.install(
        "--set=set.train.epochs=1000,set.checkpoint.every_steps=20,serving.autoscaling.enabled=true"
    )
    until(lambda: re.search(r"saved \S+step-0+200\b", space.logs()))
    server = space.running("server", 0)
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": server}}
    path = f"/api/v1/namespaces/{space.name}/pods/{server}/eviction"
    call("kubectl", "create", "--raw", path, "-f", "-", given=json.dumps(eviction))
    until(lambda: space.running("server", 0) not in (None, server))
    until(lambda: "saved" in space.logs("app.kubernetes.io/component=server"))
    assert not any(job["status"].get("failed") for job in space.get("jobs"))

    space.install("--set=set.train.epochs=1001,set.checkpoint.every_steps=20,servers.replicas=2")
    until(lambda: re.search(r"was 1000 and is now 1001(.|\n)*saved", space.logs()))


def test_each_days_files_are_learnt_once_and_served_from_table_servers(space, minio, tmp_path):
    model, first, run = ROOT / "models/din.toml", "s3://lab/runs/first", "s3://lab/runs/daily"
    words = ["--model", model, "--output", first, "--set=train.max_steps=5"]
    succeed(tmp_path, "xdl-train", *words, **minio.variables)
    space.secret("s3", minio.variables)
    space.install(
        f"--set-file=model={model}",
        f"--set=output={run},envSecret=s3,initFrom={first},reset={{user_*}}",
        "--set=set.data.train=s3://lab/days,set.data.eval=s3://lab/movielens/test.parquet",
        "--set=daily.schedule=0 0 29 2 *,serving.tables.shards=2,serving.watchSeconds=1",
    )
    assert not space.get("jobs")

    def train(day):
        rows = pq.read_table(MOVIES / "train.parquet").slice((day - 1) * 5000, 5000)
        pq.write_table(rows, f"lab/days/{day}.parquet", filesystem=minio.files)
        space.kubectl("create", "job", f"day-{day}", "--from=cronjob/din-daily")
        assert until(lambda: space.endings(day), 120) == {"Complete"}
        summary = json.loads(minio.get("lab/runs/daily/summary.json"))
        assert summary["samples"] == day * 5000 and "table user_id" in summary["origin"]["dropped"]
        return summary["steps"], scores(tmp_path, run, **minio.variables)[:2000]

    def is_served(version, want):
        try:
            served, got = predict(ROWS[:2000])
        except OSError:
            return False
        assert served != version or np.array_equal(np.float32(got), want)
        return served == version

    monday, predict = train(1), space.predictor()
    assert is_served(*monday)
    tuesday = train(2)
    until(lambda: is_served(*tuesday), 60)

    def may_evict(pod):
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
        path = f"/api/v1/namespaces/{space.name}/pods/{pod}/eviction"
        command = ["kubectl", "create", "--raw", path, "-f", "-"]
        done = subprocess.run(command, input=json.dumps(eviction), capture_output=True, text=True)
        assert done.returncode == 0 or "disruption budget" in done.stderr, done.stderr
        assert is_served(*tuesday)
        return done.returncode == 0

    # The budget holds the second back until the first is ready again, so no request fails.
    space.kubectl("wait", "pods", "-l", "xdl/shard", "--for=condition=Ready", "--timeout=90s")
    until(lambda: may_evict("din-tables-1-0"), 60)
    until(lambda: may_evict("din-tables-1-1"), 120)
    assert "holding its share" in space.kubectl("logs", "din-tables-1-0")
    assert is_served(*tuesday)


@pytest.mark.parametrize(
    ("setting", "says"),
    [
        ("set.train.epoch=2", "did you mean `epochs`"),
        ("set.data.train=/data/$(CPUS)", "/data/$(CPUS): no such file"),
    ],
    ids=["model", "data"],
)
def test_a_real_error_fails(space, setting, says):
    space.install("--set=serving.enabled=false", f"--set={setting}")
    assert until(space.endings, 120) == {"Failed"}
    assert says in space.logs()


def test_the_schema_refuses_wrong_values():
    for setting in (
        "worker.replicas=2",
        "servers.replicas=0",
        "output=runs/din",
        "initFrom=runs/din",
        "daily.schedule=03:00",
        "serving.tables.replicas=257",
    ):
        done = subprocess.run(["helm", "template", CHART, "--set", setting], capture_output=True)
        assert done.returncode != 0 and b"schema" in done.stderr, setting
    call("helm", "lint", "--strict", CHART)


def test_values_reach_the_pods_as_they_were_typed():
    def render(values):
        command = ["helm", "template", CHART, "--values=-"]
        return subprocess.run(command, input=json.dumps(values), capture_output=True, text=True)

    values = {"image": {"tag": 20250101}, "env": {"N": 10_000_000}, "set": {"dense": {"x": {}}}}
    text = render(values).stdout
    assert all(want in text for want in ('"xdl:20250101"', '"10000000"', '"--set=dense.x={}"'))
    assert "set.data.eval is null" in render({"set": {"data": {"eval": None}}}).stderr
    assert "servingFrom" in render({"serving": {"serviceType": "NodePort"}}).stderr


def test_the_plain_manifests_are_the_charts_and_work(space):
    manifests = ROOT / "deploy/manifests.yaml"
    assert call(ROOT / "deploy/render-manifests") == manifests.read_text()
    space.secret("xdl-token", {"token": "a token for this test"})
    space.secret("xdl-serving-token", {"token": "another token for this test"})
    space.kubectl("apply", "-f", manifests)
    assert until(space.endings) == {"Complete"}
    assert space.predictor()(ROWS[:3])[0] == STEPS_AN_EPOCH


def test_the_tfjobs_pods_train_when_given_what_the_operator_gives(space, minio):
    roles = yaml.safe_load((ROOT / "deploy/tfjob.yaml").read_text())["spec"]["tfReplicaSpecs"]
    names = {
        role.lower(): [f"din-{role.lower()}-{at}" for at in range(roles[role]["replicas"])]
        for role in roles
    }
    cluster = {
        role: [f"{name}.{space.name}.svc:2222" for name in own] for role, own in names.items()
    }
    space.secret("xdl-tfjob", minio.variables | {"XDL_TOKEN": "a token for this test"})
    for role, replicas in roles.items():
        for index, name in enumerate(names[role.lower()]):
            config = {"cluster": cluster, "task": {"type": role.lower(), "index": index}}
            spec = replicas["template"]["spec"] | {"restartPolicy": "Never"}
            spec["containers"][0]["env"] = [{"name": "TF_CONFIG", "value": json.dumps(config)}]
            metadata = {"name": name, "labels": {"app.kubernetes.io/name": name}}
            pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
            space.kubectl("apply", "-f", "-", given=json.dumps(pod))
            space.kubectl("expose", "pod", name, "--cluster-ip=None")
    space.kubectl(
        "wait", "pods", "--all", "--for=jsonpath={.status.phase}=Succeeded", "--timeout=300s"
    )
    assert json.loads(minio.get("lab/runs/din-tfjob/summary.json"))["samples"] == 80_251
