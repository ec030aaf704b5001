"""The package's exceptions, and what is known of a failed step."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from trainback import _core

_BLAME = "_trainback_blame"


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


class FailureReport(NamedTuple):
    """All that is recorded of a step that failed."""

    failure: _core.Failure
    entry: _core.JournalEntry
    batch: _core.State | None


class Blame(NamedTuple):
    """What the code that first sees an exception knows of its cause, such as the rows at fault."""

    kind: str = "exception"
    where: str | None = None
    message: str | None = None
    rows: Sequence[int] | None = None  # Within `records`. None for all of them.
    records: _core.Records | None = None  # None for those of the step's batch.
    expected: str = ""
    actual: str = ""
    # For a read that has failed: has the data go on without those records, and read it again.
    leave_out: Callable[[], None] | None = None


def blamed(error: Exception, blame: Blame) -> Exception:
    vars(error)[_BLAME] = blame
    return error


def blame_of(error: BaseException) -> Blame:
    blame: Blame = vars(error).get(_BLAME, Blame())
    return blame


def headline(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".removesuffix(": ")
