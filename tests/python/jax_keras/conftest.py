import os
import shutil
from pathlib import Path

import pytest
import warm

pytest.register_assert_rewrite("jax_scripts")


def _warm_python(folder, backend, *modules):
    with pytest.MonkeyPatch.context() as patch:
        shutil.copy(Path(__file__).with_name("without_tensorflow.py"), folder)
        patch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
        patch.setenv("PYTHONPATH", str(Path(warm.__file__).parent), prepend=os.pathsep)
        patch.setenv("KERAS_BACKEND", backend)
        patch.setenv("OMP_NUM_THREADS", "1")
        # Most of a tiny script's time is the compiler's.
        patch.setenv("JAX_COMPILATION_CACHE_DIR", str(folder / "compiled"))
        patch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
        server = warm.warm_python(folder, "without_tensorflow", "pytest", *modules)
        python = server.__enter__()
    yield python
    server.__exit__(None, None, None)


@pytest.fixture(scope="session")
def with_jax(tmp_path_factory):
    yield from _warm_python(tmp_path_factory.mktemp("jax"), "jax", "optax", "flax.nnx", "keras")


@pytest.fixture(scope="session")
def with_torch(tmp_path_factory):
    pytest.importorskip("torch")
    yield from _warm_python(tmp_path_factory.mktemp("torch"), "torch", "torch._dynamo", "keras")
