"""`xdl recommend` and `:recommend`, against NumPy's ranking of the checkpoint's own files."""

import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from programs import ROOT, eventually, free_addresses, run, running, succeed
from safetensors.numpy import load_file
from serving import serving

ITEMS, USERS, KINDS = 120, 150, 6
ROUTE = "/v1/models/shop:recommend"
TOWERS = """
name = "shop"
[data]
train = "data/train.parquet"
batch_size = 64
[sparse]
number = { dim = 8 }
hist_number = { share = "number", pool = "mean", max_length = 3 }
[layers]
query = { type = "mlp", inputs = ["hist_number"], output_units = 8 }
thing = { type = "mlp", inputs = ["number"], output_units = 8 }
[tasks.next]
loss = "in_batch_softmax"
query = "query"
candidate = "thing"
candidate_id = "number"
"""
RANKER = """
name = "ranker"
[data]
train = "data/train.parquet"
[lookups.prices]
path = "prices.parquet"
key = "item"
[sparse]
user = { dim = 4 }
item = { dim = 4 }
[dense]
price = {}
[layers]
a = { type = "mlp", inputs = ["user", "item", "price"], units = [8], output_units = 1 }
b = { type = "mlp", inputs = ["user", "item", "price"], units = [8], output_units = 1 }
[tasks]
click = { input = "a", label = "liked" }
buy = { input = "b", label = "liked" }
"""


def name(item):
    return f"sku-{item}"


def write(path, **columns):
    pq.write_table(pa.table(columns), path)


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """A log whose users outlast the histories, and the runs `next`, `towers` and `ranker`."""
    folder = tmp_path_factory.mktemp("shop")
    random = np.random.default_rng(3)
    events = []
    for user in range(USERS):
        walk = random.integers(ITEMS) + random.integers(1, 4, random.integers(8, 25)).cumsum()
        for turn, item in enumerate((walk % ITEMS).tolist()):
            time = 1_700_000_000 + 3600 * turn + user
            events.append({"user": user, "time": time, "item": name(item), "number": item})
    log = pa.Table.from_pylist(events)
    log = log.append_column("liked", [random.random(len(log)) < 0.5])
    pq.write_table(log, folder / "log.parquet")
    names = [name(item) for item in range(ITEMS)]
    kinds = [f"kind {item % KINDS}" for item in range(ITEMS)]
    tags = [[item % 2, 2 + item % 5] for item in range(ITEMS)]
    write(folder / "items.parquet", item=names, kind=kinds, tags=tags)
    write(folder / "prices.parquet", item=names, price=random.random(ITEMS))
    write(folder / "users.parquet", user=[*range(USERS), 9999, None])

    columns = ["--by", "user", "--time", "time", "--columns", "item,number,time"]
    cut = ["--max-length", "5", "--leave-last-out", "--output", "data"]
    succeed(folder, "xdl", "sequences", "log.parquet", *columns, *cut)
    flags = ["--next", "item", "--join", "items.parquet:item", "--arch", "hstu"]
    models = {"next": succeed(folder, "xdl", "init", "data", *flags)}
    for output, text in (models | {"towers": TOWERS, "ranker": RANKER}).items():
        (folder / f"{output}.toml").write_text(text)
        train(folder, output, output, *["--set=name=shop"] * (output == "next"))
    return folder


def train(folder, model, output, *flags):
    words = ["--model", f"{model}.toml", "--output", output, "--set=train.epochs=2", *flags]
    succeed(folder, "xdl-train", *words)


def recommend(folder, checkpoint, data, *flags):
    words = ["--checkpoint", checkpoint, "--data", data, "--output", "top.parquet", *flags]
    succeed(folder, "xdl", "recommend", *words)
    return pq.read_table(folder / "top.parquet").to_pylist()


def ask(server, **body):
    status, answer = server.ask(ROUTE, body)
    assert status == 200, answer
    return answer["recommendations"]


def lists(rows):
    return [(row["items"], np.float32(row["scores"]).tolist()) for row in rows]


def newest(run_folder):
    return max(run_folder.glob("checkpoints/step-*"))


def catalogue_of(run_folder):
    manifest = json.loads((newest(run_folder) / "manifest.json").read_text())
    return pq.read_table(run_folder / manifest["catalogue"]["path"]).to_pydict()


def events_of(shop):
    rows = pq.read_table(shop / "log.parquet").to_pylist()
    return [[row for row in rows if row["user"] == user] for user in range(USERS)]


def test_two_towers_give_numpys_ranking_of_their_stored_weights(shop):
    checkpoint = newest(shop / "towers")
    table = pq.read_table(checkpoint / "tables/number").to_pydict()
    rows = dict(zip(table["id"], np.array(table["embedding"]), strict=True))
    dense = {}
    for file in checkpoint.glob("*.safetensors"):
        dense |= load_file(file)

    def tower(layer, vector):
        (weight,) = (
            dense[key] for key in dense if key.startswith(layer) and key.endswith("weight")
        )
        (bias,) = (dense[key] for key in dense if key.startswith(layer) and key.endswith("bias"))
        return weight @ vector + bias

    items = catalogue_of(shop / "towers")["number"]
    vectors = np.array([tower("thing", rows[item]) for item in items])
    found = recommend(shop, "towers", "data/test.parquet", "--top=7", "--keep=hist_number")
    assert pq.read_schema(shop / "top.parquet").field("items").type.value_type == pa.int64()
    assert len(found) == USERS
    for row in found:
        history = row["hist_number"]
        scores = vectors @ tower("query", np.mean([rows[item] for item in history[-3:]], axis=0))
        best = [at for at in np.argsort(-scores, kind="stable") if items[at] not in history][:7]
        assert row["scores"] == pytest.approx(scores[best], abs=1e-5)
        assert row["scores"] == pytest.approx(scores[[*map(items.index, row["items"])]], abs=1e-5)


def test_the_lists_have_the_hit_rate_that_evaluation_reports(shop):
    found = recommend(shop, "next", "data/test.parquet", "--keep=item")
    reported = json.loads((shop / "next/summary.json").read_text())["test"]["next"]["hit_rate@10"]
    assert np.mean([row["item"] in row["items"] for row in found]) == pytest.approx(reported)


def test_a_user_gets_all_but_what_it_has_ever_seen_and_a_stranger_the_popular_items(shop):
    found = recommend(shop, "next", "users.parquet", "--top=500", "--keep=user")
    catalogue = catalogue_of(shop / "next")
    for row, events in zip(found, events_of(shop), strict=False):
        assert set(row["items"]) == set(catalogue["item"]) - {event["item"] for event in events}
        assert row["scores"] == sorted(row["scores"], reverse=True)
    shares = np.array(catalogue["_count"]) / sum(catalogue["_count"])
    for row in found[USERS:]:
        assert row["items"] == catalogue["item"] and row["scores"] == pytest.approx(shares)
    kept = recommend(shop, "next", "users.parquet", "--top=500", "--keep-seen")
    assert {len(row["items"]) for row in kept} == {ITEMS}


def test_an_unknown_item_in_a_history_is_passed_over_with_its_time(shop):
    items = [name(5), name(7), name(8)]
    times = [1_700_000_000 + 3600 * hours for hours in [0, 40, 41]]
    histories = [(items, times)]
    for at, time in enumerate([times[0] - 9, times[1] - 9, times[2] - 9, times[2] + 9]):
        histories.append(([*items[:at], "gone", *items[at:]], [*times[:at], time, *times[at:]]))
    hist_item, hist_time = zip(*histories, strict=True)
    write(shop / "odd.parquet", hist_item=list(hist_item), hist_time=list(hist_time))
    plain, *others = lists(recommend(shop, "next", "odd.parquet"))
    assert others == [plain] * 4


def test_a_table_that_spells_items_or_features_otherwise_is_refused(shop):
    for columns, says in [
        ({"item": [1, 2], "kind": ["kind 1"] * 2}, "knows none of the items"),
        ({"item": [name(1), "new"], "Kind": ["kind 1"] * 2}, '"Kind"'),
    ]:
        write(shop / "odd.parquet", **columns)
        flags = ["--checkpoint=next", "--data=users.parquet", "--output=refused.parquet"]
        done = run(shop, "xdl", "recommend", *flags, "--items=odd.parquet")
        assert done.returncode == 1 and says in done.stderr, done.stderr


def test_only_a_timed_seen_may_read_the_table_of_seen_items(shop):
    lookup = '--set=lookups.seen={path="data/_latest/seen.parquet", key="user"}'
    for model, flag in [("ranker", lookup), ("next", "--set=tasks.next.seen=seen_item")]:
        done = run(shop, "xdl", "check", f"--model={model}.toml", flag)
        assert done.returncode != 0 and "later items" in done.stderr, done.stderr


def test_a_request_with_an_old_time_gets_no_seen_item(shop):
    with serving(shop / "next") as server:
        assert ask(server, user=3, time=1_700_000_000, top=500) == ask(server, user=3, top=500)


def test_each_form_of_one_query_gets_the_same_list(shop):
    wishes = {"top": 7, "exclude": [name(item) for item in range(60)]}
    nulls = {"instances": None, "shared": None, "filter": None, "keep_seen": None}
    with serving(shop / "next") as server:
        want = ask(server, instances=[{"user": 3}], **wishes)
        assert want != ask(server, user=3, top=7, exclude=None)
        assert ask(server, **wishes, user=3) == want
        assert ask(server, user=3, **nulls, **wishes) == want
        assert ask(server, instances={"user": 3}, **wishes) == want
        assert ask(server, shared={"user": 3}, **wishes) == want


def test_a_history_and_its_times_may_be_shared_apart(shop):
    times = {"hist_time": [1_700_000_000, 1_700_000_100, 1_700_900_000]}
    histories = [{"hist_item": [name(1), "new", name(5)]}, {"hist_item": [*map(name, (7, 8, 9))]}]
    later = {"hist_time": [1_700_000_000, 1_700_500_000, 1_700_900_000]}
    with serving(shop / "next") as server:

        def predictions(instances, shared):
            body = {"instances": instances, "shared": shared | {"item": name(10)}}
            status, answer = server.ask("/v1/models/shop:predict", body)
            assert status == 200, answer
            return answer["predictions"]

        for rows, shared in [(histories, times), ([times, later], histories[0])]:
            assert predictions(rows, shared) == predictions([row | shared for row in rows], {})


def test_seen_items_need_one_time_each(shop, tmp_path):
    rows = pq.read_table(shop / "data/train.parquet")
    rows = rows.append_column("bought", [[[1, 2, 3]] * len(rows)])
    rows = rows.append_column("bought_at", [[[1_600_000_000] * 2] * len(rows)])
    pq.write_table(rows, tmp_path / "rows.parquet")
    (tmp_path / "model.toml").write_text(TOWERS.replace("data/train", "rows"))
    seen = '--set=tasks.next.seen={items="bought", times="bought_at", before="time"}'
    flags = seen, "--set=data.holdout=0.2", '--set=tasks.next.metrics=["ndcg@5"]'
    done = run(tmp_path, "xdl-train", "--model=model.toml", *flags)
    assert done.returncode == 1 and "has 2 times for the 3 items" in done.stderr, done.stderr


def test_a_followed_warm_start_goes_on_once_its_origin_has_gone(shop, tmp_path):
    rows = pq.read_table(shop / "data/train.parquet")
    (tmp_path / "inbox").mkdir()
    (tmp_path / "model.toml").write_text(TOWERS.replace("data/train.parquet", "inbox"))
    shutil.copytree(shop / "towers", tmp_path / "origin")
    flags = ["--model=model.toml", "--output=run", "--init-from=origin", "--set=data.follow=true"]
    for part in range(2):
        pq.write_table(rows.slice(200 * part, 200), tmp_path / f"inbox/{part}.parquet")
        succeed(tmp_path, "xdl-train", *flags, "--set=train.max_idle_seconds=0")
        shutil.rmtree(tmp_path / "origin", ignore_errors=True)
    assert json.loads((tmp_path / "run/summary.json").read_text())["samples"] == 400


def test_item_vectors_follow_a_side_table(shop, tmp_path):
    prices = tmp_path / "prices.parquet"
    write(prices, number=range(ITEMS), price=np.linspace(0, 1, ITEMS))
    model = TOWERS.replace('inputs = ["number"]', 'inputs = ["number", "price"]')
    model += f'[dense]\nprice = {{}}\n[lookups.prices]\npath = "{prices}"\nkey = "number"'
    (shop / "priced.toml").write_text(model)
    train(shop, "priced", tmp_path / "run")
    write(tmp_path / "asked.parquet", hist_number=[[1, 2]])
    with serving(tmp_path / "run", "--watch=0.05", "--lookup=prices") as server:
        before = lists(ask(server, hist_number=[1, 2]))
        write(tmp_path / "new.parquet", number=range(ITEMS), price=np.linspace(9, 0, ITEMS))
        (tmp_path / "new.parquet").replace(prices)
        want = lists(recommend(tmp_path, "run", "asked.parquet", "--lookup=prices"))
        assert want != before
        eventually(lambda: lists(ask(server, hist_number=[1, 2])) == want)


def test_filters_and_another_table_narrow_the_same_order(shop):
    everything = recommend(shop, "next", "users.parquet", "--top=500")
    write(shop / "few.parquet", item=[*map(name, range(20)), "new"], kind=["kind 1"] * 21)
    for flags, passes in [
        (["--filter=kind=kind 1,kind 2"], lambda item: item % KINDS in (1, 2)),
        (["--filter=tags=3.0", "--filter=tags=0"], lambda item: item % 10 == 6),
        (["--filter=kind=none"], lambda item: False),
    ]:
        found = recommend(shop, "next", "users.parquet", *flags)
        for row, whole in zip(found, everything, strict=True):
            assert row["items"] == [own for own in whole["items"] if passes(int(own[4:]))][:10]
    found = recommend(shop, "next", "users.parquet", "--items=few.parquet", "--top=50")
    for row, whole in zip(found, everything, strict=True):
        assert set(row["items"]) == {"new"} | {own for own in whole["items"] if int(own[4:]) < 20}


def test_a_row_of_the_past_does_not_get_the_latest_state(shop):
    write(shop / "past.parquet", user=[1, 2, 3], time=[None, 1_800_000_000, 1_700_000_000])
    flags = ["--checkpoint=next", "--data=past.parquet", "--output=refused.parquet"]
    done = run(shop, "xdl", "recommend", *flags)
    assert done.returncode == 1 and "row 2" in done.stderr and "as_of" in done.stderr, done.stderr


def ranked_by_predict(shop, checkpoint, candidates, top):
    pairs = [(row["user"], item) for row in candidates for item in row["items"]]
    users, items = zip(*pairs, strict=True)
    write(shop / "pairs.parquet", user=users, item=items)
    flags = ["--checkpoint", checkpoint, "--data=pairs.parquet", "--output=scores.parquet"]
    succeed(shop, "xdl", "predict", *flags)
    scores = pq.read_table(shop / "scores.parquet")["buy"].to_numpy().reshape(len(candidates), -1)
    orders = np.argsort(-scores, kind="stable")[:, :top]
    return [
        ([row["items"][at] for at in order], own[order].tolist())
        for row, own, order in zip(candidates, scores, orders, strict=True)
    ]


def test_a_ranking_model_orders_the_candidates_and_is_watched_too(shop, tmp_path):
    candidates = recommend(shop, "next", "users.parquet", "--top=30", "--keep=user")
    flags = ["--rank", tmp_path / "ranker", "--candidates=30", "--rank-task=buy"]
    shutil.copytree(shop / "ranker", tmp_path / "ranker")
    want = ranked_by_predict(shop, "ranker", candidates, 10)
    assert lists(recommend(shop, "next", "users.parquet", *flags)) == want
    users = [{"user": row["user"]} for row in candidates]
    with serving(shop / "next", *flags, "--watch=0.05") as server:
        eventually(lambda: server.ask("/v2/health/ready")[0] == 200)
        assert lists(ask(server, instances=users)) == want
        train(shop, "ranker", tmp_path / "ranker", "--set=train.epochs=4")
        step = int(newest(tmp_path / "ranker").name[5:])
        eventually(lambda: server.ask(ROUTE, {"user": 1})[1]["rank_version"] == str(step))
        want = ranked_by_predict(shop, tmp_path / "ranker", candidates, 10)
        assert lists(ask(server, instances=users)) == want
    done = run(
        shop,
        "xdl",
        "serve",
        "--checkpoint=next",
        "--rank=ranker",
        "--http=127.0.0.1:0",
        "--grpc=127.0.0.1:0",
    )
    assert done.returncode == 2 and "--rank-task" in done.stderr, done.stderr


def test_a_ranking_model_with_counters_needs_no_time_and_refuses_the_past(shop, tmp_path):
    columns = ["--by=user", "--time=time", "--columns=item", "--counts", "--negatives=2"]
    succeed(tmp_path, "xdl", "sequences", shop / "log.parquet", *columns, "--output=data")
    model = succeed(
        tmp_path, "xdl", "init", "data", "--label=label", "--drop=number", "--drop=liked"
    )
    (tmp_path / "din.toml").write_text(model)
    train(tmp_path, "din", "din")
    flags = ["--rank", tmp_path / "din", "--candidates=20", "--top=20", "--keep=user"]
    found = recommend(shop, "next", "users.parquet", *flags)[:USERS]
    now = max(pq.read_table(shop / "log.parquet")["time"].to_pylist()) + 1
    pairs = [
        {"user": row["user"], "item": own, "time": now} for row in found for own in row["items"]
    ]
    pq.write_table(pa.Table.from_pylist(pairs), tmp_path / "pairs.parquet")
    scoring = ["--checkpoint=din", "--data=pairs.parquet", "--output=scores.parquet"]
    succeed(tmp_path, "xdl", "predict", *scoring)
    want = pq.read_table(tmp_path / "scores.parquet")["click"].to_numpy()
    assert [score for row in found for score in row["scores"]] == pytest.approx(want, abs=1e-3)
    scoring = ["--checkpoint=next", "--data=data/test.parquet", "--output=refused.parquet"]
    done = run(shop, "xdl", "recommend", *scoring, *flags)
    assert done.returncode == 1 and "as_of" in done.stderr, done.stderr


def test_the_server_answers_as_the_command_does(shop):
    by_user = recommend(shop, "next", "users.parquet", "--keep=user")
    rows = pq.read_table(shop / "data/test.parquet").to_pylist()
    by_row = recommend(shop, "next", "data/test.parquet")
    with serving(shop / "next", "--threads=3") as server:
        users = [{"user": row["user"]} for row in by_user]
        mixed = [own for pair in zip(users, rows, strict=False) for own in pair]
        answers = ask(server, instances=mixed)
        assert lists(answers[::2]) == lists(by_user[:USERS])
        assert lists(answers[1::2]) == lists(by_row)
        with ThreadPoolExecutor(8) as threads:
            alone = list(threads.map(lambda user: ask(server, **user)[0], users))
        assert lists(alone) == lists(by_user)
        assert [row["cold"] for row in alone] == [False] * USERS + [True] * 2

        best = by_user[0]["items"]
        own = [{"exclude": [best[1]]}, {}]
        first, second = ask(server, instances=own, shared=users[0], exclude=[best[0], 7], top=3)
        assert (first["items"], second["items"]) == (best[2:5], best[1:4])
        (row,) = ask(server, hist_item=[name(1)], filter={"kind": "kind 1"}, top=99, keep_seen=True)
        assert set(row["items"]) == set(map(name, range(1, ITEMS, KINDS))) and not row["cold"]
        cold = ask(server, instances=[{"hist_item": own} for own in ([], None, ["gone"])])
        assert lists(cold) == lists(by_user[-1:]) * 3
        assert ask(server, instances=[]) == []

        description = server.ask("/openapi.json")[1]
        model = server.ask("/v1/models/shop")[1]
        for schema, answer in {
            "Recommendations": server.ask(ROUTE, users[0])[1],
            "Model": model,
        }.items():
            reference = {"$ref": f"#/components/schemas/{schema}"}
            jsonschema.validate(answer, reference | {"components": description["components"]})
        assert model["recommend"]["needs_one_of"] == ["hist_item", "user"]
        metrics = server.metrics()
        assert metrics["cold_rows_total",] == 5 and metrics["items",] == ITEMS
        assert metrics["requests_total", "recommend", "200"] == len(users) + 6


def test_a_wrong_request_is_refused_with_its_mend(shop):
    with serving(shop / "next", XDL_TOKEN="secret") as server:
        assert server.ask(ROUTE, {"user": 1})[0] == 401
        token = {"Authorization": "Bearer secret"}
        assert server.ask(ROUTE, None, token)[0] == 405
        for body, says in [
            ({}, 'give "hist_item" or "user"'),
            ({"instances": [{"user": 1}, {"history": [1]}]}, "row 1: neither a history nor a user"),
            ({"instances": [{"user": 1, "hist_items": ["a"]}]}, '"hist_items" is no input'),
            ({"instances": [{"user": 1, "top": 3}]}, 'beside "instances"'),
            ({"instances": [{}], "user": 1}, '"shared"'),
            ({"user": 1, "instances": [{}]}, '"shared"'),
            ('{"user": 1, "top": 1, "top": 2}', "twice"),
            ({"user": 1, "filters": {}}, 'did you mean "filter"'),
            ({"user": 1, "top": 0}, '"top"'),
            ({"user": 1, "top": 2.5}, '"top"'),
            ({"user": 1, "keep_seen": "yes"}, "true or false"),
            ({"user": 1, "filter": {"kinds": "a"}}, '["kind"]'),
            ({"user": 1, "filter": ["a"]}, '"filter"'),
            ({"user": 1, "exclude": [[1]]}, "exclude"),
            ({"user": 1, "exclude": [1.5]}, "exclude"),
            ({"hist_item": "a"}, "hist_item"),
            ({"instances": [{"user": 1}] * 10_000, "top": 120}, "limit"),
            ("[", "object"),
        ]:
            status, answer = server.ask(ROUTE, body, token)
            assert status == 400 and says in answer["error"], (body, answer)
    with serving(shop / "ranker") as server:
        status, answer = server.ask("/v1/models/ranker:recommend", {"user": 1})
        assert status == 400 and "no task that retrieves items" in answer["error"]


def test_the_server_follows_checkpoints_and_the_latest_state(shop, tmp_path):
    for entry in ["items.parquet", "users.parquet"]:
        shutil.copy(shop / entry, tmp_path)
    model = (shop / "next.toml").read_text()
    (tmp_path / "next.toml").write_text(model.replace(str(shop), str(tmp_path)))
    shutil.copytree(shop / "data", tmp_path / "data")
    train(tmp_path, "next", "run", "--set=name=shop")
    with serving(tmp_path / "run", "--watch=0.05") as server:
        best = ask(server, user=0, top=8)[0]["items"]
        day = {"user": [0] * 8, "time": 1_750_000_000 + np.arange(8), "item": best}
        write(tmp_path / "day.parquet", **day, number=[0] * 8, liked=[True] * 8)
        succeed(tmp_path, "xdl", "sequences", "day.parquet", "--update=data")
        eventually(lambda: not set(best) & set(ask(server, user=0, top=500)[0]["items"]))
        assert lists(ask(server, user=0)) == lists(recommend(tmp_path, "run", "users.parquet")[:1])


def test_table_servers_and_a_new_checkpoint_change_nothing_but_the_weights(shop, tmp_path):
    output = tmp_path / "run"
    train(shop, "towers", output)
    rows = pq.read_table(shop / "data/test.parquet").to_pylist()
    hosts = ["--ps-hosts", ",".join(free_addresses(2))]
    tables = ["xdl", "serve-tables", "--checkpoint", output, *hosts]
    with (
        running(shop, *tables, "--task-index=0"),
        running(shop, *tables, "--task-index=1"),
        serving(output, *hosts, "--watch=0.05") as server,
    ):
        for epochs in (3, 4):
            train(shop, "towers", output, f"--set=train.epochs={epochs}")
            step = int(newest(output).name[5:])
            eventually(lambda step=step: server.metrics()["model_version",] == step)
            want = recommend(shop, output, "data/test.parquet")
            assert lists(ask(server, instances=rows)) == lists(want)


def test_the_index_reports_its_recall(shop):
    rows = pq.read_table(shop / "data/test.parquet").to_pylist()
    want = recommend(shop, "towers", "data/test.parquet")
    with serving(shop / "towers", "--search=index") as server:
        eventually(lambda: "the index is in use" in server.log.read_text())
        about = server.ask("/v1/models/shop")[1]["recommend"]
        assert about["search"] == "index"
        assert server.metrics()["search_recall",] == about["recall"] >= 0.95
        pairs = zip(ask(server, instances=rows), want, strict=True)
        assert np.mean([len(set(a["items"]) & set(b["items"])) for a, b in pairs]) >= 9.5


def test_two_towers_without_a_catalogue_still_score_and_take_items(shop, tmp_path):
    (tmp_path / "days").mkdir()
    shutil.copy(shop / "data/train.parquet", tmp_path / "days")
    following = [f"--set=data.train={tmp_path / 'days'}", "--set=data.follow=true"]
    flags = ["--model=towers.toml", "--output", tmp_path / "run", "--set=train.max_steps=5"]
    succeed(shop, "xdl-train", *flags, *following)
    query = {"hist_number": [1, 2]}
    with serving(tmp_path / "run") as server:
        assert (
            server.ask("/v1/models/shop:predict", {"instances": [query | {"number": 3}]})[0] == 200
        )
        status, answer = server.ask(ROUTE, query)
        assert status == 400 and "--items" in answer["error"]
    write(tmp_path / "numbers.parquet", number=[1, 2, 3, 4])
    with serving(tmp_path / "run", "--items", tmp_path / "numbers.parquet") as server:
        assert sorted(ask(server, **query)[0]["items"]) == [3, 4]


def test_the_readme_shows_what_the_shipped_model_recommends(tmp_path):
    readme = (ROOT / "README.md").read_text()
    rows = re.findall(r"^\| (\*.+\)) \| (\*.+\)) \|$", readme, re.M)
    assert rows
    succeed(tmp_path, "xdl-train", "--model", ROOT / "models/sasrec.toml", "--output=run")
    with serving(tmp_path / "run") as server:
        for row in rows:
            history, shown = ([int(id) for id in re.findall(r"\((\d+)\)", cell)] for cell in row)
            body = {"hist_movie_id": history, "top": 20}
            status, answer = server.ask("/v1/models/sasrec:recommend", body)
            assert status == 200
            # Another CPU rounds differently, which moves the order a little.
            assert set(shown) <= set(answer["recommendations"][0]["items"])
