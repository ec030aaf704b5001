"""Snapshots a training run's whole state, and replays it from any step, bit for bit.

    run = trainback.Run("runs/a")
    run.track(model=model, optimizer=optimizer)
    for x, y in run.steps(loader, epochs=3):
        ...
        run.log(loss=loss)

Importing this package imports no framework.
"""

import importlib
from typing import Any

from trainback import _core, data, random
from trainback._core import Error
from trainback._failures import NonFiniteError, RankEnded
from trainback._reader import RunReader, open
from trainback._run import Run
from trainback._seed import seed

__version__: str = _core.version
__all__ = [
    "Error",
    "NonFiniteError",
    "RankEnded",
    "Run",
    "RunReader",
    "data",
    "open",
    "random",
    "seed",
]


def __getattr__(name: str) -> Any:
    if name in ("huggingface", "lightning"):  # These import their frameworks.
        return importlib.import_module(f"trainback.{name}")
    raise AttributeError(f"module 'trainback' has no attribute {name!r}")
