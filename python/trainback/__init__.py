"""Snapshots a training run's whole state, and replays it from any step, bit for bit.

    run = trainback.Run("runs/a")
    run.track(model=model, optimizer=optimizer)
    for epoch in run.epochs(3):
        for x, y in run.steps(loader):
            ...
            run.log(loss=loss)

Importing this package imports no framework.
"""

import importlib as _importlib
import typing as _typing

from trainback import _adapters, _core, data, random
from trainback._base.errors import NonFiniteError, RankEnded
from trainback._base.records import Record
from trainback._core import Error
from trainback._reader import Failure, JournalEntry, RunReader, open
from trainback._run import Run
from trainback._seed import seed

_adapters.register_all()

__version__: str = _core.version
__all__ = [
    "Error",
    "Failure",
    "JournalEntry",
    "NonFiniteError",
    "RankEnded",
    "Record",
    "Run",
    "RunReader",
    "data",
    "open",
    "random",
    "seed",
]

if _typing.TYPE_CHECKING:
    from trainback import huggingface as huggingface
    from trainback import lightning as lightning
else:

    def __getattr__(name: str) -> object:
        if name in ("huggingface", "lightning"):  # These import their frameworks.
            return _importlib.import_module(f"trainback.{name}")
        raise AttributeError(f"module 'trainback' has no attribute {name!r}")
