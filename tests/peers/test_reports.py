"""What a run shows of itself, as TensorBoard, Chromium, scikit-learn and editors read it."""

import json
import re
import shutil
import subprocess
import tomllib

import jsonschema
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from playwright.sync_api import sync_playwright
from programs import ROOT, run, step, succeed
from safetensors.numpy import load_file
from sklearn.metrics import roc_auc_score, roc_curve
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

NASTY = '<img src="//127.0.0.1:9/x"></svg><script>alert(1)</script>&amp;'
MODEL = f"""
data = {{ train = "train.parquet", eval = "test.parquet", batch_size = 100 }}
sparse = {{ item = {{}}, '{NASTY}' = {{}}, session = {{}}, tags = {{}} }}
dense.price = {{}}
tasks.click = {{}}
optimizer.dense = {{ lr = 0.01, schedule = {{ type = "exponential", decay_steps = 10 }} }}
train = {{ epochs = 2, log_every_steps = 5, eval_every_steps = 20 }}
checkpoint = {{ every_steps = 20, keep = 9 }}
[layers.logit]
type = "mlp"
inputs = ["item", '{NASTY}', "session", "tags", "price"]
units = [8]
output_units = 1
"""
TRAIN = ["xdl-train", "--model=model.toml", "--output=run", "--workers=1", "--servers=2"]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A run that has crashed after step 20 of 60, and been resumed."""
    folder = tmp_path_factory.mktemp("reports")
    for seed, name in enumerate(["train", "test"]):
        random, rows = np.random.default_rng(seed), np.arange(3000)
        items = random.integers(0, 40 + 10 * seed, 3000)
        columns = {
            "item": items,
            NASTY: pa.array(rows, mask=rows % 50 > 0),
            "session": rows + 3000 * seed,
            "tags": [[*range(row % 4)] for row in rows],
            "price": pa.array(random.random(3000), mask=rows % 10 < 3),
            "shop": [[None, "a", "b"][row % 7 % 3] for row in rows],
            "label": (random.random(3000) < 0.2 + 0.6 * (items % 2)).astype(int),
        }
        pq.write_table(pa.table(columns), folder / f"{name}.parquet")
    (folder / "model.toml").write_text(MODEL)
    succeed(folder, *TRAIN)
    for later in (40, 60):
        shutil.rmtree(step(folder / "run", later))
    (folder / "run/summary.json").unlink()
    done = run(folder, *TRAIN)
    assert "resuming at step 20" in done.stderr
    (folder / "stderr").write_text(done.stderr)
    succeed(
        folder, "xdl", "predict", "--checkpoint=run", "--data=test.parquet", "--output=p.parquet"
    )
    return folder


def scored(project):
    test = pq.read_table(project / "test.parquet")
    return test, test["label"].to_numpy(), pq.read_table(project / "p.parquet")["click"].to_numpy()


def test_tensorboard_reads_each_point_once_across_a_resume(project):
    events = EventAccumulator(str(project / "run/tensorboard")).Reload()
    points = [json.loads(line) for line in (project / "run/metrics.jsonl").open()]
    logged = [point for point in points if "loss" in point]

    def values(tag, steps=range(5, 61, 5)):
        assert [event.step for event in events.Scalars(tag)] == list(steps), tag
        return [event.value for event in events.Scalars(tag)]

    assert values("train/loss") == pytest.approx([point["loss"] for point in logged])
    rates = [0.01 * 0.96 ** ((at - 1) / 10) for at in range(5, 61, 5)]
    assert values("learning_rate/dense") == pytest.approx(rates)
    assert values("table_rows/session") == [min(3000, 100 * at) for at in range(5, 61, 5)]
    assert min(values("train/gradient_norm") + values("train/samples_per_second")) > 0
    _, labels, scores = scored(project)
    assert values("eval/click/auc", [20, 40, 60])[-1] == pytest.approx(
        roc_auc_score(labels, scores)
    )


def test_the_logged_gradient_norm_is_the_length_of_a_step_of_plain_sgd(project, tmp_path):
    flags = ["--set=optimizer={dense={type='sgd',lr=1},sparse={type='sgd',lr=1}}"]
    flags += ["--set=train={max_steps=2,log_every_steps=1}", "--set=checkpoint.every_steps=1"]
    flags += ["--set=tables.init=zeros", f"--output={tmp_path}/run"]
    succeed(project, "xdl-train", "--model=model.toml", *flags)

    def weights(number):
        folder = step(tmp_path / "run", number)
        dense = load_file(next(folder.glob("*.safetensors")))
        found = {name: values for name, values in dense.items() if name.endswith(":last")}
        for table in (folder / "tables").iterdir():
            found |= {
                (table.name, r["id"]): r["embedding"] for r in pq.read_table(table).to_pylist()
            }
        return found

    before, after = weights(1), weights(2)
    squares = sum(np.sum((np.array(after[key]) - before.get(key, 0)) ** 2) for key in after)
    point = json.loads((tmp_path / "run/metrics.jsonl").read_text().splitlines()[1])
    assert point["gradient_norm"] == pytest.approx(squares**0.5, rel=1e-3)


def test_feature_figures_and_curves_are_the_datas_own(project):
    test, labels, scores = scored(project)
    features = json.loads((project / "run/summary.json").read_text())["features"]
    assert features["item"]["unseen_share"] == np.mean(test["item"].to_numpy() >= 40)
    assert features["tags"] == {"null_share": 0.25, "mean_length": 1.5, "unseen_share": 0}
    assert features["price"] == {"null_share": 0.3, "mean_length": 0.7, "unseen_share": None}
    warnings = re.findall("warning: `(.*)` (is null|has no row)", (project / "stderr").read_text())
    assert warnings == [(NASTY, "is null"), ("session", "has no row")]

    curves = json.loads((step(project / "run", 60) / "manifest.json").read_text())["curves"][
        "click"
    ]
    exact = np.stack(roc_curve(labels, scores, drop_intermediate=False)[:2], 1)
    assert len(curves["roc"]) > 50
    assert all(np.abs(exact - point).sum(1).min() < 1e-6 for point in curves["roc"])
    tenths = np.argsort(scores).reshape(10, -1)
    means = np.stack([scores[tenths].mean(1), labels[tenths].mean(1)], 1)
    assert np.allclose(curves["calibration"], means, atol=0.01)


def test_chromium_shows_the_report_with_no_error_and_no_request(project):
    report, problems, requests = (project / "run/report.html").as_uri(), [], []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page()
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda problem: problems.append(problem))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(report)
        assert problems == [] and requests == [report]
        assert page.locator("script, img").count() == 0
        assert NASTY in page.locator("td").all_inner_texts()
        titles = " ".join(page.locator("figcaption").all_inner_texts())
        for title in ("loss", "auc", "ROC", "calibration", "Rows in", "time went", "Learning rate"):
            assert title in titles
        assert page.locator(".graph rect").count() == 7 and page.locator(".graph path").count() == 6
        assert all(line.bounding_box()["width"] > 50 for line in page.locator("polyline").all())


@pytest.mark.parametrize("column, names", [("shop", {None, "a", "b"}), ("tags", {None, *"012"})])
def test_each_slice_has_scikit_learns_auc(project, column, names):
    test, labels, scores = scored(project)
    flags = ["xdl", "eval", "--checkpoint=run", "--data=test.parquet", f"--by={column}"]
    slices = json.loads(succeed(project, *flags, "--json"))["slices"]
    assert {own["value"] for own in slices} == names
    for own in slices:
        cells = [[*map(str, cell)] if cell else [None] for cell in test[column].to_pylist()]
        rows = np.array([own["value"] in cell for cell in cells])
        assert own["rows"] == rows.sum()
        assert own["eval"]["click"]["auc"] == pytest.approx(
            roc_auc_score(labels[rows], scores[rows])
        )
    assert "(null)" in succeed(project, *flags)


def test_the_recipes_for_reading_a_table_run(din):
    page = (ROOT / "docs/reports.md").read_text().replace("runs/din", str(din))
    found = {}
    exec("".join(re.findall(r"```python\n(.*?)```", page, re.S)), found)
    rows = json.loads((din / "summary.json").read_text())["tables"]["movie_id"]["rows"]
    assert len(found["movies"]) == rows and found["similar"][0][0] == 1


def test_the_schema_takes_every_model_and_refuses_mistakes(project):
    text = succeed(project, "xdl", "schema")
    assert text == (ROOT / "docs/model.schema.json").read_text()
    schema = json.loads(text)
    validator = jsonschema.Draft7Validator(schema)
    validator.check_schema(schema)
    folders = [ROOT / name for name in ("models", "bench", "datasets", "tests/fixtures")]
    for path in [project / "run/model.toml", *(p for f in folders for p in f.rglob("*.toml"))]:
        if not any(part.startswith(".") for part in path.parts[-4:]):
            validator.validate(tomllib.loads(path.read_text()))
    for wrong in ("batch_sise = 100", 'batch_size = "many"', "batch_size = 2_000_000"):
        assert not validator.is_valid(tomllib.loads(MODEL.replace("batch_size = 100", wrong)))


def test_bash_completes_commands_and_flags(project):
    script = succeed(project, "xdl", "completions", "bash")
    for line, want in [("xdl seq", "sequences"), ("xdl-train --init", "--init-from")]:
        program, word = line.split()
        ask = f"COMP_WORDS=({line}); COMP_CWORD=1; $(complete -p {program} | grep -o '_xdl[^ ]*')"
        ask += f" {program} {word} {program}; echo $COMPREPLY"
        done = subprocess.run(["bash"], input=script + ask, capture_output=True, text=True)
        assert done.stdout.strip() == want, done.stderr
