import os
import signal
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from tests.helpers import BRIEF, free_port, is_listening, running, sfdi, wait_for, write_yaml

pytest_plugins = ["tests.lab"]

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

# Tests that are started in the background ignore SIGINT, and the commands that they interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

_cache = tempfile.TemporaryDirectory(prefix="sfdi-tests-")
os.environ.pop("RAY_ADDRESS", None)
os.environ.pop("AWS_PROFILE", None)
os.environ.update(
    XDG_CACHE_HOME=_cache.name,
    TF_CPP_MIN_LOG_LEVEL="2",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing",
    AWS_ENDPOINT_URL=f"http://127.0.0.1:{free_port()}",  # whichever S3 server a test starts listens here
)


@pytest.fixture(scope="session")
def cohort(tmp_path_factory):
    """A small simulated study's file."""
    from sfdi_dist.commands.simulate import simulate
    from sfdi_dist.simulation.cohort import Cohort

    return Path(simulate(Cohort(patients=10, shape=(160, 160)), str(tmp_path_factory.mktemp("cohort"))))


@pytest.fixture(scope="session")
def brief(tmp_path_factory):
    return write_yaml(tmp_path_factory.mktemp("settings") / "brief.yaml", BRIEF)


@pytest.fixture(scope="session")
def run(cohort, brief, tmp_path_factory):
    """The output folder of the whole job, with every stage. Tests do not change it."""
    out = tmp_path_factory.mktemp("run")
    stages = "autoencoder,classifier,texture,gan,embedding,properties"
    sfdi("run", cohort, "--out", out, "--config", brief, "--save-reflectance", "--stages", stages)
    return out


@pytest.fixture(scope="session")
def model(run):
    import sfdi_dist

    return sfdi_dist.load_model(run / "model")


@pytest.fixture(scope="session")
def moto(tmp_path_factory):
    """A filesystem on an S3 server that has the bucket `lab`."""
    import s3fs

    port = int(os.environ["AWS_ENDPOINT_URL"].rsplit(":", 1)[1])
    with running(
        [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port], tmp_path_factory.mktemp("moto") / "log"
    ):
        wait_for(lambda: is_listening(port))
        filesystem = s3fs.S3FileSystem(use_listings_cache=False)
        filesystem.mkdir("lab")
        yield filesystem
