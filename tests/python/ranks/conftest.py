import pytest
from warm import warm_python


@pytest.fixture(scope="session")
def python(tmp_path_factory):
    parts = "_dynamo", "distributed.fsdp", "distributed.optim", "distributed.tensor.parallel"
    modules = *(f"torch.{it}" for it in parts), "trainback._adapters.torch.adapter"
    with warm_python(tmp_path_factory.mktemp("warm"), *modules) as warm:
        yield warm
