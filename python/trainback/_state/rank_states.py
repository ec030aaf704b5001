"""The states of several processes as one.

It is rank 0's state, and under @ranks/R/ those entries of rank R that are not the same as rank 0's.
So replicated weights are stored once, and nothing has to be declared as replicated or not.
A sharded array is one entry, to which each rank gives its slices.
"""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from trainback import _core
from trainback._core import Error
from trainback._state import shards
from trainback._state.tree import STRUCTURE

_PREFIX = "@ranks/"
_COUNT = f"{_PREFIX}count"


def path_for(rank: int, path: str) -> str:
    return f"{_PREFIX}{rank}/{path}" if rank else path


def rank_of(path: str) -> int:
    """The rank whose own entry it is, and 0 for one that all may need."""
    found = re.match(f"{_PREFIX}([0-9]{{1,9}})/", path)
    return int(found[1]) if found else 0


def joined(
    parts: Sequence[tuple[_core.State, list[str]]], pools: dict[str, list[Any]]
) -> _core.State:
    """Of each rank's state it takes those paths: for ranks 1 and up, their differences."""
    whole = _core.State()
    for rank, (part, paths) in enumerate(parts):
        for path in paths:
            if path == STRUCTURE and pools:
                shards.take_structure(whole, path_for(rank, path), part, path, pools)
            else:
                whole.take(path_for(rank, path), part, path)
    whole.lend(_COUNT, "int64", [], np.array(len(parts), np.int64), False)
    return whole


def process_count(whole: _core.State) -> int:
    if _COUNT not in whole:
        return 1
    dtype, shape, data = whole.entry(_COUNT)
    if (dtype, shape) != ("int64", []) or (count := int(data.view(np.int64)[0])) < 1:
        raise Error(f"the snapshot's {_COUNT} is not well formed")
    return count


def state_of_rank(whole: _core.State, rank: int) -> _core.State:
    """A rank that the run did not have gets rank 0's."""
    own, paths = f"{_PREFIX}{rank}/", whole.paths()
    sources = {path: path for path in paths if not path.startswith(_PREFIX)}
    sources |= {path.removeprefix(own): path for path in paths if path.startswith(own)}
    state = _core.State()
    for path, source in sources.items():
        state.take(path, whole, source)
    return state


def is_sharded(whole: _core.State) -> bool:
    """It goes by the structure, which is the same however a rank has come by the entries."""
    return f'"{shards.DETAIL}": {{"mesh"'.encode() in whole.entry(STRUCTURE)[2].tobytes()
