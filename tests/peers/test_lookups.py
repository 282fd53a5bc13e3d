"""Training and scoring with side tables, against the file that DuckDB has joined."""

import json
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake
from minio_server import minio_server
from programs import BIN, eventually, free_addresses, run, step, succeed
from shop import replace, scores, weights, write_shop

TABLES = ["items", "brands", "stock", "prices"]


def train(folder, model, output, *flags, **variables):
    succeed(folder, "xdl-train", f"--model={model}.toml", f"--output={output}", *flags, **variables)
    return folder / output


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    write_shop(folder)
    train(folder, "ids", "run", "--set=checkpoint={every_steps=3, keep=4}")
    train(folder, "joined", "joined")
    return folder


@pytest.fixture
def shop(tmp_path):
    write_shop(tmp_path)
    return tmp_path


def test_ids_and_lookups_give_the_weights_and_scores_of_the_joined_file(trained):
    assert weights(trained / "run") == weights(trained / "joined")
    wanted = scores(trained, "joined", "joined.parquet")
    assert len(set(wanted)) > 2000
    assert scores(trained, "run", "log.parquet") == wanted
    assert scores(trained, "run", "joined.parquet") == wanted


def test_kept_columns_and_slices_come_from_the_tables_as_duckdb_joins_them(trained):
    names = ["category", "hist_category", "country", "units", "price", "age"]
    scores(trained, "run", "log.parquet", *[f"--keep={name}" for name in names])
    kept = pq.read_table(trained / "scores.parquet")
    joined = pq.read_table(trained / "joined.parquet")
    for name in names:
        wanted = joined[name].to_pylist()
        if name == "hist_category":
            wanted = [history or [] for history in wanted]
        assert kept[name].to_pylist() == wanted, name

    def slices(checkpoint, data):
        flags = [f"--checkpoint={checkpoint}", f"--data={data}", "--by=country", "--json"]
        return json.loads(succeed(trained, "xdl", "eval", *flags))

    assert slices("run", "log.parquet") == slices("joined", "joined.parquet")


def test_the_share_of_absent_keys_is_reported(trained):
    log = pq.read_table(trained / "log.parquet")
    keys = np.concatenate([log["item"].drop_null(), pc.list_flatten(log["hist_item"])])
    share = np.mean(keys % 10 == 0)
    summary = json.loads((trained / "run/summary.json").read_text())
    assert summary["lookups"]["items"] == {"rows": 270, "absent_share": pytest.approx(share)}
    said = run(trained, "xdl", "eval", "--checkpoint=run", "--data=log.parquet").stderr
    assert f"lookups.items: {share:.1%} of the keys" in said
    assert f"{share:.1%}" in succeed(trained, "xdl", "check", "--model=ids.toml")


@pytest.mark.parametrize(
    "flags",
    [
        ["--set=data.request_column=request"],
        ["--workers=2", "--servers=2"],
        ["--set=data.holdout=0.2", "--set=train.epochs=2"],
    ],
)
def test_requests_clusters_and_holdouts_train_as_from_the_joined_file(tmp_path, flags):
    write_shop(tmp_path, request_rows=20)
    runs = [train(tmp_path, model, model, *flags) for model in ("ids", "joined")]
    assert weights(runs[0]) == weights(runs[1])


def test_data_of_several_windows_is_shuffled_as_the_joined_file_is(tmp_path):
    rows = 1_200_000
    random = np.random.default_rng(2)
    names = [f"c{number}" for number in range(8)]
    items = {name: random.integers(0, 100_000, 200_000).astype(str) for name in names}
    items = pa.table({"item": np.arange(200_000) * 7919, **items})
    rows_of_items = random.integers(0, 200_000, rows)
    joined = items.take(rows_of_items).append_column("label", pa.array(rows_of_items % 3 == 0))
    pq.write_table(items, tmp_path / "items.parquet")
    pq.write_table(joined, tmp_path / "joined.parquet", row_group_size=200_000)
    pq.write_table(
        joined.select(["item", "label"]), tmp_path / "ids.parquet", row_group_size=200_000
    )
    model = f"""
        sparse.all = {{ columns = {names}, dim = 1 }}
        layers.logit = {{ type = "sum", inputs = "all" }}
        tasks.click = {{}}
        train.max_steps = 30
    """
    (tmp_path / "joined.toml").write_text(model + 'data.train = "joined.parquet"')
    lookup = 'lookups.items = { path = "items.parquet", key = "item" }\n'
    (tmp_path / "ids.toml").write_text(model + lookup + 'data.train = "ids.parquet"')
    runs = [train(tmp_path, model, model) for model in ("ids", "joined")]
    assert json.loads((runs[0] / "data.json").read_text())["train"]["mixing"]["lanes"] > 1
    assert weights(runs[0]) == weights(runs[1])


def test_a_command_and_a_followed_folder_are_joined_too(shop):
    program = """
import sys, pyarrow as pa, pyarrow.parquet as pq
rows = pq.read_table(sys.argv[1])
with pa.ipc.new_stream(sys.stdout.buffer, rows.schema) as stream:
    stream.write_table(rows)
"""
    for model, data in [("ids", "log"), ("joined", "joined")]:
        command = json.dumps([sys.executable, "-c", program, f"{data}.parquet"])
        train(shop, model, f"{model}-command", f"--set=data.train={{command={command}}}")
        (shop / data).mkdir()
        shutil.copy(shop / f"{data}.parquet", shop / data)
        follow = ["--set=data.follow=true", "--set=train.max_idle_seconds=0"]
        train(shop, model, f"{model}-followed", f"--set=data.train={data}", *follow)
    assert weights(shop / "ids-command") == weights(shop / "joined-command")
    assert weights(shop / "ids-followed") == weights(shop / "joined-followed")


def test_padding_in_a_list_of_keys_is_no_key(shop):
    """Item 1 is in the table, and pads each history to 12, beyond `max_length`."""
    log = pq.read_table(shop / "log.parquet")
    histories = [[item for item in own if item != 1] for own in log["hist_item"].to_pylist()]
    place = log.schema.get_field_index("hist_item")
    for name, lists in [
        ("plain", histories),
        ("padded", [own + [1] * (12 - len(own)) for own in histories]),
        ("text", [str(own) for own in histories]),
    ]:
        pq.write_table(
            log.set_column(place, "hist_item", pa.array(lists)), shop / f"{name}.parquet"
        )
        train(shop, "ids", name, f"--set=data.train={name}.parquet")
    assert weights(shop / "plain") == weights(shop / "padded") == weights(shop / "text")


def test_a_run_holds_each_table_once_and_a_checkpoint_and_an_export_score_alone(trained, tmp_path):
    wanted = scores(trained, "run", "log.parquet")
    copies = list((trained / "run").rglob("lookups/*.parquet"))
    assert len(copies) == 4 * 5 and len({copy.stat().st_ino for copy in copies}) == 4
    assert not any("secret" in pq.read_schema(copy).names for copy in copies)

    write_shop(tmp_path)
    train(tmp_path, "ids", "run")
    said = succeed(tmp_path, "xdl", "export", "--checkpoint=run", "--output=export")
    assert "side table items: 270 rows" in said and "histories" not in said
    assert succeed(tmp_path, "xdl", "inspect", "export").startswith("shop: export")
    shutil.copytree(max((tmp_path / "run/checkpoints").iterdir()), tmp_path / "alone")
    shutil.rmtree(tmp_path / "run")
    for name in TABLES:
        (tmp_path / f"{name}.parquet").unlink()
    assert scores(tmp_path, "alone", "log.parquet") == wanted
    assert scores(tmp_path, "export", "log.parquet") == wanted

    copy = next((tmp_path / "export/lookups").iterdir())
    copy.write_bytes(copy.read_bytes()[:20] + b"?" + copy.read_bytes()[21:])
    for words in (
        ["inspect", "export", "--verify"],
        ["eval", "--checkpoint=export", "--data=log.parquet"],
    ):
        done = run(tmp_path, "xdl", *words)
        assert done.returncode == 1 and f"{copy.name} is damaged" in done.stderr


def test_a_killed_run_goes_on_with_the_tables_that_it_began_with(shop):
    flags = ["--set=train.epochs=40", "--set=checkpoint.every_steps=5"]
    wanted = weights(train(shop, "ids", "undisturbed", *flags))
    words = ["--model=ids.toml", "--output=run", *flags]
    first = subprocess.Popen([BIN / "xdl-train", *words], cwd=shop)
    eventually(lambda: list(shop.glob("run/checkpoints/*/manifest.json")))
    first.kill()
    assert first.wait() == -signal.SIGKILL
    replace(shop / "items.parquet", pq.read_table(shop / "items.parquet").slice(100))
    (shop / "brands.parquet").unlink()
    done = run(shop, "xdl-train", *words)
    assert done.returncode == 0 and "the run keeps its own copy" in done.stderr, done.stderr
    assert weights(shop / "run") == wanted


def test_a_worker_that_outlives_server_0_of_a_followed_run_takes_the_new_table(shop):
    (shop / "inbox").mkdir()
    shutil.copy(shop / "log.parquet", shop / "inbox")
    sets = ["data.train=inbox", "data.follow=true", "checkpoint.every_steps=1"]
    common = [BIN / "xdl-train", "--model=ids.toml", "--output=run"]
    common += [
        *(f"--set={own}" for own in sets),
        f"--ps-hosts={free_addresses(1)[0]}",
        "--workers=1",
    ]

    def categories(number):
        manifest = step(shop / "run", number) / "manifest.json"
        eventually(manifest.exists)
        return json.loads(manifest.read_text())["tables"]["category"]["rows"]

    def start(role):
        process = subprocess.Popen([*common, f"--job-name={role}", "--task-index=0"], cwd=shop)
        stack.callback(process.wait)
        stack.callback(process.kill)
        return process

    with ExitStack() as stack:
        server = start("server")
        start("worker")
        assert categories(12) == 13
        server.kill()
        server.wait()
        items = pq.read_table(shop / "items.parquet").drop("category")
        replace(shop / "items.parquet", items.append_column("category", [["new"] * len(items)]))
        start("server")
        replace(shop / "inbox/more.parquet", pq.read_table(shop / "log.parquet").slice(1))
        assert categories(24) == 14


@pytest.mark.parametrize("flags", [[], ["--workers=2", "--servers=2"]], ids=["alone", "cluster"])
def test_a_followed_run_joins_new_files_to_the_table_of_their_time(shop, flags):
    log, items = pq.read_table(shop / "log.parquet"), pq.read_table(shop / "items.parquet")
    (shop / "inbox").mkdir()
    sets = [
        "data.train=inbox",
        "data.follow=true",
        "data.eval=log.parquet",
        "train.max_idle_seconds=8",
    ]
    sets += ["checkpoint={every_steps=1, keep=2}"]
    command = [BIN / "xdl-train", "--model=ids.toml", "--output=run", *flags]
    command += [f"--set={own}" for own in sets]

    def manifest():
        try:
            return json.loads(max(shop.glob("run/checkpoints/*/manifest.json")).read_text())
        except (ValueError, FileNotFoundError):
            return {}

    def categories_after(day):
        replace(shop / f"inbox/{day}.parquet", log.slice(day, 1024))
        eventually(lambda: manifest().get("samples") == 1024 * day)
        return eventually(manifest)["tables"]["category"]["rows"]

    def with_category(name):
        return items.drop("category").append_column("category", [[name] * len(items)])

    with (shop / "said").open("w") as said, subprocess.Popen(command, cwd=shop, stderr=said) as job:
        try:
            assert categories_after(1) == 13
            for day in (2, 3, 4):
                replace(shop / "items.parquet", with_category(f"new{day}").slice(day))
                assert categories_after(day) == 12 + day
            respelt = [f"SKU-{own}" for own in items["id"].to_pylist()]
            replace(shop / "items.parquet", with_category("lost").set_column(0, "id", [respelt]))
            assert categories_after(5) == 16
            (shop / "items.parquet").write_bytes(b"half a file")
            assert categories_after(6) == 16
            assert job.wait(120) == 0
        finally:
            job.kill()
    said = (shop / "said").read_text()
    assert '"SKU-5", where it had "5"' in said and "cannot be read as Parquet" in said

    # The last checkpoint has the table that it learnt from, and was evaluated with that.
    summary = json.loads((shop / "run/summary.json").read_text())
    assert summary["lookups"]["items"]["rows"] == 266
    assert 0.1 < summary["lookups"]["items"]["absent_share"] < 0.15
    scores(shop, "run", "log.parquet", "--keep=category")
    assert set(pq.read_table(shop / "scores.parquet")["category"].to_pylist()) == {"new4", None}
    again = succeed(shop, "xdl", "eval", "--checkpoint=run", "--data=log.parquet", "--json")
    assert json.loads(again)["click"]["logloss"] == pytest.approx(
        summary["eval"]["click"]["logloss"]
    )
    assert len(list(shop.glob("run/lookups/*"))) <= len(TABLES) + 2
    succeed(shop, "xdl", "inspect", "run", "--verify")


def test_increments_and_a_delta_table_keep_their_side_tables(trained, shop):
    write_deltalake(shop / "items", pq.read_table(shop / "items.parquet"))
    sets = ["lookups.items.path=items", "checkpoint={every_steps=2, full_every=4}"]
    train(shop, "ids", "run", *(f"--set={own}" for own in sets))
    shutil.rmtree(shop / "items")
    assert any(json.loads(own.read_text())["parent"] for own in shop.glob("run/*/*/manifest.json"))
    assert scores(shop, "run", "log.parquet") == scores(trained, "joined", "joined.parquet")


def test_a_warm_start_takes_the_tables_of_today_and_refuses_another_unit(shop):
    train(shop, "ids", "run")
    replace(shop / "items.parquet", pq.read_table(shop / "items.parquet").slice(100))
    summary = train(shop, "ids", "next", "--init-from=run") / "summary.json"
    assert json.loads(summary.read_text())["lookups"]["items"]["rows"] == 170
    flags = ["--model=ids.toml", "--init-from=run", "--set=elapsed.age.unit=hours"]
    done = run(shop, "xdl-train", *flags, "--output=hours")
    assert done.returncode == 2 and "elapsed.age.unit" in done.stderr, done.stderr


def test_scoring_takes_a_newer_table_only_when_told_to(shop):
    train(shop, "ids", "run")
    stored = scores(shop, "run", "log.parquet")
    brands = pq.read_table(shop / "brands.parquet")
    replace(shop / "brands.parquet", brands.set_column(1, "country", pa.array(["a"] * 16)))
    joined = pq.read_table(shop / "joined.parquet")
    countries = pc.if_else(pc.is_valid(joined["country"]), "a", None)
    pq.write_table(joined.drop("country").append_column("country", countries), shop / "now.parquet")
    wanted = scores(shop, "run", "now.parquet")
    assert scores(shop, "run", "log.parquet") == stored != wanted
    assert scores(shop, "run", "log.parquet", "--lookup=brands") == wanted
    (shop / "brands.parquet").rename(shop / "other.parquet")
    export = ["export", "--checkpoint=run", "--output=export", "--lookup=brands=other.parquet"]
    succeed(shop, "xdl", *export)
    (shop / "other.parquet").unlink()
    assert scores(shop, "export", "log.parquet") == wanted


def test_tables_and_the_run_may_lie_in_a_bucket(trained, tmp_path):
    write_shop(tmp_path)
    with minio_server() as minio:
        flags = ["--model=ids.toml", "--output=s3://lab/run", "--workers=1", "--servers=2"]
        for name in TABLES:
            minio.put(f"lab/tables/{name}.parquet", (tmp_path / f"{name}.parquet").read_bytes())
            (tmp_path / f"{name}.parquet").unlink()
            flags.append(f"--set=lookups.{name}.path=s3://lab/tables/{name}.parquet")
        succeed(tmp_path, "xdl-train", *flags, "--set=checkpoint.every_steps=3", **minio.variables)
        assert len([key for key in minio.keys("lab/run") if "/lookups/" in key]) == 4
        wanted = scores(trained, "run", "log.parquet")
        assert scores(tmp_path, "s3://lab/run", "log.parquet", **minio.variables) == wanted
        last = json.loads(minio.get("lab/run/summary.json"))["checkpoint"]
        assert scores(tmp_path, f"s3://lab/run/{last}", "log.parquet", **minio.variables) == wanted


def twice(table):
    return pa.concat_tables([table, table.slice(5, 1)])


def with_value(name, value):
    def change(table):
        values = [value, *map(str, table[name].to_pylist()[1:])]
        return table.drop(name).append_column(name, pa.array(values))

    return change


@pytest.mark.parametrize(
    ("table", "change", "flags", "wanted"),
    [
        ("items", twice, [], ["id = 6 occurs twice", "row 5 of", "row 270 of", "valid_from"]),
        ("stock", twice, [], ["lookups.stock: store = north, item = ", "occurs twice"]),
        ("prices", twice, [], ["since = 2023", "one row for each key and time"]),
        ("prices", with_value("price", "ten"), [], ['"price" of', "prices.parquet, row 0", "ten"]),
        ("prices", with_value("since", "01/02/2024"), [], ['"since" of', "can be read as two"]),
        ("brands", lambda table: table.slice(0, 0), [], ["brands.parquet holds no rows"]),
        ("log", lambda log: log.append_column("price", log["user"]), [], ["so does the training"]),
        ("log", lambda log: log.drop("store"), [], ['lookups.stock: column "store" is not in']),
        (None, None, ["lookups.items.key=ID"], ["lookups.items.key", 'the table has "id"']),
        (None, None, ["lookups.items.path=none"], ["lookups.items.path", "none"]),
        (None, None, ["lookups.stock.time=time"], ["is compared with nothing"]),
        (None, None, ["sparse.country.column=user"], ["lookups.brands: nothing reads it"]),
        (None, None, ["sparse.country.column=cuntry"], ['column "cuntry" is not in']),
        (None, None, ["lookups.brands.scoring_only=true"], ["gives nothing in training"]),
        (None, None, ["lookups.items.on=country"], ["cannot be made before it"]),
        (None, None, ["lookups.items.zero_if_absent=tags"], ['"tags"', "does not hold numbers"]),
    ],
)
def test_mistakes_are_named_before_training(shop, table, change, flags, wanted):
    if table:
        path = shop / f"{table}.parquet"
        replace(path, change(pq.read_table(path)))
    sets = [f"--set={flag}" for flag in flags]
    done = run(shop, "xdl-train", "--model=ids.toml", "--output=run", *sets)
    assert done.returncode != 0 and all(words in done.stderr for words in wanted), done.stderr
    assert not (shop / "run").exists()


def test_a_table_that_cannot_fit_is_refused_before_training(shop):
    rows = 12_000_000
    brands = pa.table({"brand": np.arange(rows) << 33, "country": np.zeros(rows, np.int64)})
    replace(shop / "brands.parquet", brands)
    done = run(
        shop, "xdl-train", "--model=ids.toml", "--output=run", "--set=train.memory_limit_mib=200"
    )
    assert done.returncode == 1 and "its 12000000 rows need about" in done.stderr, done.stderr
    assert not (shop / "run").exists()


def test_a_short_and_wide_table_that_cannot_fit_is_refused(shop):
    rows, width = 40_000, 1024
    shapes = pa.FixedSizeListArray.from_arrays(np.zeros(rows * width, np.float32), width)
    replace(shop / "wide.parquet", pa.table({"user": np.arange(rows), "vector": shapes}))
    sets = ['lookups.wide={path="wide.parquet", key="user"}', "dense.shape.column=vector"]
    sets.append("train.memory_limit_mib=120")
    done = run(shop, "xdl-train", "--model=ids.toml", *(f"--set={own}" for own in sets))
    assert done.returncode == 1 and "its 40000 rows need about" in done.stderr, done.stderr
