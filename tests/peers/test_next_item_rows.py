"""What `xdl sequences` writes for next-item models, against plain Python."""

import json
import random
from collections import defaultdict

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from programs import run, succeed

LENGTH = 4
ROLES = ["--by=user", "--time=time", "--columns=item,shelf,time", f"--max-length={LENGTH}"]
COLUMNS = ["item", "shelf", "time"]
PARTS = ["train", "valid", "test"]


def make_log(seed, rows=12_000, times=(0, 300)):
    """Users of one event to a thousand, with ties, repeats, and nulls in every column."""
    draw = random.Random(seed)

    def or_null(value):
        return None if draw.random() < 0.02 else value

    def event(line):
        item = draw.randrange(40)
        return {
            "line": seed * 100_000 + line,
            "user": or_null(f"u{int(4000 ** draw.random())}"),
            "time": or_null(draw.randrange(*times)),
            "item": or_null(f"i{item}"),
            "shelf": item % 7,
            "liked": draw.random() < 0.7,
            "amount": or_null(draw.choice([-1, 0, 1, 2, 5])),
        }

    return [event(line) for line in range(rows)]


def sequences(folder, log, *flags):
    pq.write_table(pa.Table.from_pylist(log), folder / "log.parquet")
    done = run(folder, "xdl", "sequences", "log.parquet", *flags)
    assert done.returncode == 0, done.stderr
    return done.stderr


def read(path):
    return pq.ParquetFile(path).read().to_pylist()


def by_user(log):
    users = defaultdict(list)
    for event in log:
        if event["user"] is not None and event["time"] is not None:
            users[event["user"]].append(event)
    return {user: sorted(own, key=lambda event: event["time"]) for user, own in users.items()}


def counts(event, when):
    return when is None or (event[when] or 0) > 0


def is_target(event, when):
    return counts(event, when) and event["item"] is not None


def last_out_parts(log, when):
    """The part of each line, and how many held-out events tie with the one before."""
    parts = {event["line"]: "train" for event in log}
    ties = 0
    for own in by_user(log).values():
        places = [at for at, event in enumerate(own) if is_target(event, when)]
        for back, part in [(2, "valid"), (1, "test")]:
            if len(places) > back:
                parts |= {event["line"]: part for event in own[places[-back] :]}
                ties += own[places[-back]]["time"] == own[places[-back - 1]]["time"]
    return parts, ties


def windows(training, when, earlier=()):
    """The rows of `_sequences/train.parquet`, in the log's order."""
    before = by_user([event for event in earlier if counts(event, when)])
    rows = {}
    for user, own in by_user([event for event in training if is_target(event, when)]).items():
        stored = [event for event in before.get(user, [])[-LENGTH:] if event["item"] is not None]
        own = stored[-1:] + own
        for end in range(len(own) - 1, 0, -LENGTH) or [0]:
            history = own[max(end - LENGTH, 0) : end]
            row = {name: own[end][name] for name in ["user", *COLUMNS, when or "user"]}
            row["_continues"] = end > LENGTH or bool(stored)
            row |= {f"hist_{name}": [event[name] for event in history] for name in COLUMNS}
            rows[own[end]["line"]] = row | ({"_is_target": 1} if when else {})
    return [rows[line] for line in sorted(rows)]


@pytest.mark.parametrize("when", [None, "liked", "amount"])
def test_the_last_events_are_held_out_and_the_others_cut_into_windows(tmp_path, when):
    log = make_log(1)
    flags = [*ROLES, "--counts", *([f"--when={when}"] if when else [])]
    said = sequences(tmp_path, log, *flags, "--leave-last-out", "--memory-mib=1", "--output=out")
    sequences(tmp_path, log, *flags, "--output=whole")
    parts, ties = last_out_parts(log, when)
    whole = read(tmp_path / "whole/train.parquet")
    for part in PARTS:
        want = [row for row in whole if parts[row["line"]] == part]
        if when == "amount" and part != "train":
            want = [row | {"_is_target": is_target(row, when)} for row in want]
        assert read(tmp_path / f"out/{part}.parquet") == want
    assert ties > 0 and f"\n{ties} of " in said

    training = [event for event in log if parts[event["line"]] == "train"]
    assert read(tmp_path / "out/_sequences/train.parquet") == windows(training, when)
    rows = read(tmp_path / "whole/_sequences/train.parquet")
    assert rows == windows(log, when)
    targets = by_user([event for event in log if is_target(event, when)]).values()
    assert sum(len(row["hist_item"]) for row in rows) == sum(len(own) - 1 for own in targets)


def test_negatives_stay_in_their_file_and_out_of_the_windows(tmp_path):
    log = make_log(2)
    flags = ["--leave-last-out", "--negatives=2", "--blank-columns=shelf", "--output=out"]
    sequences(tmp_path, log, *ROLES, *flags, "--context-columns=line")
    parts, _ = last_out_parts(log, None)
    for part in PARTS:
        rows = read(tmp_path / f"out/{part}.parquet")
        own = [event for event in log if parts[event["line"]] == part]
        assert [row["line"] for row in rows] == [event["line"] for event in own for _ in range(3)]
        assert [row["hist_time"] for row in rows[::3]] == [row["hist_time"] for row in rows[1::3]]
        if part != "train":
            drawn = [str(row["item"]) for row in rows if row["label"] == 0]
            assert sorted(drawn) == sorted([str(event["item"]) for event in own] * 2)
    training = [event for event in log if parts[event["line"]] == "train"]
    want = [row | {"label": 1} for row in windows(training, None)]
    assert read(tmp_path / "out/_sequences/train.parquet") == want


def test_windows_end_at_a_split_by_time_and_go_on_in_an_update(tmp_path):
    log, day = make_log(3), make_log(4, 3000, (300, 320))
    sequences(tmp_path, log, *ROLES, "--when=liked", "--test-from=250", "--output=out")
    training = [event for event in log if (event["time"] or 0) < 250]
    assert read(tmp_path / "out/_sequences/train.parquet") == windows(training, "liked")
    sequences(tmp_path, day, "--update=out", "--memory-mib=1", "--output=day")
    assert read(tmp_path / "day/_sequences/train.parquet") == windows(day, "liked", log)


def first_meetings(log, when):
    met = {}
    for user, own in by_user(log).items():
        met[user] = {}
        for event in own:
            if is_target(event, when):
                met[user].setdefault(event["item"], event["time"])
    return met


def stored_meetings(folder):
    rows = read(folder / "_latest/seen.parquet")
    assert all(len(set(row["seen_item"])) == len(row["seen_item"]) for row in rows)
    return {row["user"]: dict(zip(row["seen_item"], row["seen_time"], strict=True)) for row in rows}


@pytest.mark.parametrize("when", [None, "liked"])
def test_a_history_and_the_seen_items_are_all_that_came_earlier(tmp_path, when):
    log, day = make_log(5, 8000), make_log(6, 3000, (300, 320))
    flags = [*ROLES, *([f"--when={when}"] if when else [])]
    sequences(tmp_path, log, *flags, "--leave-last-out", "--output=out")
    assert stored_meetings(tmp_path / "out") == first_meetings(log, when)
    sequences(tmp_path, day, "--update=out", "--memory-mib=1", "--output=day")
    seen = stored_meetings(tmp_path / "out")
    assert seen == first_meetings(log + day, when)
    users = by_user(log + day)
    for name in ["out/valid", "out/test", "day/train"]:
        for user, rows in by_user(read(tmp_path / f"{name}.parquet")).items():
            for row in rows:
                earlier = [event for event in users[user] if event["time"] < row["time"]]
                got = {item for item, time in seen[user].items() if time < row["time"]}
                got |= set(row["hist_item"]) - {None}
                assert got == {event["item"] for event in earlier if is_target(event, when)}


@pytest.mark.parametrize("flags", [[], ["--counts"]])
def test_a_state_without_seen_items_gets_all_that_it_knows_of(tmp_path, flags):
    log, day = make_log(7, 4000), make_log(8, 1000, (300, 320))
    sequences(tmp_path, log, *ROLES, "--when=liked", *flags, "--output=out")
    path = tmp_path / "out/_latest/state.json"
    state = json.loads(path.read_text())
    (path.parent / state.pop("seen")["file"]).unlink()
    path.write_text(json.dumps(state))
    sequences(tmp_path, day, "--update=out")
    liked = by_user([event for event in log if event["liked"]]).values()
    known = [event for own in liked for event in (own if flags else own[-LENGTH:])]
    want = first_meetings(known + day, "liked")
    for user, met in stored_meetings(tmp_path / "out").items():
        assert met.keys() == want.get(user, {}).keys()
        for item, time in met.items():
            first = want[user][item]
            assert first <= time < 300 or first == time


def test_leave_last_out_keeps_200_events_unless_told_otherwise(tmp_path):
    log = [{"user": 1, "item": at + 0.5, "time": at} for at in range(300)]
    flags = ["--by=user", "--time=time", "--columns=item", "--leave-last-out", "--output=out"]
    sequences(tmp_path, log, *flags)
    [row] = read(tmp_path / "out/test.parquet")
    assert row["hist_item"] == [at + 0.5 for at in range(99, 299)]
    rows = read(tmp_path / "out/_sequences/train.parquet")
    assert [(row["time"], len(row["hist_item"])) for row in rows] == [(97, 97), (297, 200)]


def test_leave_last_out_refuses_what_it_cannot_split(tmp_path):
    log = [{"user": at // 2, "item": at, "time": at} for at in range(10)]
    pq.write_table(pa.Table.from_pylist(log), tmp_path / "log.parquet")
    command = ["xdl", "sequences", "log.parquet", "--by=user", "--time=time", "--columns=item"]

    def refusal(*flags):
        done = run(tmp_path, *command, "--leave-last-out", *flags)
        assert done.returncode != 0
        return done.stderr

    assert "no user has three events" in refusal("--output=out")
    assert "cannot be used with" in refusal("--output=out", "--test-from=5")
    succeed(tmp_path, *command, "--output=out")
    assert "--update has only the new ones" in refusal("--update=out", "--output=day")
