"""Next-item models as users train them: metrics against NumPy, clusters, resumes and new items."""

import json
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from programs import run, succeed

ITEMS = 60
KINDS = 6
METRICS = '["ndcg@10", "hit_rate@5", "mrr", "coverage@3"]'
MODEL = f"""
[data]
train = "train.parquet"
eval = "valid.parquet"
test = "test.parquet"
batch_size = 16
[sparse]
item = {{ dim = 16 }}
hist_item = {{ share = "item", pool = "none", max_length = 8 }}
[layers]
states = {{ type = "sasrec", inputs = ["hist_item"], depth = 1, heads = 2, dropout = 0.1 }}
[tasks.next]
loss = "next_item"
query = "states"
candidate = "item"
metrics = {METRICS}
[optimizer]
dense = {{ type = "adam", lr = 0.01 }}
sparse = {{ type = "adam", lr = 0.01 }}
[train]
epochs = 4
"""
TWO_TOWERS = f"""
[data]
train = "train.parquet"
eval = "valid.parquet"
test = "test.parquet"
batch_size = 32
[sparse]
item = {{ dim = 16 }}
hist_item = {{ share = "item", pool = "mean", max_length = 3 }}
[layers]
user = {{ type = "mlp", inputs = ["hist_item"], output_units = 16 }}
thing = {{ type = "mlp", inputs = ["item"], output_units = 16 }}
[tasks.next]
loss = "in_batch_softmax"
query = "user"
candidate = "thing"
candidate_id = "item"
metrics = {METRICS}
[train]
epochs = 4
"""
WITH_KINDS = [
    "--set=sparse.kind.dim=16",
    '--set=tasks.next.item_features=["kind"]',
    "--set=tasks.next.items=items.parquet",
]


def name(item):
    return f"sku-{item}"


def rows_of(sequences, cut):
    """Each user's event at `cut` from the end, after all that came before it."""
    kept = [sequence[: len(sequence) - cut] for sequence in sequences]
    return pa.table(
        {
            "group": [user % 3 for user in range(len(kept))],
            "item": [name(own[-1]) for own in kept],
            "hist_item": [[name(item) for item in own[:-1]] for own in kept],
        }
    )


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """Each user keeps to one kind of item, and mostly goes on to the next of that kind."""
    folder = tmp_path_factory.mktemp("shop")
    random = np.random.default_rng(5)
    sequences = []
    for _ in range(300):
        steps = random.choice([1, 1, 1, 2, 3], random.integers(3, 14)).cumsum()
        sequences.append(((random.integers(ITEMS) + KINDS * steps) % ITEMS).tolist())
    for cut, part in enumerate(["test", "valid", "train"]):
        rows = rows_of(sequences, cut)
        if part == "test":
            # No history, a history of unknown items, an unknown item, and no item.
            odd = {
                "group": [0, 1, 2, 0],
                "item": [name(3), name(4), "new", None],
                "hist_item": [[], ["gone"], [name(1)], [name(2)]],
            }
            rows = pa.concat_tables([rows, pa.table(odd)])
        pq.write_table(rows, folder / f"{part}.parquet")
    items = range(ITEMS + KINDS)
    kinds = {"item": [name(item) for item in items], "kind": [item % KINDS for item in items]}
    pq.write_table(pa.table(kinds), folder / "items.parquet")
    (folder / "model.toml").write_text(MODEL)
    (folder / "two.toml").write_text(TWO_TOWERS)
    return folder


def train(folder, output, *flags, model="model.toml"):
    succeed(folder, "xdl-train", "--model", model, "--output", output, *flags)
    return json.loads((folder / output / "summary.json").read_text())


def last_manifest(run_folder):
    return json.loads(max(run_folder.glob("checkpoints/*/manifest.json")).read_text())


def catalogue_of(run_folder):
    return pq.read_table(run_folder / last_manifest(run_folder)["catalogue"]["path"]).to_pydict()


def all_scores(folder, output, histories, items):
    """`[histories, items]`, from `xdl predict` on every pair."""
    pairs = {
        "hist_item": pa.array([own for own in histories for _ in items], pa.list_(pa.string())),
        "item": list(items) * len(histories),
    }
    pq.write_table(pa.table(pairs), folder / "pairs.parquet")
    flags = ["--checkpoint", output, "--data", "pairs.parquet", "--output", "scores.parquet"]
    succeed(folder, "xdl", "predict", *flags)
    return pq.read_table(folder / "scores.parquet")["next"].to_numpy().reshape(-1, len(items))


def numpy_metrics(rows, items, scores, keeps_seen):
    ranks = {"": [], "popularity_": []}
    shown = set()
    for row, own in zip(rows, scores, strict=True):
        if row["item"] is None:
            continue
        seen = set() if keeps_seen else set(row["hist_item"])
        by_score = [items[at] for at in np.argsort(-own, kind="stable")]
        is_known = any(item in items for item in row["hist_item"])
        for prefix, order in {"": by_score if is_known else items, "popularity_": items}.items():
            offered = [item for item in order if item not in seen]
            ranks[prefix].append(offered.index(row["item"]) if row["item"] in offered else np.inf)
            if not prefix:
                shown.update(offered[:3])
    metrics = {"coverage@3": len(shown) / len(items)}
    for prefix, own in ranks.items():
        own = np.array(own)
        metrics[prefix + "ndcg@10"] = np.where(own < 10, 1 / np.log2(own + 2), 0).mean()
        metrics[prefix + "hit_rate@5"] = (own < 5).mean()
        metrics[prefix + "mrr"] = (1 / (own + 1)).mean()
    return metrics


@pytest.mark.parametrize(
    ("model", "flags"),
    [
        ("model.toml", []),
        ("model.toml", ["--set=tasks.next.keep_seen=true", "--set=layers.states.type=hstu"]),
        ("model.toml", ["--set=tasks.next.negatives=12", "--workers=2", "--servers=2"]),
        ("two.toml", []),
    ],
)
def test_the_metrics_are_those_of_a_numpy_ranking(shop, tmp_path, model, flags):
    output = tmp_path / "run"
    summary = train(shop, output, *flags, model=model)
    items = catalogue_of(output)["item"]
    keeps_seen = "keep_seen" in str(flags)
    for part, key in [("valid", "eval"), ("test", "test")]:
        rows = pq.read_table(shop / f"{part}.parquet").to_pylist()
        scores = all_scores(shop, output, [row["hist_item"] for row in rows], items)
        want = numpy_metrics(rows, items, scores, keeps_seen)
        assert summary[key]["next"] == pytest.approx(want, abs=1e-9)
    if model == "model.toml":
        assert want["ndcg@10"] > 3 * want["popularity_ndcg@10"]

    scoring = ["--checkpoint", output, "--data", "test.parquet", "--json"]
    slices = json.loads(succeed(shop, "xdl", "eval", *scoring, "--by", "group"))["slices"]
    assert len(slices) == 3
    for own in slices:
        places = [at for at, row in enumerate(rows) if str(row["group"]) == own["value"]]
        want = numpy_metrics([rows[at] for at in places], items, scores[places], keeps_seen)
        assert own["eval"]["next"] == pytest.approx(want, abs=1e-9)


def test_the_catalogue_has_the_training_items_by_falling_count(shop, tmp_path):
    train(shop, tmp_path / "run", "--set=train.epochs=1")
    rows = pq.read_table(shop / "train.parquet").to_pydict()
    events = rows["item"] + [item for history in rows["hist_item"] for item in history]
    catalogue = catalogue_of(tmp_path / "run")
    assert dict(zip(catalogue["item"], catalogue["_count"], strict=True)) == {
        item: events.count(item) for item in set(events)
    }
    assert catalogue["_count"] == sorted(catalogue["_count"], reverse=True)


@pytest.mark.parametrize("negatives", ["all", "12"])
def test_servers_and_a_resume_change_no_score(shop, tmp_path, negatives):
    flags = [*WITH_KINDS, f"--set=tasks.next.negatives={negatives}"]
    train(shop, tmp_path / "plain", *flags)
    train(shop, tmp_path / "sharded", *flags, "--servers=3", "--workers=1")
    train(shop, tmp_path / "resumed", *flags, "--set=train.max_steps=31")
    train(shop, tmp_path / "resumed", *flags, "--servers=2")
    succeed(tmp_path, "xdl", "export", "--checkpoint=resumed", "--output=export")
    histories = pq.read_table(shop / "valid.parquet")["hist_item"].to_pylist()[:20]
    items = [name(item) for item in range(ITEMS + KINDS)]
    want = all_scores(shop, tmp_path / "plain", histories, items)
    for other in ["sharded", "resumed", "export"]:
        assert np.array_equal(all_scores(shop, tmp_path / other, histories, items), want)


def test_a_new_item_goes_to_those_who_like_its_kind(shop, tmp_path):
    train(shop, tmp_path / "run", *WITH_KINDS)
    new = [name(ITEMS + kind) for kind in range(KINDS)]
    catalogue = catalogue_of(tmp_path / "run")
    assert set(catalogue["item"][-KINDS:]) == set(new) and catalogue["_count"][-1] == 0
    old_histories = [[name(kind), name(kind + KINDS)] for kind in range(KINDS)]
    for histories in [old_histories, [[item] for item in new]]:
        scores = all_scores(shop, tmp_path / "run", histories, new)
        assert scores.argmax(1).tolist() == list(range(KINDS))


def test_a_new_day_keeps_the_earlier_items(shop, tmp_path):
    train(shop, tmp_path / "first", "--set=train.epochs=1")
    day = pa.table({"item": ["fresh"] * 20, "hist_item": [[name(1)]] * 20})
    pq.write_table(day, tmp_path / "day.parquet")
    flags = ["--init-from", tmp_path / "first", f"--set=data.train={tmp_path / 'day.parquet'}"]
    train(shop, tmp_path / "second", *flags)
    before = catalogue_of(tmp_path / "first")["item"]
    assert set(catalogue_of(tmp_path / "second")["item"]) == {*before, "fresh"}
    train(shop, tmp_path / "other", *flags, "--reset=item")
    assert set(catalogue_of(tmp_path / "other")["item"]) == {name(1), "fresh"}


def random_log(folder, file, days, seed):
    """100 users with random items, newest first. It returns how often each item comes."""
    users = np.tile(np.arange(100), len(days))
    items = np.random.default_rng(seed).integers(500, size=len(users))
    log = {"user": users, "day": np.repeat(days[::-1], 100), "item": items}
    pq.write_table(pa.table(log), folder / file)
    return Counter(items.tolist())


def test_each_event_counts_once_and_a_held_out_one_is_not_learnt(tmp_path):
    counts = random_log(tmp_path, "log.parquet", np.arange(11), 1)
    roles = ["--by=user", "--time=day", "--columns=item", "--max-length=5"]
    succeed(tmp_path, "xdl", "sequences", "log.parquet", *roles, "--output=data")
    more = random_log(tmp_path, "more.parquet", np.arange(11, 31), 2)
    succeed(tmp_path, "xdl", "sequences", "more.parquet", "--update=data", "--output=more")
    model = "\n".join(line for line in MODEL.splitlines() if ".parquet" not in line)
    (tmp_path / "model.toml").write_text(model)

    def counted(output):
        catalogue = catalogue_of(tmp_path / output)
        return +Counter(dict(zip(catalogue["item"], catalogue["_count"], strict=True)))

    for at, rows in enumerate(["train.parquet", "_sequences/train.parquet"]):
        train(tmp_path, f"first{at}", f"--set=data.train=data/{rows}")
        assert counted(f"first{at}") == counts
        train(tmp_path, f"next{at}", f"--set=data.train=more/{rows}", f"--init-from=first{at}")
        assert counted(f"next{at}") == counts + more

    held_out = ["--set=data.holdout=0.1", "--set=train.epochs=15", "--set=data.train=more"]
    assert train(tmp_path, "honest", *held_out)["eval"]["next"]["hit_rate@5"] < 0.05
    leaked = train(tmp_path, "leaked", *held_out, "--set=tasks.next.positions=all")
    assert leaked["eval"]["next"]["hit_rate@5"] > 0.1


def test_gaps_follow_the_scale_of_their_clock(shop, tmp_path):
    rows = pq.read_table(shop / "train.parquet")
    model = MODEL.replace('type = "sasrec"', 'type = "hstu", times = "hist_turn"')
    model = "\n".join(line for line in model.splitlines() if ".parquet" not in line)
    model += '\n[dense]\nhist_turn = { transform = "gaps", shape = 8 }'
    (tmp_path / "model.toml").write_text(model + '\n[times]\nturn = { numbers = "count" }')
    scores = []
    for first in [0, 20_240_295, 20_000_000_000]:
        turns = [[first + at**2 for at in range(len(own))] for own in rows["hist_item"]]
        pq.write_table(rows.append_column("hist_turn", [turns]), tmp_path / "rows.parquet")
        if not scores:
            train(tmp_path, "run", "--set=data.train=rows.parquet")
        flags = ["--checkpoint=run", "--data=rows.parquet", "--output=scores.parquet"]
        succeed(tmp_path, "xdl", "predict", *flags)
        scores.append(pq.read_table(tmp_path / "scores.parquet")["next"].to_pylist())
    assert scores[0] == scores[1] == scores[2]


def test_early_stopping_keeps_the_best_ndcg(shop, tmp_path):
    stopping = '--set=train.early_stopping={metric="ndcg@10", patience=1}'
    summary = train(shop, tmp_path / "run", stopping, "--set=train.epochs=100")
    lines = map(json.loads, (tmp_path / "run/metrics.jsonl").read_text().splitlines())
    values = [line["eval"]["next"]["ndcg@10"] for line in lines if "eval" in line]
    assert 1 < len(values) < 100
    assert summary["eval"]["next"]["ndcg@10"] == max(values) >= values[-1]


@pytest.mark.parametrize(
    ("flags", "says"),
    [
        (["--set=layers.states.type=transformer"], "could see the item"),
        (["--set=sparse.hist_item.pool=mean"], "exactly one sequence"),
        (["--set=tasks.next.candidate=states"], "not one sparse feature"),
        ([*WITH_KINDS, "--set=sparse.kind.dim=8"], "give both one `dim`"),
        (WITH_KINDS[:2], 'training items have a "kind"'),
        ([*WITH_KINDS, "--set=tasks.next.items=train.parquet"], "twice"),
        ([*WITH_KINDS[:2], '--set=tasks.next.items={path="items.parquet", key="sku"}'], '"sku"'),
        (["--set=tasks.next.negatives=0"], '"all"'),
        (["--set=data.eval=[]", "--set=data.holdout=0.1"], "tasks.next.positions"),
    ],
)
def test_a_mistake_is_named(shop, tmp_path, flags, says):
    done = run(shop, "xdl-train", "--model", "model.toml", "--output", tmp_path / "run", *flags)
    assert done.returncode != 0 and says in done.stderr, done.stderr
