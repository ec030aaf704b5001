"""Describes what went wrong in a step, in the form that a run records."""

import os
import sysconfig
import traceback
from collections.abc import Sequence
from pathlib import Path
from types import CodeType, TracebackType
from typing import NamedTuple, Protocol

from trainback import _core
from trainback._sources.contents import nonfinite_rows
from trainback._sources.source import Batch

PACKAGE = str(Path(__file__).parent) + os.sep
_LIBRARIES = (PACKAGE, *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")))
_LONGEST_MESSAGE = 4000


class NonFiniteError(FloatingPointError):
    """A step's loss is NaN or infinite."""

    __module__ = "trainback"


class RankEnded(RuntimeError):
    """Another process of the same loop has failed or left."""

    __module__ = "trainback"


class RankHung(RankEnded):
    """A rank has not come within the process group's timeout."""

    def __init__(self, rank: int, message: str) -> None:
        super().__init__(message)
        self.rank = rank

    def __reduce__(self) -> tuple[type, tuple[int, str]]:
        return RankHung, (self.rank, str(self))


class Fault(NamedTuple):
    """All that is recorded of a step that failed."""

    failure: _core.Failure
    entry: _core.JournalEntry
    batch: _core.State | None


class Blame(NamedTuple):
    """What the code that saw an exception first knows of it. The rest is read off the exception."""

    kind: str = "exception"
    where: str | None = None
    message: str | None = None
    rows: Sequence[int] | None = None  # Within `records`. None for all of them.
    records: _core.Records | None = None  # None for those of the step's batch.
    expected: str = ""
    actual: str = ""


class Watcher(Protocol):
    """Looks into a model during the last steps before a loss that was recorded as not finite."""

    def begin(self, step: int, batch: Batch) -> None: ...
    def culprit(self) -> Blame | None: ...


def blamed(error: Exception, blame: Blame) -> Exception:
    vars(error)["_trainback_blame"] = blame
    return error


def headline(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def is_library(code: CodeType) -> bool:
    return is_library_file(code.co_filename)


def is_library_file(path: str) -> bool:
    installed = f"{os.sep}site-packages{os.sep}" in path or f"{os.sep}dist-packages{os.sep}" in path
    return installed or path.startswith((*_LIBRARIES, "<frozen"))


def place_of(error: BaseException, otherwise: str | None = None) -> str:
    """The innermost line of the script's own code, as "train.py:42 in main"."""
    frames = [(f.f_code, line) for f, line in traceback.walk_tb(error.__traceback__)]
    own = [at for at in frames if not is_library(at[0])]
    if not own and (otherwise or not frames):
        return otherwise or "the script"
    code, line = (own or frames)[-1]
    return f"{Path(code.co_filename).name}:{line} in {code.co_name}"


def failure_of(error: BaseException, records: _core.Records) -> _core.Failure:
    blame: Blame = vars(error).get("_trainback_blame", Blame())
    origins = (records if blame.records is None else blame.records).origins()
    failure = _core.Failure()
    failure.kind = blame.kind
    failure.where = _storable(blame.where or place_of(error))
    failure.message = _storable(blame.message or headline(error))[:_LONGEST_MESSAGE]
    failure.expected, failure.actual = _storable(blame.expected), _storable(blame.actual)
    if origins:
        failure.records = origins if blame.rows is None else [origins[row] for row in blame.rows]
    return failure


def _storable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def nonfinite_loss(loss: float, step: int, batch: Batch, watcher: Watcher | None) -> Exception:
    message = f"the loss of step {step} is {loss}"
    rows = nonfinite_rows(batch.value, len(batch.records))
    blame = Blame("nonfinite", "loss", message, rows or None)
    if watcher and (culprit := watcher.culprit()):
        message = f"{message}: {culprit.message}"
        blame = culprit._replace(message=message)
        if rows:
            blame = blame._replace(rows=rows, records=None)
    return blamed(NonFiniteError(message), blame)


def debug(error: BaseException) -> None:
    """Opens the debugger on the frame that failed, which is never one of this package's."""
    import pdb

    inner = list(traceback.walk_tb(error.__traceback__))
    # An error that is still on its way up has only the frames below in its traceback.
    caller = inner[0][0].f_back
    frames = [*reversed(list(traceback.walk_stack(caller)) if caller else []), *inner]
    while len(frames) > 1 and frames[-1][0].f_code.co_filename.startswith(PACKAGE):
        frames.pop()
    entry = None
    for frame, line in reversed(frames):
        entry = TracebackType(entry, frame, frame.f_lasti, line)
    print(headline(error))
    pdb.post_mortem(entry)
