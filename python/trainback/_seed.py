"""One call that makes a script repeat itself."""

import contextlib
import os
import random
import sys
from collections.abc import Iterator

import numpy as np

from trainback._base.arguments import whole_number
from trainback._base.importing import AroundImport
from trainback._interface import registry


def seed(value: int) -> None:
    """Seeds every global generator, and turns on the frameworks' deterministic modes.

    Call it before making the model and the data. A framework that is imported later is seeded then.
    """
    value = whole_number("the seed", value, 0, 2**32)
    random.seed(value)
    np.random.seed(value)
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # For a deterministic cuBLAS.
    sys.meta_path[:] = [it for it in sys.meta_path if not isinstance(it, _SeedOnImport)]
    for adapter in registry.adapters():
        adapter.seed(value)
    if waiting := {it.name for it in registry.frameworks()} - set(registry.imported()):
        sys.meta_path.insert(0, _SeedOnImport(waiting, value))


class _SeedOnImport(AroundImport):
    def __init__(self, names: set[str], value: int) -> None:
        super().__init__(names, self._seeding)
        self._value = value

    @contextlib.contextmanager
    def _seeding(self, name: str) -> Iterator[None]:
        # The import may come in the middle of the loop, and a framework may seed these two.
        pythons, numpys = random.getstate(), np.random.get_state(legacy=False)
        yield
        registry.adapter_named(name).seed(self._value)
        random.setstate(pythons)
        np.random.set_state(numpys)
