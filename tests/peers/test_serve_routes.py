"""How `xdl serve` routes odd paths and methods, and in which order it refuses a request."""

import json
from contextlib import closing

import grpc
import pytest
from serving import serving

TOKEN = {"Authorization": "Bearer secret"}
ROW = {"user_id": 1, "hist_movie_id": [], "hist_genre": [], "movie_id": 1, "genre": "Drama"}
BODY = json.dumps({"instances": [ROW]})


@pytest.fixture(scope="module")
def server(din):
    with serving(din, XDL_TOKEN="secret") as started:
        yield started


def send(server, method, path, headers, body=None):
    """The response, and its body as text."""
    with closing(server.connect()) as connection:
        connection.request(method, path, body, headers)
        response = connection.getresponse()
        return response, response.read().decode()


def test_paths_may_have_spare_slashes_and_escapes(server):
    for method, path, status, says in [
        ("GET", "//v2/health/live//", 200, '"live"'),
        ("GET", "/v1/models/", 200, '["din"]'),
        ("GET", "/v1/models/d%69n/?x=1", 200, '"model_version"'),
        ("GET", "/v2/models/din/versions/314/ready/", 200, '"ready":true'),
        ("POST", "/v1/models/din%3Apredict", 200, "predictions"),
        ("POST", "/v1/models/din:predict/", 200, "predictions"),
        ("POST", "/v1/models/:predict", 404, "the model here is"),
        ("GET", "/v1/models/%ff", 404, "the model here is"),
        ("GET", "/v2/models//ready", 404, "the model here is"),
        ("GET", "/v2/models/din/versions/ready", 404, "is served in version 314"),
        ("GET", "/v2/models/din/versions/", 404, "there is no route /v2/models/din/versions/;"),
        ("GET", "/v2//health/live", 404, "there is no route"),
        ("GET", "/", 404, "there is no route /;"),
    ]:
        response, text = send(server, method, path, TOKEN, BODY)
        assert response.status == status and says in text, (path, text)


def test_the_path_is_checked_before_the_method_and_the_method_before_the_token(server):
    # A client that is still sending a large body must get to see the refusal.
    body = b" " * (8 << 20)
    for method, path, status, allowed in [
        ("POST", "/v3", 404, None),
        ("POST", "/metrics/", 405, "GET"),
        ("POST", "/v1/models/din", 405, "GET"),
        ("PUT", "/v1/models/din:predict", 405, "POST"),
        ("GET", "/v2/models/din/infer", 405, "POST"),
        ("GET", "/v2/models/other", 401, None),
        ("POST", "/v1/models/other:predict", 401, None),
    ]:
        response, text = send(server, method, path, {}, body)
        assert (response.status, response.getheader("Allow")) == (status, allowed), path
        if allowed:
            assert json.loads(text) == {"error": f"{path} takes {allowed}, not {method}"}


def test_head_is_get_without_the_body(server):
    for path in ["/v2/health/live", "/v1/models/din", "/v2/"]:
        response, _ = send(server, "HEAD", path, TOKEN)
        _, text = send(server, "GET", path, TOKEN)
        assert (response.status, response.getheader("Content-Length")) == (200, str(len(text)))
    assert send(server, "HEAD", "/v1/models/din:predict", TOKEN)[0].status == 405


def test_the_case_of_the_scheme_does_not_matter(server):
    assert send(server, "GET", "/v2", {"Authorization": "bEARER secret"})[0].status == 200
    assert send(server, "GET", "/v2", {"Authorization": "Bearer SECRET"})[0].status == 401


def test_grpc_names_its_methods_and_only_its_probes_need_no_token(server):
    with grpc.insecure_channel(server.grpc) as channel:

        def call(method):
            channel.unary_unary(f"/inference.GRPCInferenceService/{method}")(b"", timeout=60)

        call("ServerLive")
        call("ServerReady")
        for method in ["ModelReady", "ServerMetadata", "ModelMetadata", "ModelInfer"]:
            with pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
                call(method)
        with pytest.raises(grpc.RpcError, match="the methods here are ServerLive"):
            call("ModelConfig")
