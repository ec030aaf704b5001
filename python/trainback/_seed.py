"""One call that makes a script repeat itself."""

import importlib.abc
import importlib.machinery
import os
import random
import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from trainback._arguments import whole_number
from trainback._frameworks import loaded


def seed(value: int) -> None:
    """Seeds every global generator, and turns on the frameworks' deterministic modes.

    Call it before making the model and the data. A framework that is imported later is seeded then.
    """
    value = whole_number("the seed", value, 0, 2**32)
    random.seed(value)
    np.random.seed(value)
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # cuBLAS repeats itself only so.
    sys.meta_path[:] = [it for it in sys.meta_path if not isinstance(it, _SeedOnImport)]
    for name, apply in _FRAMEWORKS.items():
        if module := loaded(name):
            apply(module, value)
    if waiting := {name for name in _FRAMEWORKS if not loaded(name)}:
        sys.meta_path.insert(0, _SeedOnImport(waiting, value))


def _seed_torch(torch: Any, value: int) -> None:
    torch.manual_seed(value)
    # torch.use_deterministic_algorithms imports the compiler as well, which takes seconds.
    torch._C._set_deterministic_algorithms(True, warn_only=True)
    torch.backends.cudnn.deterministic, torch.backends.cudnn.benchmark = True, False


def _seed_tensorflow(tf: Any, value: int) -> None:
    tf.random.set_seed(value)
    tf.config.experimental.enable_op_determinism()
    # Making a generator starts TensorFlow, whose threads and devices can then no longer be chosen.
    ops = importlib.import_module("tensorflow.python.ops.stateful_random_ops")
    if ops.global_generator is not None:
        ops.global_generator.reset_from_seed(value)

    def get_global_generator() -> Any:
        if ops.global_generator is None:
            with tf.init_scope():
                tf.random.set_global_generator(tf.random.Generator.from_seed(value))
        return ops.global_generator

    tf.random.get_global_generator = get_global_generator


def _seed_keras(keras: Any, value: int) -> None:
    keras.utils.set_random_seed(value)


_FRAMEWORKS: dict[str, Callable[[Any, int], None]] = {
    "torch": _seed_torch,
    "keras": _seed_keras,
    "tensorflow": _seed_tensorflow,
}


class _SeedOnImport(importlib.abc.MetaPathFinder):
    def __init__(self, names: set[str], value: int) -> None:
        self._names, self._value = names, value

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name not in self._names:
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_seed(module: ModuleType) -> None:
            # The import may come in the middle of the loop, and Keras seeds these two as well.
            pythons, numpys = random.getstate(), np.random.get_state(legacy=False)
            execute(module)
            self._names.discard(name)
            _FRAMEWORKS[name](sys.modules[name], self._value)
            random.setstate(pythons)
            np.random.set_state(numpys)

        spec.loader.exec_module = execute_and_seed  # type: ignore[method-assign]
        return spec
