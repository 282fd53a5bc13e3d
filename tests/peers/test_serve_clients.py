"""`xdl serve` gives real clients the scores of `xdl predict`."""

import datetime
import json
import re
import subprocess

import jsonschema
import numpy as np
import openapi_spec_validator
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import tritonclient.grpc as triton_grpc
import tritonclient.http as triton_http
from programs import ROOT, succeed
from serving import serving
from tritonclient.utils import InferenceServerException, triton_to_np_dtype

TEST = ROOT / "datasets/movielens/test.parquet"
SHARED = ["user_id", "hist_movie_id", "hist_genre"]


def offline(folder, checkpoint, data):
    words = ["--checkpoint", checkpoint, "--data", data, "--output", "scores.parquet"]
    succeed(folder, "xdl", "predict", *words)
    return pq.read_table(folder / "scores.parquet")["click"].to_numpy()


def tensors(module, metadata, table, one_row=(), **how):
    """Whatever the metadata asks for, from the columns of that name."""
    inputs = []
    for tensor in metadata["inputs"]:
        name = tensor["name"]
        column = name.removesuffix(".lengths")
        values = table[column][:1] if column in one_row else table[column]
        if pa.types.is_list(values.type):
            values = pc.list_flatten(values) if name == column else pc.list_value_length(values)
        array = np.array(values.to_pylist(), triton_to_np_dtype(tensor["datatype"]))
        inputs.append(module.InferInput(name, array.shape, tensor["datatype"]))
        inputs[-1].set_data_from_numpy(array, **how)
    return inputs


@pytest.fixture(scope="module")
def server(din):
    with serving(din) as started:
        yield started


def test_every_protocol_agrees_with_predict_on_the_whole_test_set(din, server, tmp_path):
    # Triton's client writes a null as NaN, which JSON lacks.
    table = pq.read_table(TEST)
    table = table.drop("year").append_column("year", table["year"].fill_null(1900))
    pq.write_table(table, tmp_path / "rows.parquet")
    want = offline(tmp_path, din, "rows.parquet")
    over_http = triton_http.InferenceServerClient(server.http)
    over_grpc = triton_grpc.InferenceServerClient(server.grpc)
    metadata = over_http.get_model_metadata("din")
    as_json = [triton_http.InferRequestedOutput("click", binary_data=False)]
    ways = {
        "predict": lambda rows: server.predict("din", rows.to_pylist()),
        "binary": lambda rows: over_http.infer("din", tensors(triton_http, metadata, rows)),
        "json": lambda rows: over_http.infer(
            "din", tensors(triton_http, metadata, rows, binary_data=False), outputs=as_json
        ),
        "grpc": lambda rows: over_grpc.infer("din", tensors(triton_grpc, metadata, rows)),
    }
    cuts = [0, 1, 3, 70, 2000, 9000, len(table)]
    for name, ask in ways.items():
        parts = [ask(table[start:end]) for start, end in zip(cuts, cuts[1:])]
        got = np.concatenate([p if name == "predict" else p.as_numpy("click") for p in parts])
        np.testing.assert_allclose(got, want, rtol=0, atol=1e-6, err_msg=name)


def test_a_ranking_request_scores_as_its_rows_do_and_looks_the_user_up_once(server):
    table = pq.read_table(TEST)[100:400]
    user = table.select(SHARED)[:1].to_pylist()[0]
    candidates = table.select(["movie_id", "genre", "genres", "year"]).to_pylist()
    want = server.predict("din", [user | candidate for candidate in candidates])
    before = server.metrics()["ids_total", "hist_movie_id"]
    assert server.predict("din", candidates, user) == want
    assert server.metrics()["ids_total", "hist_movie_id"] - before == len(user["hist_movie_id"]) > 0

    metadata = server.ask("/v2/models/din")[1]
    for module, address in ((triton_http, server.http), (triton_grpc, server.grpc)):
        client = module.InferenceServerClient(address)
        answer = client.infer("din", tensors(module, metadata, table, SHARED), model_version="314")
        assert answer.as_numpy("click").tolist() == np.float32(want).tolist()


def test_tritons_clients_see_health_metadata_and_errors(server):
    table, metadata = pq.read_table(TEST)[:3], server.ask("/v2/models/din")[1]
    assert {(tensor["name"], tensor["datatype"]) for tensor in metadata["inputs"]} >= {
        ("genre", "BYTES"),
        ("hist_movie_id", "INT64"),
        ("hist_movie_id.lengths", "INT64"),
    }
    for module, address in ((triton_http, server.http), (triton_grpc, server.grpc)):
        client, inputs = module.InferenceServerClient(address), tensors(module, metadata, table)
        assert client.is_server_live() and client.is_server_ready()
        assert client.is_model_ready("din") and not client.is_model_ready("other")
        assert "hist_genre.lengths" in str(client.get_model_metadata("din"))
        assert "binary_tensor_data" in str(client.get_server_metadata())
        assert "request-7" in str(
            client.infer("din", inputs, request_id="request-7").get_response()
        )
        top = [module.InferRequestedOutput("click", class_count=1)]
        for name, given, extra, says in [
            ("other", inputs, {}, "other"),
            ("din", inputs[1:], {}, inputs[0].name()),
            ("din", inputs, {"model_version": "1"}, "version 314"),
            ("din", inputs, {"outputs": top}, "classification"),
        ]:
            with pytest.raises(InferenceServerException, match=says):
                client.infer(name, given, **extra)


def test_the_openapi_description_is_valid_and_the_answers_follow_it(server):
    description = server.ask("/openapi.json")[1]
    openapi_spec_validator.validate(description)
    metadata, table = server.ask("/v2/models/din")[1], pq.read_table(TEST)[:2]
    inputs = tensors(triton_http, metadata, table, binary_data=False)
    for path, methods in description["paths"].items():
        ((method, operation),) = methods.items()
        body = None
        if path.endswith(":predict"):
            body = operation["requestBody"]["content"]["application/json"]["example"]
        elif method == "post":
            body = {"inputs": [tensor._get_tensor() for tensor in inputs]}
        status, answer = server.ask(path.format(name="din", version=314), body)
        if path.endswith(":recommend"):
            # DIN ranks. test_recommend.py holds a retrieval model's answer to the schema.
            assert status == 400 and "retrieves items" in answer["error"]
            continue
        assert status == 200, (path, answer)
        if content := operation["responses"]["200"]["content"].get("application/json"):
            schema = content["schema"] | {"components": description["components"]}
            jsonschema.validate(answer, schema)


@pytest.mark.parametrize("page", ["README.md", "docs/serving.md"])
def test_the_documented_curl_commands_work(server, page):
    commands = re.findall(
        r"^curl localhost:8080/\S+:predict -d '[^']+'", (ROOT / page).read_text(), re.M
    )
    assert commands
    for command in commands:
        command = command.replace("localhost:8080", f"--noproxy '*' --fail {server.http}")
        answer = subprocess.run(command, shell=True, check=True, capture_output=True).stdout
        assert json.loads(answer)["model_version"] == "314"


EVERY_OPTION = """
name = "options"
data = { train = "rows.parquet", batch_size = 50 }
tables.init = { type = "uniform", limit = 0.5 }
tasks.click = {}
layers.past = { type = "pool", inputs = ["seen", "kind"], pool = "max" }
layers.logit = { type = "mlp", units = [16], batch_norm = true, output_units = 1, inputs = [
    "past", "big", "tags", "bucket", "pair", "likes", "day", "town", "holed",
    "price", "at", "vector"] }
[sparse]
big = {}
seen = { column = "events.item", pool = "none", max_length = 2 }
kind = { column = "events.kind", pool = "none", max_length = 2 }
tags = { separator = "|", weight_column = "tag_scores", pool = "sqrtn" }
bucket = { column = "price", boundaries = [0.1, 0.7] }
pair = { cross = ["bucket", "flag"] }
likes = { pool = "mean" }
day = {}
town = { column = "place.town" }
holed = {}
[dense]
price = { transform = "log1p", scale = 3, offset = -1, default = 0.3 }
at = { scale = 1e-6, offset = -1704 }
vector = { default = 2 }
"""


def test_every_transform_and_column_type_scores_as_it_does_offline(tmp_path):
    rng = np.random.default_rng(1)

    def pick(*choices):
        return [choices[at] for at in rng.integers(len(choices), size=400)]

    start = datetime.datetime(2024, 1, 1)
    events = [{"item": 1, "kind": "a"}, {"item": None, "kind": "b"}, {"item": 2, "kind": None}]
    table = pa.table(
        {
            "big": pa.array(pick(2**64 - 1, 2**53 + 1, 2**53, 0, None), pa.uint64()),
            "events": pick(events, events[:1], [], None),
            "tags": pick("a|b", "b | c", None),
            "tag_scores": pick([0.5, 2.0], None),
            "price": pa.array(pick(0.1, 0.7, 5.0, -2.0, None), pa.float32()),
            "flag": pick(True, False, None),
            "likes": pa.array(
                pick([(1, 0.5), (2, 3.0)], [], None), pa.map_(pa.int64(), pa.float32())
            ),
            "day": pick(start.date(), datetime.date(2024, 2, 29), None),
            "place": pick({"town": "Ulm"}, {"town": None}, None),
            "holed": pick(7.0, -7.0, None),
            "at": pick(start, start + datetime.timedelta(days=9, seconds=0.5)),
            "vector": pick([1.0, 2.0], [None, -1.0], None),
            "label": pick(0, 1),
        }
    )
    pq.write_table(table, tmp_path / "rows.parquet")
    (tmp_path / "model.toml").write_text(EVERY_OPTION)
    succeed(tmp_path, "xdl-train", "--model", "model.toml", "--output", "run")
    want = offline(tmp_path, "run", "rows.parquet")
    rows = json.loads(json.dumps(table.to_pylist(), default=str))
    # As a client would type them, not as float32 has rounded them.
    typed = [row | {"price": row["price"] and round(row["price"], 3)} for row in rows]
    with serving(tmp_path / "run") as server:
        np.testing.assert_allclose(server.predict("options", rows), want, rtol=0, atol=1e-6)
        np.testing.assert_allclose(server.predict("options", typed), want, rtol=0, atol=1e-6)
        spelt = [row | {"price": row["price"] and repr(row["price"])} for row in rows[:200]]
        mixed = server.predict("options", spelt + rows[200:])
        np.testing.assert_allclose(mixed, want, rtol=0, atol=1e-6)
        for row, score in zip(rows[:40], want):
            shared = {name: row.pop(name) for name in rng.permutation(list(row))[:6].tolist()}
            got = server.predict("options", [row, row], shared)
            np.testing.assert_allclose(got, [score] * 2, rtol=0, atol=1e-6)


@pytest.mark.parametrize("precision", ["f16", "int8"])
def test_an_export_is_served_and_pyarrow_reads_its_rows(din, tmp_path, precision):
    words = ["--checkpoint", din, "--output", "copy", "--precision", precision]
    succeed(tmp_path, "xdl", "export", *words)
    full, small = (
        pq.read_table(folder / "tables/movie_id")
        for folder in (din / "checkpoints/step-000000000314", tmp_path / "copy")
    )
    weights, rounded = (np.stack(table["embedding"].to_numpy()) for table in (full, small))
    if precision == "f16":
        assert np.array_equal(rounded, weights.astype(np.float16))
    else:
        scale = small["scale"].to_numpy()[:, None]
        assert rounded.dtype == np.int8 and (abs(rounded * scale - weights) <= scale * 0.501).all()
    aucs = [
        json.loads(succeed(tmp_path, "xdl", "eval", "--checkpoint", path, "--data", TEST, "--json"))
        for path in (din, "copy")
    ]
    assert abs(aucs[0]["click"]["auc"] - aucs[1]["click"]["auc"]) < 0.001
    with serving(tmp_path / "copy") as server:
        got = server.predict("din", pq.read_table(TEST)[:500].to_pylist())
    np.testing.assert_allclose(got, offline(tmp_path, "copy", TEST)[:500], rtol=0, atol=1e-6)
