"""No client of these tests may ask a real cloud, or a metadata address, for anything."""

import os
import re

import pytest
from servers import HOST, KEY, SECRET, Seaweed, relay_to

for name in [*os.environ]:
    if re.match(
        r"AWS_|GOOGLE_|GCE_|GCSFS_|FSSPEC_|XDG_|TRAINBACK_CACHE|.*_proxy$", name, re.IGNORECASE
    ):
        del os.environ[name]
os.environ.update(
    AWS_ACCESS_KEY_ID=KEY,
    AWS_SECRET_ACCESS_KEY=SECRET,
    AWS_EC2_METADATA_DISABLED="true",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    NO_GCE_CHECK="true",
    GCSFS_NO_TELEMETRY="true",
)


@pytest.fixture(scope="session")
def seaweed(tmp_path_factory):
    server = Seaweed(tmp_path_factory.mktemp("seaweed"))
    yield server
    server.kill()


@pytest.fixture(scope="session")
def shared_relay(seaweed, tmp_path_factory):
    """One for all tests, so that this process keeps its bucket client."""
    with relay_to(seaweed.port) as relay, pytest.MonkeyPatch.context() as patch:
        address = f"http://{HOST}:{relay.port}"
        patch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
        patch.setenv("AWS_ENDPOINT_URL", address)
        patch.setenv("STORAGE_EMULATOR_HOST", address)
        yield relay


@pytest.fixture(autouse=True)
def relay(shared_relay):
    """Every test has it, so no client is ever without an endpoint."""
    shared_relay.hold, shared_relay.is_holding, shared_relay.is_down = None, False, False
    return shared_relay


@pytest.fixture
def url(seaweed, tmp_path):
    seaweed.wait_until_ready()
    return f"s3://runs/{tmp_path.name}/run"
