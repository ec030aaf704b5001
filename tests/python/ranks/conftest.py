import pytest
from warm import warm_python


@pytest.fixture(scope="session")
def python(tmp_path_factory):
    modules = "torch._dynamo", "torch.distributed.fsdp", "trainback._adapters.torch.adapter"
    with warm_python(tmp_path_factory.mktemp("warm"), *modules) as warm:
        yield warm
