"""What the chart and the image's files hold. These need `helm`, and no cluster."""

import json
import stat
import subprocess

import pytest
import yaml
from kube import CHART, call
from programs import BIN, ROOT


def render(values: dict) -> list[dict]:
    text = call("helm", "template", "din", CHART, "--values=-", given=json.dumps(values))
    return [item for item in yaml.safe_load_all(text) if item]


def pods(values: dict) -> dict[str, dict]:
    """Each pod's template, by its role."""
    specs = [item["spec"] for item in render(values) if "spec" in item]
    specs += [spec["jobTemplate"]["spec"] for spec in specs if "jobTemplate" in spec]
    templates = [spec["template"] for spec in specs if "template" in spec]
    return {pod["metadata"]["labels"]["app.kubernetes.io/component"]: pod for pod in templates}


def container(pod: dict) -> dict:
    return pod["spec"]["containers"][0]


def test_every_pod_takes_labels_and_has_a_folder_for_temporary_files() -> None:
    values = {
        "podLabels": {"azure.workload.identity/use": True, "team": "ads"},
        "serving": {"podLabels": {"team": "web"}, "tables": {"replicas": 1}},
    }
    found = pods(values) | pods(values | {"daily": {"schedule": "@daily"}})
    assert set(found) == {"server", "worker", "daily", "serving", "tables"}
    for role, pod in found.items():
        labels = pod["metadata"]["labels"]
        assert labels["azure.workload.identity/use"] == "true"
        assert labels["team"] == ("web" if role == "serving" else "ads")
        assert {"name": "tmp", "mountPath": "/tmp"} in container(pod)["volumeMounts"]
    with pytest.raises(AssertionError, match="by which the chart finds its pods"):
        render({"podLabels": {"xdl/stage": "mine"}})


@pytest.mark.parametrize(
    ("values", "listeners"),
    [
        ({}, {"server"}),
        ({"set": {"train": {"mode": "ako"}}}, {"server", "worker"}),
        ({"model": '[train]\nmode = "ako"'}, {"server", "worker"}),
        ({"model": '[train]\n# mode = "ako"'}, {"server"}),
        ({"model": '[train]\nmode = "ako"', "set": {"train": {"mode": "sync"}}}, {"server"}),
    ],
)
def test_the_service_declares_each_port_that_training_listens_on(
    values: dict, listeners: set[str]
) -> None:
    services = [item for item in render(values) if item["kind"] == "Service"]
    (service,) = [item for item in services if item["metadata"]["name"] == "din-training"]
    assert {port["port"] for port in service["spec"]["ports"]} == {7000, 9090}
    arguments = {role: container(pod)["args"] for role, pod in pods(values).items()}
    assert {role for role in arguments if "--listen=0.0.0.0:7000" in arguments[role]} == listeners


@pytest.mark.parametrize(
    ("serving", "secret"),
    [({}, "din-serving-token"), ({"tokenSecret": "mine"}, "mine"), ({"insecure": True}, None)],
)
def test_serving_has_a_token_unless_it_is_declared_insecure(
    serving: dict, secret: str | None
) -> None:
    values = {"serving": serving | {"clientTimeoutSeconds": 620}}
    server = container(pods(values)["serving"])
    tokens = [each["valueFrom"] for each in server["env"] if each["name"] == "XDL_TOKEN"]
    assert [token["secretKeyRef"]["name"] for token in tokens] == ([secret] if secret else [])
    assert ("--insecure" in server["args"]) == (secret is None)
    assert "--client-timeout=620" in server["args"]
    made = {item["metadata"]["name"] for item in render(values) if item["kind"] == "Secret"}
    assert ("din-serving-token" in made) == (not serving)


def test_each_shard_has_replicas_on_other_nodes_and_a_budget_of_its_own() -> None:
    values = {"output": "s3://lab/run", "serving": {"tables": {"shards": 3}}}
    items = render(values)
    sets = [item for item in items if item["kind"] == "StatefulSet"]
    budgets = [item["spec"] for item in items if item["kind"] == "PodDisruptionBudget"]
    (hosts,) = [own for own in container(pods(values)["serving"])["args"] if "--ps-hosts" in own]
    shards = [own.split("+") for own in hosts.removeprefix("--ps-hosts=").split(",")]

    def selected(selector: dict) -> list[dict]:
        wanted = selector["matchLabels"].items()
        return [
            own for own in sets if wanted <= own["spec"]["template"]["metadata"]["labels"].items()
        ]

    for index, (own, addresses) in enumerate(zip(sets, shards, strict=True)):
        spec = own["spec"]
        names = [f"{own['metadata']['name']}-{at}" for at in range(spec["replicas"])]
        assert len(names) == 2
        assert addresses == [f"{pod}.{spec['serviceName']}.$(NAMESPACE).svc:7000" for pod in names]
        server = container(spec["template"])
        assert {hosts, f"--task-index={index}"} <= set(server["args"])
        assert server["livenessProbe"]["grpc"]["service"] == "liveness"
        (budget,) = [each for each in budgets if own in selected(each["selector"])]
        assert budget["maxUnavailable"] == 1 and selected(budget["selector"]) == [own]
        spread = spec["template"]["spec"]["topologySpreadConstraints"][0]
        assert spread["topologyKey"] == "kubernetes.io/hostname"
        assert selected(spread["labelSelector"]) == [own]

    # One volume's pods must share a node.
    assert "topologySpreadConstraints" not in pods(values | {"output": ""})["tables"]["spec"]
    assert pods(values | {"serving": {"tables": {"replicas": 3}}}) == pods(values)
    with pytest.raises(AssertionError, match="as replicasPerShard"):
        render({"serving": {"tables": {"shards": 3, "replicas": 2}}})


@pytest.mark.parametrize("schedule", ["", "@daily"])
def test_a_run_that_is_held_back_is_not_tried_again(schedule: str) -> None:
    items = render({"daily": {"schedule": schedule}})
    jobs = [item["spec"] for item in items if item["kind"] == "Job"]
    jobs += [item["spec"]["jobTemplate"]["spec"] for item in items if item["kind"] == "CronJob"]
    assert jobs
    for job in jobs:
        rules = [rule for rule in job["podFailurePolicy"]["rules"] if "onExitCodes" in rule]
        actions = [rule["action"] for rule in rules if 3 in rule["onExitCodes"]["values"]]
        assert actions == ["FailJob"]


def test_a_day_may_begin_by_undoing_one_that_was_held_back() -> None:
    daily = pods({"daily": {"schedule": "@daily", "rollBack": True}})["daily"]
    (first,) = daily["spec"]["initContainers"]
    wanted = ["xdl", "rollback", "/data/run", "--if-held", "--without-suspects"]
    assert first["command"] + first["args"] == wanted
    assert {"name": "data", "mountPath": "/data"} in first["volumeMounts"]
    others = pods({}) | pods({"daily": {"schedule": "@daily"}})
    assert not any("initContainers" in pod["spec"] for pod in others.values())


def test_only_the_training_pods_get_the_training_secret() -> None:
    values = {"envSecret": "s3", "training": {"envSecret": "kafka"}}
    values |= {"serving": {"tables": {"shards": 1}}}
    for role, pod in (pods(values) | pods(values | {"daily": {"schedule": "@daily"}})).items():
        secrets = [source["secretRef"]["name"] for source in container(pod)["envFrom"]]
        assert secrets == (["s3"] if role in ("serving", "tables") else ["s3", "kafka"])


GPUS = {"output": "s3://lab/run", "workers": {"gpus": 1}}
GPU_TAINT = {"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}
POOL_TAINT = {"key": "pool", "operator": "Exists"}


def roles_with(argument: str, values: dict) -> set[str]:
    return {role for role, pod in pods(values).items() if argument in container(pod)["args"]}


@pytest.mark.parametrize(("role", "schedule", "gpus"), [("worker", "", 1), ("daily", "@daily", 3)])
def test_each_worker_has_a_gpu_and_no_other_pod_has_one(
    role: str, schedule: str, gpus: int
) -> None:
    own = {"resources": {"limits": {"memory": "8Gi"}}, "tolerations": [POOL_TAINT]}
    workers = own | {"gpus": 1, "replicas": 3}
    values = GPUS | {"workers": workers, "daily": own | {"schedule": schedule}}
    others = pods(values)
    assert roles_with("--set=train.device=cuda", values) == set(others) - {"serving"}
    pod = others.pop(role)
    assert container(pod)["resources"]["limits"] == {"memory": "8Gi", "nvidia.com/gpu": gpus}
    assert pod["spec"]["tolerations"] == [POOL_TAINT, GPU_TAINT]
    assert {"name": "shm", "mountPath": "/dev/shm"} in container(pod)["volumeMounts"]
    memory = {"medium": "Memory", "sizeLimit": f"{gpus}Gi"}
    assert {"name": "shm", "emptyDir": memory} in pod["spec"]["volumes"]
    assert "nvidia" not in json.dumps([others, render({})])


def test_pods_that_share_a_node_all_go_where_the_gpus_are() -> None:
    workers = {"gpus": 1, "nodeSelector": {"pool": "gpu"}, "tolerations": [POOL_TAINT]}
    for pod in pods({"workers": workers, "serving": {"tables": {"replicas": 1}}}).values():
        assert pod["spec"]["nodeSelector"] == {"pool": "gpu"}
        assert pod["spec"]["tolerations"] == [POOL_TAINT, GPU_TAINT]


@pytest.mark.parametrize(
    ("values", "insecure"),
    [
        ({}, set()),
        (GPUS, {"worker"}),
        (GPUS | {"workers": {"gpus": 1, "replicas": 1}}, set()),
        (GPUS | {"daily": {"schedule": "@daily"}}, set()),
        ({"workers": {"insecure": True}, "networkPolicy": {"enabled": False}}, {"worker"}),
    ],
)
def test_only_workers_that_average_across_pods_are_insecure(
    values: dict, insecure: set[str]
) -> None:
    assert roles_with("--insecure", values) == insecure


def test_only_workers_reach_the_ports_of_the_all_reduce() -> None:
    values = GPUS | {"networkPolicy": {"metricsFrom": [{"podSelector": {}}]}}
    labels = {role: pod["metadata"]["labels"] for role, pod in pods(values).items()}
    labels["stranger"] = labels["worker"] | {"app.kubernetes.io/instance": "another"}
    policies = [item["spec"] for item in render(values) if item["kind"] == "NetworkPolicy"]

    def selected(peer: dict) -> set[str]:
        wanted = peer["podSelector"].get("matchLabels", {}).items()
        return {role for role in labels if wanted <= labels[role].items()}

    def callers(role: str, port: int) -> set[str]:
        rules = [rule for each in policies if role in selected(each) for rule in each["ingress"]]
        rules = [rule for rule in rules if "ports" not in rule or {"port": port} in rule["ports"]]
        return {caller for rule in rules for peer in rule["from"] for caller in selected(peer)}

    assert callers("worker", 41234) == {"worker"}
    assert callers("server", 7000) == {"server", "worker"}
    assert callers("worker", 9090) == set(labels)


@pytest.mark.parametrize(
    ("values", "says"),
    [
        ({"workers": {"gpus": 2}}, "schema"),
        ({"networkPolicy": {"enabled": False}}, "set workers.insecure"),
        ({"set": {"train": {"device": "cpu"}}}, "would leave idle"),
        ({"output": ""}, "workers.nodeSelector"),
        ({"output": "", "daily": {"schedule": "@daily"}}, "daily.nodeSelector"),
    ],
)
def test_gpus_are_refused_where_they_would_be_idle_or_exposed(values: dict, says: str) -> None:
    with pytest.raises(AssertionError, match=says):
        render(GPUS | values)


def test_any_user_may_write_to_the_images_tmp(tmp_path) -> None:
    subprocess.run([ROOT / "deploy/make-rootfs", BIN, tmp_path], check=True)
    assert stat.S_IMODE((tmp_path / "tmp").stat().st_mode) == 0o1777
