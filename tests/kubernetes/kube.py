"""`kubectl` and `helm` in a namespace that enforces the "restricted" Pod Security level."""

import base64
import json
import subprocess
import time
import urllib.request

from programs import ROOT

CHART = ROOT / "deploy/helm/xdl"


def until(get, seconds=300):
    end = time.monotonic() + seconds
    while not (found := get()):
        assert time.monotonic() < end, "it did not come true"
        time.sleep(0.3)
    return found


def call(*command, given=None):
    done = subprocess.run(command, input=given, capture_output=True, text=True, check=False)
    assert done.returncode == 0 and "violate" not in done.stderr, done.stderr
    return done.stdout


class Namespace:
    def __init__(self, name):
        self.name = name
        call("kubectl", "create", "namespace", name)
        labels = [f"pod-security.kubernetes.io/{how}=restricted" for how in ("enforce", "warn")]
        call("kubectl", "label", "namespace", name, *labels)

    def kubectl(self, *words, given=None):
        return call("kubectl", "-n", self.name, *words, given=given)

    def helm(self, *words):
        return call("helm", "-n", self.name, *words)

    def install(self, *settings):
        self.helm("upgrade", "--install", "din", CHART, *settings)

    def secret(self, name, variables):
        literals = [f"--from-literal={key}={value}" for key, value in variables.items()]
        self.kubectl("create", "secret", "generic", name, *literals)

    def get(self, kind, selector=""):
        return json.loads(self.kubectl("get", kind, "-l", selector, "-o", "json"))["items"]

    def running(self, role, rank):
        """The name of that rank's pod, if it is running and has not been deleted."""
        selector = (
            f"app.kubernetes.io/component={role},batch.kubernetes.io/job-completion-index={rank}"
        )
        for pod in self.get("pods", selector):
            if pod["status"]["phase"] == "Running" and "deletionTimestamp" not in pod["metadata"]:
                return pod["metadata"]["name"]
        return None

    def logs(self, selector="xdl/stage=training"):
        return self.kubectl("logs", "-l", selector, "--tail=-1", "--prefix", "--ignore-errors")

    def endings(self, count=2):
        """How the Jobs have ended, once there are that many and all have."""
        jobs = [job["status"].get("conditions", []) for job in self.get("jobs")]
        ends = [{condition["type"] for condition in job} & {"Complete", "Failed"} for job in jobs]
        return len(ends) == count and all(ends) and set.union(*ends)

    def predictor(self):
        """A function that asks the serving Service for scores."""
        (service,) = self.get("services", "app.kubernetes.io/component=serving")
        url = f"http://{service['spec']['clusterIP']}:8080/v1/models/din:predict"
        self.kubectl("wait", "deployment", "--all", "--for=condition=Available", "--timeout=300s")
        # The node's rules follow a moment after the pod's readiness.
        time.sleep(3)
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        name = f"{service['metadata']['name']}-token"
        token = base64.b64decode(self.kubectl("get", "secret", name, "-o=jsonpath={.data.token}"))
        opener.addheaders.append(("Authorization", f"Bearer {token.decode()}"))

        def predict(rows):
            answer = json.load(opener.open(url, json.dumps({"instances": rows}).encode(), 60))
            return int(answer["model_version"]), [row["click"] for row in answer["predictions"]]

        return predict
