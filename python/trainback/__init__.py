"""Snapshots a training run's whole state, and replays it from any step, bit for bit.

    run = trainback.Run("runs/a")
    run.track(model=model, optimizer=optimizer)
    for epoch in run.epochs(3):
        for x, y in run.steps(loader):
            ...
            run.log(loss=loss)

Importing this package imports no framework, and not NumPy either.
"""

import contextlib as _contextlib
import importlib as _importlib
import os as _os
import typing as _typing

from trainback import _adapters, _core
from trainback._base.errors import NonFiniteError, RankEnded
from trainback._base.records import Record
from trainback._core import Error
from trainback._interface import portability as _portability

_adapters.register_all()
if _portability.is_asked_by_command():
    with _contextlib.suppress(Error):  # `record` and the run each say so in their own words.
        _importlib.import_module("trainback._portable").portable()
if _fork := _os.environ.get("TRAINBACK_FORK"):  # The script may write its files before its Run.
    _importlib.import_module("trainback._restart.parent_files").keep_for(_fork)

__version__: str = _core.version
__all__ = [
    "Error",
    "Failure",
    "Journal",
    "JournalEntry",
    "NonFiniteError",
    "RankEnded",
    "Record",
    "Run",
    "RunReader",
    "data",
    "open",
    "portable",
    "random",
    "seed",
]

if _typing.TYPE_CHECKING:
    from trainback import data, random
    from trainback import huggingface as huggingface
    from trainback import lightning as lightning
    from trainback import tensorflow as tensorflow
    from trainback._base.journal import Journal, JournalEntry
    from trainback._portable import portable
    from trainback._reader import Failure, RunReader, open
    from trainback._run import Run
    from trainback._seed import seed
else:
    _MODULES = ("data", "huggingface", "lightning", "random", "tensorflow")
    _HOMES = dict.fromkeys(("Failure", "RunReader", "open"), "_reader")
    _HOMES |= dict.fromkeys(("Journal", "JournalEntry"), "_base.journal")
    _HOMES |= {"Run": "_run", "portable": "_portable", "seed": "_seed"}

    def __getattr__(name: str) -> object:
        if name in _MODULES:
            return _importlib.import_module(f"trainback.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'trainback' has no attribute {name!r}")
        return getattr(_importlib.import_module(f"trainback.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
