"""What rewritten code calls, under the name `__trainback__`.

In a process that records nothing, such as a worker that was sent a function, it changes nothing.
"""

import itertools
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any, Protocol

from trainback import _core

NAME = "__trainback__"


class Leave(BaseException):
    """Takes a restart out of a statement that the run has finished."""


class Observer(Protocol):
    def enter(self, site: int, iterable: Any, frame: FrameType) -> Any: ...
    def end_while(self, site: int, frame: FrameType) -> None: ...


class Guide(Protocol):
    """Leads a restart to the place of its snapshot."""

    def runs(self, frame: FrameType, line: int, column: int) -> bool: ...
    def branch(self, frame: FrameType, line: int, column: int) -> bool: ...
    def enter(self, site: int, iterable: Any, frame: FrameType) -> Any: ...
    def is_at(self, frame: FrameType, line: int, column: int) -> bool: ...
    def lands(self, frame: FrameType) -> bool: ...


observer: Observer | None = None
guide: Guide | None = None
quiet: set[int] = set()  # The loops that have often run, and never trained.
is_compiling: Callable[[], bool] = bool  # A compiler that traces Python must see no frames.

Turns = _core.Turns
forever = itertools.repeat(None)
turn = None  # The target of a `while` that has become a `for`.


def enter(site: int, iterable: Any) -> Any:
    if site in quiet or is_compiling() or observer is None:
        return iterable
    return (guide or observer).enter(site, iterable, sys._getframe(1))


def enter_generator(site: int, iterable: Any) -> Any:
    """Any generator may come to feed the training, so its loops are always counted."""
    if is_compiling():
        return iterable
    return guide.enter(site, iterable, sys._getframe(1)) if guide else Turns(site, iterable)


def watches(site: int) -> bool:
    return site not in quiet and not is_compiling()


def end_while(site: int) -> None:
    if observer:
        observer.end_while(site, sys._getframe(1))


# The rest is called only by the functions in which a snapshot may lie, and only while there is a
# guide.


def runs(line: int, column: int) -> bool:
    return not guide or guide.runs(sys._getframe(1), line, column)


def is_at(line: int, column: int) -> bool:
    """Whether the snapshot lies within that statement."""
    return bool(guide and guide.is_at(sys._getframe(1), line, column))


def branch(line: int, column: int) -> bool:
    return bool(guide and guide.branch(sys._getframe(1), line, column))


def lands() -> bool:
    return bool(guide and guide.lands(sys._getframe(1)))
