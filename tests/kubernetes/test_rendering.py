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


def test_any_user_may_write_to_the_images_tmp(tmp_path) -> None:
    subprocess.run([ROOT / "deploy/make-rootfs", BIN, tmp_path], check=True)
    assert stat.S_IMODE((tmp_path / "tmp").stat().st_mode) == 0o1777
