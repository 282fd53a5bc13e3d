import pytest
from programs import ROOT, succeed
from topics import MockKafka, write_model


@pytest.fixture(scope="session")
def din(tmp_path_factory):
    """The quick start's run, from two servers, with a checkpoint every 100 of its 314 steps."""
    folder = tmp_path_factory.mktemp("din")
    model = ["--model", ROOT / "models/din.toml", "--output", "run", "--servers", "2"]
    succeed(folder, "xdl-train", *model, "--set", "checkpoint={every_steps=100, keep=4}")
    return folder / "run"


@pytest.fixture
def kafka(tmp_path):
    """A mock cluster, and a model file for it in `tmp_path`."""
    with MockKafka() as cluster:
        write_model(tmp_path, cluster)
        yield cluster
