"""`xdl eval --importance`, against plain evaluations of files that NumPy has shuffled."""

import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from playwright.sync_api import sync_playwright
from programs import ROOT, run, succeed

NASTY = "<img src=x><script>alert(1)</script>&amp;"
ROWS = 12_000
MODEL = f"""
data = {{ train = "train.parquet", eval = "test.parquet", batch_size = 100 }}
optimizer.dense.lr = 0.01
train.epochs = 3

[sparse]
user = {{}}
product = {{ column = "item" }}
shop = {{}}
pair = {{ cross = ["product", "shop"] }}
range = {{ column = "price", boundaries = [0.25, 0.5, 0.75] }}
tags = {{ weight_column = "tag_weights" }}
hist_item = {{ share = "product", pool = "none" }}
hist_shop = {{ share = "shop", pool = "none" }}
'{NASTY}' = {{}}

[dense]
price = {{}}
extra = {{ columns = ["x{{1..2}}"] }}

[layers]
interest = {{ type = "din_attention", query = ["product", "shop"], keys = ["hist_item", "hist_shop"] }}
click = {{ type = "mlp", inputs = ["shared"], units = [], output_units = 1 }}
spend = {{ type = "mlp", inputs = ["shared"], units = [], output_units = 1 }}
kind = {{ type = "mlp", inputs = ["shared"], units = [], output_units = 3 }}

[layers.shared]
type = "mlp"
inputs = ["user", "product", "pair", "range", "tags", "interest", '{NASTY}', "price", "extra"]
units = [32]

[tasks]
click = {{ input = "click", label = "clicked", metrics = ["auc", "gauc", "logloss"], group_by = "user", weight_column = "weight" }}
spend = {{ input = "spend", label = "spent", loss = "mse" }}
kind = {{ input = "kind", label = "class", loss = "softmax" }}
"""  # noqa: E501
EVAL = ["xdl", "eval", "--checkpoint=run"]


def table(seed):
    """Sorted by label and user, so that a shuffle within batches would change little."""
    random = np.random.default_rng(seed)
    user, item, shop, tag = (random.integers(0, size, ROWS) for size in (20 + seed, 6, 4, 2))
    price, weight, x1, x2, chance = random.random((5, ROWS))
    logit = 4 * ((item + shop) % 2) + 8 * price + 2 * (user % 2) + 2 * weight * (2 * tag - 1) - 7
    lengths = random.integers(0, 4, ROWS)
    columns = {
        "user": user,
        "item": item,
        "shop": shop,
        "price": price,
        "tags": tag[:, None].tolist(),
        "tag_weights": weight[:, None].tolist(),
        "hist_item": [random.integers(0, 6, length).tolist() for length in lengths],
        "hist_shop": [random.integers(0, 4, length).tolist() for length in lengths],
        NASTY: random.integers(0, 3, ROWS),
        "x1": x1,
        "x2": x2,
        "weight": 1 + shop,
        "clicked": chance < 1 / (1 + np.exp(-logit)),
        "spent": 2 * x1,
        "class": (3 * x2).astype(int),
    }
    return pa.table(columns).sort_by([("clicked", "ascending"), ("user", "ascending")])


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("importance")
    pq.write_table(table(0), folder / "train.parquet")
    pq.write_table(table(1), folder / "test.parquet")
    (folder / "model.toml").write_text(MODEL)
    succeed(folder, "xdl-train", "--model=model.toml", "--output=run")
    return folder


@pytest.fixture
def project(trained, tmp_path):
    shutil.copytree(trained, tmp_path, dirs_exist_ok=True)
    return tmp_path


def importance(folder, *flags):
    return json.loads(
        succeed(folder, *EVAL, "--data=test.parquet", "--importance", "--json", *flags)
    )


def test_each_worsening_is_that_of_a_file_with_those_columns_shuffled(project):
    got, rows = importance(project), table(1)
    assert got["rows"] == got["data_rows"] == ROWS
    for task, metrics in got["eval"].items():
        assert got["baseline"][task] == pytest.approx(metrics)
    entries = {entry["name"]: entry for entry in got["importance"]}
    assert {name: entry["columns"] for name, entry in entries.items()} == {
        "product (item)": ["item"],
        "tags": ["tags", "tag_weights"],
        "hist_item + hist_shop": ["hist_item", "hist_shop"],
    } | {name: [name] for name in ("user", "shop", "price", "x1", "x2", NASTY)}
    assert sorted(entries["price"]["features"]) == ["price", "range"]
    assert sorted(entries["shop"]["features"]) == ["pair", "shop"]
    ranks = [entry["importance"] for entry in got["importance"]]
    assert ranks == sorted(ranks, reverse=True)
    assert ranks == [entry["worsening"]["click"]["auc"] for entry in got["importance"]]
    assert set(list(entries)[:3]) == {"price", "product (item)", "shop"}

    order = np.random.default_rng(2).permutation(ROWS)
    for name, entry in entries.items():
        columns = {own: rows[own] for own in rows.column_names}
        columns |= {own: rows[own].take(order) for own in entry["columns"]}
        pq.write_table(pa.table(columns), project / "shuffled.parquet")
        after = json.loads(succeed(project, *EVAL, "--data=shuffled.parquet", "--json"))
        for task, metrics in entry["worsening"].items():
            # In the file, the groups have moved with the users.
            for metric in set(metrics) - {"calibration", "gauc" if name == "user" else ""}:
                rise = after[task][metric] - got["eval"][task][metric]
                want = -rise if metric in ("auc", "gauc", "accuracy") else rise
                assert metrics[metric] == pytest.approx(want, rel=0.1, abs=0.012), (name, metric)
    # Within a user that stays in place, others' ids are noise, and do harm.
    assert entries["user"]["worsening"]["click"]["gauc"] > 0.005


def test_a_small_sample_is_from_all_over_and_a_seed_decides_the_shuffle(project):
    whole = importance(project)
    first, again, other = (
        importance(project, "--importance-rows=3000", *flags)
        for flags in ([], ["--threads=1"], ["--seed=2"])
    )
    assert first == again and first["importance"] != other["importance"]
    assert 2900 < first["rows"] <= 3000 and first["eval"] == whole["eval"]
    wanted = {entry["name"]: entry["importance"] for entry in whole["importance"]}
    got = {entry["name"]: entry["importance"] for entry in first["importance"]}
    assert got == pytest.approx(wanted, abs=0.03)


def test_the_report_draws_the_importances_for_each_task(project):
    summary = json.loads((project / "run/summary.json").read_text())
    printed = succeed(project, *EVAL, "--data=test.parquet", "--importance")
    stored = json.loads((project / "run/importance.json").read_text())
    assert (stored["step"], stored["data"]) == (summary["steps"], ["test.parquet"])
    names = [entry["name"] for entry in stored["importance"]]
    lines = printed.splitlines()[-len(names) :]
    assert [line.split("  ")[0] for line in lines] == names

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto((project / "run/report.html").as_uri())
        assert page.locator("script, img").count() == 0
        click, _, spend = page.locator(".importance figure").all()
        assert click.locator("span[title]").all_inner_texts() == names
        assert spend.locator("span[title]").first.inner_text() == "x1"
        widths = [bar.bounding_box()["width"] for bar in click.locator(".bar i").all()]
        share = stored["importance"][3]["importance"] / stored["importance"][0]["importance"]
        assert widths[0] > 100 and widths[3] / widths[0] == pytest.approx(share, abs=0.01)


def test_an_export_and_a_folder_that_takes_no_file_still_print_them(project):
    want = importance(project)["importance"]
    succeed(project, "xdl", "export", "--checkpoint=run", "--output=export")
    flags = ["--data=test.parquet", "--importance", "--json"]
    got = json.loads(succeed(project, "xdl", "eval", "--checkpoint=export", *flags))
    assert got["importance"] == want and not (project / "export/importance.json").exists()
    (project / "run/importance.json").unlink()
    (project / "run/importance.json/taken").mkdir(parents=True)
    done = run(project, *EVAL, *flags)
    assert json.loads(done.stdout)["importance"] == want and "will not show" in done.stderr


def test_retrieval_is_ranked_by_recall(tmp_path):
    model = ["--model", ROOT / "models/two-tower.toml", "--set=train.max_steps=100"]
    succeed(tmp_path, "xdl-train", *model, "--output=run")
    rows = pq.read_table(ROOT / "datasets/movielens/train.parquet")[::20]
    pq.write_table(rows, tmp_path / "test.parquet")
    got = importance(tmp_path)
    assert got["ranked_by"] == {"watched": "recall@10"} and got["baseline"] == got["eval"]
    assert got["importance"][0]["importance"] > 0
