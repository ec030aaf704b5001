"""The position of data before a step has read from it.

Saving a position costs too much for every step. So one is saved now and then as an anchor, and
whoever goes on from it passes over the batches that have been read since.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from trainback._core import Error
from trainback._interface.passes import LoaderPass
from trainback._state import tree
from trainback._state.global_generators import GlobalGenerators

KEY = "@anchor"


class Anchor:
    def __init__(self, position: Any, count: int, generators: GlobalGenerators) -> None:
        """`count` goes up by one with each batch. A sampler may draw its order only at the next."""
        self._count = count
        self._copy = tree.encode({"position": position, "generators": generators.get()}).copy()

    def position_at(self, count: int) -> dict[str, Any]:
        saved = tree.SavedState(self._copy)
        parts = {name: saved.read(name) for name in saved.names()}
        return {KEY: parts | {"behind": count - self._count}}


def is_anchored(position: Any) -> bool:
    return type(position) is dict and KEY in position


def position_in(position: Any) -> Any:
    """The one to resume from, before catch_up()."""
    return position[KEY]["position"] if is_anchored(position) else position


def catch_up(position: Any, skip: Callable[[], object]) -> None:
    """It disturbs the global generators."""
    if is_anchored(position) and position[KEY]["behind"]:
        GlobalGenerators().set(position[KEY]["generators"])
        for _ in range(position[KEY]["behind"]):
            skip()


# While a state is being rewound under `record`: gives a pass's position before the step.
_rewound: Callable[[LoaderPass], Any] | None = None


@contextlib.contextmanager
def passes_rewound(position_before: Callable[[LoaderPass], Any]) -> Iterator[None]:
    global _rewound
    _rewound = position_before
    try:
        yield
    finally:
        _rewound = None


def position_of_pass(source: LoaderPass) -> Any:
    return _rewound(source) if _rewound else source.position()


def resume_pass(source: LoaderPass, position: Any) -> list[str]:
    changes = source.resume(position_in(position))
    try:
        catch_up(position, source.skip)
    except StopIteration:
        raise Error("the data now ends earlier") from None
    return changes
